"""Running a network over a large batch in blocks that fit the processor's cache."""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxpg.core import team
from jaxpg.core.tuning import tuning

T = TypeVar("T")


def _blocks(rows: T) -> T | None:
    """`rows` with a leading axis of equal blocks, or None where it is best done whole."""
    n, most = len(jax.tree.leaves(rows)[0]), tuning().block_rows
    if most is None or n <= most:
        return None
    size = next((size for size in [*range(most, most // 4, -1), *range(most, min(n, 4 * most))] if n % size == 0), None)
    return None if size is None else jax.tree.map(lambda x: x.reshape(-1, size, *x.shape[1:]), rows)


def map_rows(fn: Callable[[Any], T], rows: Any) -> T:
    """`fn(rows)`, where `fn` treats each row on its own."""
    blocks = _blocks(rows)
    if blocks is None:
        return fn(rows)
    return jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:]), lax.map(fn, blocks))


def is_maximum(name: object) -> bool:
    """Metrics named `*_max` combine by their maximum, and all else by the mean."""
    return isinstance(name, str) and name.endswith("_max")


def _leaf_is_maximum(path: tuple[Any, ...]) -> bool:
    return bool(path) and is_maximum(getattr(path[-1], "key", None))


def merge(stacked: T) -> T:
    """Combine results along their first axis."""
    return jax.tree.map_with_path(lambda path, x: x.max(0) if _leaf_is_maximum(path) else x.mean(0), stacked)


def mean_rows(fn: Callable[[Any], T], rows: Any) -> T:
    """`fn(rows)`, where `fn` returns means over rows (or `*_max` entries). The team divides the rows."""
    return team.reduce_rows(lambda share: _mean_blocks(fn, share), rows, merge)


def _mean_blocks(fn: Callable[[Any], T], rows: Any) -> T:
    blocks = _blocks(rows)
    if blocks is None:
        return fn(rows)
    count = len(jax.tree.leaves(blocks)[0])
    fn = jax.jit(fn)  # one trace serves both the shapes and the loop

    def add(path: tuple[Any, ...], total: Array, part: Array) -> Array:
        return jnp.maximum(total, part) if _leaf_is_maximum(path) else total + part / count

    shapes = jax.eval_shape(fn, jax.tree.map(lambda x: x[0], blocks))
    start = jax.tree.map_with_path(lambda path, x: jnp.full_like(x, -jnp.inf if _leaf_is_maximum(path) else 0), shapes)
    return lax.scan(lambda total, block: (jax.tree.map_with_path(add, total, fn(block)), None), start, blocks)[0]
