"""Environments by name. A suite is imported only when one of its environments is asked for."""

from typing import Any

from jaxpg.envs import physics_suites
from jaxpg.envs.protocol import Env
from jaxpg.envs.source import build
from jaxpg.errors import JaxpgError, first_line
from jaxpg.names import import_object, reference_to


def env_names() -> list[str]:
    from jaxpg.envs import gymnax_env

    return gymnax_env.names()


def make_env(env: Any, **settings: Any) -> Env:
    """An environment as a pytree, with `settings` for its parameters or constructor arguments.

    `env` is a name such as CartPole-v1 or brax/hopper, `module:Name`, an environment of gymnax, Brax or Playground, its
    class, or what `gymnax.make` returns.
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
    if isinstance(env, str) and ":" not in env and "/" in env:
        return physics_suites.registered(env)
    from jaxpg.envs import gymnax_env

    if isinstance(env, str) and ":" not in env:
        return gymnax_env.registered(env)
    origin = import_object(env) if isinstance(env, str) else env
    if isinstance(origin, Env):
        return origin
    origin, params = origin if isinstance(origin, tuple) else (origin, None)
    name = env if isinstance(env, str) else reference_to(origin if hasattr(origin, "__qualname__") else type(origin))
    source = physics_suites.source_of(origin).given(settings)
    return physics_suites.adapted(name, source, build(source)) or gymnax_env.GymnaxEnv.of(name, source, params)
