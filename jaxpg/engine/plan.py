"""Grouping runs by shape, cutting the groups into tiles, and sharing out the devices."""

import math
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxpg.core.tuning import tuning
from jaxpg.engine import backend
from jaxpg.engine.program import inputs_of, start_state
from jaxpg.engine.runs import Run, digest
from jaxpg.errors import JaxpgError

_THREADS_PER_CPU_DEVICE = 16
"""XLA lets one CPU device run 32 computations at once. Threads that share a device share its compiled programs."""


class Tile(NamedTuple):
    """Runs that are trained together under one vmap."""

    runs: list[Run]
    width: int

    @property
    def padded(self) -> list[Run]:
        """The last run fills any spare places, so that a group needs only one program."""
        return self.runs + self.runs[-1:] * (self.width - len(self.runs))

    @property
    def id(self) -> str:
        return digest([run.id for run in self.runs])


def group(runs: list[Run]) -> list[list[Run]]:
    """Runs that share a program and a timetable."""
    groups: dict[Any, list[Run]] = {}
    for run in runs:
        config = run.config
        groups.setdefault((config.program_key, config.algo.num_updates, config.evals), []).append(run)
    return list(groups.values())


def wanted_team(runs: list[Run]) -> tuple[int, int]:
    """How many cores would help with each run: on the two networks, and on the rows of a batch."""
    least = tuning().team_rows
    spare = backend.cores() // len(runs)
    if least is None or spare < 2:
        return 1, 1
    algos = [run.config.algo for run in runs]
    apart = all(a.networks_learn_apart and a.gradient_rows * a.gradient_steps >= least for a in algos)
    networks = 2 if apart else 1
    shares = min(spare // networks, 2 * min(algo.gradient_rows for algo in algos) // least)
    return networks, 1 << max(0, shares.bit_length() - 1)


def lanes(runs: list[Run]) -> list[np.ndarray]:
    """The devices of each lane, as [networks, rows]. A lane is a thread that trains one tile after another."""
    devices = np.array(jax.local_devices(), object)
    if jax.default_backend() != "cpu":
        return list(devices.reshape(-1, 1, 1))
    shape = wanted_team(runs)
    size = math.prod(shape)
    if size > 1 and size * len(runs) <= len(devices):
        return list(devices[: size * len(runs)].reshape(-1, *shape))
    places = [lane // _THREADS_PER_CPU_DEVICE % len(devices) for lane in range(backend.cores())]
    return list(devices[places].reshape(-1, 1, 1))


def tile_width(runs: list[Run], lane_count: int) -> int:
    """The widest vmap that is quick, fits in memory, and leaves no lane without work."""
    needed, memory = bytes_needed(runs[0]), backend.memory_bytes()
    if needed > memory:
        raise JaxpgError(
            f"One run needs about {needed / 1e9:,.1f} GB and the device has {memory / 1e9:,.1f} GB. "
            f"Lower {', '.join(runs[0].config.algo.memory_settings)} or hidden."
        )
    share = memory // lane_count if jax.default_backend() == "cpu" else memory
    algo = runs[0].config.algo
    rows = max(algo.num_envs, algo.gradient_rows * algo.gradient_steps // (4 * algo.num_steps))
    most = min(tuning().tile_runs, tuning().tile_rows // rows, share // (2 * needed))
    tiles = math.ceil(len(runs) / max(most, 1) / lane_count) * lane_count
    return math.ceil(len(runs) / tiles)


def bytes_needed(run: Run) -> int:
    """An estimate of one run's memory: its state, one rollout with its copies, and one gradient step's activations."""
    algo, env = run.config.algo, run.config.env
    state = jax.eval_shape(start_state, jax.tree.map(lambda x: x[0], inputs_of([run])))
    rollout = algo.steps_per_update * (3 * env.observations.size + 3 * env.actions.size + 16)
    activations = 3 * sum(algo.hidden) * min(algo.gradient_rows, tuning().block_rows or algo.gradient_rows)
    return sum(x.size * x.dtype.itemsize for x in jax.tree.leaves(state)) + 4 * (rollout + activations)


def cut(runs: list[Run], width: int, begun: list[list[str]]) -> list[Tile]:
    """Tiles of `width`. Runs that were `begun` together stay together, so that their checkpoint fits."""
    left = {run.id: run for run in runs}
    resumed = [[left.pop(id) for id in ids] for ids in begun if all(id in left for id in ids)]
    rest = list(left.values())
    return [Tile(runs, width) for runs in resumed + [rest[i : i + width] for i in range(0, len(rest), width)]]
