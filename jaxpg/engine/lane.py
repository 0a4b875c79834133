"""The host loop: one thread that drives one tile after another through compiled chunks."""

import contextlib
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np

from jaxpg.engine.ledger import Report
from jaxpg.engine.plan import Tile
from jaxpg.engine.program import Carry, Program, inputs_of, program_for
from jaxpg.engine.snapshots import Arrays, Snapshot, from_host, outcome, row, stack, to_host

_CHUNK_SECONDS = 0.25
"""Long enough to hide the host's share, and short enough for prompt progress and interrupts."""


class Lane:
    """`steps`, `seconds` and `latest_return` are for other threads to read."""

    def __init__(
        self, devices: np.ndarray, report: Callable[[Report], None], stop: threading.Event, checkpoints: bool
    ) -> None:
        self._devices, self._report, self._stop, self._checkpoints = devices, report, stop, checkpoints
        self._chunks: dict[Any, int] = {}
        self.steps = Counter(trained=0, skipped=0)
        self.seconds: dict[str, float] = {"compile": 0.0, "train": 0.0, "evaluate": 0.0}
        self.latest_return = float("nan")

    @contextlib.contextmanager
    def _doing(self, activity: str) -> Iterator[None]:
        began = time.perf_counter()
        yield
        self.seconds[activity] += time.perf_counter() - began

    def compile(self, tile: Tile) -> Program:
        with self._doing("compile"):
            return program_for(tile.padded(tile.runs), self._devices)

    def train(self, tile: Tile, program: Program) -> None:
        """Train a tile to its goal, or until told to stop, and report on it."""
        config, runs = tile.runs[0].config, tile.padded(tile.runs)
        marks, done, since = config.marks, tile.updates, time.monotonic()
        steps_per_update = len(tile.runs) * config.algo.steps_per_update
        period = config.options.checkpoint_seconds if self._checkpoints else None
        inputs = jax.device_put(inputs_of(runs), program.sharding)
        carry, curves = _begin(tile, program, program.start(inputs))
        scheduled = any(run.config.earlier for run in runs)

        while True:
            index = int(np.searchsorted(marks, done, side="right"))
            first = done == (marks[index - 1] if index else 0)
            if scheduled:
                inputs = jax.device_put(inputs_of(runs, index), program.sharding)
            updates = min(self._chunks.get(tile.program_key, 1), int(marks[index]) - done)
            before = self.seconds["train"]
            with self._doing("train"):
                carry = program.advance(inputs, carry, np.int32(updates), np.bool_(first))
                metrics = dict(zip(program.metric_names, carry.tally.read().T, strict=True))
            took = self.seconds["train"] - before
            self._chunks[tile.program_key] = max(1, round(_CHUNK_SECONDS * updates / took))
            done += updates
            curves["seconds"][:, index:] += took
            self.steps["trained"] += updates * steps_per_update
            self._note_return(metrics["train_return"][: len(tile.runs)])

            policy = None
            if done == marks[index]:
                with self._doing("evaluate"):
                    metrics["eval_return"], policy = jax.device_get(program.assess(inputs, carry.state))
                for name, values in metrics.items():
                    curves[name][:, index] = values
            if done == tile.goal or (np.asarray(carry.sound_updates) < done).all():
                self.steps["skipped"] += (tile.goal - done) * steps_per_update
                return self._report(_report(tile, done, carry, curves, policy, since))
            stopping = self._stop.is_set()
            if stopping or (period is not None and time.monotonic() - since >= period):
                self._report(Report([], _snapshots(tile, done, carry, curves), since))
                since = time.monotonic()
            if stopping:
                return None

    def _note_return(self, returns: np.ndarray) -> None:
        if np.isfinite(returns).any():
            self.latest_return = float(returns[np.isfinite(returns)].mean())


def _begin(tile: Tile, program: Program, fresh: Carry) -> tuple[Carry, Arrays]:
    """The device's state, and curves of [run, evaluation]."""
    if tile.updates:
        _, states, curves = zip(*tile.padded(tile.take_snapshots()), strict=True)
        return jax.device_put(from_host(stack(list(states)), fresh), program.sharding), stack(list(curves))
    shape = tile.width, tile.runs[0].config.evals
    blank = {name: np.full(shape, np.nan, np.float32) for name in ("eval_return", *program.metric_names)}
    return fresh, {"seconds": np.zeros(shape)} | blank


def _snapshots(tile: Tile, done: int, carry: Carry, curves: Arrays) -> dict[Any, Snapshot]:
    state = to_host(carry)
    return {run: Snapshot(done, row(state, i), row(curves, i)) for i, run in enumerate(tile.runs)}


def _report(tile: Tile, done: int, carry: Carry, curves: Arrays, policy: Any, since: float) -> Report:
    """Each run of a tile that goes no further has diverged, has finished, or is paused."""
    last = done == tile.runs[0].config.marks[-1]
    going = {} if last else _snapshots(tile, done, carry, curves)
    description, arrays = policy.to_arrays() if last else ({}, {})
    ended = []
    for i, (run, sound) in enumerate(zip(tile.runs, np.asarray(carry.sound_updates).tolist(), strict=False)):
        if sound < done or (last and not np.isfinite(curves["eval_return"][i, -1])):
            ended.append(outcome(run, "diverged", sound, row(curves, i)))
            going.pop(run, None)
        elif last:
            ended.append(outcome(run, "finished", done, row(curves, i), (description, row(arrays, i))))
    return Report(ended, going, since)
