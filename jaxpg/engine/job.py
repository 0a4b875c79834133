"""Training a list of runs. Lanes take tiles from a queue; the caller's thread shows progress and saves results."""

import contextlib
import queue
import signal
import threading
import time
from collections import deque
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path

import jax
import numpy as np

from jaxpg.engine import backend, plan, provenance
from jaxpg.engine.checkpoints import Checkpoints
from jaxpg.engine.lane import Lane
from jaxpg.engine.plan import Tile
from jaxpg.engine.program import matmul_precision
from jaxpg.engine.progress import Display
from jaxpg.engine.runs import Run
from jaxpg.errors import Interrupted
from jaxpg.results.manifest import Manifest
from jaxpg.results.store import Folder, Memory, Outcome, Part, Store
from jaxpg.results.tables import Results, Timing

_SAVE_SECONDS = 1.0
"""Finished runs are gathered for this long, so that a sweep of short runs does not write a file for each."""


def run_job(runs: list[Run], out: Path | None, display: Display) -> Results:
    """Train those of `runs` that the folder `out` does not hold yet. With no folder, results stay in memory."""
    backend.configure()
    devices, groups = plan.lanes(runs), plan.group(runs)
    widths = [plan.tile_width(group, len(devices)) for group in groups]
    manifest = provenance.manifest(groups, widths, runs)
    store: Store = Memory() if out is None else Folder(out)
    with store.writing(manifest) as manifest:
        checkpoints = None if out is None else Checkpoints(out)
        tiles = _missing_tiles(groups, manifest, store.finished(), checkpoints.begun() if checkpoints else [])
        display.announce(runs, sum(len(tile.runs) for tile in tiles), len(groups), backend.hardware())
        if devices[0].size < np.prod(plan.wanted_team(runs)):
            display.say("JAX had already started, so each run keeps to one core. Call jaxpg.configure() first.")
        timing = _train(tiles, devices[: len(tiles)], store, checkpoints, display) if tiles else None
        if checkpoints:
            checkpoints.clear()
    return Results(store, timing)


def _missing_tiles(groups: list[list[Run]], manifest: Manifest, done: set[str], begun: list[list[str]]) -> list[Tile]:
    tiles = []
    for group in groups:
        missing = [run for run in group if run.id not in done]
        by_width: dict[int, list[Run]] = {}
        for run in missing:
            by_width.setdefault(manifest["configs"][run.config.id]["tile_width"], []).append(run)
        tiles += [tile for width, runs in by_width.items() for tile in plan.cut(runs, width, begun)]
    return tiles


def _train(
    tiles: list[Tile], devices: list[np.ndarray], store: Store, checkpoints: Checkpoints | None, display: Display
) -> Timing:
    stop, waiting = threading.Event(), deque(tiles)
    finished: queue.SimpleQueue[tuple[Tile, list[Outcome]]] = queue.SimpleQueue()
    lanes = [Lane(lane_devices, checkpoints, stop) for lane_devices in devices]
    precision = jax.config.jax_default_matmul_precision  # a `with` block sets it for the caller's thread alone

    def work(lane: Lane) -> None:
        with jax.default_matmul_precision(precision):
            for tile in _drain(waiting, stop):
                if (outcomes := lane.train(tile)) is not None:
                    finished.put((tile, outcomes))

    def save() -> None:
        batch = [finished.get() for _ in range(finished.qsize())]
        if batch:
            store.add(Part.of([outcome for _, outcomes in batch for outcome in outcomes], origin))
        for tile, _ in batch if checkpoints else ():
            checkpoints.discard(tile)  # type: ignore[union-attr]

    origin = provenance.origin() | {"matmul_precision": matmul_precision()}
    total = sum(len(t.runs) * t.runs[0].config.algo.num_updates * t.runs[0].config.algo.steps_per_update for t in tiles)
    began = saved_at = time.perf_counter()
    with _catch_signals(stop) as signals, display.tracking(total), ThreadPoolExecutor(len(lanes)) as pool:
        workers = [pool.submit(work, lane) for lane in lanes]
        try:
            while wait(workers, timeout=0.1).not_done and not any(w.done() and w.exception() for w in workers):
                display.update(lanes, stopping=stop.is_set())
                if time.perf_counter() - saved_at > _SAVE_SECONDS:
                    save()
                    saved_at = time.perf_counter()
        finally:
            stop.set()
            wait(workers)
            elapsed = time.perf_counter() - began
            save()
    for worker in workers:
        worker.result()
    if signals:
        kept = (
            f"Progress is saved in {store.path}; run the same command to go on." if store.path else "Nothing was saved."
        )
        raise Interrupted(f"Stopped. {kept}", signals[0])
    compiling, evaluating = (float(np.mean([lane.seconds[name] for lane in lanes])) for name in ("compile", "evaluate"))
    return Timing(sum(lane.steps["trained"] for lane in lanes), compiling, elapsed - compiling - evaluating, evaluating)


def _drain(waiting: deque[Tile], stop: threading.Event) -> Iterator[Tile]:
    with contextlib.suppress(IndexError):
        while not stop.is_set():
            yield waiting.popleft()


@contextlib.contextmanager
def _catch_signals(stop: threading.Event) -> Iterator[list[int]]:
    """Turn Ctrl-C and SIGTERM into a request to stop at the end of the chunk."""
    received: list[int] = []
    numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()

    def on_signal(number: int, _: object) -> None:
        received.append(number)
        stop.set()

    previous = {number: signal.signal(number, on_signal) for number in numbers}
    try:
        yield received
    finally:
        for number, handler in previous.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)
