"""What A2C and both PPOs share. Their actors take plain gradient steps, which leaves the networks two options."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxpg.algorithms.advantage import AdvantageActorCritic
from jaxpg.algorithms.base import Metrics, State
from jaxpg.algorithms.learner import NO_LEARNER, Learner, fit
from jaxpg.algorithms.on_policy import Batch, PolicyLoss, value_loss
from jaxpg.core.distributions import Distribution
from jaxpg.envs.protocol import Env
from jaxpg.envs.vector import Rollout
from jaxpg.errors import JaxpgError
from jaxpg.networks.gru import Memory, Recall, remembering
from jaxpg.settings import setting


class FirstOrderActorCritic(AdvantageActorCritic):
    """The policy and the value may share one trunk, and may have a GRU.

    With a GRU, the rollout carries the networks' memory, and learning replays each environment's steps.
    """

    shared_trunk: bool = setting(False, "One network and one optimiser, at lr, for the policy and the value.")
    vf_coef: float = setting(0.5, "With shared_trunk, the weight of the value loss.", at_least=0)

    can_remember = True

    def validate(self) -> None:
        super().validate()
        if self.recurrent and not self.hidden:
            raise JaxpgError("With network=gru the last of hidden is the GRU's width, so hidden cannot be empty.")

    @property
    def networks_learn_apart(self) -> bool:
        return not self.shared_trunk

    @property
    def actor_has_value(self) -> bool:
        return self.shared_trunk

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

    def first_memory(self) -> Memory | None:
        roles = ["actor"] if self.shared_trunk else ["actor", "critic"]
        return {role: jnp.zeros((self.num_envs, self.hidden[-1])) for role in roles} if self.recurrent else None

    def respond(self, env: Env, state: State, obs: Array, memory: Any) -> tuple[Distribution, Any]:
        if not self.recurrent:
            return super().respond(env, state, obs, memory)
        obs = state.scaling.obs(obs)
        if not self.shared_trunk:
            _, memory = remembering(self.critic(env), state.critic.params, obs, memory)
        return remembering(self.actor(env), state.actor.params, obs, memory)

    def rows(self, batch: Batch, steps: Rollout) -> Batch:
        if not self.recurrent:
            return super().rows(batch, steps)
        batch = jax.tree.map(lambda x: x.swapaxes(0, 1), batch)
        return batch._replace(obs=Recall(batch.obs, jax.tree.map(lambda x: x[0], steps.memory), steps.done.T))
