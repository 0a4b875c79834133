import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from jax.scipy import stats
from numpy.testing import assert_allclose

from jaxpg.core import blocks
from jaxpg.core.distributions import Categorical, Gaussian
from jaxpg.core.moments import Moments, Sum, normalize
from jaxpg.core.returns import episode_sums, gae, standardize
from jaxpg.core.shuffle import permutation

pytestmark = pytest.mark.quick


def test_advantages_do_not_cross_a_cut():
    advantage = gae(jnp.array([1.0, 1, 100]), jnp.zeros(3), jnp.zeros(3), jnp.array([False, True, False]), 0.9, 1.0)
    assert_allclose(advantage, [1.9, 1, 100], rtol=1e-6)


@given(st.integers(0, 2**31), st.floats(0, 1), st.floats(0, 1))
def test_gae_matches_its_definition(seed, gamma, lam):
    rng = np.random.default_rng(seed)
    (reward, value, next_value), done = rng.normal(size=(3, 9)).astype(np.float32), rng.random(9) < 0.3
    errors = reward + gamma * next_value - value
    expected = [sum((gamma * lam) ** (k - t) * errors[k] for k in range(t, 9) if not done[t:k].any()) for t in range(9)]
    assert_allclose(jax.jit(gae)(reward, value, next_value, done, gamma, lam), expected, atol=1e-5)


def test_episode_sums_carry_over_and_restart():
    sums, carried = episode_sums(jnp.array([1.0, 2, 3, 4]), jnp.array([False, True, False, False]), jnp.array(10.0))
    assert (sums.tolist(), carried) == ([11, 13, 3, 7], 7)


@pytest.mark.parametrize(
    ("advantage", "expected"),
    [([3.0], [1]), ([-0.1] * 3, [-1] * 3), ([0.0, 0.0], [0, 0]), ([1e-9, 3e-9], [-1, 1])],
)
def test_standardize_keeps_a_gradient_when_advantages_are_equal(advantage, expected):
    assert_allclose(standardize(jnp.array(advantage)), expected, rtol=1e-5)


@pytest.mark.parametrize("samples", [2**24, 2**31])
def test_moments_match_float64_at_large_counts(samples):
    batches = np.random.default_rng(0).normal(7, 2, (20_000, 4)).astype(np.float32)
    start = Moments(*(Sum.of(jnp.float32(x)) for x in (samples, 5, 3)))
    end = jax.lax.scan(lambda moments, batch: (moments.update(batch), None), start, batches)[0]
    data, total = batches.astype(np.float64), samples + batches.size
    mean = (5 * samples + data.sum()) / total
    variance = (samples * (3 + (5 - mean) ** 2) + np.square(data - mean).sum()) / total
    assert float(end.samples.value) + float(end.samples.lost) == total
    assert_allclose([end.mean.value, end.variance.value], [mean, variance], rtol=2e-7)


@pytest.mark.parametrize("scale", [1e-8, 1, 1e8])
def test_normalising_favours_no_scale_and_leaves_constants_at_zero(scale):
    x = scale * jnp.tile(jnp.array([[1.0, 0.7, 0], [3.0, 0.7, 0]]), (5000, 1))
    moments = Moments.empty((3,)).update(x)
    assert_allclose(normalize(x[:2], moments.mean.value, moments.std), [[-1, 0, 0], [1, 0, 0]], atol=1e-3)


@pytest.mark.parametrize("n", [1, 2, 3, 7, 17, 64, 97, 500, 1025, 65_537])
def test_permutation_is_one(n):
    orders = jax.jit(jax.vmap(lambda key: permutation(key, n)))(jax.random.split(jax.random.key(n), 8))
    assert (np.sort(orders) == np.arange(n)).all()


def test_permutation_mixes_like_a_uniform_one():
    orders = np.asarray(jax.vmap(lambda key: permutation(key, 60))(jax.random.split(jax.random.key(0), 20_000)))
    places = np.stack([(orders == i).mean(0) for i in range(60)])
    assert_allclose(places, 1 / 60, atol=0.005)
    minibatch = np.argsort(orders) // 15
    assert_allclose((minibatch[:, :1] == minibatch[:, 1:]).mean(0), 14 / 59, atol=0.02)


def test_categorical_against_hand_values():
    policy = Categorical(jnp.log(jnp.array([[0.5, 0.25, 0.25]])) + 3)
    assert_allclose(policy.log_prob(jnp.array([1])), np.log(0.25), rtol=1e-6)
    assert_allclose(policy.entropy(), 1.5 * np.log(2), rtol=1e-6)
    draws = policy.sample(jax.random.gumbel(jax.random.key(0), (20_000, 3)))
    assert_allclose(np.bincount(draws) / 20_000, [0.5, 0.25, 0.25], atol=0.01)


def test_gaussian_against_scipy():
    mean, std, action = jnp.array([[1.0, -2]]), jnp.array([[0.5, 3]]), jnp.array([[0.3, 4]])
    policy = Gaussian(mean, jnp.log(std))
    assert_allclose(policy.log_prob(action), stats.norm.logpdf(action, mean, std).sum(), rtol=1e-6)
    assert_allclose(policy.entropy(), np.log(2 * np.pi * np.e * 1.5), rtol=1e-6)


@pytest.mark.parametrize("n", [5, 512, 600, 1009, 4099])
def test_blocks_give_the_whole_batch_s_answer(n):
    x = jnp.sin(jnp.arange(n, dtype=float)) - 2
    result = blocks.mean_rows(lambda rows: {"mean": rows.mean(), "x_max": rows.max()}, x)
    assert_allclose([result["mean"], result["x_max"]], [x.mean(), x.max()], rtol=1e-5)
    assert (blocks.map_rows(lambda rows: 2 * rows, x) == 2 * x).all()
