import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import KEY, run
from jax.flatten_util import ravel_pytree
from numpy.testing import assert_allclose

import jaxpg
from jaxpg.core.distributions import Categorical, Gaussian
from jaxpg.core.trust_region import conjugate_gradient, fisher_product, line_search

pytestmark = pytest.mark.quick


@pytest.mark.parametrize(("g", "x"), [(1.0, [1, 0.5, 0.25]), (0.0, [0, 0, 0]), (1e-9, [1e-9, 5e-10, 2.5e-10])])
def test_conjugate_gradient(g, x):
    assert_allclose(conjugate_gradient(lambda v: jnp.array([1.0, 2, 4]) * v, jnp.full(3, g), 10)[0], x, rtol=1e-5)


def test_kl_by_hand():
    p, q = (Categorical(jnp.log(jnp.array([probs]))) for probs in ([0.5, 0.5], [0.25, 0.75]))
    assert_allclose(p.kl(q), 0.5 * np.log(2) + 0.5 * np.log(2 / 3), rtol=1e-5)
    p, q = Gaussian(jnp.zeros((1, 1)), jnp.zeros((1, 1))), Gaussian(jnp.ones((1, 1)), jnp.full((1, 1), np.log(2)))
    assert_allclose(p.kl(q), np.log(2) + 2 / 8 - 0.5, rtol=1e-5)


def test_the_fisher_matrix_of_a_gaussian():
    def product(v):
        return fisher_product(lambda p: Gaussian(p[None, :1], p[None, 1:]), jnp.array([0.3, np.log(2)]), v)

    assert_allclose(jax.vmap(product)(jnp.eye(2)), np.diag([0.25, 2]), atol=1e-6)


@pytest.mark.parametrize("name", ["Acrobot-v1", "Reacher-misc"])
def test_fisher_products_match_a_dense_hessian_of_the_kl(name):
    env = jaxpg.make_env(name)
    actor, obs = jaxpg.TRPO(hidden=[4]).actor(env), jax.random.normal(KEY, (16, env.observations.size))
    flat, unravel = ravel_pytree(jax.jit(actor.init)(KEY, obs))
    params, vector = 0.5 * jax.random.normal(KEY, (2, len(flat)))

    def policy_of(params):
        return actor.apply(unravel(params), obs)

    hessian = jax.jit(jax.hessian(lambda other: policy_of(params).kl(policy_of(other)).mean()))(params)
    assert_allclose(
        jax.jit(lambda: fisher_product(policy_of, params, vector))(), hessian @ vector, atol=1e-4, rtol=1e-4
    )


@pytest.mark.parametrize(
    ("step", "improvement", "kl"), [(1, -1, 0), (1, 1, 1), (1, np.nan, 0), (1, 1, np.nan), (np.nan, np.nan, np.nan)]
)
def test_a_failed_line_search_changes_no_bit(step, improvement, kl):
    params = jnp.array([0.1, -0.0])
    measured = jnp.float32(improvement), jnp.float32(kl)
    found, metrics = line_search(lambda _: measured, params, jnp.full(2, float(step)), 0.01, 0.5, 10)
    assert found.tobytes() == params.tobytes()
    assert metrics == {"line_search_rejected": 1, "line_search_backtracks": 10, "kl": 0}


def test_the_line_search_takes_the_first_step_inside_the_region():
    found, metrics = line_search(lambda x: (x, x**2), jnp.zeros(()), jnp.ones(()), 0.1, 0.5, 10)
    assert (found, metrics) == (0.25, {"line_search_rejected": 0, "line_search_backtracks": 2, "kl": 0.0625})


def test_steps_fill_the_trust_region_and_stay_inside_it():
    _, metrics = run(jaxpg.TRPO(max_kl=0.002, cg_damping=1e-3), jaxpg.make_env("CartPole-v1"), 8)
    assert (metrics["kl"] <= 0.002).all()
    assert np.median(metrics["kl"]) > 0.0009
