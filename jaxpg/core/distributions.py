"""Action distributions over a batch. Sampling takes noise drawn beforehand, which keeps it out of the rollout loop."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

_HALF_LOG_2PI = 0.5 * math.log(2 * math.pi)


class Categorical(NamedTuple):
    logits: Array

    @property
    def log_probs(self) -> Array:
        """Actions on the first axis, so that reductions over them vectorise along the batch."""
        return jax.nn.log_softmax(jnp.moveaxis(self.logits, -1, 0), axis=0)

    def sample(self, gumbel: Array) -> Array:
        return jnp.argmax(self.logits + gumbel, axis=-1)

    def mode(self) -> Array:
        return jnp.argmax(self.logits, axis=-1)

    def log_prob(self, action: Array) -> Array:
        chosen = jax.nn.one_hot(action, self.logits.shape[-1], axis=0, dtype=bool)
        return jnp.where(chosen, self.log_probs, 0.0).sum(0)

    def entropy(self) -> Array:
        log_probs = self.log_probs
        return -(jnp.exp(log_probs) * log_probs).sum(0)

    def kl(self, other: "Categorical") -> Array:
        """KL(self || other)."""
        log_probs = self.log_probs
        return (jnp.exp(log_probs) * (log_probs - other.log_probs)).sum(0)


class Gaussian(NamedTuple):
    """Independent dimensions on the last axis."""

    mean: Array
    log_std: Array

    def sample(self, normal: Array) -> Array:
        return self.mean + jnp.exp(self.log_std) * normal

    def mode(self) -> Array:
        return self.mean

    def log_prob(self, action: Array) -> Array:
        score = (action - self.mean) * jnp.exp(-self.log_std)
        return -(0.5 * score**2 + self.log_std + _HALF_LOG_2PI).sum(-1)

    def entropy(self) -> Array:
        return (self.log_std + 0.5 + _HALF_LOG_2PI).sum(-1)

    def kl(self, other: "Gaussian") -> Array:
        """KL(self || other)."""
        log_ratio = self.log_std - other.log_std
        score = (self.mean - other.mean) * jnp.exp(-other.log_std)
        return (0.5 * (jnp.expm1(2 * log_ratio) + score**2) - log_ratio).sum(-1)


Distribution = Categorical | Gaussian
"""What on-policy algorithms learn."""


class SquashedGaussian(NamedTuple):
    """The tanh of a Gaussian."""

    mean: Array
    log_std: Array

    def sample_and_log_prob(self, normal: Array) -> tuple[Array, Array]:
        raw = Gaussian(*self).sample(normal)
        gaussian = -(0.5 * normal**2 + self.log_std + _HALF_LOG_2PI)
        return jnp.tanh(raw), (gaussian - tanh_log_jacobian(raw)).sum(-1)

    def mode(self) -> Array:
        return jnp.tanh(self.mean)


def tanh_log_jacobian(x: Array) -> Array:
    """log(1 - tanh(x)^2), in a form that stays finite where tanh rounds to 1."""
    return 2 * (math.log(2) - x - jax.nn.softplus(-2 * x))


class Deterministic(NamedTuple):
    action: Array

    def mode(self) -> Array:
        return self.action
