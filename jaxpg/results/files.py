"""Reading and writing a folder's files, with errors that name the cause."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

import safetensors

from jaxpg.errors import JaxpgError, first_line


@contextlib.contextmanager
def reading(file: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, KeyError, TypeError, safetensors.SafetensorError) as error:
        raise JaxpgError(f"Cannot read {file}: {first_line(error)}") from error


@contextlib.contextmanager
def writing(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise JaxpgError(f"Cannot write to {folder}: {error.strerror}.") from error


def write_through(path: Path, content: bytes) -> None:
    with path.open("wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())
