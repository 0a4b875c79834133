"""The option of a GRU. The rollout carries the networks' memory, and learning replays each environment's steps."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxpg.algorithms.base import State
from jaxpg.algorithms.on_policy import Batch
from jaxpg.algorithms.shared_trunk import TrunkSharing
from jaxpg.core.distributions import Distribution
from jaxpg.envs.protocol import Env
from jaxpg.envs.vector import Rollout
from jaxpg.errors import JaxpgError
from jaxpg.networks.gru import Memory, Recall, remembering


class Remembering(TrunkSharing):
    can_remember = True

    def validate(self) -> None:
        super().validate()
        if self.recurrent and not self.hidden:
            raise JaxpgError("With network=gru the last of hidden is the GRU's width, so hidden cannot be empty.")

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
