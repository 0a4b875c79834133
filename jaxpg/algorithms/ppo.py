"""Proximal policy optimisation with a clipped surrogate (Schulman et al. 2017)."""

import jax.numpy as jnp
from jax import Array

from jaxpg.algorithms.base import Metrics, State
from jaxpg.algorithms.first_order import FirstOrderActorCritic
from jaxpg.algorithms.on_policy import Batch, Epochs, drift
from jaxpg.core.distributions import Distribution
from jaxpg.envs.protocol import Env
from jaxpg.envs.vector import Rollout
from jaxpg.settings import setting


class PPO(Epochs, FirstOrderActorCritic):
    """Epochs of minibatch steps on a clipped surrogate."""

    clip_eps: float = setting(0.2, "The surrogate ignores probability ratios beyond 1 +- this.", above=0)
    target_kl: float | None = setting(None, "End the actor's epochs at a minibatch with a larger KL.", above=0)

    def learn(self, env: Env, state: State, steps: Rollout, key: Array) -> tuple[State, Metrics]:
        batch, health = self.estimate(state, steps)
        stop = None if self.target_kl is None else lambda metrics: metrics["approx_kl"] > self.target_kl
        state, losses = self.fit_networks(env, state, batch, self.policy_loss, self.schedule(key), stop)
        return state, health | losses

    def policy_loss(self, policy: Distribution, batch: Batch) -> tuple[Array, Metrics]:
        """`-mean(min(r A, clip(r, 1 - eps, 1 + eps) A))`, with `r = pi(a|s) / pi_old(a|s)`."""
        log_ratio = policy.log_prob(batch.action) - batch.log_prob
        ratio = jnp.exp(log_ratio)
        clipped = jnp.clip(ratio, 1 - self.clip_eps, 1 + self.clip_eps)
        loss = -jnp.minimum(ratio * batch.advantage, clipped * batch.advantage).mean()
        return loss, drift(log_ratio) | {"clip_fraction": (ratio != clipped).mean()}
