"""Actors and critics: a torso that turns observations into features, under a small head."""

import math
from typing import Any

import flax.linen as nn
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxpg.core.distributions import Categorical, Deterministic, Distribution, Gaussian, SquashedGaussian
from jaxpg.envs.spaces import Observations
from jaxpg.networks.activations import activate
from jaxpg.networks.cnn import convolve
from jaxpg.networks.dense import Dense
from jaxpg.networks.gru import GRU, Recall
from jaxpg.networks.registry import OwnNetwork


class Torso(nn.Module):
    """Rows of encoded observations, which actions may follow, to [features, batch]."""

    network: str | OwnNetwork
    hidden: tuple[int, ...]
    activation: str
    observations: Observations
    role: str = "actor"
    """Whose memory a GRU uses."""

    @nn.compact
    def __call__(self, x: Any) -> Array:
        if self.network == "mlp":
            return self.layers(x, self.hidden, axis=1)
        if self.network == "gru":
            return GRU(self.hidden[-1], self.role)(self.layers(x.rows, self.hidden[:-1], axis=1), x)
        parts, action = self.observations.split(x), x[:, self.observations.size :]
        if isinstance(self.network, OwnNetwork):
            features = [self.network.features(parts, self.observations.names).T]
        else:
            features = [convolve(part, self.activation) for part in parts]
        return self.layers(jnp.concatenate([*features, action.T]), self.hidden, axis=0)

    @nn.nowrap
    def layers(self, x: Array, widths: tuple[int, ...], axis: int) -> Array:
        """The features of `x` lie on `axis`."""
        for width in widths:
            x, axis = activate(self.activation, Dense(width, math.sqrt(2), axis)(x)), 0
        return x.T if axis else x


class Actor(nn.Module):
    """Observations to a distribution over `size` discrete actions or box dimensions. It starts with no preference.

    `head` is categorical, gaussian, squashed or deterministic. With `value`, the result is a pair of the distribution
    and a value from the same torso.
    """

    torso: Torso
    head: str
    size: int
    init_std: ArrayLike = 1.0

    @nn.compact
    def __call__(self, obs: Any, value: bool = False) -> Distribution | Deterministic | SquashedGaussian | tuple:
        features = self.torso(obs)
        output = _head("output", self.size * (2 if self.head == "squashed" else 1), features, obs)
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
        return (policy, _head("value", 1, features, obs)[..., 0]) if value else policy


class Critic(nn.Module):
    """One value for each row: V(s) from observations, or Q(s, a) from observations and actions."""

    torso: Torso

    @nn.compact
    def __call__(self, obs: Any, action: Array | None = None) -> Array:
        features = self.torso(obs if action is None else jnp.concatenate([obs, action], axis=-1))
        return _head("output", 1, features, obs)[..., 0]


def _head(name: str, size: int, features: Array, obs: Any) -> Array:
    """`size` numbers for each observation."""
    rows = Dense(size, 0.01, name=name)(features).T
    return obs.arrange(rows) if isinstance(obs, Recall) else rows
