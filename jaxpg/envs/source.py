"""Where a suite's environment comes from, and the checks on `env.NAME` that every adapter shares."""

import dataclasses
import functools
import inspect
from collections.abc import Collection
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from jaxpg.envs.protocol import Env
from jaxpg.errors import JaxpgError
from jaxpg.names import match, reference_to
from jaxpg.settings import Setting


@dataclasses.dataclass(frozen=True)
class Source:
    """An instance, or a factory and the arguments that differ from its defaults."""

    origin: Any
    arguments: tuple[tuple[str, Any], ...] = ()

    @property
    def is_factory(self) -> bool:
        return inspect.isclass(self.origin) or not hasattr(self.origin, "step")

    @property
    def defaults(self) -> dict[str, Any]:
        parameters = inspect.signature(self.origin).parameters.values() if self.is_factory else ()
        named = (p for p in parameters if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY))
        return {p.name: None if p.default is p.empty else p.default for p in named}

    @functools.cached_property
    def settings(self) -> dict[str, Any]:
        return self.defaults | dict(self.arguments)

    def named_by(self, name: str) -> bool:
        """Whether `name` and the settings can build it again. An object's arguments cannot be read from its class."""
        return self.is_factory or name != reference_to(type(self.origin)) or not Source(type(self.origin)).defaults

    @property
    def module(self) -> str:
        return self.origin.__module__

    def shipped_as(self, name: str) -> bool:
        """Whether a suite's own code has this name in its registry. Users can register theirs there too."""
        return ":" not in name and self.module.partition(".")[0] in ("gymnax", "brax", "mujoco_playground")

    def given(self, settings: dict[str, Any]) -> Self:
        """With those of `settings` that are its arguments."""
        defaults = self.defaults
        arguments = dict(self.arguments) | {key: frozen(x) for key, x in settings.items() if key in defaults}
        changed = {key: value for key, value in arguments.items() if value != defaults[key]}
        return dataclasses.replace(self, arguments=tuple(sorted(changed.items())))

    def make(self) -> Any:
        return self.origin(**dict(self.arguments)) if self.is_factory else self.origin


@functools.lru_cache(maxsize=256)
def build(source: Source) -> Any:
    """Cached, because a second instance would be a second compiled program."""
    with jax.ensure_compile_time_eval():
        return source.make()


def checked_changes(env: Env, settings: dict[str, Any], counts: Collection[str]) -> dict[str, Any]:
    """`settings` under their own names, each of the same kind as the value that it replaces.

    `counts` are those that shape the program and must be at least 1.
    """
    current, changes = env.settings, {}
    for given, value in settings.items():
        name = match(f"parameter of {env.name}:", f"env.{given}", [f"env.{key}" for key in current])[4:]
        changes[name] = _like(current[name], name, value, name in counts)
    return changes


def _like(current: Any, name: str, value: Any, is_count: bool) -> Any:
    if isinstance(value, jax.core.Tracer):
        if is_count:
            raise JaxpgError(f"env.{name} shapes the compiled program, so it cannot be traced or vmapped.")
        return value
    if type(current) in (bool, int, float, str):
        bounds = {"at_least": 1} if is_count else {}
        return Setting(current, bounds=bounds, name=f"env.{name}", kind=type(current)).check(value)
    if hasattr(current, "shape"):
        if np.shape(value) != current.shape:
            raise JaxpgError(f"env.{name} must have shape {current.shape}; got {value}.")
        return jnp.asarray(value, current.dtype)
    if isinstance(current, tuple) and isinstance(value, list | tuple) and {type(x) for x in current} == {float}:
        return tuple(_like(0.0, name, x, False) for x in value)
    return frozen(value)


def frozen(value: Any) -> Any:
    return tuple(map(frozen, value)) if isinstance(value, list | tuple) else value
