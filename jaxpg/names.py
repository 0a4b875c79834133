"""Finding what a user's name refers to."""

import difflib
import importlib
import os
import sys
from collections.abc import Collection
from typing import Any

from jaxpg.errors import JaxpgError, first_line


def match(kind: str, name: str, known: Collection[str]) -> str:
    """The member of `known` that `name` spells in any letter case, or an error with the nearest one."""
    if name in known:
        return name
    by_lower = {candidate.lower(): candidate for candidate in known}
    lower = str(name).lower()
    if lower in by_lower:
        return by_lower[lower]
    nearest = (
        difflib.get_close_matches(lower, by_lower, n=1, cutoff=0.8)
        or sorted((candidate for candidate in by_lower if len(lower) > 2 and lower in candidate), key=len)
        or difflib.get_close_matches(lower, by_lower, n=1)
    )
    advice = f"Did you mean {by_lower[nearest[0]]!r}?" if nearest else f"Choose from: {', '.join(known) or 'none'}."
    raise JaxpgError(f"Unknown {kind} {name!r}. {advice}")


def of_task(setting: str) -> bool:
    """Whether it is `env` or `env.NAME`. Returns are compared only among runs that agree on those."""
    return setting.partition(".")[0] == "env"


def import_object(reference: str) -> Any:
    """The object that `module:Name` names. The module may be installed or lie in the working directory."""
    module_name, _, attribute = reference.partition(":")
    if module_name.endswith(".py") or "/" in module_name:
        dotted = module_name.removesuffix(".py").strip("./").replace("/", ".")
        raise JaxpgError(f"{reference!r} names a file. Name the module instead, as in {dotted}:{attribute}.")
    if os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())
    try:
        module = importlib.import_module(module_name)
    except Exception as error:
        raise JaxpgError(f"Cannot import {module_name!r} for {reference!r}: {first_line(error)}") from error
    public = [name for name in vars(module) if name == attribute or not name.startswith("_")]
    return getattr(module, match(f"name in module {module_name}:", attribute, public))


def reference_to(cls: type) -> str:
    """The `module:Name` of a class."""
    return f"{cls.__module__}:{cls.__qualname__}"
