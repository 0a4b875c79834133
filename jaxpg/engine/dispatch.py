"""Keeping every lane busy until the tiles run out."""

import contextlib
import signal
import threading
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from typing import Any

import jax

from jaxpg.engine.lane import Lane
from jaxpg.engine.plan import Tile


class _Queue:
    """Tiles by program, the dearest first. A lane passes over a program that another is compiling, if it can.

    Workers avoid each other's programs likewise, so that each compiles only some.
    """

    def __init__(self, tiles: list[Tile]) -> None:
        self._lock = threading.Lock()
        self._waiting: dict[Any, deque[Tile]] = {}
        self._compiling: set[Any] = set()
        self._compiled: set[Any] = set()
        for tile in sorted(tiles, key=lambda tile: -tile.cost):
            self._waiting.setdefault(tile.program_key, deque()).append(tile)

    def take(self) -> Tile | None:
        with self._lock:
            if not self._waiting:
                return None
            key = next((key for key in self._waiting if key not in self._compiling), next(iter(self._waiting)))
            self._compiling.add(key)
            tile = self._waiting[key].popleft()
            if not self._waiting[key]:
                del self._waiting[key]
            return tile

    def tried(self, tile: Tile, got: bool) -> None:
        """A lane has compiled the tile's program, or has found that another worker has the tile."""
        key = tile.program_key
        with self._lock:
            self._compiling.discard(key)
            if got:
                self._compiled.add(key)
            elif key not in self._compiled and key in self._waiting:
                self._waiting[key] = self._waiting.pop(key)


def dispatch(tiles: list[Tile], lanes: list[Lane], stop: threading.Event, tend: Callable[[], None]) -> None:
    """Train the tiles, a thread for each lane, while the caller's thread calls `tend` ten times a second."""
    waiting = _Queue(tiles)
    # A `with` block sets this for the caller's thread alone.
    precision = jax.config.values["jax_default_matmul_precision"]

    def work(lane: Lane) -> None:
        with jax.default_matmul_precision(precision):
            while not stop.is_set() and (tile := waiting.take()):
                trainer = lane.take(tile)
                waiting.tried(tile, trainer is not None)
                if trainer:
                    lane.train(tile, trainer)

    with ThreadPoolExecutor(len(lanes)) as pool:
        workers = [pool.submit(work, lane) for lane in lanes]
        try:
            while True:
                done, working = wait(workers, timeout=0.1)
                for worker in done:
                    worker.result()
                if not working:
                    return
                tend()
        except BaseException:
            stop.set()
            raise


@contextlib.contextmanager
def catch_signals(stop: threading.Event) -> Iterator[list[int]]:
    """Turn Ctrl-C, SIGTERM and a scheduler's warning into a request to stop at the end of the chunk."""
    received: list[int] = []
    main = threading.current_thread() is threading.main_thread()
    numbers = (signal.SIGINT, signal.SIGTERM, signal.SIGUSR2) if main else ()

    def on_signal(number: int, _: object) -> None:
        received.append(number)
        stop.set()

    previous = {number: signal.signal(number, on_signal) for number in numbers}
    try:
        yield received
    finally:
        for number, handler in previous.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)
