"""Returns and advantages. Time is the first axis."""

import chex
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike


def discounted_sums(terms: Array, discounts: Array, start: Array, *, reverse: bool) -> Array:
    """`sum[t] = terms[t] + discounts[t] * sum[t -+ 1]`, from `start`."""

    def step(total: Array, inputs: tuple[Array, Array]) -> tuple[Array, Array]:
        total = inputs[0] + inputs[1] * total
        return total, total

    return lax.scan(step, start, (terms, discounts), reverse=reverse)[1]


def episode_sums(terms: Array, done: Array, carried: Array, gamma: ArrayLike = 1.0) -> tuple[Array, Array]:
    """Each step's sum of `terms` since its episode began, and the sums to carry into the next rollout."""
    restarted = jnp.concatenate([jnp.zeros_like(done[:1]), done[:-1]])
    sums = discounted_sums(terms, jnp.where(restarted, 0.0, gamma), carried, reverse=False)
    return sums, jnp.where(done[-1], 0.0, sums[-1])


def gae(reward: Array, value: Array, next_value: Array, done: Array, gamma: ArrayLike, gae_lambda: ArrayLike) -> Array:
    """Generalised advantage estimates (Schulman et al. 2016).

        A[t] = reward[t] + gamma * next_value[t] - value[t] + gamma * lambda * (1 - done[t]) * A[t + 1]

    `next_value` is the value of the true successor: 0 after a termination, and that of the final observation at a
    time limit. `done` marks both kinds of end.
    """
    chex.assert_equal_shape([reward, value, next_value, done])
    errors = reward + gamma * next_value - value
    return discounted_sums(errors, jnp.where(done, 0.0, gamma * gae_lambda), jnp.zeros_like(value[0]), reverse=True)


def standardize(advantage: Array) -> Array:
    """Zero mean and unit variance. Equal advantages keep their sign, since centring would erase the gradient."""
    mean, std = advantage.mean(), advantage.std()
    varied = std > 1e-5 * jnp.abs(mean)
    return jnp.where(varied, (advantage - mean) / jnp.where(varied, std, 1.0), jnp.sign(advantage))


def explained_variance(value: Array, target: Array) -> Array:
    """1 for a perfect critic, 0 for one no better than a constant, NaN if the targets do not vary."""
    return jnp.where(target.var() > 0, 1 - (target - value).var() / target.var(), jnp.nan)
