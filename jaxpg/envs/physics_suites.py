"""Finding the environments of Brax and MuJoCo Playground."""

import contextlib
import copy
import inspect
import io
import logging
import sys
import warnings
from collections.abc import Iterator
from typing import Any

from flax import traverse_util

from jaxpg.envs.physics_env import PhysicsEnv
from jaxpg.envs.source import Source, frozen
from jaxpg.errors import needing
from jaxpg.names import match

SUITES = ("brax", "playground")
_MUJOCO = ("mujoco", "mujoco-mjx")


class _Configured(Source):
    """A Playground class. Its arguments include the entries of its default `config`."""

    def config(self) -> Any:
        return copy.deepcopy(inspect.signature(self.origin).parameters["config"].default)

    @property
    def plain(self) -> dict[str, Any]:
        return {key: x for key, x in super().defaults.items() if key not in ("config", "config_overrides")}

    @property
    def defaults(self) -> dict[str, Any]:
        config = {key: frozen(x) for key, x in traverse_util.flatten_dict(self.config().to_dict(), sep=".").items()}
        # Playground's own default, Warp, needs an NVIDIA GPU. One default keeps a run's id the same on every machine.
        return config | ({"impl": "jax"} if "impl" in config else {}) | self.plain

    def make(self) -> Any:
        config, settings = self.config(), self.settings
        changed = {*dict(self.arguments), "impl"} & settings.keys() - self.plain.keys()
        with config.ignore_type():  # lists have become tuples
            config.update_from_flattened_dict({key: settings[key] for key in changed})
        return self.load(config, **{key: x for key, x in self.arguments if key in self.plain})

    def load(self, config: Any, **arguments: Any) -> Any:
        return self.origin(config=config, **arguments)


class _Task(_Configured):
    """A Playground task by name."""

    @property
    def plain(self) -> dict[str, Any]:
        return {}

    @property
    def module(self) -> str:
        factory = next(group._envs[self.origin] for group in _task_groups() if self.origin in group._envs)
        return getattr(factory, "func", factory).__module__

    def config(self) -> Any:
        from mujoco_playground import registry

        return registry.get_default_config(self.origin)

    def load(self, config: Any, **arguments: Any) -> Any:
        from mujoco_playground import registry

        return registry.load(self.origin, config)


def _task_groups() -> tuple[Any, ...]:
    from mujoco_playground import registry

    return registry.dm_control_suite, registry.locomotion, registry.manipulation


def source_of(origin: Any) -> Source:
    """For a user's own environment, of any suite."""
    configured = type(Source(origin).defaults.get("config")).__name__ == "ConfigDict"
    return _Configured(origin) if configured else Source(origin)


@contextlib.contextmanager
def _importing(suite: str) -> Iterator[None]:
    # Every model and every trace warns of things that only the suites' authors can change.
    warnings.filterwarnings("ignore", "Brax System, piplines", UserWarning)
    warnings.filterwarnings("ignore", category=FutureWarning, module="mujoco.mjx")
    with (
        needing(suite, f"A {suite}/ environment", suite, *(f"{name}<4" for name in _MUJOCO)),
        contextlib.redirect_stdout(io.StringIO()),  # MJX prints that Warp is missing
    ):
        import mujoco

        if mujoco.get_mju_user_warning() is None:  # its own handler leaves a log file in the working directory
            mujoco.set_mju_user_warning(logging.getLogger("mujoco").warning)
        yield


def sources(suite: str) -> dict[str, Source]:
    """By name, such as brax/hopper."""
    with _importing(suite):
        if suite == "brax":
            from brax import envs

            return {f"brax/{name}": Source(cls) for name, cls in envs._envs.items()}
        return {f"playground/{name}": _Task(name) for group in _task_groups() for name in group.ALL_ENVS}


def registered(name: str) -> PhysicsEnv:
    suite = match("suite", name.partition("/")[0], SUITES)
    known = sources(suite)
    name = match("environment", name, known)
    return PhysicsEnv.of(name, known[name], (suite, *_MUJOCO))


def adapted(name: str, source: Source, built: Any) -> PhysicsEnv | None:
    """A user's own environment, if it is written for one of the suites."""
    for suite, module, base in (("brax", "brax.envs", "Env"), ("playground", "mujoco_playground", "MjxEnv")):
        if module in sys.modules and isinstance(built, getattr(sys.modules[module], base)):
            with _importing(suite):
                return PhysicsEnv.of(name, source, (suite, *_MUJOCO))
    return None
