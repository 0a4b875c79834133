"""The stored format: a manifest of the job, and parts that each hold some ended runs. See docs/results.md."""

import abc
import contextlib
import fcntl
import json
import shutil
import threading
import uuid
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import safetensors
import safetensors.numpy

from jaxpg.errors import JaxpgError
from jaxpg.results.damage import passing_over
from jaxpg.results.files import reading, write_through, writing
from jaxpg.results.manifest import FORMAT, Manifest
from jaxpg.results.parts import Part, StoredPolicy


class Store(abc.ABC):
    path: Path | None = None

    @abc.abstractmethod
    def manifest(self) -> Manifest: ...

    @abc.abstractmethod
    def revise(self, manifest: Manifest) -> None: ...

    @abc.abstractmethod
    def add(self, part: Part) -> str:
        """Store a part, and return its name."""

    @abc.abstractmethod
    def parts(self) -> list[str]: ...

    @abc.abstractmethod
    def table(self, part: str, name: str) -> pd.DataFrame:
        """A part's `runs` or `curves`."""

    @abc.abstractmethod
    def origin(self, part: str) -> dict[str, Any]: ...

    @abc.abstractmethod
    def policy(self, run_id: str) -> StoredPolicy: ...

    def tables(self, name: str) -> list[pd.DataFrame]:
        return [self.table(part, name) for part in self.parts()]

    def checkpoints(self, known: Collection[Path] = ()) -> dict[Path, dict[str, Any]]:
        """Each checkpoint's index of its runs, but for those that are `known`."""
        return {}

    def locked(self) -> contextlib.AbstractContextManager[None]:
        """Keep other workers out, for a moment."""
        return contextlib.nullcontext()


class Memory(Store):
    def __init__(self, manifest: Manifest) -> None:
        self._manifest, self._parts = manifest, dict[str, Part]()

    def manifest(self) -> Manifest:
        return self._manifest

    def revise(self, manifest: Manifest) -> None:
        self._manifest = manifest

    def add(self, part: Part) -> str:
        self._parts[name := str(len(self._parts))] = part
        return name

    def parts(self) -> list[str]:
        return list(self._parts)

    def table(self, part: str, name: str) -> pd.DataFrame:
        return getattr(self._parts[part], name)

    def origin(self, part: str) -> dict[str, Any]:
        return self._parts[part].origin

    def policy(self, run_id: str) -> StoredPolicy:
        return next(part.policies[run_id] for part in self._parts.values() if run_id in part.policies)


