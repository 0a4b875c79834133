"""Exploration noise that is correlated in time."""

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy import special
from jax.typing import ArrayLike

from jaxpg.core.returns import discounted_sums


def correlated_normal(key: Array, last: Array, steps: int, correlation: ArrayLike) -> Array:
    """The next `steps` values after `last` of an Ornstein-Uhlenbeck process whose every value is N(0, 1).

    z[t] = c z[t - 1] + sqrt(1 - c^2) N(0, 1)
    """
    fresh = jax.random.normal(key, (steps, *last.shape)) * jnp.sqrt(1 - jnp.square(correlation))
    return discounted_sums(fresh, jnp.full(steps, correlation), last, reverse=False)


def as_gumbel(normal: Array) -> Array:
    """The Gumbel draw at the same quantile."""
    return -jnp.log(-special.log_ndtr(jnp.minimum(normal, 5.0)))  # past 5, float32 rounds the quantile to 1


def as_uniform(normal: Array) -> Array:
    """The draw from [-1, 1] at the same quantile."""
    return special.erf(normal / jnp.sqrt(2))
