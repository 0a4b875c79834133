"""The CNN, and networks of a user's own."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import KEY, SMALL, run
from numpy.testing import assert_allclose
from scipy.signal import correlate

import jaxpg
from jaxpg.algorithms.off_policy import OffPolicy
from jaxpg.algorithms.registry import ALGORITHMS
from jaxpg.core.tuning import untuned
from jaxpg.envs.spaces import Observations
from jaxpg.networks.activations import ACTIVATIONS, activate
from jaxpg.networks.cnn import Conv
from jaxpg.networks.gru import Recall
from jaxpg.networks.models import Actor, Torso

RNG = np.random.default_rng(0)


@pytest.mark.parametrize(("size", "stride", "shape"), [(3, 1, (5, 7, 2)), (4, 2, (9, 8, 3)), (3, 1, (2, 4, 1))])
def test_a_convolution_matches_scipy_s(size, stride, shape):
    x, conv = RNG.normal(size=(*shape, 2)).astype(np.float32), Conv(4, size, stride)
    params = conv.init(KEY, x)
    for channel, kernel in enumerate(np.asarray(params["params"]["kernel"])):
        expected = correlate(x[..., 1], kernel, "valid")[::stride, ::stride, 0]
        assert_allclose(conv.apply(params, x)[..., channel, 1], expected, atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["ppo", "td3"])
def test_a_cnn_learns_from_an_image_and_the_vector_beside_it(name):
    algo, env = ALGORITHMS[name](network="cnn", hidden=[32]), jaxpg.make_env("toys:Spot", box=name == "td3")
    algo = algo.replace(**{"batch_size": 64, "lr": 2e-3} if name == "td3" else {})
    assert jaxpg.evaluate(algo, env, run(algo, env, 1000 if name == "td3" else 20)[0], KEY).mean() > 0.9


class Pooled(nn.Module):
    width: int = 4

    @nn.compact
    def __call__(self, obs):
        return nn.Dense(self.width)(jnp.concatenate([obs["image"].mean((1, 3)), obs["flip"][:, None]], 1))


@pytest.mark.parametrize("name", ALGORITHMS)
def test_every_algorithm_takes_large_images_and_a_user_s_network(name):
    env = jaxpg.make_env("toys:Spot", box=issubclass(ALGORITHMS[name], OffPolicy), side=40)
    for network, layer in [("cnn", "Conv_2"), (Pooled, "own")][: 2 if name in ("trpo", "sac") else 1]:
        algo = ALGORITHMS[name](network=network)
        state = jax.eval_shape(algo.init, env, KEY)
        assert jax.eval_shape(algo.update, env, state)[0] == state
        assert layer in state.actor.params["params"]["torso"]


def test_a_module_s_attributes_are_part_of_a_run_s_identity():
    grid = {"network": [Pooled, Pooled(), Pooled(width=5), "CNN"]}
    runs = jaxpg.train("ppo", "toys:Spot", grid=grid, dry_run=True, **SMALL).runs
    assert runs["network"].tolist() == ["test_networks:Pooled", "test_networks:Pooled(width=5)", "cnn"]


class Bent(nn.Module):
    width: int = 4
    bend: object = None

    @nn.compact
    def __call__(self, obs):
        return (self.bend or nn.relu)(nn.Dense(self.width)(obs))


def test_a_network_object_can_be_named_again_and_is_refused_once_it_has_changed(tmp_path, cli, monkeypatch):
    results = jaxpg.train("ppo", "Pendulum-v1", network=Bent(5), out=tmp_path / "a", quiet=True, **SMALL)
    assert results.evaluate(network=Bent(5), episodes=1).shape == (1,)
    assert jaxpg.sweep(tmp_path / "a" / "winner.yaml", dry_run=True).runs["run_id"].equals(results.runs["run_id"])
    assert cli("export", "a", "network=test_networks:Bent(width=5)", f"run_id={results.runs['run_id'][0]}")[0] == 0
    monkeypatch.setattr(nn, "relu", nn.elu)
    with pytest.raises(jaxpg.JaxpgError, match="has changed since"):
        results.policy()
    with pytest.raises(jaxpg.JaxpgError, match="Two network objects differ, yet have one name"):
        jaxpg.train("ppo", "Pendulum-v1", grid={"network": [Bent(bend=lambda x: x), Bent(bend=lambda x: -x)]})


@pytest.mark.slow
def test_a_network_may_have_no_parameters_or_a_lower_precision():
    for call in (lambda self, x: jnp.sin(x), lambda self, x: nn.Dense(9, dtype=jnp.bfloat16)(x)):
        results = jaxpg.train("a2c", "Pendulum-v1", network=module(call), quiet=True, **SMALL | {"hidden": []})
        assert results.policy()(np.ones((2, 3))).shape == (2, 1)


def module(call):
    return type("Faulty", (nn.Module,), {"__call__": nn.compact(call)})


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"network": "cnn"}, r"needs \[height, width, channels\] images, and CartPole-v1 observes \(4,\)"),
        ({"network": "grru"}, "Did you mean 'gru'"),
        ({"network": "gru", "hidden": []}, "hidden cannot be empty"),
        ({"network": "gru", "num_minibatches": 8}, "num_minibatches=8 must divide num_envs=4"),
        ({"network": "toys:Spot"}, "or a flax.linen.Module"),
        ({"network": nn.Dense}, "defaults, or name an instance"),
        ({"network": module(lambda self, x: x.sum(1))}, r"one array of \[batch, features\]; got \(1,\)"),
        ({"network": module(lambda self, x: (x, x))}, "got tuple"),
        ({"network": module(lambda self, x: x @ jnp.ones((3, 3)))}, r"fails on a batch of \(1, 4\)"),
        ({"network": module(lambda self, x: nn.BatchNorm(False)(x))}, "keeps batch_stats"),
        ({"network": module(lambda self, x: nn.Dropout(0.5, deterministic=False)(x))}, "needs PRNG"),
    ],
)
def test_a_network_that_cannot_work_is_refused(settings, message):
    with pytest.raises(jaxpg.JaxpgError, match=message):
        jaxpg.train("ppo", "CartPole-v1", quiet=True, **SMALL | settings)


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_each_activation_and_its_slope_match_flax_s(name):
    x, ones = jnp.append(jnp.linspace(-20, 20, 1000), jnp.array([-200, 200, jnp.nan])), jnp.ones(1003)
    (y, slope), expected = (
        jax.jvp(lambda x: activate(name, x), (x,), (ones,)),
        jax.jvp(getattr(nn, name), (x,), (ones,)),
    )
    assert_allclose(y, expected[0], atol=1e-4)
    assert_allclose(slope[:-1], expected[1][:-1], atol=1e-4)


def test_the_cpu_s_tanh_is_accurate_to_float32_and_passes_on_nan():
    x = np.concatenate([np.linspace(-12, 12, 100_000), np.logspace(-30, 30, 1000), [np.inf, np.nan]], dtype=np.float32)
    assert_allclose(activate("tanh", x), np.tanh(x.astype(float)), rtol=4e-7)


@pytest.mark.parametrize(
    ("network", "activation", "n"), [("mlp", "relu", 9), ("mlp", "swish", 3), ("cnn", "tanh", 9), ("gru", "tanh", 6)]
)
def test_the_cpu_s_own_derivatives_match_automatic_ones_in_both_modes(network, activation, n):
    observations = Observations(((37, 36),) if network == "cnn" else ((5,),), (0,))
    actor = Actor(Torso(network, (7, 6), activation, observations), "categorical", 3)
    x = jnp.asarray(RNG.normal(size=(n, observations.size)), float)
    done = jnp.asarray(RNG.random((n, 4)) < 0.3)

    def inputs(x):
        sequences = x[:, None] * jnp.arange(1.0, 5)[:, None]
        return Recall(sequences, {"actor": jnp.tile(x[:, :1], 6)}, done) if network == "gru" else x

    def both(*point):
        def loss(params, x):
            return jnp.sin(100 * actor.apply(params, inputs(x)).logits).sum()

        return jax.grad(loss, (0, 1))(*point), jax.jvp(loss, point, jax.tree.map(jnp.cos, point))

    params = jax.jit(actor.init)(KEY, inputs(x))
    with untuned():
        plain = jax.jit(lambda *point: both(*point))(params, x)
    for a, b in zip(*map(jax.tree.leaves, (jax.jit(both)(params, x), plain)), strict=True):
        assert_allclose(a, b, atol=1e-3 * np.abs(b).max())
