"""Reducing each update's metrics on the device, so that memory does not grow with the length of a run."""

from typing import NamedTuple, Self

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxpg.core.blocks import is_maximum

_PER_EPISODE = ("train_return", "episode_length")


class Tally(NamedTuple):
    """One entry for each metric, in the order of their sorted names. A NaN is a metric with nothing to report."""

    value: Array
    weight: Array

    @classmethod
    def empty(cls, size: int) -> Self:
        return cls(jnp.zeros(size), jnp.zeros(size))

    def add(self, metrics: dict[str, Array]) -> "Tally":
        names = sorted(metrics)
        new = jnp.stack([metrics[name] for name in names], dtype=jnp.float32)
        weight = jnp.where(np.isin(names, _PER_EPISODE), metrics["episodes"], 1.0)
        mean = self.value + weight / (self.weight + weight) * (new - self.value)
        value = jnp.where(np.array([is_maximum(name) for name in names]), jnp.maximum(self.value, new), mean)
        value = jnp.where(np.equal(names, "episodes"), self.value + new, value)
        value = jnp.where(self.weight == 0, new, value)
        return Tally(*jnp.where(jnp.isnan(new), jnp.stack(self), jnp.stack([value, self.weight + weight])))

    def read(self) -> np.ndarray:
        return np.where(np.asarray(self.weight) > 0, np.asarray(self.value), np.nan)
