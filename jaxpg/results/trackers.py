"""TensorBoard and Weights & Biases. Each is fed by a thread of its own, so it can neither slow training nor end it."""

import contextlib
import functools
import math
import queue
import re
import struct
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from jaxpg.errors import JaxpgError, first_line, needing
from jaxpg.names import match
from jaxpg.results.manifest import Manifest
from jaxpg.results.store import Folder
from jaxpg.settings import show

_CLOSING_SECONDS = 60
_MOST_WANDB_RUNS = 400
"""W&B slows down past about ten thousand keys, so a larger job sends it only returns."""


class _Rows(NamedTuple):
    step: int
    metrics: dict[str, dict[str, float]]
    """By the label of a run."""


class _TensorBoard:
    """A folder for each run. Files are opened only to append, since thousands of runs train at once."""

    def __init__(self, folder: Folder | None) -> None:
        if folder is None:
            raise JaxpgError("TensorBoard's files go into the results folder, so give `out`.")
        with needing("tensorboard", "Tracking with TensorBoard", "tensorboardX"):
            from tensorboardX.proto import event_pb2, summary_pb2
            from tensorboardX.record_writer import masked_crc32c
        self._root, self._crc = folder.root / "tensorboard", masked_crc32c
        self._event, self._summary = event_pb2.Event, summary_pb2.Summary

    def open(self, manifest: Manifest, worker: str) -> None:
        self._name = f"events.out.tfevents.{time.time_ns()}.{worker}"

    def write(self, rows: _Rows) -> None:
        for label, metrics in rows.metrics.items():
            values = [self._summary.Value(tag=name, simple_value=value) for name, value in metrics.items()]
            event = self._event(wall_time=time.time(), step=rows.step, summary=self._summary(value=values))
            content = event.SerializeToString()
            pieces = struct.pack("<Q", len(content)), content
            (self._root / label).mkdir(parents=True, exist_ok=True)
            with (self._root / label / self._name).open("ab") as file:
                file.write(b"".join(piece + struct.pack("<I", self._crc(piece)) for piece in pieces))

    def close(self) -> None:
        pass


class _WandB:
    """One W&B run for each worker, with a series `metric/label` for each of ours. Starting one takes a second."""

    def __init__(self, folder: Folder | None) -> None:
        with needing("wandb", "Tracking with W&B", "wandb"):
            import wandb
        self._wandb, self._folder = wandb, folder

    def open(self, manifest: Manifest, worker: str) -> None:
        configs = manifest["configs"]
        self._brief = sum(len(config["seeds"]) for config in configs.values()) > _MOST_WANDB_RUNS
        first, *others = (config["settings"] for config in configs.values())
        root = self._folder.root if self._folder else None
        place: dict[str, Any] = {"dir": root, "group": root.name, "name": f"{root.name} {worker}"} if root else {}
        self._run = self._wandb.init(
            **place,
            config={name: x for name, x in first.items() if all(other.get(name) == x for other in others)},
            reinit="create_new",
            settings=self._wandb.Settings(console="off"),
        )
        self._run.define_metric("*", step_metric="step")

    def write(self, rows: _Rows) -> None:
        values = {
            f"{name}/{label}": value
            for label, metrics in rows.metrics.items()
            for name, value in metrics.items()
            if name.endswith("_return") or not self._brief
        }
        self._run.log({"step": rows.step} | values)

    def close(self) -> None:
        self._run.finish()


_KINDS: dict[str, Any] = {"tensorboard": _TensorBoard, "wandb": _WandB}


class Trackers:
    def __init__(self, names: str | Sequence[str], folder: Folder | None, say: Callable[[str], None]) -> None:
        names = [name.strip() for name in names.split(",") if name.strip()] if isinstance(names, str) else names
        self._trackers = {name: _KINDS[name](folder) for name in (match("tracker", name, _KINDS) for name in names)}
        self._queues = {name: queue.SimpleQueue[Any]() for name in self._trackers}
        self._say = say

    def watch(self, runs: list[Any], step: int, metrics: dict[str, Any]) -> None:
        """`metrics` have an entry for each of the `runs`, and perhaps padding."""
        for waiting in list(self._queues.values()):
            waiting.put((runs, step, metrics))

    @contextlib.contextmanager
    def running(self, manifest: Manifest, worker: str) -> Iterator[None]:
        feed = functools.partial(self._feed, manifest, worker)
        threads = {name: threading.Thread(target=feed, args=(name,), daemon=True) for name in self._trackers}
        for thread in threads.values():
            thread.start()
        try:
            yield
        finally:
            for waiting in list(self._queues.values()):
                waiting.put(None)
            for name, thread in threads.items():
                thread.join(_CLOSING_SECONDS)
                if thread.is_alive():
                    self._say(f"The {name} tracker did not finish in {_CLOSING_SECONDS} s, and may lack the last rows.")

    def _feed(self, manifest: Manifest, worker: str, name: str) -> None:
        tracker, waiting = self._trackers[name], self._queues[name]
        first, *others = (config["settings"] for config in manifest["configs"].values())
        varied = [key for key, value in first.items() if any(other.get(key, value) != value for other in others)]
        try:
            tracker.open(manifest, worker)
            for runs, step, metrics in iter(waiting.get, None):
                columns = {key: values.tolist() for key, values in metrics.items()}
                rows = {
                    _label(run, varied): {key: x[i] for key, x in columns.items() if not math.isnan(x[i])}
                    for i, run in enumerate(runs)
                }
                tracker.write(_Rows(step, rows))
            tracker.close()
        except Exception as error:
            del self._queues[name]
            self._say(f"The {name} tracker failed, and training goes on without it: {first_line(error)}")


def _label(run: Any, varied: list[str]) -> str:
    """The swept settings and the run's id, fit to be a file's name."""
    settings = run.config.settings
    text = ",".join(f"{name}={show(settings[name])}" for name in varied if name in settings)
    return "_".join(filter(None, [re.sub(r"[^A-Za-z0-9_.,=-]+", "-", text)[:120], run.id]))
