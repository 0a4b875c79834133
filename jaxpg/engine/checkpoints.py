"""Checkpoints of tiles in training, written with Orbax."""

import json
import shutil
import threading
from pathlib import Path
from typing import Any, TypeVar

import jax
import numpy as np

from jaxpg.engine.plan import Tile
from jaxpg.errors import JaxpgError, first_line
from jaxpg.results.store import write_atomically

T = TypeVar("T")

_orbax_lock = threading.Lock()


class Checkpoints:
    """`<tile>/runs.json` names a tile's runs, and `<tile>/<updates>/` appears only once it is complete."""

    def __init__(self, folder: Path) -> None:
        self._root = folder.absolute() / "checkpoints"

    def begun(self) -> list[list[str]]:
        return [json.loads(path.read_bytes()) for path in sorted(self._root.glob("*/runs.json"))]

    def save(self, tile: Tile, updates: int, tree: Any) -> None:
        home = self._root / tile.id
        older = self._saved(tile)
        if older and older[-1].name == str(updates):
            return
        arrays = {str(i): np.asarray(_raw(leaf)) for i, leaf in enumerate(jax.tree.leaves(tree)) if leaf.size}
        try:
            home.mkdir(parents=True, exist_ok=True)
            write_atomically(home / "runs.json", json.dumps([run.id for run in tile.runs]).encode())
            with _orbax_lock, _checkpointer() as checkpointer:
                checkpointer.save(home / str(updates), arrays, force=True)
        except (OSError, ValueError) as error:  # TensorStore reports a failed write as a ValueError
            raise JaxpgError(f"Cannot write a checkpoint in {home}: {first_line(error)}") from error
        for path in older:
            shutil.rmtree(path)

    def restore(self, tile: Tile, like: T) -> T | None:
        """The tile's newest checkpoint in the structure of `like`, or None if it has none."""
        saved = self._saved(tile)
        if not saved:
            return None
        leaves, structure = jax.tree.flatten(like)
        try:
            with _orbax_lock, _checkpointer() as checkpointer:
                arrays = checkpointer.restore(saved[-1], {str(i): _blank(x) for i, x in enumerate(leaves) if x.size})
        except (OSError, ValueError, KeyError) as error:
            raise JaxpgError(
                f"Cannot read the checkpoint {saved[-1]} ({first_line(error)}). Delete it to train its runs again."
            ) from error
        leaves = [_typed(arrays[str(i)], x) if x.size else x for i, x in enumerate(leaves)]
        return jax.tree.unflatten(structure, leaves)

    def discard(self, tile: Tile) -> None:
        shutil.rmtree(self._root / tile.id, ignore_errors=True)

    def clear(self) -> None:
        shutil.rmtree(self._root, ignore_errors=True)

    def _saved(self, tile: Tile) -> list[Path]:
        return sorted((p for p in (self._root / tile.id).glob("*") if p.name.isdigit()), key=lambda p: int(p.name))


def _checkpointer() -> Any:
    import orbax.checkpoint as ocp  # slow to import, and short jobs never get here

    return ocp.Checkpointer(ocp.StandardCheckpointHandler())


def _is_key(leaf: Any) -> bool:
    return jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key)


def _raw(leaf: Any) -> Any:
    return jax.random.key_data(leaf) if _is_key(leaf) else leaf


def _blank(leaf: Any) -> np.ndarray:
    return np.empty(_raw(leaf).shape, _raw(leaf).dtype)


def _typed(array: Any, like: Any) -> Any:
    return jax.random.wrap_key_data(array, impl=jax.random.key_impl(like)) if _is_key(like) else array
