"""Grouping runs by shape, and cutting the groups into tiles."""

import dataclasses
import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeVar

import jax
import numpy as np

from jaxpg.algorithms.base import Algorithm
from jaxpg.core.tuning import tuning
from jaxpg.engine import backend
from jaxpg.engine.placement import place
from jaxpg.engine.program import inputs_of, start_state
from jaxpg.engine.runs import Config, Run
from jaxpg.errors import JaxpgError

T = TypeVar("T")


@dataclasses.dataclass
class Tile:
    """Runs that are trained together under one vmap, from `updates` to `goal` updates."""

    runs: list[Run]
    width: int
    updates: int
    goal: int

    def padded(self, items: list[T]) -> list[T]:
        """The last run fills any spare places, so that a group needs only one program."""
        return items + items[-1:] * (self.width - len(items))

    @property
    def program_key(self) -> Any:
        return self.runs[0].config.program_key, self.width

    @property
    def steps(self) -> int:
        return len(self.runs) * (self.goal - self.updates) * self.runs[0].config.algo.steps_per_update

    @property
    def cost(self) -> int:
        """A rough measure of its time."""
        algo = self.runs[0].config.algo
        rows = algo.steps_per_update + algo.gradient_rows * algo.gradient_steps
        return self.width * (self.goal - self.updates) * rows * (1 + sum(width**2 for width in algo.hidden))


class Shape(NamedTuple):
    """How the runs that share one program are trained."""

    width: int
    state_bytes: int
    """Of one run, when it is paused."""
    run_bytes: int
    """Of one run, in training."""


def group(runs: list[Run]) -> list[list[Run]]:
    """Runs that share a program and a timetable."""
    groups: dict[Any, list[Run]] = {}
    for run in runs:
        groups.setdefault(run.config.group_key, []).append(run)
    return list(groups.values())


class Plan:
    """The lanes of a job that begins with `runs`, and one tile width for each shape that it meets."""

    def __init__(self, runs: list[Run], workers: int = 1) -> None:
        """Tiles are made narrow enough for so many `workers` like this one."""
        self.placement, self._workers = place(runs, workers), workers
        self.lanes = self.placement.lanes
        self.shapes: dict[Any, Shape] = {}
        self.add(runs)
        self.spare_lanes: list[np.ndarray] = []
        if backend.on_cpu():  # where lanes share one memory
            room = max(1, backend.memory_bytes() // max(x.width * x.run_bytes for x in self.shapes.values()))
            if workers == 1 and self.lanes[0].size == 1 and self.placement.spare:
                self.spare_lanes = self.lanes[: max(0, room - len(self.lanes))]
            self.lanes = self.lanes[:room]

    def lanes_for(self, tiles: int) -> int:
        """How many lanes to use. Three tiles end soonest on two cores if all three take turns, so spare lanes join."""
        rounds = max(1, tiles // len(self.lanes))
        return min(math.ceil(tiles / rounds), len(self.lanes) + len(self.spare_lanes))

    def add(self, runs: list[Run]) -> None:
        for alike in sorted(group(runs), key=len, reverse=True):
            config = alike[0].config
            if config.program_key not in self.shapes:
                self.placement.check(config.algo)
                self.shapes[config.program_key] = _shape(config, len(alike), len(self.lanes), self._workers)

    def cut(
        self, runs: list[Run], widths: Mapping[str, int], progress: Callable[[Run], int], until: int | None = None
    ) -> list[Tile]:
        """Tiles that take the runs from their `progress` to the evaluation `until`. `widths` is by configuration."""
        level: dict[Any, list[Run]] = {}
        for run in runs:
            updates = progress(run)
            level.setdefault((run.config.group_key, widths[run.config.id], updates), []).append(run)
        tiles = []
        for (_, width, updates), alike in level.items():
            while tuning().refit_tiles and 4 * len(alike) <= width * len(self.lanes) * self._workers and width > 1:
                width = math.ceil(width / 4)
            goal = alike[0].config.updates_until(until)
            tiles += [Tile(alike[i : i + width], width, updates, goal) for i in range(0, len(alike), width)]
        return tiles


def _shape(config: Config, run_count: int, lane_count: int, workers: int) -> Shape:
    algo, given, memory = config.algo, config.options.tile_width, backend.memory_bytes()
    state_bytes, run_bytes = _bytes_needed(config)
    if (given or 1) * run_bytes > memory:
        subject, first = ("A tile", "tile_width, ") if given else ("One run", "")
        raise JaxpgError(
            f"{subject} needs about {(given or 1) * run_bytes / 1e9:,.1f} GB and the device has "
            f"{memory / 1e9:,.1f} GB. Lower {first}{', '.join(algo.memory_settings)} or hidden."
        )
    share = memory // lane_count if backend.on_cpu() else memory
    width = tile_width(algo, run_count, lane_count * workers, share // (2 * run_bytes))
    return Shape(given or width, state_bytes, run_bytes)


def tile_width(algo: Algorithm, runs: int, lanes: int, room: int) -> int:
    """The widest vmap that is quick, has `room` for its runs, and leaves no lane without work."""
    rows = max(algo.num_envs, algo.gradient_rows * algo.gradient_steps // (4 * algo.num_steps))
    most = min(tuning().tile_runs, tuning().tile_rows // rows, room)
    return math.ceil(runs / (math.ceil(runs / max(most, 1) / lanes) * lanes))


def _bytes_needed(config: Config) -> tuple[int, int]:
    """One run's state; and an estimate of that with a rollout, its copies and a gradient step's activations."""
    algo, env = config.algo, config.env
    state = jax.eval_shape(start_state, jax.tree.map(lambda x: x[0], inputs_of([Run(config, 0)])))
    state_bytes = sum(x.size * x.dtype.itemsize for x in jax.tree.leaves(state))
    rollout = algo.steps_per_update * (3 * env.observations.size + 3 * env.actions.size + 16)
    block = (tuning().block_rows or algo.gradient_rows) * (algo.num_steps if algo.recurrent else 1)
    encoder = 0 if algo.network == "mlp" else 10 * (algo.hidden[-1] if algo.recurrent else env.observations.size)
    activations = (3 * sum(algo.hidden) + encoder) * min(algo.gradient_rows, block)
    evaluation = config.options.eval_episodes * (2 * env.observations.size + 2 * max(algo.hidden, default=0) + encoder)
    copies = 3 if backend.on_cpu() else 1  # a checkpoint makes two on the host
    return state_bytes, copies * state_bytes + 4 * max(rollout + activations, evaluation)
