import jax
import jax.numpy as jnp
from numpy.testing import assert_allclose

from jaxpg.algorithms.learner import Learner

KEY = jax.random.key(0)
RAW = {"normalize_obs": False, "normalize_reward": False}


def run(algo, env, updates, key=KEY):
    """The last state, and every update's metrics."""

    def loop(algo, env, key):
        return jax.lax.scan(lambda state, _: algo.update(env, state), algo.init(env, key), length=updates)

    return jax.jit(loop)(algo, env, key)


def linear(learner, slopes, intercept):
    """A network with no hidden layer and one output, set by hand."""

    def set_output(params):
        layer = {"kernel": jnp.array([slopes], float), "bias": jnp.full(1, float(intercept))}
        return {"params": params["params"] | {"output": layer}}

    several = isinstance(learner.params, list)
    return Learner.of([set_output(one) for one in learner.params] if several else set_output(learner.params))


def assert_close(first, second):
    """Two pairs of a state and metrics agree up to rounding."""
    leaves = (jax.tree.leaves_with_path((state._replace(key=None), metrics)) for state, metrics in (first, second))
    for (path, a), (_, b) in zip(*leaves, strict=True):
        assert_allclose(a, b, atol=3e-4, rtol=3e-3, err_msg=jax.tree_util.keystr(path))
