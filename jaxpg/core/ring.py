"""A ring buffer of rows, for replay."""

from typing import NamedTuple, Self

import chex
import jax
import jax.numpy as jnp
from jax import Array


class Ring(NamedTuple):
    """Adding writes in place, provided that no `cond` or `where` ever selects between two rings."""

    rows: Array
    position: Array
    size: Array

    @classmethod
    def empty(cls, capacity: int, width: int) -> Self:
        return cls(jnp.zeros((capacity, width)), jnp.zeros((), jnp.int32), jnp.zeros((), jnp.int32))

    def add(self, rows: Array) -> "Ring":
        capacity = len(self.rows)
        chex.assert_axis_dimension_lteq(rows, 0, capacity)
        places = (self.position + jnp.arange(len(rows))) % capacity
        return Ring(
            self.rows.at[places].set(rows, mode="promise_in_bounds", unique_indices=True),
            (self.position + len(rows)) % capacity,
            jnp.minimum(self.size + len(rows), capacity),
        )

    def sample(self, key: Array, shape: tuple[int, ...]) -> Array:
        """Written rows, uniformly and with replacement, in time proportional to their number."""
        return self.rows.at[jax.random.randint(key, shape, 0, self.size)].get(mode="promise_in_bounds")
