"""Errors whose message is all that a user needs."""

import contextlib
import os
import shlex
import sys
from collections.abc import Iterator
from typing import Any, NoReturn


class JaxpgError(ValueError):
    """A mistake in what was asked for. The command line prints the message and no traceback."""


class ProcessLost(JaxpgError):
    """One of the processes that share a run has died."""


class Interrupted(KeyboardInterrupt):
    """A signal ended the job. The message says what was kept and how to go on."""

    results: Any = None
    """The job's `Results` as far as it came."""

    def __init__(self, message: str, signal_number: int) -> None:
        super().__init__(message)
        self.signal_number = signal_number


def first_line(error: BaseException) -> str:
    """Another library's exception, cut down to fit inside a one-line message."""
    return f"{type(error).__name__}: {next(iter(str(error).strip().splitlines()), '')}"


@contextlib.contextmanager
def needing(extra: str, purpose: str, *packages: str) -> Iterator[None]:
    """Around the import of an optional dependency."""
    try:
        yield
    except ImportError as error:
        command = f"pip install {' '.join(map(shlex.quote, packages))}"
        raise JaxpgError(f"{purpose} needs jaxpg's {extra} extra ({first_line(error)}). Run: {command}") from None


def exit_with(error: JaxpgError) -> NoReturn:
    print(f"Error: {error}", file=sys.stderr, flush=True)
    if isinstance(error, ProcessLost):
        os._exit(2)  # at a normal exit, JAX would wait for the lost process and then abort
    sys.exit(2)
