"""Running mean and variance that stay accurate in float32 for billions of samples."""

from typing import NamedTuple, Self

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

_TINY = 1e-30


class Sum(NamedTuple):
    """A Kahan sum: `lost` holds what rounding has dropped from `value` so far."""

    value: Array
    lost: Array

    @classmethod
    def of(cls, value: Array) -> Self:
        return cls(value, jnp.zeros_like(value))

    def add(self, term: ArrayLike) -> "Sum":
        owed = self.lost + term
        value = self.value + owed
        return Sum(value, owed - (value - self.value))


class Moments(NamedTuple):
    samples: Sum
    mean: Sum
    variance: Sum

    @classmethod
    def empty(cls, shape: tuple[int, ...] = ()) -> Self:
        return cls(Sum.of(jnp.zeros(())), Sum.of(jnp.zeros(shape)), Sum.of(jnp.zeros(shape)))

    def update(self, batch: Array) -> "Moments":
        """Merge in a batch with any leading axes (Chan et al. 1979)."""
        batch = batch.reshape(-1, *self.mean.value.shape)
        samples = self.samples.add(float(len(batch)))
        weight = len(batch) / samples.value
        batch_mean = batch[0] + (batch - batch[0]).mean(0)  # exact for a constant, however large the batch
        shift = batch_mean - self.mean.value
        spread = jnp.square(batch - batch_mean).mean(0) + (1 - weight) * shift**2
        return Moments(
            samples, self.mean.add(weight * shift), self.variance.add(weight * (spread - self.variance.value))
        )

    @property
    def std(self) -> Array:
        """1 before any sample. The floor is relative to the mean, so that no scale of data is favoured."""
        floored = self.variance.value + 1e-12 * self.mean.value**2 + _TINY
        return jnp.where(self.samples.value > 0, jnp.sqrt(floored), 1.0)

    @property
    def root_mean_square(self) -> Array:
        return jnp.hypot(self.std, self.mean.value)


def normalize(x: Array, mean: Array, std: Array) -> Array:
    """Standard scores, clipped to 10."""
    return jnp.clip((x - mean) * (1 / std), -10.0, 10.0)
