"""A random permutation in linear time, with no sort."""

import math

import jax
import jax.numpy as jnp
from jax import Array, lax

_ROUND_PAIRS = 3


def permutation(key: Array, n: int) -> Array:
    """A keyed bijection on `range(n)`.

    A Feistel network permutes a grid of at least `n` cells. An index that lands past `n` is sent through again until it
    is back inside (cycle walking; Black and Rogaway 2002), which keeps the map one to one.
    """
    rows = math.isqrt(n - 1) + 1
    columns = -(-n // rows)
    salts = jax.random.bits(key, (_ROUND_PAIRS, 2), jnp.uint32)

    def permute(index: Array) -> Array:
        row, column = index // columns, index % columns
        for row_salt, column_salt in salts:
            row = (row + _hash(column ^ row_salt)) % rows
            column = (column + _hash(row ^ column_salt)) % columns
        return row * columns + column

    index = permute(jnp.arange(n, dtype=jnp.uint32))
    if rows * columns > n:
        index = lax.while_loop(lambda i: jnp.any(i >= n), lambda i: jnp.where(i >= n, permute(i), i), index)
    return index.astype(jnp.int32)


def _hash(x: Array) -> Array:
    """31 well-mixed bits, so that adding an index cannot overflow."""
    x = x * jnp.uint32(0x9E3779B1)
    x = (x ^ (x >> 15)) * jnp.uint32(0x85EBCA77)
    return (x ^ (x >> 13)) >> 1
