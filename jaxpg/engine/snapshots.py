"""One run's whole state on the host, so that it can leave its tile and go on in another, or in another process."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import jax
import numpy as np

from jaxpg.engine.runs import Run
from jaxpg.errors import JaxpgError
from jaxpg.results.parts import Outcome, StoredPolicy

T = TypeVar("T")
Arrays = dict[str, np.ndarray]


class Snapshot(NamedTuple):
    updates: int
    state: Arrays | None
    """Each array that the device carries, by its path. None if it is still on disk."""
    curve: Arrays
    """An entry for each evaluation. For those to come, `seconds` is the time so far, and metrics are NaN."""


def to_host(tree: Any) -> Arrays:
    """Empty arrays are left out: they hold nothing, and Orbax refuses them."""
    return {_name(path): np.asarray(_raw(x)) for path, x in jax.tree.leaves_with_path(tree) if x.size}


def from_host(arrays: Arrays, like: T, put: Callable[[np.ndarray], Any]) -> T:
    """A tree `like` another, with each of its arrays `put` on a device."""

    def fill(path: Any, x: Any) -> Any:
        if not x.size:
            return x
        array = arrays.get(_name(path))
        if array is None or array.shape != _raw(x).shape:
            raise JaxpgError(f"The checkpoint's {_name(path)} does not fit. Delete checkpoints/ to restart its runs.")
        return jax.random.wrap_key_data(put(array), impl=jax.random.key_impl(x)) if _is_key(x) else put(array)

    return jax.tree.map_with_path(fill, like)


def row(stacked: Arrays, index: int) -> Arrays:
    """A copy, which does not keep the whole stack alive."""
    return {name: np.array(x[index]) for name, x in stacked.items()}


def stack(rows: list[Arrays]) -> Arrays:
    return {name: np.stack([one[name] for one in rows]) for name in rows[0]}


def outcome(run: Run, status: str, updates: int, curve: Arrays, policy: StoredPolicy | None = None) -> Outcome:
    """The record of a run that ends after `updates`."""
    kept = run.config.marks <= updates
    columns = {name: x[kept] for name, x in curve.items()}
    return Outcome(run.id, status, updates * run.config.algo.steps_per_update, columns, policy)


def _name(path: Any) -> str:
    return jax.tree_util.keystr(path, simple=True, separator=".")


def _is_key(leaf: Any) -> bool:
    return jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key)


def _raw(leaf: Any) -> Any:
    return jax.random.key_data(leaf) if _is_key(leaf) else leaf
