"""Sharing out the devices among lanes. A lane is a thread that trains one tile after another."""

import math
from typing import NamedTuple

import jax
import numpy as np

from jaxpg.algorithms.base import Algorithm
from jaxpg.core.tuning import tuning
from jaxpg.engine import backend
from jaxpg.engine.runs import Run
from jaxpg.errors import JaxpgError

_THREADS_PER_CPU_DEVICE = 16
"""XLA lets one CPU device run 32 computations at once. Threads that share a device share its compiled programs."""


class Placement(NamedTuple):
    lanes: list[np.ndarray]
    """Each lane's devices, as [networks, rows]."""
    divisor: int = 1
    """The number of devices that were told to divide each run."""
    advice: str = ""
    spare: bool = True
    """Whether more lanes may join, where the tiles do not divide evenly."""

    def check(self, algo: Algorithm) -> None:
        for name, size in {"num_envs": algo.num_envs, "the rows of a gradient step": algo.gradient_rows}.items():
            if size % self.divisor:
                raise JaxpgError(f"{self.divisor} devices must divide {name} evenly; got {size}.")


def place(runs: list[Run], workers: int) -> Placement:
    devices, given = np.array(jax.local_devices(), object), runs[0].config.options.devices
    if jax.process_count() > 1:
        if given not in (None, jax.device_count()):
            raise JaxpgError(f"All {jax.device_count()} devices of the processes share each run; got devices={given}.")
        return Placement([np.array(jax.devices(), object).reshape(1, -1)], jax.device_count())
    if given and given > 1:
        if given > len(devices):
            raise JaxpgError(f"devices={given}, but JAX has {len(devices)} here. {_CONFIGURE * backend.on_cpu()}")
        return Placement(list(devices[: len(devices) // given * given].reshape(-1, 1, given)), given)
    if not backend.on_cpu():
        idle = len(devices) - len(runs)
        advice = f"{idle} of {len(devices)} devices have no run. devices=N divides each run among N." * (idle > 0)
        return Placement(list(devices.reshape(-1, 1, 1)), advice=advice)
    if tuning().lapack_blocks and backend.cores() > 1 and any(run.config.env.packages for run in runs):
        advice = "On this JAX, physics leaves one core free, or XLA could hang. Python 3.12 gets a JAX that uses all."
        return Placement(_threads(devices, backend.cores() - 1), advice=advice, spare=False)
    fixed = given or any(run.config.options.tile_width for run in runs)
    team = (1, 1) if fixed else helpful_team([run.config.algo for run in runs], math.ceil(len(runs) / workers))
    size = math.prod(team)
    if size > 1 and size * math.ceil(len(runs) / workers) <= len(devices):
        return Placement(list(devices[: len(devices) // size * size].reshape(-1, *team)))
    advice = f"JAX had already started, so each run keeps to one core. {_CONFIGURE}" * (size > 1)
    return Placement(_threads(devices, backend.cores()), advice=advice)


def _threads(devices: np.ndarray, lanes: int) -> list[np.ndarray]:
    places = [lane // _THREADS_PER_CPU_DEVICE % len(devices) for lane in range(lanes)]
    return list(devices[places].reshape(-1, 1, 1))


_CONFIGURE = "Call jaxpg.configure() first, for one device on each core."


def helpful_team(algos: list[Algorithm], runs: int) -> tuple[int, int]:
    """How many cores would help with each of so many `runs`: on the two networks, and on the rows of a batch."""
    least, spare = tuning().team_rows, backend.cores() // runs
    if least is None or spare < 2:
        return 1, 1
    apart = all(a.networks_learn_apart and a.gradient_rows * a.gradient_steps >= least for a in algos)
    networks = 2 if apart else 1
    shares = min(spare // networks, 2 * min(algo.gradient_rows for algo in algos) // least)
    return networks, 1 << max(0, shares.bit_length() - 1)
