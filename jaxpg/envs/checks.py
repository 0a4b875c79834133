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
    key = jax.random.key(seed)
    obs, state = env.reset(key)
    if not all(isinstance(x, jax.Array | np.ndarray | np.generic | int | float) for x in jax.tree.leaves(state)):
        raise JaxpgError(f"The state of {env.name} must be a pytree of arrays. Decorate it with flax.struct.dataclass.")
    step = env.step(key, state, _actions(env, 1)[0])
    _compare(env, "observation", *jax.tree.map(jnp.float32, (obs, step.obs)))
    _compare(env, "state", state, step.state)
    return step, env.observations.encode(jax.tree.map(lambda a, b: jnp.stack([a, b]), obs, step.obs))


def _actions(env: Env, n: int) -> jax.Array:
    space = env.actions
    return space.to_env(jnp.zeros(n, int) if isinstance(space, Discrete) else jnp.zeros((n, space.size)))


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
    """Run a user's own reset, and the first step of a wrapper."""
    if env.built_in:
        return
    obs, unwrapped = _begin(env)
    bad = ~np.isfinite(obs)
    if bad.any():
        raise JaxpgError(
            f"{env.name} observes NaN or infinity after {bad.any(1).sum()} of {_RESETS} resets, in entry "
            f"{bad.any(0).argmax()} of the flattened observation. Make its reset give finite numbers."
        )
    if unwrapped:
        raise JaxpgError(
            f'Within an episode, {env.name}.step gives an info["final_observation"] that differs from its '
            "observation. A wrapper that changes one must change both."
        )


@jax.jit
def _begin(env: Env) -> tuple[jax.Array, Any]:
    """First observations, and whether a step that ends no episode gives two different successors."""
    keys = jax.random.split(jax.random.key(0), (2, _RESETS))
    obs, state = vector.reset(env, keys[0])
    if not env.resets_itself:
        return obs, False
    step = vector.step(env, keys[1], state, _actions(env, _RESETS))
    same = jnp.isclose(step.obs, step.reset_obs, atol=1e-6, equal_nan=True).all(1)
    return obs, ~(same | step.terminated | step.truncated).all()
