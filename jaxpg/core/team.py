"""Sharing one run's work among several devices.

Every member of a team holds the run's whole state and computes the same result. Inside a `shard_map` that binds the
two axes below, these functions divide the work; anywhere else they simply do it. Random streams are the same both ways.
"""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import lax

A = TypeVar("A")
B = TypeVar("B")

NETWORKS = "jaxpg_networks"
"""Of size 1 or 2: one side trains the actor while the other trains the critic."""
ROWS = "jaxpg_rows"
"""The data-parallel axis: its members divide the rows of a batch."""

_SMALL = 1 << 15


def _size(*axes: str) -> int:
    mesh = jax.sharding.get_abstract_mesh()
    return lax.axis_size(axes) if set(axes) <= set(mesh.manual_axes) else 1


def _share(tree: A, axes: tuple[str, ...], axis: int) -> A:
    members, place = _size(*axes), lax.axis_index(axes)
    return jax.tree.map(
        lambda x: lax.dynamic_slice_in_dim(x, place * (x.shape[axis] // members), x.shape[axis] // members, axis), tree
    )


def _divides(tree: Any, axes: tuple[str, ...], axis: int) -> bool:
    return _size(*axes) > 1 and jax.tree.leaves(tree)[0].shape[axis] % _size(*axes) == 0


def _gather(tree: A, axes: str | tuple[str, ...]) -> A:
    """Every member's `tree`, stacked. Small arrays travel in one parcel a dtype: each exchange is a wait."""
    leaves, structure = jax.tree.flatten(tree)
    parcels: dict[Any, list[int]] = {}
    for i, leaf in enumerate(leaves):
        parcels.setdefault((leaf.dtype, i if leaf.size > _SMALL else None), []).append(i)
    for members in parcels.values():
        parcel = lax.all_gather(jnp.concatenate([leaves[i].ravel() for i in members]), axes)
        for i, piece in zip(members, lax.split(parcel, [leaves[i].size for i in members], axis=1), strict=True):
            leaves[i] = piece.reshape(len(parcel), *leaves[i].shape)
    return jax.tree.unflatten(structure, leaves)


def map_envs(fn: Callable[[Any, Any], tuple[A, B]], now: Any, series: Any) -> tuple[A, B]:
    """`fn(now, series)`, which maps arrays of [environment, ...] and of [time, environment, ...] to two such trees."""
    axes = (NETWORKS, ROWS)
    if not _divides(now, axes, 0):
        return fn(now, series)
    now, series = _gather(fn(_share(now, axes, 0), _share(series, axes, 1)), axes)
    return (
        jax.tree.map(lambda x: lax.collapse(x, 0, 2), now),
        jax.tree.map(lambda x: lax.collapse(jnp.swapaxes(x, 0, 1), 1, 3), series),
    )


def reduce_rows(fn: Callable[[A], B], rows: A, merge: Callable[[B], B]) -> B:
    """`fn(rows)`, where `fn` reduces over rows and `merge` combines a stack of its results on equal shares."""
    if not _divides(rows, (ROWS,), 0):
        return fn(rows)
    return merge(_gather(fn(_share(rows, (ROWS,), 0)), ROWS))


def both(first: Callable[[], A], second: Callable[[], B]) -> tuple[A, B]:
    """The results of two independent computations."""
    if _size(NETWORKS) == 1:
        return first(), second()
    first, second = jax.jit(first), jax.jit(second)  # one trace serves both the shapes and the branch

    def blank(fn: Callable[[], Any]) -> Any:
        return jax.tree.map(jnp.zeros_like, jax.eval_shape(fn))

    mine = lax.cond(lax.axis_index(NETWORKS) == 0, lambda: (first(), blank(second)), lambda: (blank(first), second()))
    firsts, seconds = _gather(mine, NETWORKS)
    return jax.tree.map(lambda x: x[0], firsts), jax.tree.map(lambda x: x[1], seconds)
