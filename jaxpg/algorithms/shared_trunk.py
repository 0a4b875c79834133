"""The option of one network for both the policy and the value."""

from collections.abc import Callable
from typing import Any

from jax import Array

from jaxpg.algorithms.advantage import AdvantageActorCritic
from jaxpg.algorithms.base import Metrics, State
from jaxpg.algorithms.learner import NO_LEARNER, Learner, fit
from jaxpg.algorithms.on_policy import Batch, PolicyLoss, value_loss
from jaxpg.envs.protocol import Env
from jaxpg.settings import setting


class TrunkSharing(AdvantageActorCritic):
    shared_trunk: bool = setting(False, "One network and one optimiser, at lr, for the policy and the value.")
    vf_coef: float = setting(0.5, "With shared_trunk, the weight of the value loss.", at_least=0)

    @property
    def networks_learn_apart(self) -> bool:
        return not self.shared_trunk

    def init_actor(self, env: Env, key: Array, obs: Array, **options: Any) -> Learner:
        return super().init_actor(env, key, obs, value=self.shared_trunk)

    def init_critic(self, env: Env, key: Array, obs: Array) -> Learner:
        return NO_LEARNER if self.shared_trunk else super().init_critic(env, key, obs)

    def value(self, env: Env, state: State, obs: Any) -> Array:
        if not self.shared_trunk:
            return super().value(env, state, obs)
        return self.actor(env).apply(state.actor.params, obs, value=True)[1]

    def fit_networks(
        self,
        env: Env,
        state: State,
        batch: Batch,
        policy_loss: PolicyLoss,
        schedule: Array | None = None,
        stop: Callable[[Metrics], Array] | None = None,
    ) -> tuple[State, Metrics]:
        if not self.shared_trunk:
            return super().fit_networks(env, state, batch, policy_loss, schedule, stop)

        def joint_loss(params: Any, rows: Batch) -> tuple[Array, Metrics]:
            policy, value = self.actor(env).apply(params, rows.obs, value=True)
            actor_part, actor_metrics = self.with_entropy(policy_loss, policy, rows)
            critic_part, critic_metrics = value_loss(value, rows.target)
            return actor_part + self.vf_coef * critic_part, actor_metrics | critic_metrics

        lr, _ = self.learning_rates(state)
        actor, metrics = fit("actor", state.actor, joint_loss, batch, schedule, lr, self.max_grad_norm, stop)
        return state._replace(actor=actor), metrics | {"learning_rate": lr}
