"""Grouping runs by shape, cutting the groups into tiles, and sharing out the devices."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any, NamedTuple, TypeVar

import jax
import numpy as np

from jaxpg.core.tuning import tuning
from jaxpg.engine import backend
from jaxpg.engine.program import inputs_of, start_state
from jaxpg.engine.runs import Config, Run
from jaxpg.engine.snapshots import Snapshot
from jaxpg.errors import JaxpgError

T = TypeVar("T")

_THREADS_PER_CPU_DEVICE = 16
"""XLA lets one CPU device run 32 computations at once. Threads that share a device share its compiled programs."""


@dataclasses.dataclass
class Tile:
    """Runs that are trained together under one vmap, from `updates` to `goal` updates."""

    runs: list[Run]
    width: int
    updates: int
    goal: int
    snapshots: list[Snapshot]

    def padded(self, items: list[T]) -> list[T]:
        """The last run fills any spare places, so that a group needs only one program."""
        return items + items[-1:] * (self.width - len(items))

    def take_snapshots(self) -> list[Snapshot]:
        """Hand them over, so that they are freed once newer ones replace them."""
        snapshots, self.snapshots = self.snapshots, []
        return snapshots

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
    """The lanes of a job that begins with `runs`, and one tile width for each shape that it meets.

    A lane is a thread that trains one tile after another, on devices laid out as [networks, rows].
    """

    def __init__(self, runs: list[Run]) -> None:
        self.wanted_team = _wanted_team(runs)
        self.lanes = _lanes(len(runs), self.wanted_team)
        self.shapes: dict[Any, Shape] = {}
        self.code: dict[Any, str | None] = {}
        """For each shape, the fingerprint of a user's own code, once it is known."""
        self.add(runs)
        if jax.default_backend() == "cpu":  # where lanes share one memory
            largest = max(shape.width * shape.run_bytes for shape in self.shapes.values())
            self.lanes = self.lanes[: max(1, backend.memory_bytes() // largest)]

    def add(self, runs: list[Run]) -> None:
        for alike in sorted(group(runs), key=len, reverse=True):
            config = alike[0].config
            if config.program_key not in self.shapes:
                self.shapes[config.program_key] = _shape(config, len(alike), len(self.lanes))

    @staticmethod
    def cut(
        runs: list[Run], widths: Mapping[str, int], snapshots: Mapping[str, Snapshot], until: int | None = None
    ) -> list[Tile]:
        """Tiles that take the runs from their snapshots to the evaluation `until`. `widths` is by configuration."""
        level: dict[Any, list[Run]] = {}
        for run in runs:
            updates = snapshots[run.id].updates if run.id in snapshots else 0
            level.setdefault((run.config.group_key, widths[run.config.id], updates), []).append(run)
        tiles = []
        for (_, width, updates), alike in level.items():
            goal = int(alike[0].config.marks[:until][-1])
            for members in (alike[i : i + width] for i in range(0, len(alike), width) if updates < goal):
                tiles.append(Tile(members, width, updates, goal, [snapshots[run.id] for run in members if updates]))
        return tiles


def _wanted_team(runs: list[Run]) -> tuple[int, int]:
    """How many cores would help with each run: on the two networks, and on the rows of a batch."""
    least = tuning().team_rows
    spare = backend.cores() // len(runs)
    if least is None or spare < 2 or any(run.config.options.tile_width for run in runs):
        return 1, 1
    algos = [run.config.algo for run in runs]
    apart = all(a.networks_learn_apart and a.gradient_rows * a.gradient_steps >= least for a in algos)
    networks = 2 if apart else 1
    shares = min(spare // networks, 2 * min(algo.gradient_rows for algo in algos) // least)
    return networks, 1 << max(0, shares.bit_length() - 1)


def _lanes(run_count: int, team: tuple[int, int]) -> list[np.ndarray]:
    devices = np.array(jax.local_devices(), object)
    if jax.default_backend() != "cpu":
        return list(devices.reshape(-1, 1, 1))
    size = math.prod(team)
    if size > 1 and size * run_count <= len(devices):
        return list(devices[: size * run_count].reshape(-1, *team))
    places = [lane // _THREADS_PER_CPU_DEVICE % len(devices) for lane in range(backend.cores())]
    return list(devices[places].reshape(-1, 1, 1))


def _shape(config: Config, run_count: int, lane_count: int) -> Shape:
    """The widest vmap that is quick, fits in memory, and leaves no lane without work."""
    algo, given, memory = config.algo, config.options.tile_width, backend.memory_bytes()
    state_bytes, run_bytes = _bytes_needed(config)
    if (given or 1) * run_bytes > memory:
        subject, first = ("A tile", "tile_width, ") if given else ("One run", "")
        raise JaxpgError(
            f"{subject} needs about {(given or 1) * run_bytes / 1e9:,.1f} GB and the device has "
            f"{memory / 1e9:,.1f} GB. Lower {first}{', '.join(algo.memory_settings)} or hidden."
        )
    share = memory // lane_count if jax.default_backend() == "cpu" else memory
    rows = max(algo.num_envs, algo.gradient_rows * algo.gradient_steps // (4 * algo.num_steps))
    most = min(tuning().tile_runs, tuning().tile_rows // rows, share // (2 * run_bytes))
    tiles = math.ceil(run_count / max(most, 1) / lane_count) * lane_count
    return Shape(given or math.ceil(run_count / tiles), state_bytes, run_bytes)


def _bytes_needed(config: Config) -> tuple[int, int]:
    """One run's state; and an estimate of that with a rollout, its copies and a gradient step's activations."""
    algo, env = config.algo, config.env
    state = jax.eval_shape(start_state, jax.tree.map(lambda x: x[0], inputs_of([Run(config, 0)])))
    state_bytes = sum(x.size * x.dtype.itemsize for x in jax.tree.leaves(state))
    rollout = algo.steps_per_update * (3 * env.observations.size + 3 * env.actions.size + 16)
    activations = 3 * sum(algo.hidden) * min(algo.gradient_rows, tuning().block_rows or algo.gradient_rows)
    evaluation = config.options.eval_episodes * (2 * env.observations.size + 2 * max(algo.hidden, default=0))
    return state_bytes, state_bytes + 4 * max(rollout + activations, evaluation)
