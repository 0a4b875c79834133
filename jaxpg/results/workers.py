"""The processes that train a folder's runs: which are alive, how they ended, and which runs each has taken.

A worker holds a lock on its own record. The system drops that lock when the process dies, however it dies, so there are
no heartbeats, and a slow worker is never taken for a dead one.
"""

import contextlib
import fcntl
import json
import platform
import time
import uuid
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from jaxpg.errors import Interrupted, JaxpgError, first_line
from jaxpg.results.damage import set_aside_if_damaged
from jaxpg.results.files import writing
from jaxpg.results.manifest import Manifest, adds_nothing, extended
from jaxpg.results.store import Folder


class Post(NamedTuple):
    """What a launcher knows about a worker."""

    name: str = platform.node()
    log: str | None = None
    """Relative to the folder."""
    workers: int = 1
    """How many were started together."""


class Record(NamedTuple):
    file: Path
    name: str
    log: str | None
    state: str
    """`running`, `done`, `stopped`, `failed`, or `lost` if it died without a word."""
    note: str = ""


def records(folder: Folder) -> list[Record]:
    """Oldest first."""
    found = []
    for file in sorted((folder.root / "workers").glob("*.jsonl")):
        state = "running" if _alive(file) else "lost"  # asked first, since a worker writes its last line before it goes
        with contextlib.suppress(FileNotFoundError, ValueError):
            first, *last = map(json.loads, file.read_text().split("\n")[:-1])
            found.append(Record(file, **first | (last[0] if last else {"state": state})))
    return found


def _alive(record: Path) -> bool:
    with contextlib.suppress(FileNotFoundError), record.open() as file:
        try:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False


def _running(folder: Folder) -> list[Record]:
    return [record for record in records(folder) if record.state == "running"]


def merged(folder: Folder, asked: Manifest) -> Manifest:
    """The folder's manifest once it has taken on `asked`, or a refusal."""
    if not folder.begun:
        if any((folder.root / name).exists() for name in ("parts", "checkpoints", "workers")):
            raise JaxpgError(f"{folder.path} has no job.json, yet holds parts/, checkpoints/ or workers/. Use another.")
        return asked
    held = folder.manifest()
    manifest = extended(held, asked, folder.path)
    if not adds_nothing(held, manifest) and _running(folder):
        raise JaxpgError(f"Another job is writing to {folder.path}. Only the same command can join it; wait for it.")
    return manifest


class Roster:
    """A worker that has no folder, and so no company."""

    shared = False
    """Whether another worker has been in the folder at the same time."""

    def __init__(self, name: str) -> None:
        self.name = name

    def claim(self, run_ids: Iterable[str], updates: int, goal: int) -> bool:
        """Take runs from `updates` to `goal`, unless another worker has one of them."""
        return True

    def taken(self, run_id: str, updates: int) -> bool:
        """Whether another worker has taken a run beyond `updates`."""
        return False

    def newcomers(self) -> bool:
        """Whether a worker has joined since the last call."""
        return False

    def forget_dead(self, run_ids: Iterable[str]) -> None:
        """Void dead workers' claims to these runs. Whatever they saved must be read after this."""


class _FolderRoster(Roster):
    """Claims are lines of one log: a worker, a goal and runs. A claim is spent once the folder shows the goal."""

    def __init__(self, name: str, folder: Folder, record: Path) -> None:
        super().__init__(name)
        self._folder, self._record, self._log = folder, record, record.with_name("claims")
        self._claims: dict[str, tuple[str, int]] = {}
        self._offset, self._joined = 0, False
        self._append()
        self._read()

    def claim(self, run_ids: Iterable[str], updates: int, goal: int) -> bool:
        run_ids = list(run_ids)
        with self._folder.locked():
            self._read()
            if any(self.taken(id, updates) for id in run_ids):
                return False
            self._append(str(goal), *run_ids)
        return True

    def taken(self, run_id: str, updates: int) -> bool:
        return run_id in self._claims and self._claims[run_id][1] > updates

    def newcomers(self) -> bool:
        self._read()
        joined, self._joined = self._joined, False
        return joined

    def forget_dead(self, run_ids: Iterable[str]) -> None:
        self._read()
        holders = {self._claims[id][0] for id in run_ids if id in self._claims}
        dead = {worker for worker in holders if not _alive(self._record.with_name(worker))}
        self._claims = {id: claim for id, claim in self._claims.items() if claim[0] not in dead}

    def _append(self, *words: str) -> None:
        with writing(self._folder.path), self._log.open("a") as log:
            log.write(f"\n{' '.join([self._record.name, *words])}\n")  # the first newline ends a killed writer's line

    def _read(self) -> None:
        with self._folder.locked(), self._log.open("rb") as log:
            log.seek(self._offset)
            lines = log.read().decode().splitlines()
            self._offset = log.tell()
            for worker, *words in (line.split() for line in lines if line):
                if worker != self._record.name:
                    self.shared, self._joined = True, self._joined or not words
                    self._claims |= {id: (worker, int(words[0])) for id in words[1:]}


@contextlib.contextmanager
def joining(folder: Folder, asked: Manifest, post: Post) -> Iterator[Roster]:
    """Be one of the folder's workers, on the job `asked`."""
    record = folder.root / "workers" / f"{time.time_ns():x}-{uuid.uuid4().hex[:8]}.jsonl"
    with folder.locked(), writing(folder.path):
        folder.revise(merged(folder, asked))
        names = {other.name for other in _running(folder)}
        if not names:
            _tidy(folder, keep=())
            for checkpoint in folder.checkpoint_paths():
                set_aside_if_damaged(checkpoint)
        name = next(x for x in [post.name, *(f"{post.name}-{n + 2}" for n in range(len(names)))] if x not in names)
        record.parent.mkdir(exist_ok=True)
        file = record.open("ab", buffering=0)
        fcntl.flock(file, fcntl.LOCK_EX)
        file.write(f"{json.dumps({'name': name, 'log': post.log})}\n".encode())
    state, note = "done", ""
    try:
        yield _FolderRoster(name, folder, record)
    except BaseException as error:
        state = "stopped" if isinstance(error, Interrupted) else "failed"
        note = "" if state == "stopped" else str(error) if isinstance(error, JaxpgError) else first_line(error)
        raise
    finally:
        with file, contextlib.suppress(OSError, JaxpgError), folder.locked():  # the disk may be full
            file.write(f"{json.dumps({'state': state, 'note': note})}\n".encode())
            if not _running(folder):
                _tidy(folder, keep=("failed", "lost"))


def _tidy(folder: Folder, keep: tuple[str, ...]) -> None:
    """With no worker at work. The records of those that have a log stay, and those in a state to `keep`."""
    folder.tidy()
    (folder.root / "workers" / "claims").unlink(missing_ok=True)
    for record in records(folder):
        if not record.log and record.state not in keep:
            record.file.unlink()
    with contextlib.suppress(OSError):
        (folder.root / "workers").rmdir()
