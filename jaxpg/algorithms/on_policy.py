"""What on-policy algorithms share: the rollout, its advantages, and fitting an actor and a critic to them."""

import abc
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxpg.algorithms.base import Algorithm, Metrics, State
from jaxpg.algorithms.learner import Learner, fit
from jaxpg.algorithms.scaling import Scaling
from jaxpg.core import blocks, team
from jaxpg.core.distributions import Distribution
from jaxpg.core.returns import explained_variance, gae, standardize
from jaxpg.envs import vector
from jaxpg.envs.protocol import Env
from jaxpg.envs.spaces import Discrete
from jaxpg.envs.vector import Rollout
from jaxpg.networks.models import Actor, Critic
from jaxpg.settings import setting


class Estimates(NamedTuple):
    log_prob: Array
    value: Array
    next_value: Array


class Batch(NamedTuple):
    """A rollout as rows, ready to learn from."""

    obs: Array
    action: Array
    """As sampled, before any clipping to the bounds."""
    log_prob: Array
    advantage: Array
    """Standardised over the whole rollout."""
    target: Array


class OnPolicy(Algorithm):
    gae_lambda: float = setting(0.95, "GAE's trade of bias (0) against variance (1).", at_least=0, at_most=1)
    ent_coef: float = setting(0.01, "Weight of the entropy bonus.", at_least=0)
    init_std: float = setting(0.5, "Box actions' first standard deviation, in half ranges.", above=0)

    @abc.abstractmethod
    def learn(self, env: Env, state: State, batch: Batch, key: Array) -> tuple[State, Metrics]:
        """Improve the networks on one batch."""

    @abc.abstractmethod
    def policy_loss(self, policy: Distribution, batch: Batch) -> tuple[Array, Metrics]:
        """The mean loss of `policy` on some rows of a batch, without the entropy bonus, and its metrics."""

    def actor(self, env: Env) -> Actor:
        return Actor(self.torso(), "categorical" if isinstance(env.actions, Discrete) else "gaussian", env.actions.size)

    def critic(self) -> Critic:
        return Critic(self.torso())

    def init(self, env: Env, key: Array) -> State:
        key, env_key, actor_key, critic_key = jax.random.split(key, 4)
        envs = vector.start(env, env_key, self.num_envs)
        return State(
            key=key,
            updates=jnp.zeros((), jnp.uint32),
            envs=envs,
            scaling=Scaling.start(envs.obs, self.normalize_obs, self.normalize_reward),
            actor=Learner.of(self.actor(env).clone(init_std=self.init_std).init(actor_key, envs.obs[:1])),
            critic=Learner.of(self.critic().init(critic_key, envs.obs[:1])),
        )

    def update(self, env: Env, state: State) -> tuple[State, Metrics]:
        key, rollout_key, learn_key = jax.random.split(state.key, 3)
        state, steps, episodes = self.collect(env, state, rollout_key)
        batch, estimates = self.estimate(state, steps)
        state, losses = self.learn(env, state, batch, learn_key)
        # Observation statistics move only now, so that learning saw the very inputs that the rollout acted on.
        state = state._replace(key=key, updates=state.updates + 1, scaling=state.scaling.see_obs(steps.obs))
        return state, episodes | estimates | losses

    def collect(self, env: Env, state: State, key: Array) -> tuple[State, Rollout, Metrics]:
        """Run the actor alone, then the critic once over all that it saw. The rollout's extras are `Estimates`."""
        noise_key, env_key = jax.random.split(key)
        draw = jax.random.gumbel if isinstance(env.actions, Discrete) else jax.random.normal
        noise = draw(noise_key, (self.num_steps, self.num_envs, env.actions.size))

        def act(obs: Array, noise: Array) -> tuple[Array, Distribution]:
            policy: Any = blocks.map_rows(
                lambda x: self.actor(env).apply(state.actor.params, state.scaling.obs(x)), obs
            )
            return policy.sample(noise), policy

        def values(obs: Array) -> Any:
            return blocks.map_rows(lambda x: self.critic().apply(state.critic.params, state.scaling.obs(x)), obs)

        def digest(steps: Rollout) -> Rollout:
            value = values(_rows(steps.obs)).reshape(steps.reward.shape)
            next_value = _next_values(
                values, value, steps, steps.terminated if self.bootstrap_time_limit else steps.done
            )
            return steps._replace(
                next_obs=None, extras=Estimates(steps.extras.log_prob(steps.action), value, next_value)
            )

        envs, steps, metrics = vector.rollout(env, state.envs, act, noise, env_key, digest)
        return state._replace(envs=envs, scaling=state.scaling.see_rewards(steps, self.gamma)), steps, metrics

    def estimate(self, state: State, steps: Rollout) -> tuple[Batch, Metrics]:
        """Advantages and value targets by GAE."""
        log_prob, value, next_value = steps.extras
        reward = state.scaling.reward(steps.reward)
        advantage = gae(reward, value, next_value, steps.done, self.gamma, self.gae_lambda)
        target = advantage + value
        batch = Batch(state.scaling.obs(steps.obs), steps.action, log_prob, standardize(advantage), target)
        return jax.tree.map(_rows, batch), {
            "explained_variance": explained_variance(value, target),
            "reward_size": jnp.abs(reward).mean(),
            "target_size": jnp.abs(target).mean(),
        }

    def fit_networks(
        self, env: Env, state: State, batch: Batch, schedule: Array, stop: Callable[[Metrics], Array] | None = None
    ) -> tuple[State, Metrics]:
        """Gradient steps on `policy_loss` and the value loss, over the minibatches in `schedule`."""

        def actor_loss(params: Any, rows: Batch) -> tuple[Array, Metrics]:
            policy: Any = self.actor(env).apply(params, rows.obs)
            (loss, metrics), entropy = self.policy_loss(policy, rows), policy.entropy().mean()
            return loss - self.ent_coef * entropy, metrics | {"policy_loss": loss, "entropy": entropy}

        def critic_loss(params: Any, rows: Batch) -> tuple[Array, Metrics]:
            value: Any = self.critic().apply(params, rows.obs)
            loss = 0.5 * jnp.square(value - rows.target).mean()
            return loss, {"value_loss": loss}

        lr, critic_lr = self.learning_rates(state)
        (actor, actor_metrics), (critic, critic_metrics) = team.both(
            lambda: fit("actor", state.actor, actor_loss, batch, schedule, lr, self.max_grad_norm, stop),
            lambda: fit("critic", state.critic, critic_loss, batch, schedule, critic_lr, self.max_grad_norm),
        )
        return state._replace(actor=actor, critic=critic), actor_metrics | critic_metrics | {"learning_rate": lr}


def _rows(x: Array) -> Array:
    return x.reshape(-1, *x.shape[2:])


def _next_values(values: Callable[[Array], Array], value: Array, steps: Rollout, ended: Array) -> Array:
    """The value of each step's true successor, and 0 where the task `ended`.

    Most successors are the next row of `value`. The critic runs again only for the last step and for time limits,
    each pass of the loop serving one such step in every environment.
    """
    time = jnp.arange(len(value))[:, None]

    def fill(carry: tuple[Array, Array]) -> tuple[Array, Array]:
        next_value, missing = carry
        first = missing.argmax(0)
        filled = missing & (time == first)
        found = values(steps.next_obs[first, jnp.arange(len(first))])
        return jnp.where(filled, found, next_value), missing & ~filled

    missing = (steps.truncated | (time == len(value) - 1)) & ~ended
    next_value, _ = lax.while_loop(lambda carry: carry[1].any(), fill, (jnp.roll(value, -1, 0), missing))
    return jnp.where(ended, 0.0, next_value)
