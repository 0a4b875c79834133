"""The stored format: a manifest of the job, and parts that each hold some finished runs. See docs/results.md."""

import abc
import contextlib
import dataclasses
import json
import os
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple, Self

import filelock
import numpy as np
import pandas as pd
import safetensors
import safetensors.numpy

from jaxpg.errors import JaxpgError, first_line
from jaxpg.results.manifest import FORMAT, Manifest, extended

StoredPolicy = tuple[dict[str, Any], dict[str, np.ndarray]]
"""A description and named arrays."""


class Outcome(NamedTuple):
    run_id: str
    status: str
    steps_done: int
    curve: dict[str, np.ndarray]
    policy: StoredPolicy | None

    @property
    def eval_return(self) -> float:
        returns = self.curve["eval_return"]
        return returns[-1] if len(returns) and self.status != "diverged" else np.nan


@dataclasses.dataclass
class Part:
    runs: pd.DataFrame
    curves: pd.DataFrame
    policies: dict[str, StoredPolicy]
    origin: dict[str, Any]

    @classmethod
    def of(cls, outcomes: list[Outcome], origin: dict[str, Any]) -> Self:
        runs = pd.DataFrame(
            [(o.run_id, o.status, o.steps_done, o.eval_return) for o in outcomes],
            columns=["run_id", "status", "steps_done", "eval_return"],
        ).astype({"eval_return": float})
        lengths = [len(o.curve["step"]) for o in outcomes]
        curves = {"run_id": np.repeat(runs["run_id"].to_numpy(), lengths)}
        for name in dict.fromkeys(name for o in outcomes for name in o.curve):
            pieces = [o.curve.get(name, np.full(n, np.nan)) for o, n in zip(outcomes, lengths, strict=True)]
            curves[name] = np.concatenate(pieces, dtype=np.int64 if name == "step" else np.float64)
        policies = {o.run_id: o.policy for o in outcomes if o.policy}
        return cls(runs.assign(worker=origin["worker"]), pd.DataFrame(curves).astype({"run_id": str}), policies, origin)


class Store(abc.ABC):
    path: Path | None = None

    @abc.abstractmethod
    def manifest(self) -> Manifest: ...

    @abc.abstractmethod
    def writing(self, manifest: Manifest) -> contextlib.AbstractContextManager[Manifest]:
        """Take on a job. This yields its manifest, merged with any that was there."""

    @abc.abstractmethod
    def revise(self, manifest: Manifest) -> None:
        """Replace the manifest of the job in hand."""

    @abc.abstractmethod
    def add(self, part: Part) -> None: ...

    @abc.abstractmethod
    def tables(self, name: str) -> list[pd.DataFrame]:
        """Each part's `runs` or `curves`."""

    @abc.abstractmethod
    def origins(self) -> list[dict[str, Any]]: ...

    @abc.abstractmethod
    def policy(self, run_id: str) -> StoredPolicy: ...

    def checkpoints(self) -> dict[Path, dict[str, Any]]:
        """Each checkpoint's index of its runs, oldest first."""
        return {}


class Memory(Store):
    def __init__(self) -> None:
        self._parts: list[Part] = []

    def manifest(self) -> Manifest:
        return self._manifest

    def writing(self, manifest: Manifest) -> contextlib.AbstractContextManager[Manifest]:
        self.revise(manifest)
        return contextlib.nullcontext(manifest)

    def revise(self, manifest: Manifest) -> None:
        self._manifest = manifest

    def add(self, part: Part) -> None:
        self._parts.append(part)

    def tables(self, name: str) -> list[pd.DataFrame]:
        return [getattr(part, name) for part in self._parts]

    def origins(self) -> list[dict[str, Any]]:
        return [part.origin for part in self._parts]

    def policy(self, run_id: str) -> StoredPolicy:
        return next(part.policies[run_id] for part in self._parts if run_id in part.policies)


