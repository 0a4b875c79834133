"""Q actor-critic: the policy gradient theorem as it stands (Sutton et al. 2000), with Q learned by SARSA(lambda)."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxpg.algorithms.base import Metrics, State
from jaxpg.algorithms.learner import Learner, fit
from jaxpg.algorithms.on_policy import ActorCritic, Batch, Epochs, as_rows, critic_health, value_loss
from jaxpg.core import blocks
from jaxpg.core.returns import gae
from jaxpg.envs.protocol import Env
from jaxpg.envs.spaces import Discrete
from jaxpg.envs.vector import Rollout


class QActorCritic(Epochs, ActorCritic):
    """The score weighted by a bootstrapped Q(s, a), with no baseline.

    grad J = E[Q(s, a) grad log pi(a|s)]
    """

    num_envs: int = 64
    num_steps: int = 16
    update_epochs: int = 2
    lr: float = 2e-3
    ent_coef: float = 0.001
    gae_lambda: float = 0.8

    def init_critic(self, env: Env, key: Array, obs: Array) -> Learner:
        return Learner.of(self.critic(env).init(key, obs, jnp.zeros((1, env.actions.size))))

    def q(self, env: Env, params: Any, obs: Array, action: Array) -> Array:
        """Q of the action as the environment gets it."""
        space = env.actions
        encoded = jax.nn.one_hot(action, space.size) if isinstance(space, Discrete) else space.clip(action)
        return self.critic(env).apply(params, obs, encoded)

    def estimate(self, env: Env, state: State, steps: Rollout, key: Array) -> tuple[Batch, Metrics]:
        def q_values(obs: Array, action: Array) -> Array:
            rows = as_rows((state.scaling.obs(obs), action))
            return blocks.map_rows(lambda x: self.q(env, state.critic.params, *x), rows).reshape(steps.reward.shape)

        # The next action is the one taken. Where none was, at a time limit or the rollout's end, one is sampled.
        noise = as_rows(self.white_noise(env, key))
        sampled = self.distribution(env, state, as_rows(steps.next_obs)).sample(noise).reshape(steps.action.shape)
        cut = steps.done.at[-1].set(True)
        next_action = jax.vmap(jax.vmap(jnp.where))(cut, sampled, jnp.roll(steps.action, -1, 0))

        q = q_values(steps.obs, steps.action)
        next_q = jnp.where(self.ended(steps), 0.0, q_values(steps.next_obs, next_action))
        reward, policy = state.scaling.reward(steps.reward), steps.extras
        target = q + gae(reward, q, next_q, steps.done, self.gamma, self.gae_lambda)
        batch = Batch(state.scaling.obs(steps.obs), steps.action, policy, policy.log_prob(steps.action), q, target)
        return as_rows(batch), critic_health(reward, q, target)

    def learn(self, env: Env, state: State, steps: Rollout, key: Array) -> tuple[State, Metrics]:
        sample_key, shuffle_key = jax.random.split(key)
        batch, health = self.estimate(env, state, steps, sample_key)
        (lr, critic_lr), clip = self.learning_rates(state), self.max_grad_norm

        def q_loss(params: Any, rows: Batch) -> tuple[Array, Metrics]:
            return value_loss(self.q(env, params, rows.obs, rows.action), rows.target)

        actor, actor_metrics = state.actor.descend("actor", self.actor_loss(env, self.policy_loss), batch, lr, clip)
        critic, losses = fit("critic", state.critic, q_loss, batch, self.schedule(shuffle_key), critic_lr, clip)
        return state._replace(actor=actor, critic=critic), health | actor_metrics | losses | {"learning_rate": lr}
