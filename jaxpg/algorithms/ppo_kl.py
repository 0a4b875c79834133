"""Proximal policy optimisation with an adaptive KL penalty (Schulman et al. 2017, section 4)."""

import jax.numpy as jnp
from jax import Array

from jaxpg.algorithms.base import Metrics, State
from jaxpg.algorithms.first_order import FirstOrderActorCritic
from jaxpg.algorithms.on_policy import Batch, Epochs, drift
from jaxpg.core import blocks
from jaxpg.core.distributions import Distribution
from jaxpg.envs.protocol import Env
from jaxpg.envs.vector import Rollout
from jaxpg.settings import setting


class PPOKL(Epochs, FirstOrderActorCritic):
    """PPO with a KL penalty in place of the clip. The penalty's weight is the state's `extra`."""

    target_kl: float = setting(0.01, "The KL of one update that the penalty steers towards.", above=0)
    kl_coef: float = setting(1.0, "The penalty's first weight.", above=0)

    def init(self, env: Env, key: Array) -> State:
        return super().init(env, key)._replace(extra=jnp.asarray(self.kl_coef, jnp.float32))

    def learn(self, env: Env, state: State, steps: Rollout, key: Array) -> tuple[State, Metrics]:
        batch, health = self.estimate(state, steps)
        coefficient = state.extra

        def penalised(policy: Distribution, rows: Batch) -> tuple[Array, Metrics]:
            loss, metrics = self.policy_loss(policy, rows)
            return loss + coefficient * rows.policy.kl(policy).mean(), metrics

        state, losses = self.fit_networks(env, state, batch, penalised, self.schedule(key))
        actor, params = self.actor(env), state.actor.params
        kl = blocks.mean_rows(lambda rows: rows.policy.kl(actor.apply(params, rows.obs)).mean(), batch)
        adapted = jnp.clip(coefficient * jnp.clip(kl / self.target_kl, 0.5, 2.0), 1e-4, 1e4)
        return state._replace(extra=adapted), health | losses | {"kl": kl, "kl_coefficient": coefficient}

    def policy_loss(self, policy: Distribution, batch: Batch) -> tuple[Array, Metrics]:
        """`-mean(r A)`, with `r = pi(a|s) / pi_old(a|s)`."""
        log_ratio = policy.log_prob(batch.action) - batch.log_prob
        return -(jnp.exp(log_ratio) * batch.advantage).mean(), drift(log_ratio)
