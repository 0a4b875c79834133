"""Settings as they are typed on a command line: `key=value`, and `key=a,b` for a grid."""

import re
from collections.abc import Iterable
from typing import Any

from ruamel.yaml import YAML, YAMLError

from jaxpg.errors import JaxpgError

MOST_NESTING = 8
_DECIMAL_COMMA = re.compile(r"(?<![\w.])\d+,0\d")


def parse_overrides(arguments: Iterable[str]) -> dict[str, list[Any]]:
    """The values given for each setting. They are read as YAML 1.2, so `1e-3` is a number and `[64,64]` a list."""
    grid: dict[str, list[Any]] = {}
    for argument in arguments:
        name, equals, text = (part.strip() for part in argument.partition("="))
        if not (name and equals and text):
            raise JaxpgError(f"Expected a setting as name=value, with no spaces around = or commas; got {argument!r}.")
        if name in grid:
            raise JaxpgError(f"{name} is given twice. For several values, write {name}=a,b.")
        grid[name] = _values(name, text)
    return grid


def _values(name: str, text: str) -> list[Any]:
    if _DECIMAL_COMMA.search(text):
        raise JaxpgError(
            f"{name}={text} looks like one number with a comma in it, but commas separate the values of a grid. "
            "Write numbers like 0.001 or 100000."
        )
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
