"""Runs that span several processes. Process 0 does the job, and tells the others each call to make on their devices.

So only it reads and writes the folder, and the processes cannot disagree about what comes next.
"""

import contextlib
import os
import threading
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import numpy as np
import safetensors.numpy
from jax.experimental import multihost_utils

from jaxpg.engine.dispatch import catch_signals
from jaxpg.engine.runs import Run
from jaxpg.engine.snapshots import Arrays
from jaxpg.engine.trainer import Trainer
from jaxpg.errors import Interrupted, JaxpgError, ProcessLost, first_line

_CALLS = ("end", "tile", "start", "change", "restore", "advance", "assess")
_PIECE_BYTES = 1 << 20


def _exchange(call: str = "end", numbers: Sequence[int] = (0, 0), arrays: Arrays | None = None, signal: int = 0) -> Any:
    """Process 0's call, numbers and arrays, and a signal that any process has had."""
    content = safetensors.numpy.save(arrays) if arrays else b""
    header = np.array([_CALLS.index(call), *numbers, len(content), signal], np.int64)
    headers = np.array(multihost_utils.process_allgather(header.view(np.uint32))).view(np.int64)
    code, first, second, size, _ = headers[0].tolist()
    pieces = []
    for start in range(0, size, _PIECE_BYTES):  # all of one size, so that one program carries them
        piece = np.frombuffer(content[start : start + _PIECE_BYTES].ljust(_PIECE_BYTES), np.uint32)
        pieces.append(multihost_utils.broadcast_one_to_all(piece).tobytes())
    received = safetensors.numpy.load(b"".join(pieces)[:size]) if size else None
    return _CALLS[code], (first, second), received, int(headers[:, -1].max())


def _tell(call: str, numbers: Sequence[int] = (0, 0), arrays: Arrays | None = None) -> None:
    if signal := _exchange(call, numbers, arrays)[-1]:
        os.kill(os.getpid(), signal)


class Leading(Trainer):
    """A trainer whose calls the other processes repeat. They all know the job's first `runs`."""

    def __init__(self, run: Run, width: int, devices: np.ndarray, runs: list[Run]) -> None:
        _tell("tile", (next(i for i, x in enumerate(runs) if x.config.program_key == run.config.program_key), width))
        super().__init__(run, width, devices)

    def start(self, inputs: Arrays) -> None:
        _tell("start", arrays=inputs)
        super().start(inputs)

    def change(self, inputs: Arrays) -> None:
        _tell("change", arrays=inputs)
        super().change(inputs)

    def restore(self, state: Arrays) -> None:
        _tell("restore", arrays=state)
        super().restore(state)

    def advance(self, updates: int, new_tally: bool) -> Arrays:
        _tell("advance", (updates, new_tally))
        return super().advance(updates, new_tally)

    def assess(self) -> tuple[np.ndarray, Any]:
        _tell("assess")
        return super().assess()


@contextlib.contextmanager
def _watching() -> Iterator[None]:
    try:
        yield
    except jax.errors.JaxRuntimeError as error:
        raise ProcessLost(
            f"A process of this job failed, or cannot be reached ({first_line(error)[:200]}). "
            "Run the same command to go on from the last checkpoint."
        ) from error


@contextlib.contextmanager
def leading() -> Iterator[None]:
    """For process 0: however the block ends, the others are told."""
    with _watching():
        try:
            yield
        except jax.errors.JaxRuntimeError:
            raise  # there is no reaching them
        except BaseException as error:
            _exchange("end", (True, error.signal_number if isinstance(error, Interrupted) else 0))
            raise
        _exchange("end")


def follow(runs: list[Run], devices: np.ndarray) -> None:
    """For every other process."""
    with _watching(), catch_signals(threading.Event()) as signals:
        while True:
            call, numbers, arrays, _ = _exchange(signal=signals.pop() if signals else 0)
            if call == "end":
                break
            if call == "tile":
                trainer = Trainer(runs[numbers[0]], numbers[1], devices)
            else:
                getattr(trainer, call)(*(numbers if call == "advance" else [arrays] if arrays else []))
    failed, signal = numbers
    if signal:
        raise Interrupted("", signal)
    if failed:
        raise JaxpgError("Process 0 failed; its output names the cause.")
