"""Where each run of a job stands, and getting that onto the disk in time."""

import contextlib
import math
import queue
import time
from typing import Any, NamedTuple

import numpy as np

from jaxpg.engine.checkpoints import Checkpoints
from jaxpg.engine.runs import Run
from jaxpg.engine.snapshots import Snapshot, outcome
from jaxpg.errors import JaxpgError
from jaxpg.results.manifest import Manifest
from jaxpg.results.parts import Outcome, Part
from jaxpg.results.store import Folder, Store

_PART_SECONDS = 5.0
"""Runs that end are gathered for up to this long, so that a sweep of short runs does not write a file for each."""


class Report(NamedTuple):
    """News from a lane."""

    ended: list[Outcome]
    going: dict[Run, Snapshot]
    since: float
    """When the work behind it began, by `time.monotonic`."""


class _Ended(NamedTuple):
    status: str
    steps: int
    part: str | None = None
    """Where its curve is, if another process recorded it."""


class Ledger:
    """Lanes put into `reports` and ask for `whole` snapshots; all else is for the job's own thread."""

    def __init__(self, store: Store, manifest: Manifest, origin: dict[str, Any]) -> None:
        self._store, self._origin, self._metric = store, origin, manifest["search"]["metric"]["name"]
        periods = {entry["options"]["checkpoint_seconds"] for entry in manifest["configs"].values()}
        self._part_seconds = min(_PART_SECONDS, *periods - {None}, math.inf)
        self._checkpoints = Checkpoints(store) if isinstance(store, Folder) else None
        self.keeps_checkpoints = self._checkpoints is not None
        self.reports: queue.SimpleQueue[Report] = queue.SimpleQueue()
        self.ended: dict[str, _Ended] = {}
        self.snapshots: dict[str, Snapshot] = {}
        self.save_seconds = 0.0
        self._parts: set[str] = set()
        self._series: dict[str, np.ndarray] = {}
        self._outcomes: list[Outcome] = []
        self._unsaved: dict[str, Run] = {}
        self._checkpoint_due, self._part_due = math.inf, 0.0
        self.refresh()

    def refresh(self) -> None:
        """Read what other processes have stored. Checkpoints come first, as one is deleted only after its runs end."""
        for id, snapshot in self._checkpoints.news().items() if self._checkpoints else ():
            if id not in self.ended and (id not in self.snapshots or snapshot.updates > self.snapshots[id].updates):
                self.snapshots[id] = snapshot
                self._unsaved.pop(id, None)
        for part in set(self._store.parts()) - self._parts:
            self._parts.add(part)
            for run in self._store.table(part, "runs").itertuples():
                self._end(run.run_id, _Ended(run.status, run.steps_done, part))

    def _end(self, run_id: str, how: _Ended) -> None:
        self.ended[run_id] = how
        self.snapshots.pop(run_id, None)
        self._unsaved.pop(run_id, None)

    def whole(self, run: Run) -> Snapshot:
        """A run's snapshot, with its state."""
        snapshot = self.snapshots[run.id]
        if snapshot.state is None and self._checkpoints:
            return snapshot._replace(state=self._checkpoints.state(run.id))
        return snapshot

    def updates(self, run: Run) -> int:
        if run.id in self.ended:
            return self.ended[run.id].steps // run.config.algo.steps_per_update
        return self.snapshots[run.id].updates if run.id in self.snapshots else 0

    def series(self, run: Run, evaluations: int) -> np.ndarray | None:
        """The metric at the first evaluations, which the run has been trained to. None if it ended before them."""
        evaluations = min(evaluations, run.config.evals)
        if run.id not in self.ended:
            return self.snapshots[run.id].curve[self._metric][:evaluations].astype(float)
        failed = self.ended[run.id].status == "diverged" and evaluations == run.config.evals
        if failed or self.updates(run) < run.config.updates_until(evaluations):
            return None
        if run.id not in self._series:
            curves = self._store.table(self.ended[run.id].part or "", "curves")
            values = curves[self._metric].to_numpy()
            self._series |= {id: values[rows] for id, rows in curves.groupby("run_id").indices.items()}
        return self._series[run.id][:evaluations].astype(float)

    def stopped(self, run: Run) -> bool:
        return run.id in self.ended and self.ended[run.id].status == "stopped"

    def stop(self, runs: list[Run]) -> None:
        """End runs where they are paused, or before they begin. Of several workers, the first records that."""
        if all(run.id in self.ended for run in runs):
            return
        with self._store.locked():
            self.refresh()
            for run in (run for run in runs if run.id not in self.ended):
                blank = dict.fromkeys(
                    ["step", "seconds", "eval_return", "train_return", self._metric], run.config.marks
                )
                updates, _, curve = self.snapshots.get(run.id, Snapshot(0, None, blank))
                self._record(Report([outcome(run, "stopped", updates, curve)], {}, 0))
            self._write_part()

    def fork(self, parent: Run, child: Run) -> None:
        """Start `child` from `parent`'s state. That only saves time: trained from the start, it would get there too."""
        if (
            parent.id in self.snapshots
            and self.updates(parent) == child.config.fork_updates
            and not self.updates(child)
        ):
            with contextlib.suppress(JaxpgError):  # another worker has moved on, and pruned the parent's checkpoint
                self.snapshots[parent.id] = self.whole(parent)
                self._record(Report([], {child: self.snapshots[parent.id]}, time.monotonic()))

    def _record(self, report: Report) -> None:
        for run, snapshot in report.going.items():
            self.snapshots[run.id], self._unsaved[run.id] = snapshot, run
            if (period := run.config.options.checkpoint_seconds) is not None:
                self._checkpoint_due = min(self._checkpoint_due, report.since + period)
        for end in report.ended:
            self._end(end.run_id, _Ended(end.status, end.steps_done))
            self._series[end.run_id] = end.curve[self._metric]
        self._outcomes += report.ended

    def _write_part(self) -> None:
        if self._outcomes:
            self._parts.add(self._store.add(Part.of(self._outcomes, self._origin)))
            self._outcomes = []

    def settle(self, everything: bool = False) -> None:
        """Take in the lanes' reports, and save what is due."""
        for _ in range(self.reports.qsize()):
            self._record(self.reports.get())
        began = time.monotonic()
        checkpoint = everything or began >= self._checkpoint_due
        if not checkpoint and began < self._part_due:
            return
        self._write_part()
        if self._checkpoints:
            if checkpoint and self._unsaved:
                self._checkpoints.save({run: self.snapshots[id] for id, run in self._unsaved.items()})
                self._unsaved.clear()
            self._checkpoints.prune(self.ended)
        if checkpoint:
            self._checkpoint_due = math.inf
        self._part_due = time.monotonic() + self._part_seconds
        self.save_seconds += time.monotonic() - began
