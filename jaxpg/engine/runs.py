"""A run: a resolved configuration and a seed."""

import dataclasses
import functools
import hashlib
import json
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxpg.algorithms.base import Algorithm
from jaxpg.envs.protocol import Env
from jaxpg.errors import JaxpgError
from jaxpg.settings import Configurable, setting

_SEEDS = 2**32


class RunSettings(Configurable):
    """The settings that belong to no algorithm."""

    seed: int = setting(0, "The first seed.", at_least=0, below=_SEEDS)
    seeds: int = setting(1, "How many consecutive seeds to train.", at_least=1)
    evals: int = setting(10, "Evaluations, evenly spaced, the last at the end; at most one an update.", at_least=1)
    eval_episodes: int = setting(128, "Fresh episodes in each evaluation.", at_least=1, at_most=10_000_000)
    checkpoint_seconds: float | None = setting(60.0, "Time between checkpoints of a run in training.", at_least=0)
    preset: str | None = setting("auto", "Start from tuned settings where there are some.", choices=("auto",))

    def validate(self) -> None:
        if self.seed + self.seeds > _SEEDS:
            raise JaxpgError(f"seed + seeds must be at most {_SEEDS}; got {self.seed + self.seeds}.")


def digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]


@dataclasses.dataclass(frozen=True, eq=False)
class Config:
    algo_name: str
    algo: Algorithm
    env: Env
    options: RunSettings

    @property
    def evals(self) -> int:
        return min(self.options.evals, self.algo.num_updates)

    @functools.cached_property
    def settings(self) -> dict[str, Any]:
        """Everything that decides the result, in types that JSON can hold."""
        env_settings = {f"env.{name}": value for name, value in self.env.settings.items()}
        evaluation = {"evals": self.evals, "eval_episodes": self.options.eval_episodes}
        settings = {"algo": self.algo_name, "env": self.env.name} | self.algo.settings | evaluation | env_settings
        return json.loads(json.dumps(settings, default=_plain))

    @functools.cached_property
    def id(self) -> str:
        return digest(self.settings)

    @functools.cached_property
    def program_key(self) -> Any:
        """Equal for configurations that one compiled program serves."""
        leaves, structure = jax.tree.flatten((self.algo, self.env))
        return structure, tuple(getattr(leaf, "shape", ()) for leaf in leaves), self.options.eval_episodes


def _plain(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic | jax.Array):
        return value.tolist()
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return dataclasses.asdict(value)
    return getattr(value, "__qualname__", type(value).__qualname__)


class Run(NamedTuple):
    config: Config
    seed: int

    @property
    def id(self) -> str:
        return f"{self.config.id}-{self.seed}"
