"""The host loop: one thread that drives one tile after another through compiled chunks."""

import contextlib
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from jaxpg.engine.ledger import Ledger, Report
from jaxpg.engine.plan import Tile
from jaxpg.engine.program import inputs_of
from jaxpg.engine.runs import Run
from jaxpg.engine.snapshots import Arrays, Snapshot, outcome, row, stack, to_host
from jaxpg.engine.trainer import Trainer
from jaxpg.results.workers import Roster

Watcher = Callable[[list[Run], int, Arrays], None]
"""Hears of each evaluation: the runs, the step, and each metric by run. It must return at once."""

_CHUNK_SECONDS = 0.25
"""Long enough to hide the host's share, and short enough for prompt progress and interrupts."""


class Lane:
    """`steps`, `seconds` and `latest_return` are for other threads to read."""

    def __init__(
        self,
        trainer: Callable[[Run, int], Trainer],
        ledger: Ledger,
        roster: Roster,
        stop: threading.Event,
        watch: Watcher,
    ) -> None:
        self._trainer, self._ledger, self._roster, self._stop, self._watch = trainer, ledger, roster, stop, watch
        self._chunks: dict[Any, int] = {}
        self.steps = Counter(trained=0, skipped=0)
        self.seconds: dict[str, float] = {"compile": 0.0, "train": 0.0, "evaluate": 0.0}
        self.latest_return = float("nan")

    @contextlib.contextmanager
    def _doing(self, activity: str) -> Iterator[None]:
        began = time.perf_counter()
        yield
        self.seconds[activity] += time.perf_counter() - began

    def take(self, tile: Tile) -> Trainer | None:
        """Claim a tile and compile its program. None if another worker has it."""
        if not self._roster.claim((run.id for run in tile.runs), tile.updates, tile.goal):
            self.steps["skipped"] += tile.steps
            return None
        with self._doing("compile"):
            return self._trainer(tile.runs[0], tile.width)

    def train(self, tile: Tile, trainer: Trainer) -> None:
        """Train a tile to its goal, or until told to stop, and report on it."""
        config, runs = tile.runs[0].config, tile.padded(tile.runs)
        marks, done, since = config.marks, tile.updates, time.monotonic()
        steps_per_update = len(tile.runs) * config.algo.steps_per_update
        period = config.options.checkpoint_seconds if self._ledger.keeps_checkpoints else None
        trainer.start(to_host(inputs_of(runs)))
        curves = self._resume(tile, trainer) if tile.updates else _blank_curves(tile, trainer)
        scheduled = any(run.config.earlier for run in runs)
        idle = min(run.config.algo.idle_updates for run in runs)

        while True:
            index = int(np.searchsorted(marks, done, side="right"))
            first = done == (marks[index - 1] if index else 0)
            if scheduled:
                trainer.change(to_host(inputs_of(runs, index)))
            warming = done < idle  # its pace says nothing of learning's, so no chunk spans the two
            pace, end = (tile.program_key, warming), min(marks[index], idle) if warming else marks[index]
            updates = min(self._chunks.get(pace, 1), int(end) - done)
            before = self.seconds["train"]
            with self._doing("train"):
                metrics = trainer.advance(updates, bool(first))
            took = self.seconds["train"] - before
            self._chunks[pace] = max(1, round(_CHUNK_SECONDS * updates / took))
            done += updates
            curves["seconds"][:, index:] += took
            self.steps["trained"] += updates * steps_per_update
            self._note_return(metrics["train_return"][: len(tile.runs)])

            policy = None
            if done == marks[index]:
                with self._doing("evaluate"):
                    metrics["eval_return"], policy = trainer.assess()
                for name, values in metrics.items():
                    curves[name][:, index] = values
                self._watch(tile.runs, int(curves["step"][0, index]), metrics)
            if done == tile.goal or (trainer.sound_updates < done).all():
                self.steps["skipped"] += (tile.goal - done) * steps_per_update
                return self._ledger.reports.put(_report(tile, done, trainer, curves, policy, since))
            stopping = self._stop.is_set()
            if stopping or (period is not None and time.monotonic() - since >= period):
                self._ledger.reports.put(Report([], _snapshots(tile, done, trainer, curves), since))
                since = time.monotonic()
            if stopping:
                return None

    def _resume(self, tile: Tile, trainer: Trainer) -> Arrays:
        _, states, curves = zip(*tile.padded([self._ledger.whole(run) for run in tile.runs]), strict=True)
        trainer.restore(stack(list(states)))
        return stack(list(curves))

    def _note_return(self, returns: np.ndarray) -> None:
        if np.isfinite(returns).any():
            self.latest_return = float(returns[np.isfinite(returns)].mean())


def _blank_curves(tile: Tile, trainer: Trainer) -> Arrays:
    """[run, evaluation]."""
    config = tile.runs[0].config
    shape, steps = (tile.width, config.evals), config.marks * config.algo.steps_per_update
    blank = {name: np.full(shape, np.nan, np.float32) for name in ("eval_return", *trainer.metric_names)}
    return {"step": np.broadcast_to(steps, shape), "seconds": np.zeros(shape)} | blank


def _snapshots(tile: Tile, done: int, trainer: Trainer, curves: Arrays) -> dict[Any, Snapshot]:
    state = trainer.state()
    return {run: Snapshot(done, row(state, i), row(curves, i)) for i, run in enumerate(tile.runs)}


def _report(tile: Tile, done: int, trainer: Trainer, curves: Arrays, policy: Any, since: float) -> Report:
    """Each run of a tile that goes no further has diverged, has finished, or is paused."""
    last = done == tile.runs[0].config.marks[-1]
    going = {} if last else _snapshots(tile, done, trainer, curves)
    description, arrays = policy.to_arrays() if last else ({}, {})
    ended = []
    for i, (run, sound) in enumerate(zip(tile.runs, trainer.sound_updates.tolist(), strict=False)):
        if sound < done or (last and not np.isfinite(curves["eval_return"][i, -1])):
            ended.append(outcome(run, "diverged", sound, row(curves, i)))
            going.pop(run, None)
        elif last:
            ended.append(outcome(run, "finished", done, row(curves, i), (description, row(arrays, i))))
    return Report(ended, going, since)
