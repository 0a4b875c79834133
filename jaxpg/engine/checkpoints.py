"""Snapshots of unfinished runs on disk, written with Orbax."""

import json
import os
import shutil
from collections.abc import Collection
from pathlib import Path
from typing import Any

from jaxpg.engine.runs import Run
from jaxpg.engine.snapshots import Snapshot, row, stack
from jaxpg.errors import JaxpgError, first_line
from jaxpg.results.store import Folder


class Checkpoints:
    """Each numbered checkpoint holds some runs and appears whole or not at all. A run's newest snapshot counts."""

    def __init__(self, folder: Folder) -> None:
        self._folder, self._root = folder, folder.checkpoint_root
        self._newest: dict[str, Path] = {}

    def load(self, ended: Collection[str]) -> dict[str, Snapshot]:
        """The snapshots of all runs that have not `ended`."""
        snapshots: dict[str, Snapshot] = {}
        for path, index in reversed(self._folder.checkpoints().items()):
            wanted = {id: place for id, place in index.items() if id not in ended and id not in snapshots}
            stacks = _restore(path) if wanted else {}
            for id, place in wanted.items():
                state, curve = (row(stacks[place["stack"]][name], place["row"]) for name in ("state", "curve"))
                snapshots[id], self._newest[id] = Snapshot(place["updates"], state, curve), path
        return snapshots

    def save(self, snapshots: dict[Run, Snapshot]) -> None:
        alike: dict[Any, list[Run]] = {}
        for run in snapshots:
            alike.setdefault((run.config.program_key, run.config.evals), []).append(run)
        stacks, index = {}, {}
        for number, runs in enumerate(alike.values()):
            updates, states, curves = zip(*(snapshots[run] for run in runs), strict=True)
            stacks[f"stack{number}"] = {"state": stack(list(states)), "curve": stack(list(curves))}
            for i, (run, done) in enumerate(zip(runs, updates, strict=True)):
                steps = done * run.config.algo.steps_per_update
                index[run.id] = {"stack": f"stack{number}", "row": i, "updates": done, "steps": steps}
        path = self._root / str(1 + max((int(path.name) for path in self._root.glob("[0-9]*")), default=0))
        draft = self._root / ".draft"
        try:
            shutil.rmtree(draft, ignore_errors=True)
            draft.mkdir(parents=True)
            with _checkpointer() as checkpointer:
                checkpointer.save(draft / "arrays", stacks, force=True)
            (draft / "runs.json").write_text(json.dumps(index))
            _sync(draft)
            draft.rename(path)
        except (OSError, ValueError) as error:  # TensorStore reports a failed write as a ValueError
            shutil.rmtree(draft, ignore_errors=True)
            raise JaxpgError(f"Cannot write a checkpoint in {self._root}: {_cause(error)}") from error
        self._newest |= dict.fromkeys(index, path)

    def prune(self, ended: Collection[str]) -> None:
        """Delete the checkpoints that no run needs any more."""
        self._newest = {id: path for id, path in self._newest.items() if id not in ended}
        needed = set(self._newest.values())
        for path in set(self._root.glob("[0-9]*")) - needed:
            shutil.rmtree(self._root / ".old", ignore_errors=True)
            shutil.rmtree(path.rename(self._root / ".old"))  # renamed first, so that a kill leaves no half of one
        if not needed:
            shutil.rmtree(self._root, ignore_errors=True)


def _restore(path: Path) -> dict[str, Any]:
    try:
        with _checkpointer() as checkpointer:
            return checkpointer.restore(path / "arrays")
    except (OSError, ValueError, KeyError) as error:
        raise JaxpgError(
            f"Cannot read the checkpoint {path} ({first_line(error)}). Delete it to train its runs again."
        ) from error


def _checkpointer() -> Any:
    import orbax.checkpoint as ocp  # slow to import, and short jobs never get here

    return ocp.Checkpointer(ocp.PyTreeCheckpointHandler())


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