class Folder(Store):
    """Each file and each part appears whole or not at all: it is written under a name with a dot, and then renamed."""

    path: Path

    def __init__(self, path: Path) -> None:
        self.path = path
        self.root = path.absolute()  # results are read lazily, perhaps after a change of directory
        self._threads, self._locked = threading.RLock(), False

    @property
    def begun(self) -> bool:
        return (self.root / "job.json").is_file()

    def manifest(self) -> Manifest:
        if not self.begun:
            raise JaxpgError(f"{self.path} is not a results folder: it has no job.json.")
        with reading(self.path / "job.json"):
            manifest = json.loads((self.root / "job.json").read_bytes())
            written = manifest["format"]
        if written > FORMAT:
            raise JaxpgError(f"{self.path} is in format {written}, and this jaxpg reads up to {FORMAT}. Upgrade jaxpg.")
        return manifest

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        with self._threads, contextlib.ExitStack() as stack:
            if not self._locked:
                with writing(self.path):
                    self.root.mkdir(parents=True, exist_ok=True)
                    fcntl.flock(stack.enter_context((self.root / ".lock").open("a")), fcntl.LOCK_EX)
                self._locked = True
                stack.callback(setattr, self, "_locked", False)
            yield

    def revise(self, manifest: Manifest) -> None:
        self.write("job.json", json.dumps({"format": FORMAT} | manifest))

    def write(self, name: str, text: str) -> None:
        with self.locked(), writing(self.path):
            write_through(self.root / f".{name}", text.encode())
            (self.root / f".{name}").replace(self.root / name)

    def add(self, part: Part) -> str:
        arrays = {
            f"{id}/{name}": np.asarray(x, order="C") for id, (_, xs) in part.policies.items() for name, x in xs.items()
        }
        descriptions = {id: json.dumps(description) for id, (description, _) in part.policies.items()}
        files = {
            "runs.parquet": part.runs.to_parquet(),
            "curves.parquet": part.curves.to_parquet(),
            "policies.safetensors": safetensors.numpy.save(arrays, descriptions),
            "origin.json": json.dumps(part.origin).encode(),
        }
        final = self.root / "parts" / part.runs["run_id"].iloc[0]
        with writing(self.path), drafting(final) as draft:
            for name, content in files.items():
                write_through(draft / name, content)
        return final.name

    def parts(self) -> list[str]:
        return sorted(path.name for path in (self.root / "parts").glob("[!.]*/"))

    def table(self, part: str, name: str) -> pd.DataFrame:
        with reading(file := self.root / "parts" / part / f"{name}.parquet"):
            return pd.read_parquet(file)

    def origin(self, part: str) -> dict[str, Any]:
        with reading(file := self.root / "parts" / part / "origin.json"):
            return json.loads(file.read_bytes())

    def policy(self, run_id: str) -> StoredPolicy:
        part = next(part for part in self.parts() if (self.table(part, "runs")["run_id"] == run_id).any())
        path = self.root / "parts" / part / "policies.safetensors"
        with reading(path), safetensors.safe_open(path, "np") as file:
            names = [name for name in file.keys() if name.startswith(f"{run_id}/")]  # noqa: SIM118
            arrays = {name.partition("/")[2]: file.get_tensor(name) for name in names}
            return json.loads(file.metadata()[run_id]), arrays

    def checkpoint_paths(self) -> set[Path]:
        return set((self.root / "checkpoints").glob("[!.]*/"))

    def checkpoints(self, known: Collection[Path] = ()) -> dict[Path, dict[str, Any]]:
        found = {}
        for path in sorted(self.checkpoint_paths().difference(known)):
            # A worker may delete an old one at any time.
            with passing_over(), reading(path / "runs.json"), contextlib.suppress(FileNotFoundError):
                found[path] = json.loads((path / "runs.json").read_bytes())
        return found

    def tidy(self) -> None:
        """Remove what killed writers left. Only for a worker that is alone."""
        for name in ("parts", "checkpoints"):
            for draft in (self.root / name).glob(f"{_DRAFT}*"):
                shutil.rmtree(draft, ignore_errors=True)
            with contextlib.suppress(OSError):
                (self.root / name).rmdir()


def checkpoint_curves(path: Path, index: dict[str, Any]) -> dict[str, dict[str, np.ndarray]]:
    """By run. There are none if a worker has just deleted the checkpoint."""
    stacks: dict[str, dict[str, np.ndarray]] = {}
    with passing_over(), reading(path / "curves.safetensors"), contextlib.suppress(FileNotFoundError):
        for key, values in safetensors.numpy.load((path / "curves.safetensors").read_bytes()).items():
            stack, _, name = key.partition("/")
            stacks.setdefault(stack, {})[name] = values
    return {id: {name: x[at["row"]] for name, x in stacks[at["stack"]].items()} for id, at in index.items() if stacks}


_DRAFT = ".draft-"


def draft_beside(path: Path) -> Path:
    return path.with_name(f"{_DRAFT}{uuid.uuid4().hex}")


@contextlib.contextmanager
def drafting(final: Path) -> Iterator[Path]:
    """A folder to fill, which then takes the name `final`."""
    draft = draft_beside(final)
    try:
        draft.mkdir(parents=True)
        yield draft
        draft.rename(final)
    finally:
        shutil.rmtree(draft, ignore_errors=True)
