"""Algorithms and their presets by name."""

import functools
import tomllib
from importlib import resources
from typing import Any

from jaxpg.algorithms.base import Algorithm
from jaxpg.algorithms.ppo import PPO
from jaxpg.errors import JaxpgError
from jaxpg.names import import_object, match, reference_to

ALGORITHMS: dict[str, type[Algorithm]] = {"ppo": PPO}


def find_algorithm(algo: Any) -> tuple[str, type[Algorithm]]:
    """The name and class for a name, `module:Name`, a class or an instance."""
    if isinstance(algo, str) and ":" not in algo:
        name = match("algorithm", algo, ALGORITHMS)
        return name, ALGORITHMS[name]
    found = import_object(algo) if isinstance(algo, str) else algo
    cls = type(found) if isinstance(algo, Algorithm) else found
    if not (isinstance(cls, type) and issubclass(cls, Algorithm)):
        raise JaxpgError(f"{algo!r} is not an algorithm: subclass one of jaxpg's, such as jaxpg.PPO.")
    return next((name for name, known in ALGORITHMS.items() if known is cls), reference_to(cls)), cls


@functools.cache
def presets() -> dict[str, dict[str, dict[str, Any]]]:
    """Tuned settings by algorithm, then environment."""
    return tomllib.loads(resources.files("jaxpg.algorithms").joinpath("presets.toml").read_text("utf-8"))
