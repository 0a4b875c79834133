"""Settings are declared once, on the class that uses them. Validation, the CLI and the docs read the declaration."""

import dataclasses
import functools
import math
import numbers
import operator
import types
import typing
from collections.abc import Callable, Mapping
from typing import Any, Self

import numpy as np

from jaxpg.errors import JaxpgError
from jaxpg.names import match

_BOUNDS = {"at_least": operator.ge, "above": operator.gt, "at_most": operator.le, "below": operator.lt}
_FLOAT32_MAX = float(np.finfo(np.float32).max)


@dataclasses.dataclass(frozen=True)
class Setting:
    """One setting. A static one shapes the compiled program; any other is data, and may be a tracer."""

    default: Any
    help: str = ""
    bounds: Mapping[str, float] = dataclasses.field(default_factory=dict)
    choices: tuple[str, ...] = ()
    data: bool = False
    find: Callable[[Any], Any] | None = None
    """For a setting that also takes `module:Name` and objects: its own check."""
    name: str = ""
    kind: type = float
    optional: bool = False

    @property
    def static(self) -> bool:
        return self.kind is not float and not self.data

    @property
    def allowed(self) -> str:
        """The valid values, in words."""
        kinds = {float: "a number", int: "a whole number", bool: "true or false", tuple: "a list of whole numbers"}
        words = " or ".join([*self.choices, *["module:Name"] * bool(self.find)]) or kinds.get(self.kind, "a name")
        bounds = " and ".join(f"{word.replace('_', ' ')} {limit}" for word, limit in self.bounds.items())
        return words + (f", {bounds}" if bounds else "") + (", or none" if self.optional else "")

    def check(self, value: Any) -> Any:
        """`value` in its canonical type, or an error that names the setting."""
        if self.optional and (value is None or (isinstance(value, str) and value.lower() == "none")):
            return None
        if self.find:
            return self.find(value)
        if isinstance(value, str) and self.choices:
            return match(self.name, value, [*self.choices, *["none"] * self.optional])
        try:
            return self._convert(value.tolist() if hasattr(value, "tolist") else value)
        except (TypeError, ValueError, OverflowError):
            several = isinstance(value, list | tuple) and self.kind is not tuple
            advice = f" To try several values, write {self.name}=a,b or, in Python, use grid=." if several else ""
            raise JaxpgError(f"{self.name} must be {self.allowed}; got {show(value):.200}.{advice}") from None

    def _convert(self, value: Any) -> Any:
        if self.kind is tuple:
            return tuple(self._number(item, int) for item in (value if isinstance(value, list | tuple) else [value]))
        if self.kind in (int, float):
            return self._number(value, self.kind)
        if self.kind is bool:
            return _truth(value)
        if not isinstance(value, self.kind):
            raise TypeError
        return value

    def _number(self, value: Any, kind: type) -> Any:
        number = float(value) if isinstance(value, str) else value
        if isinstance(number, bool) or not isinstance(number, numbers.Real) or math.isnan(number):
            raise TypeError
        if _FLOAT32_MAX < abs(float(number)) < math.inf or (math.isinf(number) and self.bounds):
            raise ValueError
        if kind(number) != number or not all(_BOUNDS[word](number, limit) for word, limit in self.bounds.items()):
            raise ValueError
        return kind(number) + 0  # -0.0 becomes 0.0, so that both give one run_id


def _truth(value: Any) -> bool:
    word = str(value).lower()
    if word not in ("true", "yes", "on", "1", "false", "no", "off", "0"):
        raise ValueError
    return word in ("true", "yes", "on", "1")


def setting(default: Any, help: str, *, choices: tuple[str, ...] = (), data: bool = False, **bounds: float) -> Any:
    """Declare a setting on a class attribute. Its type is the annotation's, or else the default's.

    `bounds` are `at_least`, `above`, `at_most` and `below`. Floats are always data; `data=True` makes a whole number
    data too, for one that no array shape depends on.
    """
    return Setting(default, help, bounds, choices, data)


def settings_of(cls: type) -> dict[str, Setting]:
    """A class's settings, inherited ones first. A plain value in a subclass changes only the default."""
    return _collect(cls)


@functools.cache
def _collect(cls: type) -> dict[str, Setting]:
    hints = typing.get_type_hints(cls)
    declared: dict[str, Setting] = {}
    for base in reversed(cls.__mro__):
        for name, value in vars(base).items():
            if isinstance(value, Setting) and name not in hints:
                hints[name] = float | None if value.default is None else type(value.default)
            if name not in hints or typing.get_origin(hints[name]) is typing.ClassVar:
                continue
            if not isinstance(value, Setting):
                value = dataclasses.replace(declared.get(name, Setting(None)), default=value)
            union = typing.get_origin(hints[name]) in (types.UnionType, typing.Union)
            members = typing.get_args(hints[name]) if union else (hints[name],)
            kind = typing.get_origin(members[0]) or members[0]
            declared[name] = dataclasses.replace(value, name=name, kind=kind, optional=type(None) in members)
    return declared


def show(value: Any) -> str:
    """A value as it is typed on the command line."""
    if isinstance(value, list | tuple):
        return f"[{','.join(map(show, value))}]"
    if value is None or isinstance(value, bool):
        return str(value).lower()
    return str(value) or "nothing"


class Configurable:
    """An immutable bundle of checked settings."""

    def __init__(self, **given: Any) -> None:
        self._take({name: declared.default for name, declared in settings_of(type(self)).items()}, given)

    def _take(self, defaults: dict[str, Any], given: dict[str, Any]) -> None:
        declared = settings_of(type(self))
        given = {match("setting", name, declared): value for name, value in given.items()}
        vars(self).update({name: self._checked(declared[name], value) for name, value in (defaults | given).items()})
        self.validate()

    def _checked(self, declaration: Setting, value: Any) -> Any:
        return declaration.check(value)

    def validate(self) -> None:
        """Refuse settings that are valid one by one and impossible together."""

    @property
    def settings(self) -> dict[str, Any]:
        return {name: vars(self)[name] for name in settings_of(type(self))}

    def replace(self, **changes: Any) -> Self:
        other = object.__new__(type(self))
        vars(other).update(self.settings)
        other._take({}, changes)
        return other

    def __setattr__(self, name: str, value: Any) -> None:
        raise AttributeError(f"Settings cannot change in place; use .replace({name}=...)")

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(f'{name}={value!r}' for name, value in self.settings.items())})"
