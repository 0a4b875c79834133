"""Actors and critics: a torso that turns observations into features, under a small head.

Between layers, activations are [features, batch]. In that layout every product of the backward pass is one that XLA
does quickly; in the usual one, weight gradients take a slow path on the CPU or need a transposed copy.
"""

import math

import flax.linen as nn
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from jaxpg.core.distributions import Categorical, Distribution, Gaussian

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
        return lax.dot_general(kernel, x, (((1,), (self.axis,)), ((), ()))) + bias[:, None]


class MLP(nn.Module):
    hidden: tuple[int, ...]
    activation: str

    @nn.compact
    def __call__(self, x: Array) -> Array:
        for depth, width in enumerate(self.hidden):
            x = getattr(nn, self.activation)(Dense(width, math.sqrt(2), axis=0 if depth else 1)(x))
        return x if self.hidden else x.T


class Actor(nn.Module):
    """Observations to a distribution over `size` discrete actions or box dimensions. It starts close to uniform."""

    torso: MLP
    head: str
    size: int
    init_std: ArrayLike = 1.0

    @nn.compact
    def __call__(self, obs: Array) -> Distribution:
        output = Dense(self.size, 0.01)(self.torso(obs)).T
        if self.head == "categorical":
            return Categorical(output)
        log_std = self.param("log_std", nn.initializers.constant(jnp.log(self.init_std)), (self.size,))
        return Gaussian(output, jnp.broadcast_to(log_std, output.shape))


class Critic(nn.Module):
    """Observations to one value each."""

    torso: MLP

    @nn.compact
    def __call__(self, obs: Array) -> Array:
        return Dense(1, 1.0)(self.torso(obs))[0]
