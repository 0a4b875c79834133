"""Proximal policy optimisation with a clipped surrogate (Schulman et al. 2017)."""

import jax.numpy as jnp
from jax import Array

from jaxpg.algorithms.base import Metrics, State
from jaxpg.algorithms.learner import minibatches
from jaxpg.algorithms.on_policy import Batch, OnPolicy
from jaxpg.core.distributions import Distribution
from jaxpg.envs.protocol import Env
from jaxpg.errors import JaxpgError
from jaxpg.settings import setting


class PPO(OnPolicy):
    """Epochs of minibatch steps on a clipped surrogate."""

    update_epochs: int = setting(4, "Passes over each rollout.", at_least=1)
    num_minibatches: int = setting(4, "Gradient steps in each pass.", at_least=1)
    clip_eps: float = setting(0.2, "The surrogate ignores probability ratios beyond 1 +- this.", above=0)
    target_kl: float | None = setting(None, "End the actor's epochs at a minibatch with a larger KL.", above=0)

    def validate(self) -> None:
        super().validate()
        if self.steps_per_update % self.num_minibatches:
            raise JaxpgError(
                f"num_minibatches={self.num_minibatches} must divide num_envs x num_steps "
                f"({self.num_envs} x {self.num_steps} = {self.steps_per_update})."
            )

    @property
    def gradient_rows(self) -> int:
        return self.steps_per_update // self.num_minibatches

    @property
    def gradient_steps(self) -> int:
        return self.update_epochs * self.num_minibatches

    def learn(self, env: Env, state: State, batch: Batch, key: Array) -> tuple[State, Metrics]:
        schedule = minibatches(key, self.steps_per_update, self.update_epochs, self.num_minibatches)
        stop = None if self.target_kl is None else lambda metrics: metrics["approx_kl"] > self.target_kl
        return self.fit_networks(env, state, batch, schedule, stop)

    def policy_loss(self, policy: Distribution, batch: Batch) -> tuple[Array, Metrics]:
        """`-mean(min(r A, clip(r, 1 - eps, 1 + eps) A))`, with `r = pi(a|s) / pi_old(a|s)`."""
        log_ratio = policy.log_prob(batch.action) - batch.log_prob
        ratio = jnp.exp(log_ratio)
        clipped = jnp.clip(ratio, 1 - self.clip_eps, 1 + self.clip_eps)
        return -jnp.minimum(ratio * batch.advantage, clipped * batch.advantage).mean(), {
            "approx_kl": (ratio - 1 - log_ratio).mean(),
            "clip_fraction": (ratio != clipped).mean(),
            "ratio_max": ratio.max(),
        }
