"""Snapshots of unfinished runs on disk. Orbax writes their states."""

import contextlib
import json
import os
import shutil
import threading
import uuid
from collections.abc import Collection
from pathlib import Path
from typing import Any, NamedTuple

import jax
import safetensors.numpy

from jaxpg.engine.runs import Run
from jaxpg.engine.snapshots import Arrays, Snapshot, row, stack
from jaxpg.errors import JaxpgError, first_line
from jaxpg.results.damage import seal
from jaxpg.results.store import Folder, checkpoint_curves, draft_beside, drafting

_SPARE_BYTES = 1 << 18


class _Place(NamedTuple):
    updates: int
    path: Path


class Checkpoints:
    """Each checkpoint holds some runs and appears whole or not at all. A run's furthest snapshot counts."""

    def __init__(self, folder: Folder) -> None:
        self._folder, self._lock = folder, threading.Lock()
        self._indexes: dict[Path, dict[str, Any]] = {}
        self._furthest: dict[str, _Place] = {}
        self._restored: dict[tuple[Path, str], Arrays] = {}

    def news(self) -> dict[str, Snapshot]:
        """The snapshots that have appeared since the last call. Their states stay on disk until they are asked for."""
        snapshots: dict[str, Snapshot] = {}
        for path, index in self._folder.checkpoints(self._indexes).items():
            if curves := checkpoint_curves(path, index):
                snapshots |= {id: Snapshot(x["updates"], None, curves[id]) for id, x in self._note(path, index).items()}
        return snapshots

    def _note(self, path: Path, index: dict[str, Any]) -> dict[str, Any]:
        """The entries of a checkpoint that are their runs' furthest."""
        self._indexes[path] = index
        further = {
            id: x for id, x in index.items() if id not in self._furthest or x["updates"] > self._furthest[id].updates
        }
        self._furthest |= {id: _Place(place["updates"], path) for id, place in further.items()}
        return further

    def state(self, run_id: str) -> Arrays:
        """A run's furthest state. The others of its checkpoint are kept at hand until they are asked for."""
        with self._lock:
            path = self._furthest[run_id].path
            if (path, run_id) not in self._restored:
                stacks, index = _restore(path), self._indexes[path]
                self._restored |= {(path, id): row(stacks[x["stack"]], x["row"]) for id, x in index.items()}
            return self._restored.pop((path, run_id))

    def save(self, snapshots: dict[Run, Snapshot]) -> None:
        alike: dict[Any, list[Run]] = {}
        for run in snapshots:
            alike.setdefault((run.config.program_key, run.config.evals), []).append(run)
        states, curves, index = {}, dict[str, Any](), {}
        for number, runs in enumerate(alike.values()):
            name = f"stack{number}"
            states[name] = stack([snapshots[run].state or {} for run in runs])
            curves |= {f"{name}/{key}": x for key, x in stack([snapshots[run].curve for run in runs]).items()}
            for i, run in enumerate(runs):
                updates = snapshots[run].updates
                steps = updates * run.config.algo.steps_per_update
                index[run.id] = {"stack": name, "row": i, "updates": updates, "steps": steps}
        path = self._folder.root / "checkpoints" / uuid.uuid4().hex[:12]
        try:
            with drafting(path) as draft:
                _check_room(draft, sum(x.nbytes for x in jax.tree.leaves(states)))
                with _checkpointer() as checkpointer:
                    checkpointer.save(draft / "states", states, force=True)
                (draft / "curves.safetensors").write_bytes(safetensors.numpy.save(curves))
                (draft / "runs.json").write_text(json.dumps(index))
                seal(draft)
                _sync(draft)
        except (OSError, ValueError) as error:  # TensorStore reports a failed write as a ValueError
            raise JaxpgError(f"Cannot write a checkpoint in {self._folder.path}: {_cause(error)}") from error
        self._note(path, index)

    def prune(self, ended: Collection[str]) -> None:
        """Delete the checkpoints whose runs have all `ended` in the folder, or have a further snapshot there."""
        for path, index in list(self._indexes.items()):
            if all(id in ended or place["updates"] < self._furthest[id].updates for id, place in index.items()):
                with self._lock:
                    del self._indexes[path]
                    self._restored = {key: state for key, state in self._restored.items() if key[0] != path}
                with contextlib.suppress(FileNotFoundError):  # another worker was first
                    shutil.rmtree(path.rename(draft_beside(path)))  # renamed, so that a kill leaves no half of one


def _restore(path: Path) -> dict[str, Any]:
    try:
        with _checkpointer() as checkpointer:
            stacks = checkpointer.restore(path / "states")
        path.stat()  # it was not pruned meanwhile
    except (OSError, ValueError, KeyError) as error:
        raise JaxpgError(
            f"Cannot read the checkpoint {path} ({first_line(error)}). Delete it to train its runs again."
        ) from error
    return stacks


def _checkpointer() -> Any:
    import orbax.checkpoint as ocp  # slow to import, and short jobs never get here

    here = jax.process_index()  # other hosts take no part, and must not be waited for
    alone = ocp.options.MultiprocessingOptions(primary_host=here, active_processes={here})
    return ocp.Checkpointer(ocp.PyTreeCheckpointHandler(multiprocessing_options=alone), multiprocessing_options=alone)


def _check_room(folder: Path, size: int) -> None:
    """A full disk must fail here, since inside Orbax each pending write would print a traceback."""
    (folder / "room").write_bytes(bytes(size + _SPARE_BYTES))
    (folder / "room").unlink()


def _sync(folder: Path) -> None:
    """The older checkpoint is about to be deleted, so this one must outlast a power cut."""
    for path in folder.rglob("*"):
        if path.is_file():
            with path.open("rb") as file:
                os.fsync(file.fileno())


def _cause(error: Exception) -> str:
    """The system's own words, such as "No space left on device", where TensorStore's long message has them."""
    text = str(error)
    return next((f"{words}." for words in map(os.strerror, range(1, 128)) if words in text), first_line(error))
