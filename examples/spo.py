"""An algorithm of your own: jaxpg train spo:SPO CartPole-v1 penalty=0.5,1,2"""

import jax.numpy as jnp

import jaxpg


class SPO(jaxpg.PPO):
    """PPO with a quadratic penalty in place of the clip, after Simple Policy Optimization (Xie et al. 2025)."""

    penalty: float = jaxpg.setting(1.0, "At 1, the best ratio for each sample is 1 +- clip_eps.", at_least=0)

    def policy_loss(self, policy, batch):
        log_ratio = policy.log_prob(batch.action) - batch.log_prob
        ratio = jnp.exp(log_ratio)
        pull = self.penalty * jnp.abs(batch.advantage) * (ratio - 1) ** 2 / (2 * self.clip_eps)
        metrics = {"approx_kl": (ratio - 1 - log_ratio).mean(), "pull": pull.mean()}
        return (pull - ratio * batch.advantage).mean(), metrics
