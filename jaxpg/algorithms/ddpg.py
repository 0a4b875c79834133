"""Deep deterministic policy gradient (Lillicrap et al. 2016).

Q(s, a) -> r + gamma Q'(s', mu'(s'))        grad J = E[grad Q(s, mu(s))]
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxpg.algorithms.base import Metrics
from jaxpg.algorithms.off_policy import Networks, OffPolicy, Sample
from jaxpg.core.distributions import Deterministic
from jaxpg.envs.protocol import Env
from jaxpg.networks.models import Actor
from jaxpg.settings import setting


class Targets(NamedTuple):
    actor: Any
    critic: Any


class DDPG(OffPolicy):
    """A deterministic actor that climbs a Q network, from replay. Box actions only."""

    exploration_noise: float = setting(0.2, "Deviation of the noise on actions, in half ranges.", at_least=0)

    def actor(self, env: Env) -> Any:
        return Actor(self.torso(env), "deterministic", env.actions.size)

    def init_extra(self, actor: Any, critic: Any) -> Targets:
        return Targets(actor, critic)

    def explore(self, policy: Deterministic, noise: Array) -> Array:
        return jnp.clip(policy.action + self.exploration_noise * noise, -1.0, 1.0)

    def learn(self, env: Env, nets: Networks, sample: Sample, rates: tuple[Array, Array]) -> tuple[Networks, Metrics]:
        def next_value(rows: Sample) -> Array:
            return self.q(env, nets.extra.critic, rows.next_obs, self.next_action(env, nets.extra.actor, rows)).min(0)

        critic, critic_metrics = self.fit_critic(env, nets.critic, sample, next_value, rates[1])
        nets, actor_metrics = self.improve_actor(env, nets._replace(critic=critic), sample.obs, rates[0])
        return nets, critic_metrics | actor_metrics

    def next_action(self, env: Env, target_actor: Any, rows: Sample) -> Array:
        return self.actor(env).apply(target_actor, rows.next_obs).action

    def improve_actor(self, env: Env, nets: Networks, obs: Array, lr: Array) -> tuple[Networks, Metrics]:
        """One step up the first Q network, after which both targets move."""

        def loss(params: Any, obs: Array) -> tuple[Array, Metrics]:
            loss = -self.q(env, nets.critic.params[:1], obs, self.actor(env).apply(params, obs).action).mean()
            return loss, {"policy_loss": loss}

        actor, metrics = nets.actor.descend("actor", loss, obs, lr, self.max_grad_norm)
        return Networks(actor, nets.critic, self.follow(nets.extra, Targets(actor.params, nets.critic.params))), metrics
