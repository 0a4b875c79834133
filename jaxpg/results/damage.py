"""Telling a damaged checkpoint from a good one. Runs are deterministic, so doing without one costs only time."""

import contextlib
import json
import logging
import zlib
from collections.abc import Iterator
from pathlib import Path

from jaxpg.errors import JaxpgError

_SUMS = "checksums.json"
_log = logging.getLogger("jaxpg")


def _checksums(folder: Path) -> dict[str, int]:
    files = (path for path in folder.rglob("*") if path.is_file() and path.name != _SUMS)
    return {str(path.relative_to(folder)): zlib.crc32(path.read_bytes()) for path in files}


def seal(checkpoint: Path) -> None:
    (checkpoint / _SUMS).write_text(json.dumps(_checksums(checkpoint)))


def set_aside_if_damaged(checkpoint: Path) -> None:
    """One with no checksums is taken as it is. Files that were added to it do not count."""
    if not (checkpoint / _SUMS).exists():
        return
    with contextlib.suppress(ValueError, AttributeError):
        if json.loads((checkpoint / _SUMS).read_bytes()).items() <= _checksums(checkpoint).items():
            return
    aside = checkpoint.rename(checkpoint.with_name(f".damaged-{checkpoint.name}"))
    _log.warning(f"A checkpoint is damaged, so its runs are trained again. It is kept as {aside}.")


@contextlib.contextmanager
def passing_over() -> Iterator[None]:
    """Around reading a checkpoint's index or curves: the rest of the folder must still open."""
    try:
        yield
    except JaxpgError as error:
        _log.warning(f"{error}. Going on without this checkpoint.")
