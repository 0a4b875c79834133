"""Twin delayed DDPG (Fujimoto et al. 2018).

Q_i(s, a) -> r + gamma min_j Q'_j(s', mu'(s') + clipped noise)
"""

from typing import Any

import jax.numpy as jnp
from jax import Array

from jaxpg.algorithms.base import Metrics
from jaxpg.algorithms.ddpg import DDPG
from jaxpg.algorithms.learner import learn_if
from jaxpg.algorithms.off_policy import Networks, Sample
from jaxpg.envs.protocol import Env
from jaxpg.settings import setting


class TD3(DDPG):
    """DDPG with twin critics, smoothed targets and delayed actor steps. Box actions only."""

    target_noise: float = setting(0.2, "Deviation of the noise on target actions, in half ranges.", at_least=0)
    target_noise_clip: float = setting(0.5, "The bound on that noise.", at_least=0)
    policy_delay: int = setting(2, "Critic steps for each step of the actor and the targets.", at_least=1)

    critics = 2

    def next_action(self, env: Env, target_actor: Any, rows: Sample) -> Array:
        noise = jnp.clip(self.target_noise * rows.noise[:, 0], -self.target_noise_clip, self.target_noise_clip)
        return jnp.clip(super().next_action(env, target_actor, rows) + noise, -1.0, 1.0)

    def improve_actor(self, env: Env, nets: Networks, obs: Array, lr: Array) -> tuple[Networks, Metrics]:
        improve = super().improve_actor
        due = self.policy_delay == 1 or nets.critic.opt_state.count % self.policy_delay == 0
        return learn_if(due, lambda nets: improve(env, nets, obs, lr), nets)