class Folder(Store):
    path: Path

    def __init__(self, path: Path) -> None:
        self.path = path
        self._root = path.absolute()  # results are read lazily, perhaps after a change of directory
        self.checkpoint_root = self._root / "checkpoints"

    @property
    def begun(self) -> bool:
        return (self._root / "job.json").is_file()

    @property
    def in_use(self) -> bool:
        """Whether a job is writing here now."""
        try:
            with filelock.FileLock(self._root / ".lock", timeout=0):
                return False
        except OSError as error:  # nothing writes to a read-only folder
            return isinstance(error, filelock.Timeout)

    def manifest(self) -> Manifest:
        file = self._root / "job.json"
        if not self.begun:
            raise JaxpgError(f"{self.path} is not a results folder: it has no job.json.")
        with _reading(file):
            manifest = json.loads(file.read_bytes())
            written = manifest["format"]
        if written > FORMAT:
            raise JaxpgError(f"{self.path} is in format {written}, and this jaxpg reads up to {FORMAT}. Upgrade jaxpg.")
        return manifest

    @contextlib.contextmanager
    def writing(self, manifest: Manifest) -> Iterator[Manifest]:
        lock = filelock.FileLock(self._root / ".lock", timeout=1)  # `in_use` holds it for a moment
        with self._saving():
            self._root.mkdir(parents=True, exist_ok=True)
            try:
                lock.acquire()
            except filelock.Timeout:
                raise JaxpgError(
                    f"Another job is writing to {self.path}. Wait for it, or use another folder."
                ) from None
        try:
            if self.begun:
                manifest = extended(self.manifest(), manifest, self.path)
            elif any((self._root / name).exists() for name in ("parts", "checkpoints")):
                raise JaxpgError(f"{self.path} has no job.json, yet holds parts/ or checkpoints/. Use another folder.")
            self.revise(manifest)
            yield manifest
        finally:
            lock.release()

    def revise(self, manifest: Manifest) -> None:
        self.write("job.json", json.dumps({"format": FORMAT} | manifest))

    def write(self, name: str, text: str) -> None:
        """A file appears whole or not at all."""
        with self._saving():
            _write_through(self._root / f".{name}", text.encode())
            (self._root / f".{name}").replace(self._root / name)

    def add(self, part: Part) -> None:
        """A part appears whole or not at all."""
        arrays = {
            f"{id}/{name}": np.array(x, order="C") for id, (_, xs) in part.policies.items() for name, x in xs.items()
        }
        descriptions = {id: json.dumps(description) for id, (description, _) in part.policies.items()}
        files = {
            "runs.parquet": part.runs.to_parquet(),
            "curves.parquet": part.curves.to_parquet(),
            "policies.safetensors": safetensors.numpy.save(arrays, descriptions),
            "origin.json": json.dumps(part.origin).encode(),
        }
        final = self._root / "parts" / part.runs["run_id"].iloc[0]
        draft = final.with_name(f".{final.name}")
        with self._saving():
            shutil.rmtree(draft, ignore_errors=True)
            draft.mkdir(parents=True)
            for name, content in files.items():
                _write_through(draft / name, content)
            draft.rename(final)

    def tables(self, name: str) -> list[pd.DataFrame]:
        return [_table(part / f"{name}.parquet") for part in self._parts()]

    def origins(self) -> list[dict[str, Any]]:
        return [json.loads((part / "origin.json").read_bytes()) for part in self._parts()]

    def policy(self, run_id: str) -> StoredPolicy:
        part = next(part for part in self._parts() if (_table(part / "runs.parquet")["run_id"] == run_id).any())
        with (
            _reading(part / "policies.safetensors"),
            safetensors.safe_open(part / "policies.safetensors", "np") as file,
        ):
            names = [name for name in file.keys() if name.startswith(f"{run_id}/")]  # noqa: SIM118
            return json.loads(file.metadata()[run_id]), {
                name.partition("/")[2]: file.get_tensor(name) for name in names
            }

    def checkpoints(self) -> dict[Path, dict[str, Any]]:
        found = {}
        for path in sorted(self.checkpoint_root.glob("[0-9]*"), key=lambda path: (len(path.name), path.name)):
            with _reading(path / "runs.json"), contextlib.suppress(FileNotFoundError):  # a running job deletes old ones
                found[path] = json.loads((path / "runs.json").read_bytes())
        return found

    def _parts(self) -> list[Path]:
        return sorted(path for path in (self._root / "parts").glob("[!.]*") if path.is_dir())

    @contextlib.contextmanager
    def _saving(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise JaxpgError(f"Cannot write to {self.path}: {error.strerror}.") from error


@contextlib.contextmanager
def _reading(file: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, KeyError, TypeError, safetensors.SafetensorError) as error:
        raise JaxpgError(f"Cannot read {file}: {first_line(error)}") from error


def _table(file: Path) -> pd.DataFrame:
    with _reading(file):
        return pd.read_parquet(file)


def _write_through(path: Path, content: bytes) -> None:
    with path.open("wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())
