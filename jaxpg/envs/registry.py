"""Environments by name. A suite is imported only when one of its environments is asked for."""

from typing import Any

import jax
import jax.numpy as jnp

from jaxpg.envs.protocol import Env
from jaxpg.envs.spaces import Discrete
from jaxpg.errors import JaxpgError, first_line
from jaxpg.names import import_object, reference_to


def env_names() -> list[str]:
    from jaxpg.envs import gymnax_env

    return gymnax_env.names()


def make_env(env: Any, **settings: Any) -> Env:
    """An environment as a pytree, with `settings` for its parameters or constructor arguments.

    `env` is a gymnax name, `module:Name`, a gymnax environment or its class, or what `gymnax.make` returns.
    """
    try:
        return _find(env, settings).replace(**settings)
    except JaxpgError:
        raise
    except Exception as error:
        raise JaxpgError(f"Cannot build the environment {env!r}: {first_line(error)}") from error


def _find(env: Any, settings: dict[str, Any]) -> Env:
    if isinstance(env, Env):
        return env
    from jaxpg.envs import gymnax_env

    if isinstance(env, str) and ":" not in env:
        return gymnax_env.registered(env)
    origin = import_object(env) if isinstance(env, str) else env
    if isinstance(origin, Env):
        return origin
    origin, params = origin if isinstance(origin, tuple) else (origin, None)
    name = env if isinstance(env, str) else reference_to(origin if hasattr(origin, "__qualname__") else type(origin))
    return gymnax_env.GymnaxEnv.of(name, origin, params, **settings)


def one_step(env: Env, seed: int) -> Any:
    """A reset and a step: all of an environment's code."""
    key, space = jax.random.key(seed), env.actions
    action = jnp.zeros((1,), int) if isinstance(space, Discrete) else jnp.zeros((1, space.size))
    obs, state = env.reset(key)
    step = env.step(key, state, space.to_env(action)[0])
    return step, env.observations.encode(jax.tree.map(lambda a, b: jnp.stack([a, b]), obs, step.obs))


def check(env: Env) -> None:
    """Trace an environment, so that a fault in it is reported as such before anything compiles."""
    try:
        jax.eval_shape(one_step, env, 0)
    except JaxpgError:
        raise
    except Exception as error:
        raise JaxpgError(f"The environment {env.name} fails in reset or step: {first_line(error)}") from error
