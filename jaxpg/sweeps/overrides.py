"""Settings as they are typed on a command line: `key=value`, and `key=a,b` or `key=range(a,b,step)` for a grid."""

import math
import re
from collections.abc import Iterable, Sequence
from typing import Any

from ruamel.yaml import YAML, YAMLError

from jaxpg.errors import JaxpgError
from jaxpg.sweeps.document import DECIMAL_COMMA, MOST_NESTING, at
from jaxpg.sweeps.parameters import stepped

_DECIMAL_COMMA = re.compile(r"(?<![\w.])\d+,0\d")
_CALL = r"\b\w[\w.]*:\w+\((?:[^()]|\([^()]*\))*\)"
"""A network with its arguments."""


def parse_overrides(arguments: Iterable[str]) -> dict[str, Sequence[Any]]:
    """The values given for each setting. They are read as YAML 1.2, so `1e-3` is a number and `[64,64]` a list."""
    grid: dict[str, Sequence[Any]] = {}
    for argument in arguments:
        name, equals, text = (part.strip() for part in argument.partition("="))
        if not (name and equals and text):
            raise JaxpgError(f"Expected a setting as name=value, with no spaces around = or commas; got {argument!r}.")
        if name in grid:
            raise JaxpgError(f"{name} is given twice. For several values, write {name}=a,b.")
        grid[name] = _range(name, text) if re.match(r"range\s*\(", text, re.IGNORECASE) else _values(name, text)
    return grid


def single(grid: dict[str, Sequence[Any]]) -> dict[str, Any]:
    """The one value of each setting."""
    for name, values in grid.items():
        if len(values) != 1:
            raise JaxpgError(f"{name} takes one value here.")
    return {name: values[0] for name, values in grid.items()}


def _range(name: str, text: str) -> Sequence[Any]:
    arguments, *rest = _values(name, text[len("range") :])
    numbers = all(type(x) is int or (type(x) is float and math.isfinite(x)) for x in arguments)
    if rest or not numbers or not 1 <= len(arguments) <= 3:
        raise JaxpgError(f"{name}={text} must be range(stop), range(start,stop) or range(start,stop,step).")
    with at(name):
        return stepped(*([0, *arguments, 1] if len(arguments) == 1 else [*arguments, 1])[:3])


def _values(name: str, text: str) -> list[Any]:
    if re.search(_CALL, text):
        return [piece.strip() for piece in re.findall(rf"\s*{_CALL}|[^,]+", text)]
    if _DECIMAL_COMMA.search(text):
        raise JaxpgError(f"{name}={text} {DECIMAL_COMMA}")
    listed = f"[{text.replace('(', '[').replace(')', ']')}]"
    depth = 0
    for character in listed:
        depth += (character in "[{") - (character in "]}")
        if depth > MOST_NESTING or character in "&*":
            raise JaxpgError(f"{name} must be plain values, in lists nested at most {MOST_NESTING} deep.")
    try:
        return YAML(typ="safe", pure=True).load(listed)
    except (YAMLError, ValueError):
        raise JaxpgError(f"Cannot read the value in {name}={text}. Check its brackets, quotes and commas.") from None
