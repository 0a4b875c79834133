"""Reading and writing a folder's files, with errors that name the cause."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

import pandas as pd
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


def write_csv(table: pd.DataFrame, path: Path) -> None:
    """Text that a spreadsheet would run as a formula gets an apostrophe before it."""

    def as_text(cell: object) -> object:
        return f"'{cell}" if isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@")) else cell

    texts = {name: table[name].map(as_text) for name in table if not pd.api.types.is_numeric_dtype(table[name])}
    with writing(path.parent):
        path.parent.mkdir(parents=True, exist_ok=True)
        table.assign(**texts).rename(columns=as_text).to_csv(path, index=False)
