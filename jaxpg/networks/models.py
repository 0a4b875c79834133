"""Actors and critics: a torso that turns observations into features, under a small head.

Between layers, activations are [features, batch]. In that layout every product of the backward pass is one that XLA
does quickly; in the usual one, weight gradients take a slow path on the CPU or need a transposed copy.
"""

import functools
import math

import flax.linen as nn
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from jaxpg.core.distributions import Categorical, Deterministic, Distribution, Gaussian, SquashedGaussian
from jaxpg.core.tuning import tuning

ACTIVATIONS = ("tanh", "relu", "swish", "elu", "gelu")


class Dense(nn.Module):
    """A linear layer to [features, batch], from inputs whose features lie on `axis`. `scale` is the initial gain."""

    features: int
    scale: float
    axis: int = 0

    @nn.compact
    def __call__(self, x: Array) -> Array:
        kernel = self.param("kernel", nn.initializers.orthogonal(self.scale), (self.features, x.shape[self.axis]))
        bias = self.param("bias", nn.initializers.zeros, (self.features,))
        return _product(kernel, x.T if self.axis else x, transposed=bool(self.axis)) + bias[:, None]


def _product(kernel: Array, x: Array, transposed: bool) -> Array:
    """`kernel @ x`, in the form that is quickest for its shape. `x` may lie `transposed` in memory."""
    (features, rows), few = x.shape, tuning().vector_rows
    if not isinstance(rows, int):  # an exported policy takes any number
        return kernel @ x
    if rows <= few and features <= few:
        return functools.reduce(jnp.add, (kernel[:, i, None] * x[i] for i in range(features)))
    if rows <= few < len(kernel):
        return jnp.stack([kernel @ row for row in x.T], axis=1)
    if transposed and features <= tuning().narrow_inputs < rows:
        x = lax.optimization_barrier(x)
    return kernel @ x


class MLP(nn.Module):
    hidden: tuple[int, ...]
    activation: str

    @nn.compact
    def __call__(self, x: Array) -> Array:
        for depth, width in enumerate(self.hidden):
            x = getattr(nn, self.activation)(Dense(width, math.sqrt(2), axis=0 if depth else 1)(x))
        return x if self.hidden else x.T


class Actor(nn.Module):
    """Observations to a distribution over `size` discrete actions or box dimensions. It starts with no preference.

    `head` is categorical, gaussian, squashed or deterministic. With `value`, the result is a pair of the distribution
    and a value from the same torso.
    """

    torso: MLP
    head: str
    size: int
    init_std: ArrayLike = 1.0

    @nn.compact
    def __call__(self, obs: Array, value: bool = False) -> Distribution | Deterministic | SquashedGaussian | tuple:
        features = self.torso(obs)
        output = Dense(self.size * (2 if self.head == "squashed" else 1), 0.01, name="output")(features).T
        policy: Distribution | Deterministic | SquashedGaussian
        if self.head == "categorical":
            policy = Categorical(output)
        elif self.head == "deterministic":
            policy = Deterministic(jnp.tanh(output))
        elif self.head == "squashed":
            mean, raw = jnp.split(output, 2, axis=-1)
            policy = SquashedGaussian(mean, 7 * nn.sigmoid(raw + 0.5) - 5)  # log_std in (-5, 2), from about -0.6
        else:
            log_std = self.param("log_std", nn.initializers.constant(jnp.log(self.init_std)), (self.size,))
            policy = Gaussian(output, jnp.broadcast_to(log_std, output.shape))
        return (policy, Dense(1, 0.01, name="value")(features)[0]) if value else policy


class Critic(nn.Module):
    """One value for each row: V(s) from observations, or Q(s, a) from observations and actions."""

    torso: MLP

    @nn.compact
    def __call__(self, *inputs: Array) -> Array:
        return Dense(1, 0.01, name="output")(self.torso(jnp.concatenate(inputs, axis=-1)))[0]
