"""The host loop: one thread that drives one tile after another through compiled chunks."""

import contextlib
import threading
import time
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

import jax
import numpy as np

from jaxpg.algorithms.policy import Policy
from jaxpg.engine.checkpoints import Checkpoints
from jaxpg.engine.plan import Tile
from jaxpg.engine.program import Carry, Program, inputs_of, program_for
from jaxpg.results.store import Outcome

_CHUNK_SECONDS = 0.25
"""Long enough to hide the host's share, and short enough for prompt progress and interrupts."""


class _History(NamedTuple):
    """What the host keeps of a tile."""

    curves: np.ndarray
    """[run, evaluation, column]: the evaluation's return, then the metrics."""
    seconds: np.ndarray
    """Training time up to each evaluation; for the coming one, up to now."""


class Lane:
    """`steps`, `seconds` and `latest_return` are for other threads to read."""

    def __init__(self, devices: np.ndarray, checkpoints: Checkpoints | None, stop: threading.Event) -> None:
        self._devices, self._checkpoints, self._stop = devices, checkpoints, stop
        self._chunks: dict[Program, int] = {}
        self.steps: Counter[str] = Counter()
        self.seconds: dict[str, float] = {"compile": 0.0, "train": 0.0, "evaluate": 0.0}
        self.activity = "compile"
        self.latest_return = float("nan")

    @contextlib.contextmanager
    def _doing(self, activity: str) -> Iterator[None]:
        self.activity, began = activity, time.perf_counter()
        yield
        self.seconds[activity] += time.perf_counter() - began

    def train(self, tile: Tile) -> list[Outcome] | None:
        """Train a tile to its end. If told to stop first, save a checkpoint and return None."""
        config = tile.runs[0].config
        with self._doing("compile"):
            program = program_for(tile.padded, self._devices)
        inputs = jax.device_put(inputs_of(tile.padded), program.sharding)
        marks = np.arange(1, config.evals + 1) * config.algo.num_updates // config.evals
        carry, history = self._begin(tile, program, program.start(inputs), len(marks))
        done = int(np.asarray(carry.state.updates)[0])
        steps_per_update = len(tile.runs) * config.algo.steps_per_update
        self.steps["skipped"] += done * steps_per_update
        period, saved_at = config.options.checkpoint_seconds, time.monotonic()

        while True:
            index = int(np.searchsorted(marks, done, side="right"))
            first = done == (marks[index - 1] if index else 0)
            updates = min(self._chunks.setdefault(program, 1), int(marks[index]) - done)
            before = self.seconds["train"]
            with self._doing("train"):
                carry = program.advance(inputs, carry, np.int32(updates), np.bool_(first))
                metrics = carry.tally.read()
            took = self.seconds["train"] - before
            self._chunks[program] = max(1, round(_CHUNK_SECONDS * updates / took))
            done += updates
            history.seconds[index:] += took
            self.steps["trained"] += updates * steps_per_update
            self._note_return(metrics[: len(tile.runs), program.metric_names.index("train_return")])

            sound = np.asarray(carry.sound_updates)
            if done == marks[index] or (sound < done).all():
                with self._doing("evaluate"):
                    returns, policy = jax.device_get(program.assess(inputs, carry.state))
                history.curves[:, index] = np.column_stack([returns, metrics])
                if done == marks[-1] or (sound < done).all():
                    self.steps["skipped"] += int(marks[-1] - done) * steps_per_update
                    return _outcomes(tile, program, marks, history, sound, policy)

            stopping = self._stop.is_set()
            if self._checkpoints and (stopping or (period is not None and time.monotonic() - saved_at >= period)):
                self._checkpoints.save(tile, done, (carry, history))
                saved_at = time.monotonic()
            if stopping:
                return None

    def _begin(self, tile: Tile, program: Program, carry: Carry, evals: int) -> tuple[Carry, _History]:
        curves = np.full((tile.width, evals, 1 + len(program.metric_names)), np.nan, np.float32)
        fresh = carry, _History(curves, np.zeros(evals))
        saved = self._checkpoints and self._checkpoints.restore(tile, fresh)
        return (jax.device_put(saved[0], program.sharding), jax.tree.map(np.array, saved[1])) if saved else fresh

    def _note_return(self, returns: np.ndarray) -> None:
        if np.isfinite(returns).any():
            self.latest_return = float(returns[np.isfinite(returns)].mean())


def _outcomes(
    tile: Tile, program: Program, marks: np.ndarray, history: _History, sound: np.ndarray, policy: Policy
) -> list[Outcome]:
    steps_per_update = tile.runs[0].config.algo.steps_per_update
    description, arrays = policy.to_arrays()
    outcomes = []
    for i, run in enumerate(tile.runs):
        kept = marks <= sound[i]
        columns = dict(zip(["eval_return", *program.metric_names], history.curves[i, kept].T, strict=True))
        finished = bool(kept.all() and np.isfinite(columns["eval_return"][-1]))
        outcomes.append(
            Outcome(
                run_id=run.id,
                status="finished" if finished else "diverged",
                steps_done=int(sound[i]) * steps_per_update,
                curve={"step": marks[kept] * steps_per_update, "seconds": history.seconds[kept]} | columns,
                policy=(description, {name: x[i] for name, x in arrays.items()}) if finished else None,
            )
        )
    return outcomes
