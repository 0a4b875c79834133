"""Trials, which are configurations with all their seeds: listing them, sampling them and ranking them."""

import contextlib
import itertools
import math
import zlib
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from jaxpg.engine.job import Job
from jaxpg.engine.runs import Config, Run
from jaxpg.errors import JaxpgError
from jaxpg.names import of_task
from jaxpg.results.manifest import Metric
from jaxpg.sweeps.document import at
from jaxpg.sweeps.parameters import Parameter
from jaxpg.sweeps.resolve import Point, Space, check_size

Draw = dict[str, float]
"""A number between 0 and 1 for each parameter that a search varies."""

MOST_REPEATS = 1000
"""After this many draws in a row with nothing new, a space is taken to be used up."""


class Trial(NamedTuple):
    config: Config
    runs: list[Run]
    draw: Draw


def trial_of(space: Space, config: Config, draw: Draw) -> Trial:
    return Trial(config, [Run(config, seed) for seed in space.seeds], draw)


def runs_of(trials: Iterable[Trial]) -> list[Run]:
    return [run for trial in trials for run in trial.runs]


def _combinations(parameters: dict[str, Parameter], advice: str) -> Iterator[Point]:
    for name, parameter in parameters.items():
        if parameter.values is None:
            with at(parameter.place):
                raise JaxpgError(f"{name} has a continuous distribution, {advice}")
    axes = [parameter.values or () for parameter in parameters.values()]
    check_size(max(map(len, axes)))
    return (dict(zip(parameters, values, strict=True)) for values in itertools.product(*axes))


def grid(space: Space, most: int | None = None) -> list[Trial]:
    """Every combination once, or the first `most` of them."""
    points = _combinations(space.parameters, "which a grid cannot list. Give `values`, or use method: random.")
    configs: dict[Config, None] = {}
    for point in points:
        configs[space.config(point)] = None
        if len(configs) == most:
            break
    return [trial_of(space, config, {}) for config in configs]


class Region:
    """The part of a space in which some parameters are `fixed`."""

    def __init__(self, space: Space, fixed: Point | None = None) -> None:
        self.space, fixed = space, fixed or {}
        self.varied = {name: x for name, x in space.parameters.items() if x.varies and name not in fixed}
        self._rest = {name: x.at(0) for name, x in space.parameters.items() if not x.varies} | dict(fixed)

    def trial(self, draw: Draw) -> Trial:
        point = self._rest | {name: parameter.at(draw[name]) for name, parameter in self.varied.items()}
        return trial_of(self.space, self.space.config(point), draw)

    def possible(self, draw: Draw) -> Trial | None:
        """For a search in progress, which passes over impossible settings."""
        with contextlib.suppress(JaxpgError):
            return self.trial(draw)
        return None

    def draws(self, seed: int) -> Iterator[Draw]:
        """Each parameter has a stream of its own, so that neither their order nor the others change it."""
        streams = {name: np.random.default_rng([seed, zlib.crc32(name.encode())]) for name in self.varied}
        while True:
            yield {name: stream.random() for name, stream in streams.items()}

    def sample(self, size: int, seed: int) -> list[Trial]:
        """`size` distinct trials, if there are so many. A larger sample begins with a smaller one."""
        return distinct(map(self.trial, self.draws(seed)), size, set())


def distinct(candidates: Iterable[Trial | None], size: int, seen: set[Config]) -> list[Trial]:
    """The first `size` candidates that are not in `seen`, which gains them."""
    found: list[Trial] = []
    repeats = 0
    for trial in candidates if size else ():
        repeats += 1
        if trial and trial.config not in seen:
            seen.add(trial.config)
            found.append(trial)
            repeats = 0
        if len(found) == size or repeats == MOST_REPEATS:
            break
    return found


def tasks(space: Space, size: int) -> dict[str, tuple[Region, int]]:
    """A region for each environment with its parameters, and its even share of `size` trials."""
    of_env = {name: x for name, x in space.parameters.items() if of_task(name)}
    regions: dict[str, Region] = {}
    for fixed in _combinations(of_env, "and returns under different values cannot be compared. Give `values`."):
        region = Region(space, fixed)
        regions.setdefault(region.sample(1, 0)[0].config.task, region)
        if len(regions) > size:
            raise JaxpgError(f"run_cap={size} is shared among the environments, and there are more of them. Raise it.")
    share, spare = divmod(size, len(regions))
    return {task: (region, share + (i < spare)) for i, (task, region) in enumerate(regions.items())}


class Standing(NamedTuple):
    """Sorts the best first."""

    failures: int
    """Seeds that diverged, or have no value of the metric."""
    loss: float
    area: float
    """The loss over the whole curve, which decides ties."""


def standing(job: Job, metric: Metric, trial: Trial, evaluations: int) -> Standing:
    """How a trial stood after so many evaluations, judged by all its seeds."""
    losses = []
    for run in trial.runs:
        series = job.ledger.series(run, evaluations)
        if series is not None and np.isfinite(series).any():
            losses.append(-metric.sign * series[np.isfinite(series)])
    if not losses:
        return Standing(len(trial.runs), math.inf, math.inf)
    last, area = np.mean([(series[-1], series.mean()) for series in losses], axis=0).tolist()
    return Standing(len(trial.runs) - len(losses), last, area)
