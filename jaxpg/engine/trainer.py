"""One tile's arrays on its devices."""

from typing import Any

import jax
import numpy as np

from jaxpg.engine.program import inputs_of, program_for
from jaxpg.engine.runs import Run
from jaxpg.engine.snapshots import Arrays, from_host, to_host


class Trainer:
    """For `width` runs of the same shape as `run`. Only host arrays go in, so that other hosts can repeat each call."""

    def __init__(self, run: Run, width: int, devices: np.ndarray) -> None:
        self._program = program_for([run] * width, devices)
        self._inputs: Any = inputs_of([run] * width)
        self.metric_names = self._program.metric_names

    def _put(self, array: np.ndarray) -> jax.Array:
        return jax.make_array_from_callback(array.shape, self._program.sharding, array.__getitem__)

    def change(self, inputs: Arrays) -> None:
        """Train with these settings from now on."""
        self._inputs = from_host(inputs, self._inputs, self._put)

    def start(self, inputs: Arrays) -> None:
        Trainer.change(self, inputs)  # not an override, which would tell other hosts of it again
        self._carry = self._program.start(self._inputs)

    def restore(self, state: Arrays) -> None:
        self._carry = from_host(state, self._carry, self._put)

    def advance(self, updates: int, new_tally: bool) -> Arrays:
        """Train, and return each run's metrics since the tally was new."""
        self._carry = self._program.advance(self._inputs, self._carry, np.int32(updates), np.bool_(new_tally))
        return dict(zip(self.metric_names, self._carry.tally.read().T, strict=True))

    def assess(self) -> tuple[np.ndarray, Any]:
        """Each run's evaluation return, and the policies."""
        return jax.device_get(self._program.assess(self._inputs, self._carry.state))

    @property
    def sound_updates(self) -> np.ndarray:
        return np.asarray(self._carry.sound_updates)

    def state(self) -> Arrays:
        return to_host(self._carry)
