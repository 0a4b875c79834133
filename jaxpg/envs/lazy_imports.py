"""Putting off a suite's plotting imports, which take longer than many training runs."""

import contextlib
import importlib
import sys
import types
from collections.abc import Iterator
from typing import Any


class _StandIn(types.ModuleType):
    """Passes for a module until one of its attributes is used, and imports the real one then."""

    def __getattr__(self, attribute: str) -> Any:
        if attribute.startswith("__"):
            raise AttributeError(attribute)
        _withdraw()
        return getattr(importlib.import_module(self.__name__), attribute)


def _withdraw() -> None:
    for name, module in list(sys.modules.items()):
        if type(module) is _StandIn:
            del sys.modules[name]


@contextlib.contextmanager
def deferred(*names: str) -> Iterator[None]:
    """Code imported inside the block gets stand-ins for these modules. Later imports get the real ones."""
    for name in names:
        sys.modules.setdefault(name, _StandIn(name))
    try:
        yield
    finally:
        _withdraw()
