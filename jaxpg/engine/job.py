"""A job: runs that are enrolled, trained in one stage or several, and stored."""

import contextlib
import functools
import threading
import time
from collections.abc import Iterator

import jax
import numpy as np

from jaxpg.engine import provenance
from jaxpg.engine.dispatch import catch_signals, dispatch
from jaxpg.engine.hosts import Leading
from jaxpg.engine.lane import Lane, Watcher
from jaxpg.engine.ledger import Ledger
from jaxpg.engine.plan import Plan
from jaxpg.engine.progress import Display
from jaxpg.engine.runs import Run
from jaxpg.engine.trainer import Trainer
from jaxpg.errors import Interrupted
from jaxpg.results.manifest import Manifest
from jaxpg.results.store import Store
from jaxpg.results.summary import count
from jaxpg.results.tables import Timing
from jaxpg.results.workers import Roster

_LOOK_SECONDS = 2.0
"""The longest time between two looks at what other workers have done."""


class Job:
    """Asking for work that the store already holds costs nothing, so a search resumes by running again from its top.

    Several workers run the same search. Each trains what it can claim of a stage, and waits for the rest.
    """

    def __init__(
        self, runs: list[Run], plan: Plan, store: Store, roster: Roster, display: Display, watch: Watcher
    ) -> None:
        self.plan, self.store, self.manifest = plan, store, store.manifest()
        self._roster, self._display = roster, display
        self.ledger = Ledger(store, self.manifest, {"worker": roster.name} | provenance.machine(runs))
        self.stop = threading.Event()
        self.signals: list[int] = []
        trainer = functools.partial(Leading, runs=runs) if jax.process_count() > 1 else Trainer
        self._lanes = [
            Lane(functools.partial(trainer, devices=devices), self.ledger, roster, self.stop, watch)
            for devices in plan.lanes + plan.spare_lanes
        ]
        self._seconds, self._next_look = np.zeros(3), 0.0

    @contextlib.contextmanager
    def revising(self) -> Iterator[Manifest]:
        """The newest manifest, to change."""
        with self.store.locked():
            self._welcome()
            if self._roster.shared:
                self.manifest = self.store.manifest()
            yield self.manifest
            self.store.revise(self.manifest)

    def enrol(self, runs: list[Run], test: bool = False) -> None:
        """While `revising`, add runs that the search has come to, or that test its winner."""
        self.plan.add(runs)
        for id, entry in provenance.entries(self.plan, runs).items():
            held = self.manifest["configs"].setdefault(id, entry)
            column = "test_seeds" if test else "seeds"
            held[column] = sorted({*held[column], *entry["seeds"]})

    def train(self, runs: list[Run], until: int | None = None, title: str = "") -> None:
        """Train runs to their end, or pause them at the evaluation `until`, counted from 1."""
        ledger, waited = self.ledger, 0.0
        while not self.signals and (runs := [run for run in runs if self._short(run, until)]):
            if free := [run for run in runs if not self._roster.taken(run.id, ledger.updates(run))]:
                self._train(free, until, title)
                title = ""
            else:
                if not waited:
                    self._display.say(f"Waiting for {count(len(runs), 'run')} that other workers have taken")
                pause = min(0.05 + waited / 20, _LOOK_SECONDS)
                self.stop.wait(pause)
                waited += pause
            ledger.settle(everything=self._roster.shared)
            if self._roster.shared:
                self._roster.forget_dead(run.id for run in runs)
                ledger.refresh()
        if self.signals:
            path = self.store.path
            saved = f"Progress is saved in {path}; run the same command to go on."
            kept = saved if path else "The runs that had ended are in this exception's `results`."
            raise Interrupted(f"Stopped. {kept}", self.signals[0])

    def _short(self, run: Run, until: int | None) -> bool:
        return run.id not in self.ledger.ended and self.ledger.updates(run) < run.config.updates_until(until)

    def _train(self, runs: list[Run], until: int | None, title: str) -> None:
        widths = {run.config.id: self.manifest["configs"][run.config.id]["tile_width"] for run in runs}
        tiles = self.plan.cut(runs, widths, self.ledger.updates, until)
        lanes = self._lanes[: self.plan.lanes_for(len(tiles))]

        def tend() -> None:
            self._display.update(lanes, stopping=self.stop.is_set())
            if time.monotonic() >= self._next_look:
                self._welcome()
            self.ledger.settle()

        began, before = time.perf_counter(), _overheads(lanes)
        with self._display.tracking(title, sum(tile.steps for tile in tiles), lanes):
            dispatch(tiles, lanes, self.stop, tend)
        compiling, evaluating = _overheads(lanes) - before
        self._seconds += compiling, time.perf_counter() - began - compiling - evaluating, evaluating

    def _welcome(self) -> None:
        """A worker that has just joined needs the paused runs that so far were only in this one's memory."""
        self._next_look = time.monotonic() + _LOOK_SECONDS
        if self._roster.newcomers():
            self.ledger.settle(everything=True)

    @property
    def timing(self) -> Timing | None:
        steps = sum(lane.steps["trained"] for lane in self._lanes)
        compiling, training, evaluating = self._seconds.tolist()
        return Timing(steps, compiling, training, evaluating, self.ledger.save_seconds) if steps else None


def _overheads(lanes: list[Lane]) -> np.ndarray:
    return np.mean([[lane.seconds["compile"], lane.seconds["evaluate"]] for lane in lanes], axis=0)


@contextlib.contextmanager
def open_job(
    runs: list[Run], plan: Plan, store: Store, roster: Roster, display: Display, watch: Watcher
) -> Iterator[Job]:
    """A job that begins with `runs`, which the store lists. However the block ends, all that was trained is saved."""
    job = Job(runs, plan, store, roster, display, watch)
    display.announce(runs, plan, len(job.ledger.ended), len(job.ledger.snapshots))
    with catch_signals(job.stop) as job.signals:
        try:
            yield job
        finally:
            job.ledger.settle(everything=True)
