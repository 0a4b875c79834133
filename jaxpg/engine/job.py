"""A job: runs that are enrolled, trained in one stage or several, and stored."""

import contextlib
import threading
import time
from collections.abc import Iterator

import numpy as np

from jaxpg.engine import provenance
from jaxpg.engine.dispatch import catch_signals, dispatch
from jaxpg.engine.lane import Lane
from jaxpg.engine.ledger import Ledger
from jaxpg.engine.plan import Plan
from jaxpg.engine.progress import Display
from jaxpg.engine.runs import Run
from jaxpg.errors import Interrupted
from jaxpg.results.manifest import Manifest
from jaxpg.results.store import Store
from jaxpg.results.tables import Timing


class Job:
    """Asking for work that the store already holds costs nothing, so a search resumes by running again from its top."""

    def __init__(self, plan: Plan, store: Store, manifest: Manifest, display: Display) -> None:
        self.plan, self.store, self.manifest, self.display = plan, store, manifest, display
        self.ledger = Ledger(store, provenance.origin(), manifest["search"]["metric"]["name"])
        self.stop = threading.Event()
        self.signals: list[int] = []
        self._lanes = [Lane(devices, self.ledger.reports.put, self.stop, bool(store.path)) for devices in plan.lanes]
        self._seconds = np.zeros(3)

    def enrol(self, runs: list[Run], test: bool = False) -> None:
        """Add runs that the search has come to, or that test its winner."""
        configs = self.manifest["configs"]
        for id, entry in provenance.entries(self.plan, runs).items():
            held = configs.setdefault(id, entry)
            column = "test_seeds" if test else "seeds"
            held[column] = sorted({*held[column], *entry["seeds"]})
        self.store.revise(self.manifest)

    def train(self, runs: list[Run], until: int | None = None, title: str = "") -> None:
        """Train runs to their end, or pause them at the evaluation `until`, counted from 1."""
        missing = [run for run in runs if run.id not in self.ledger.ended]
        widths = {run.config.id: self.manifest["configs"][run.config.id]["tile_width"] for run in missing}
        tiles = self.plan.cut(missing, widths, self.ledger.snapshots, until)
        lanes = self._lanes[: len(tiles)]

        def tend() -> None:
            self.display.update(lanes, stopping=self.stop.is_set())
            self.ledger.settle()

        if tiles:
            began, before = time.perf_counter(), _overheads(lanes)
            with self.display.tracking(title, sum(tile.steps for tile in tiles), lanes):
                dispatch(tiles, lanes, self.stop, tend)
            compiling, evaluating = _overheads(lanes) - before
            self._seconds += compiling, time.perf_counter() - began - compiling - evaluating, evaluating
            self.ledger.settle()
        if self.signals:
            path = self.store.path
            kept = f"Progress is saved in {path}; run the same command to go on." if path else "Nothing was saved."
            raise Interrupted(f"Stopped. {kept}", self.signals[0])

    @property
    def timing(self) -> Timing | None:
        steps = sum(lane.steps["trained"] for lane in self._lanes)
        compiling, training, evaluating = self._seconds.tolist()
        return Timing(steps, compiling, training, evaluating, self.ledger.save_seconds) if steps else None


def _overheads(lanes: list[Lane]) -> np.ndarray:
    return np.mean([[lane.seconds["compile"], lane.seconds["evaluate"]] for lane in lanes], axis=0)


@contextlib.contextmanager
def open_job(runs: list[Run], plan: Plan, asked: Manifest, store: Store, display: Display) -> Iterator[Job]:
    """A job that begins with `runs`, which `asked` lists. However the block ends, all that was trained is saved."""
    with store.writing(asked) as manifest:
        job = Job(plan, store, manifest, display)
        display.announce(runs, plan, len(job.ledger.ended), len(job.ledger.snapshots))
        with catch_signals(job.stop) as job.signals:
            try:
                yield job
            finally:
                job.ledger.settle(everything=True)
