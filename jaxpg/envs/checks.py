"""Trying an environment, so that a fault in it is reported as such before training."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxpg.envs import vector
from jaxpg.envs.protocol import Env
from jaxpg.envs.spaces import Discrete
from jaxpg.errors import JaxpgError, first_line

_RESETS = 256


def one_step(env: Env, seed: int) -> Any:
    """A reset and a step: all of an environment's code."""
    key, space = jax.random.key(seed), env.actions
    action = jnp.zeros((1,), int) if isinstance(space, Discrete) else jnp.zeros((1, space.size))
    obs, state = env.reset(key)
    if not all(isinstance(x, jax.Array | np.ndarray | np.generic | int | float) for x in jax.tree.leaves(state)):
        raise JaxpgError(f"The state of {env.name} must be a pytree of arrays. Decorate it with flax.struct.dataclass.")
    step = env.step(key, state, space.to_env(action)[0])
    _compare(env, "observation", *jax.tree.map(jnp.float32, (obs, step.obs)))
    _compare(env, "state", state, step.state)
    return step, env.observations.encode(jax.tree.map(lambda a, b: jnp.stack([a, b]), obs, step.obs))


def _compare(env: Env, what: str, first: Any, later: Any) -> None:
    def kinds(tree: Any) -> dict[str, str]:
        leaves = jax.tree.leaves_with_path(tree)
        return {what + jax.tree_util.keystr(path): f"{jnp.result_type(x)}{list(jnp.shape(x))}" for path, x in leaves}

    before, after = kinds(first), kinds(later)
    for name in before | after:
        if before.get(name) != after.get(name):
            raise JaxpgError(
                f"In {env.name}, {name} is {before.get(name, 'missing')} after a reset and "
                f"{after.get(name, 'missing')} after a step. Make them the same."
            )


def check_shapes(env: Env) -> None:
    try:
        jax.eval_shape(one_step, env, 0)
    except JaxpgError:
        raise
    except Exception as error:
        raise JaxpgError(f"The environment {env.name} fails in reset or step: {first_line(error)}") from error


def check_starts(env: Env) -> None:
    """Run a user's own reset."""
    if ":" not in env.name:
        return
    bad = ~np.isfinite(_first_observations(env))
    if bad.any():
        raise JaxpgError(
            f"{env.name} observes NaN or infinity after {bad.any(1).sum()} of {_RESETS} resets, in entry "
            f"{bad.any(0).argmax()} of the flattened observation. Make its reset give finite numbers."
        )


@jax.jit
def _first_observations(env: Env) -> jax.Array:
    return vector.reset(env, jax.random.split(jax.random.key(0), _RESETS))[0]
