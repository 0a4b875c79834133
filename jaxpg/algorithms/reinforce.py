"""REINFORCE (Williams 1992): Monte-Carlo returns from whole episodes.

A rollout has a fixed length and an episode has not, so one gradient step takes a round of several updates. The round
counts every episode that begins in its first rollout, and holds the policy still until the last of them has ended.
Whether an episode counts is settled before it begins, so short ones are not favoured.
"""

import functools
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from optax import tree

from jaxpg.algorithms.base import Metrics, State, sizes
from jaxpg.algorithms.learner import NO_LEARNER, Learner, mean_gradient
from jaxpg.algorithms.on_policy import OnPolicy, as_rows
from jaxpg.core.returns import discounted_sums
from jaxpg.envs import vector
from jaxpg.envs.protocol import Env
from jaxpg.envs.vector import Rollout
from jaxpg.errors import JaxpgError
from jaxpg.settings import setting


class Steps(NamedTuple):
    obs: Array
    """Normalised as the actor saw it."""
    action: Array
    reward: Array
    done: Array
    counted: Array


class Round(NamedTuple):
    steps: Steps
    """Arrays of [rollout, time, environment, ...], with room for the longest episode."""
    rollouts: Array
    open: Array
    """Environments that are still inside a counted episode."""


class Reinforce(OnPolicy):
    """The score weighted by the rest of the episode's return, less a baseline.

    grad J = E[(G - b(s)) grad log pi(a|s)]
    """

    num_steps: int = 32
    lr: float = 5e-3
    ent_coef: float = 0.001
    baseline: str | None = setting("value", "Subtract a learned V(s) from the returns.", choices=("value",))

    def validate(self) -> None:
        super().validate()
        if type(self).policy_loss is not OnPolicy.policy_loss:
            raise JaxpgError("Reinforce learns from whole episodes and never calls policy_loss. Override `loss`.")

    def init_critic(self, env: Env, key: Array, obs: Array) -> Learner:
        return super().init_critic(env, key, obs) if self.baseline else NO_LEARNER

    def init(self, env: Env, key: Array) -> State:
        state = super().init(env, key)
        rollouts = 1 + math.ceil(max(env.time_limit - 1, 0) / self.num_steps)
        steps = jax.eval_shape(self.collect, env, state, key)[1]
        like = Steps(steps.obs, steps.action, steps.reward, steps.terminated, steps.terminated)
        room = jax.tree.map(lambda x: jnp.zeros((rollouts, *x.shape), x.dtype), like)
        return state._replace(extra=Round(room, jnp.zeros((), jnp.int32), jnp.ones(self.num_envs, bool)))

    def learn(self, env: Env, state: State, steps: Rollout, key: Array) -> tuple[State, Metrics]:
        round = _record(state.extra, steps._replace(obs=state.scaling.obs(steps.obs)))
        complete = ~round.open.any() | (round.rollouts == len(round.steps.done))
        counted = round.steps.counted & (jnp.arange(len(round.steps.done)) < round.rollouts)[:, None, None]
        stored = round.steps._replace(counted=counted, reward=jnp.where(counted, round.steps.reward, 0.0))

        stepped, metrics = self.improve(env, state, stored, jnp.where(complete, round.rollouts, 0))
        episodes = (stored.done & counted).sum(dtype=jnp.float32) + round.open.sum()
        metrics |= {"train_return": stored.reward.sum() / episodes, "episode_length": counted.sum() / episodes}
        metrics = {name: jnp.where(complete, x, jnp.nan) for name, x in metrics.items()}

        restarted = *stepped, vector.start(env, key, self.num_envs)
        actor, critic, envs = tree.where(complete, restarted, (state.actor, state.critic, state.envs))
        round = round._replace(rollouts=jnp.where(complete, 0, round.rollouts))
        state = state._replace(actor=actor, critic=critic, envs=envs, extra=round)
        return state, metrics | {"episodes": jnp.where(complete, episodes, 0.0)}

    def returns(self, reward: Array, done: Array) -> Array:
        """G[t] = reward[t] + gamma G[t + 1], within each episode. Time runs over the first two axes."""
        discounts = as_rows(jnp.where(done, 0.0, self.gamma))
        return discounted_sums(as_rows(reward), discounts, jnp.zeros(self.num_envs), reverse=True).reshape(reward.shape)

    def loss(self, env: Env, params: Any, rows: tuple[Steps, Array]) -> tuple[Array, Metrics]:
        """Both networks' losses, as means over all rows, of which those not counted add nothing."""
        (actor, critic), (steps, returns) = params, rows
        policy = self.actor(env).apply(actor, steps.obs)
        surprise = steps.counted * (returns - (self.critic(env).apply(critic, steps.obs) if self.baseline else 0.0))
        metrics = {
            "policy_loss": -(policy.log_prob(steps.action) * lax.stop_gradient(surprise)).mean(),
            "entropy": (steps.counted * policy.entropy()).mean(),
        }
        if self.baseline:
            metrics["value_loss"] = 0.5 * jnp.square(surprise).mean()
        return metrics["policy_loss"] - self.ent_coef * metrics["entropy"] + metrics.get("value_loss", 0.0), metrics

    def improve(self, env: Env, state: State, steps: Steps, rollouts: Array) -> tuple[tuple[Learner, Learner], Metrics]:
        """One gradient step on the first `rollouts` of a round. The work is in proportion to their number."""
        reward = state.scaling.reward(steps.reward)
        returns = self.returns(reward, steps.done)
        weight = self.steps_per_update / steps.counted.sum()

        @jax.jit
        def share(i: Array) -> Any:
            rows = as_rows(jax.tree.map(lambda x: x[i], (steps, returns)))
            return mean_gradient(functools.partial(self.loss, env), (state.actor.params, state.critic.params), rows)

        nothing = tree.zeros_like(jax.eval_shape(share, rollouts))
        grads, metrics = lax.fori_loop(0, rollouts, lambda i, total: tree.add_scale(total, weight, share(i)), nothing)
        (lr, critic_lr), critic = self.learning_rates(state), state.critic
        actor, metrics["actor_grad_norm"] = state.actor.step(grads[0], lr, self.max_grad_norm)
        if self.baseline:
            critic, metrics["critic_grad_norm"] = critic.step(grads[1], critic_lr, self.max_grad_norm)
            metrics["explained_variance"] = 1 - 2 * metrics["value_loss"] / returns.var(where=steps.counted)
        return (actor, critic), metrics | sizes(reward, returns, steps.counted) | {"learning_rate": lr}


def _record(round: Round, steps: Rollout) -> Round:
    """Add a rollout. All of a round's first one counts; of a later one, only the ends of open episodes."""
    first, done = round.rollouts == 0, steps.done
    counted = first | (round.open & (done.cumsum(0) - done == 0))
    new = Steps(steps.obs, steps.action, steps.reward, done, counted)
    stored = jax.tree.map(lambda room, x: room.at[round.rollouts].set(x), round.steps, new)
    return Round(stored, round.rollouts + 1, counted[-1] & ~done[-1])
