"""Observation normalisation and reward scaling, as part of a run's state."""

from typing import NamedTuple, Self

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxpg.core.moments import Moments, normalize
from jaxpg.core.returns import episode_sums
from jaxpg.envs.vector import Rollout


class Scaling(NamedTuple):
    """A part that is turned off is None."""

    obs_moments: Moments | None
    return_moments: Moments | None
    open_returns: Array | None

    @classmethod
    def start(cls, obs: Array, normalize_obs: bool, normalize_reward: bool) -> Self:
        rewards = (Moments.empty(), jnp.zeros(len(obs))) if normalize_reward else (None, None)
        return cls(Moments.empty(obs.shape[1:]) if normalize_obs else None, *rewards)

    @property
    def obs_scale(self) -> tuple[Array, Array] | None:
        return None if self.obs_moments is None else (self.obs_moments.mean.value, self.obs_moments.std)

    def obs(self, obs: Array) -> Array:
        scale = self.obs_scale
        return obs if scale is None else normalize(obs, *scale)

    def reward(self, reward: Array) -> Array:
        """Rewards over the root mean square of discounted returns, which keeps values near 1.

        The deviation would do that only while returns vary. There is no clipping, which would change the best policy.
        """
        return reward if self.return_moments is None else reward / self.return_moments.root_mean_square

    def see_obs(self, obs: Array) -> "Scaling":
        return self if self.obs_moments is None else self._replace(obs_moments=self.obs_moments.update(obs))

    def see_rewards(self, steps: Rollout, gamma: ArrayLike) -> "Scaling":
        if self.return_moments is None or self.open_returns is None:
            return self
        returns, open_returns = episode_sums(steps.reward, steps.done, self.open_returns, gamma)
        return self._replace(return_moments=self.return_moments.update(returns), open_returns=open_returns)
