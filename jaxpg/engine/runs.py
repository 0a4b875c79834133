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
from jaxpg.names import of_task
from jaxpg.networks.registry import OwnNetwork
from jaxpg.settings import Configurable, setting

SEEDS = 2**32
_ATOMS = {bool, int, float, str, type(None)}


class RunSettings(Configurable):
    """The settings that belong to no algorithm."""

    seed: int = setting(0, "The first seed.", at_least=0, below=SEEDS)
    seeds: int = setting(1, "How many consecutive seeds to train.", at_least=1)
    test_seeds: int = setting(0, "Fresh seeds on which to retrain and score the best configuration.", at_least=0)
    evals: int = setting(10, "Evaluations, evenly spaced, the last at the end; at most one an update.", at_least=1)
    eval_episodes: int = setting(128, "Fresh episodes in each evaluation.", at_least=1, at_most=10_000_000)
    checkpoint_seconds: float | None = setting(60.0, "Time between checkpoints of a run in training.", at_least=0)
    preset: str | None = setting("auto", "Start from tuned settings where there are some.", choices=("auto",))
    tile_width: int | None = setting(None, "Runs under one vmap; none picks it. It affects rounding.", at_least=1)
    devices: int | None = setting(None, "Devices that divide each run's environments; none picks it.", at_least=1)

    def validate(self) -> None:
        if self.seed + self.seeds > SEEDS:
            raise JaxpgError(f"seed + seeds must be at most {SEEDS}; got {self.seed + self.seeds}.")


def digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]


@dataclasses.dataclass(frozen=True, eq=False)
class Config:
    algo_name: str
    algo: Algorithm
    env: Env
    options: RunSettings
    earlier: tuple[tuple[int, Algorithm], ...] = ()
    """The float settings that held before `algo`'s, each up to the given evaluation."""
    parent: str | None = None
    """The id of the configuration that this one was forked from."""

    def algo_after(self, evaluations: int) -> Algorithm:
        return next((algo for until, algo in self.earlier if evaluations < until), self.algo)

    @property
    def marks(self) -> np.ndarray:
        """The number of updates before each evaluation."""
        return np.arange(1, self.evals + 1) * self.algo.num_updates // self.evals

    def updates_until(self, evaluation: int | None) -> int:
        """Before an evaluation, counted from 1, or before the end."""
        return min(evaluation or self.evals, self.evals) * self.algo.num_updates // self.evals

    @property
    def fork_updates(self) -> int:
        """The updates that a fork shares with its parent."""
        return self.updates_until(self.earlier[-1][0])

    @property
    def steps(self) -> int:
        """Of a whole run."""
        return self.algo.num_updates * self.algo.steps_per_update

    @property
    def evals(self) -> int:
        return min(self.options.evals, self.algo.num_updates)

    @functools.cached_property
    def settings(self) -> dict[str, Any]:
        """Everything that decides the result, in types that JSON can hold."""
        env_settings = {f"env.{name}": value for name, value in self.env.settings.items()}
        evaluation = {"evals": self.evals, "eval_episodes": self.options.eval_episodes}
        settings = {"algo": self.algo_name, "env": self.env.name} | self.algo.settings | evaluation | env_settings
        if self.earlier:
            settings["earlier"] = [
                {"until": until} | {name: x for name, x in algo.settings.items() if x != settings[name]}
                for until, algo in self.earlier
            ]
        return {
            name: x if type(x) in _ATOMS else json.loads(json.dumps(x, default=_plain)) for name, x in settings.items()
        }

    @functools.cached_property
    def id(self) -> str:
        return digest(self.settings)

    @functools.cached_property
    def task(self) -> str:
        """Equal for configurations whose returns can be compared."""
        return digest({name: x for name, x in self.settings.items() if of_task(name)})

    @functools.cached_property
    def program_key(self) -> Any:
        """Equal for configurations that one compiled program serves."""
        leaves, structure = jax.tree.flatten((self.algo, self.env))
        return structure, tuple(getattr(leaf, "shape", ()) for leaf in leaves), self.options.eval_episodes

    @functools.cached_property
    def group_key(self) -> Any:
        """Equal for configurations that can share a tile."""
        return self.program_key, self.algo.num_updates, self.evals


def _plain(value: Any) -> Any:
    if isinstance(value, OwnNetwork):
        return value.name
    if isinstance(value, np.ndarray | np.generic | jax.Array):
        return value.tolist()
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return dataclasses.asdict(value)
    return {"object": getattr(value, "__qualname__", type(value).__qualname__)}


class Run(NamedTuple):
    config: Config
    seed: int

    @property
    def id(self) -> str:
        return f"{self.config.id}-{self.seed}"
