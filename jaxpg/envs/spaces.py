"""The translation between an environment's observations and actions and a network's."""

import dataclasses
import math
from typing import Any

import jax
import jax.numpy as jnp
from flax import struct
from jax import Array

from jaxpg.errors import JaxpgError

_UNBOUNDED = 1e30


class Discrete(struct.PyTreeNode):
    size: int = struct.field(pytree_node=False)

    def to_env(self, action: Array) -> Array:
        return action


class Box(struct.PyTreeNode):
    """Networks act in [-1, 1] in every dimension, so that no setting depends on the size of the bounds."""

    low: Array
    high: Array

    @property
    def size(self) -> int:
        return math.prod(self.low.shape)

    @property
    def bounded(self) -> Array:
        return (self.low > -_UNBOUNDED) & (self.high < _UNBOUNDED)

    def to_env(self, action: Array) -> Array:
        """Stretch a batch of flat actions onto the bounds and clip it. An unbounded dimension is not stretched."""
        centre = jnp.where(self.bounded, (self.high + self.low) / 2, jnp.clip(0.0, self.low, self.high))
        radius = jnp.where(self.bounded, (self.high - self.low) / 2, 1.0)
        return jnp.clip(centre + radius * action.reshape(action.shape[0], *self.low.shape), self.low, self.high)

    def clip(self, action: Array) -> Array:
        """A batch of flat actions, less what `to_env` would clip off the bounded dimensions."""
        return jnp.where(self.bounded.ravel(), jnp.clip(action, -1.0, 1.0), action)


@dataclasses.dataclass(frozen=True)
class Observations:
    """For each array in an observation: its shape, and its number of categories if it is an index, or else 0."""

    shapes: tuple[tuple[int, ...], ...]
    categories: tuple[int, ...]

    @property
    def size(self) -> int:
        return sum(math.prod(shape) * max(n, 1) for shape, n in zip(self.shapes, self.categories, strict=True))

    def encode(self, obs: Any) -> Array:
        """A batch of raw observations as rows of float32, with indices one-hot."""
        parts = jax.tree.leaves(obs)
        if any(part.ndim == 0 for part in parts) or tuple(part.shape[1:] for part in parts) != self.shapes:
            expected = ", ".join(str(("n", *shape)).replace("'", "") for shape in self.shapes)
            got = ", ".join(str(part.shape) for part in parts)
            raise JaxpgError(f"Expected a batch of n observations with shape {expected}; got {got}.")
        parts = [jax.nn.one_hot(part, n) if n else part for part, n in zip(parts, self.categories, strict=True)]
        return jnp.concatenate(
            [part.reshape(part.shape[0], math.prod(part.shape[1:])) for part in parts], 1, jnp.float32
        )
