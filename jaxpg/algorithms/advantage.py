"""Advantages from a bootstrapped critic V(s), for A2C, both PPOs and TRPO."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxpg.algorithms.base import Metrics, State
from jaxpg.algorithms.on_policy import ActorCritic, Batch, as_rows, critic_health
from jaxpg.core import blocks
from jaxpg.core.returns import gae, standardize
from jaxpg.envs.protocol import Env
from jaxpg.envs.vector import Rollout
from jaxpg.networks.gru import recalled
from jaxpg.settings import setting


class Appraisal(NamedTuple):
    """The `extras` of the rollout that `learn` gets. These values take the place of its `next_obs`."""

    policy: Any
    log_prob: Array
    value: Array
    next_value: Array
    """Of the true successor, and 0 where the task ended."""


class AdvantageActorCritic(ActorCritic):
    normalize_advantage: bool = setting(True, "Standardise advantages over each rollout.")

    def value(self, env: Env, state: State, obs: Any) -> Array:
        """V at normalised observations."""
        return self.critic(env).apply(state.critic.params, obs)

    def digest(self, env: Env, state: State, steps: Rollout) -> Rollout:
        """Run the critic once over all that the actor saw."""

        def values(seen: Any) -> Array:
            return blocks.map_rows(lambda x: self.value(env, state, recalled(state.scaling.obs(x[0]), x[1])), seen)

        value = values(as_rows((steps.obs, steps.memory))).reshape(steps.reward.shape)
        next_value = _next_values(values, value, steps, self.ended(steps))
        extras = Appraisal(steps.extras, steps.extras.log_prob(steps.action), value, next_value)
        first_memory = jax.tree.map(lambda x: x[:1], steps.memory)
        return steps._replace(next_obs=None, memory=first_memory, next_memory=None, extras=extras)

    def estimate(self, state: State, steps: Rollout) -> tuple[Batch, Metrics]:
        """Advantages and value targets by GAE."""
        policy, log_prob, value, next_value = steps.extras
        reward = state.scaling.reward(steps.reward)
        advantage = gae(reward, value, next_value, steps.done, self.gamma, self.gae_lambda)
        target = advantage + value
        weight = standardize(advantage) if self.normalize_advantage else advantage
        batch = Batch(state.scaling.obs(steps.obs), steps.action, policy, log_prob, weight, target)
        return self.rows(batch, steps), critic_health(reward, value, target)

    def rows(self, batch: Batch, steps: Rollout) -> Batch:
        """From [time, environment, ...] to what minibatches are drawn from."""
        return as_rows(batch)


def _next_values(values: Callable[[Any], Array], value: Array, steps: Rollout, ended: Array) -> Array:
    """The value of each step's true successor, and 0 where the task `ended`.

    Most successors are the next row of `value`. The critic runs again only for the last step and for time limits,
    each pass of the loop serving one such step in every environment.
    """
    time = jnp.arange(len(value))[:, None]

    def fill(carry: tuple[Array, Array]) -> tuple[Array, Array]:
        next_value, missing = carry
        first = missing.argmax(0)
        filled = missing & (time == first)
        found = values(jax.tree.map(lambda x: x[first, jnp.arange(len(first))], (steps.next_obs, steps.next_memory)))
        return jnp.where(filled, found, next_value), missing & ~filled

    missing = (steps.truncated | (time == len(value) - 1)) & ~ended
    next_value, _ = lax.while_loop(lambda carry: carry[1].any(), fill, (jnp.roll(value, -1, 0), missing))
    return jnp.where(ended, 0.0, next_value)
