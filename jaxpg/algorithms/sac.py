"""Soft actor-critic with a learned temperature (Haarnoja et al. 2018).

Q_i(s, a) -> r + gamma (min_j Q'_j(s', a') - alpha log pi(a'|s'))        J = E[min_j Q_j(s, a) - alpha log pi(a|s)]
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxpg.algorithms.base import Metrics
from jaxpg.algorithms.learner import Learner
from jaxpg.algorithms.off_policy import Networks, OffPolicy, Sample
from jaxpg.core.distributions import SquashedGaussian
from jaxpg.envs.protocol import Env
from jaxpg.networks.models import Actor
from jaxpg.settings import setting


class Soft(NamedTuple):
    target_critic: Any
    temperature: Learner
    """Its parameter is log(alpha / init_temperature)."""


class SAC(OffPolicy):
    """A squashed Gaussian actor that climbs twin Q networks and its own entropy. Box actions only."""

    init_temperature: float = setting(0.01, "The entropy's first weight. It then learns at lr.", at_least=0)
    target_entropy: float = setting(-1.0, "The entropy to steer towards, for each action dimension.", at_most=0.69)

    critics = 2

    def actor(self, env: Env) -> Any:
        return Actor(self.torso(env), "squashed", env.actions.size)

    def init_extra(self, actor: Any, critic: Any) -> Soft:
        return Soft(critic, Learner.of(jnp.zeros(())))

    def explore(self, policy: SquashedGaussian, noise: Array) -> Array:
        return policy.sample_and_log_prob(noise)[0]

    def learn(self, env: Env, nets: Networks, sample: Sample, rates: tuple[Array, Array]) -> tuple[Networks, Metrics]:
        (lr, critic_lr), (target_critic, temperature) = rates, nets.extra
        alpha = self.init_temperature * jnp.exp(temperature.params)

        def soft_value(actor: Any, critic: Any, obs: Array, noise: Array) -> tuple[Array, Array]:
            action, log_prob = self.actor(env).apply(actor, obs).sample_and_log_prob(noise)
            return self.q(env, critic, obs, action).min(0) - alpha * log_prob, log_prob

        def next_value(rows: Sample) -> Array:
            return soft_value(nets.actor.params, target_critic, rows.next_obs, rows.noise[:, 0])[0]

        critic, critic_metrics = self.fit_critic(env, nets.critic, sample, next_value, critic_lr)

        def actor_loss(params: Any, rows: Sample) -> tuple[Array, Metrics]:
            value, log_prob = soft_value(params, critic.params, rows.obs, rows.noise[:, 1])
            return -value.mean(), {"policy_loss": -value.mean(), "entropy": -log_prob.mean()}

        actor, metrics = nets.actor.descend("actor", actor_loss, sample, lr, self.max_grad_norm)
        surplus = metrics["entropy"] - self.target_entropy * env.actions.size
        extra = Soft(self.follow(target_critic, critic.params), temperature.step(surplus, lr, None)[0])
        return Networks(actor, critic, extra), critic_metrics | metrics | {"temperature": alpha}
