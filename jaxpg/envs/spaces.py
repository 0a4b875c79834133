"""The translation between an environment's observations and actions and a network's."""

import dataclasses
import itertools
import math
from collections.abc import Mapping
from typing import Any, Self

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
    names: tuple[str, ...] = ()
    """Each array's place in a dictionary or tuple, such as `arm.angle`. Empty if the observation is one array."""

    @classmethod
    def of(cls, obs: Any, categories: tuple[int, ...] = ()) -> Self:
        """Of observations like this one."""
        paths, parts = zip(*jax.tree.leaves_with_path(obs), strict=True)
        names = tuple(jax.tree_util.keystr(path, simple=True, separator=".") for path in paths if path)
        return cls(tuple(part.shape for part in parts), categories if any(categories) else (0,) * len(parts), names)

    @property
    def encoded_shapes(self) -> list[tuple[int, ...]]:
        return [(*shape, n) if n else shape for shape, n in zip(self.shapes, self.categories, strict=True)]

    @property
    def size(self) -> int:
        return sum(map(math.prod, self.encoded_shapes))

    def split(self, rows: Array) -> list[Array]:
        """The arrays in encoded rows, each in its own shape."""
        ends = itertools.accumulate(map(math.prod, self.encoded_shapes))
        return [
            rows[:, end - math.prod(shape) : end].reshape(rows.shape[0], *shape)
            for shape, end in zip(self.encoded_shapes, ends, strict=True)
        ]

    def encode(self, obs: Any) -> Array:
        """A batch of raw observations as rows of float32, with indices one-hot."""
        parts = jax.tree.leaves(obs)
        if self.names and isinstance(obs, Mapping) and (names := self.of(obs).names) != self.names:
            raise JaxpgError(f"Expected observations with the keys {', '.join(self.names)}; got {', '.join(names)}.")
        if any(part.ndim == 0 for part in parts) or tuple(part.shape[1:] for part in parts) != self.shapes:
            expected = ", ".join(str(("n", *shape)).replace("'", "") for shape in self.shapes)
            got = ", ".join(str(part.shape) for part in parts)
            raise JaxpgError(f"Expected a batch of n observations with shape {expected}; got {got}.")
        parts = [jax.nn.one_hot(part, n) if n else part for part, n in zip(parts, self.categories, strict=True)]
        return jnp.concatenate(
            [part.reshape(part.shape[0], math.prod(part.shape[1:])) for part in parts], 1, jnp.float32
        )
