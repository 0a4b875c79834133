"""What on-policy algorithms share: a rollout of the current policy, and losses over its rows."""

import abc
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxpg.algorithms.base import Algorithm, Bootstrapping, Metrics, State, sizes
from jaxpg.algorithms.learner import Learner, Loss, fit, minibatches
from jaxpg.core import team
from jaxpg.core.distributions import Distribution
from jaxpg.core.returns import explained_variance
from jaxpg.envs import vector
from jaxpg.envs.protocol import Env
from jaxpg.envs.spaces import Discrete
from jaxpg.envs.vector import Rollout
from jaxpg.errors import JaxpgError
from jaxpg.networks.models import Actor
from jaxpg.settings import setting


class Batch(NamedTuple):
    """A rollout as rows, ready to learn from. With a GRU, a row is one environment's steps: [row, time, ...]."""

    obs: Any
    """As the networks take them."""
    action: Array
    """As sampled, before any clipping to the bounds."""
    policy: Any
    """The distribution that it was sampled from."""
    log_prob: Array
    advantage: Array
    """The weight of each row's score."""
    target: Array
    """What the critic should have said."""


PolicyLoss = Callable[[Distribution, Batch], tuple[Array, Metrics]]


class OnPolicy(Algorithm):
    ent_coef: float = setting(0.01, "Weight of the entropy bonus.", at_least=0)
    init_std: float = setting(0.5, "Box actions' first standard deviation, in half ranges.", above=0)

    @abc.abstractmethod
    def learn(self, env: Env, state: State, steps: Rollout, key: Array) -> tuple[State, Metrics]:
        """Improve the networks on one rollout."""

    def actor(self, env: Env) -> Any:
        head = "categorical" if isinstance(env.actions, Discrete) else "gaussian"
        return Actor(self.torso(env), head, env.actions.size)

    def init_actor(self, env: Env, key: Array, obs: Array) -> Learner:
        return Learner.of(self.actor(env).clone(init_std=self.init_std).init(key, obs, value=self.actor_has_value))

    @property
    def actor_has_value(self) -> bool:
        """Whether the actor's network has a second head, in place of a critic."""
        return False

    @property
    def gradient_rows(self) -> int:
        return self.steps_per_update

    @property
    def gradient_steps(self) -> int:
        return 1

    def update(self, env: Env, state: State) -> tuple[State, Metrics]:
        key, rollout_key, learn_key = jax.random.split(state.key, 3)
        state, steps, episodes = self.collect(env, state, rollout_key)
        state, losses = self.learn(env, state, steps, learn_key)
        # Observation statistics move only now, so that learning saw the very inputs that the rollout acted on.
        state = state._replace(key=key, updates=state.updates + 1, scaling=state.scaling.see_obs(steps.obs))
        return state, episodes | losses

    def collect(self, env: Env, state: State, key: Array) -> tuple[State, Rollout, Metrics]:
        """Run the actor alone. The rollout's extras are the distributions that it sampled from, until `digest`."""
        noise_key, env_key = jax.random.split(key)
        state, noise = self.exploration(env, state, noise_key)

        def act(obs: Array, memory: Any, noise: Array) -> tuple[Array, Any, Distribution]:
            policy, memory = self.respond(env, state, obs, memory)
            return policy.sample(noise), memory, policy

        digest = functools.partial(self.digest, env, state)
        envs, steps, metrics = vector.rollout(env, state.envs, act, noise, env_key, digest, self.interrupt(env, state))
        return state._replace(envs=envs, scaling=state.scaling.see_rewards(steps, self.gamma)), steps, metrics

    def respond(self, env: Env, state: State, obs: Array, memory: Any) -> tuple[Distribution, Any]:
        """The policy at one step of a rollout, and the networks' memory after it."""
        return self.distribution(env, state, obs), None

    def interrupt(self, env: Env, state: State) -> Array | None:
        """The steps of the coming rollout at which to cut episodes short."""
        return None

    def digest(self, env: Env, state: State, steps: Rollout) -> Rollout:
        """Work that treats each environment's steps on their own, which a team of devices can divide."""
        return steps

    def policy_loss(self, policy: Distribution, batch: Batch) -> tuple[Array, Metrics]:
        """The loss on some rows, without the entropy bonus, and its metrics. Here, `-mean(log pi(a|s) A)`."""
        return -(policy.log_prob(batch.action) * batch.advantage).mean(), {}

    def with_entropy(self, policy_loss: PolicyLoss, policy: Distribution, rows: Batch) -> tuple[Array, Metrics]:
        (loss, metrics), entropy = policy_loss(policy, rows), policy.entropy().mean()
        return loss - self.ent_coef * entropy, metrics | {"policy_loss": loss, "entropy": entropy}

    def actor_loss(self, env: Env, policy_loss: PolicyLoss) -> Loss:
        return lambda params, rows: self.with_entropy(policy_loss, self.actor(env).apply(params, rows.obs), rows)

    def critic_loss(self, env: Env) -> Loss:
        return lambda params, rows: value_loss(self.critic(env).apply(params, rows.obs), rows.target)

    def fit_networks(
        self,
        env: Env,
        state: State,
        batch: Batch,
        policy_loss: PolicyLoss,
        schedule: Array | None = None,
        stop: Callable[[Metrics], Array] | None = None,
    ) -> tuple[State, Metrics]:
        """Gradient steps for the actor and the critic: one on the whole batch, or one for each row of `schedule`."""
        (lr, critic_lr), clip = self.learning_rates(state), self.max_grad_norm
        (actor, actor_metrics), (critic, critic_metrics) = team.both(
            lambda: fit("actor", state.actor, self.actor_loss(env, policy_loss), batch, schedule, lr, clip, stop),
            lambda: fit("critic", state.critic, self.critic_loss(env), batch, schedule, critic_lr, clip),
        )
        return state._replace(actor=actor, critic=critic), actor_metrics | critic_metrics | {"learning_rate": lr}


class ActorCritic(OnPolicy, Bootstrapping):
    """An on-policy algorithm that bootstraps, and so can learn from parts of episodes."""

    gae_lambda: float = setting(0.95, "The trade of bias (0) against variance (1, n-step).", at_least=0, at_most=1)
    stagger: bool = setting(True, "Restart each environment once, early on, to spread them over an episode's phases.")

    def interrupt(self, env: Env, state: State) -> Array | None:
        """Without this, episodes of a fixed length stay in step, and each short rollout sees only one phase of them."""
        if not self.stagger or env.time_limit <= self.num_steps:
            return None
        last_step = np.arange(self.num_envs) * env.time_limit // self.num_envs - 1  # -1, which is never, for the first
        update, step = np.divmod(last_step, self.num_steps)
        return (state.updates.astype(int) == update) & (jnp.arange(self.num_steps)[:, None] == step)


class Epochs(OnPolicy):
    """An algorithm that passes over each rollout several times, in shuffled minibatches."""

    update_epochs: int = setting(4, "Passes over each rollout (in trpo and qac, by the critic).", at_least=1)
    num_minibatches: int = setting(4, "Gradient steps in each pass.", at_least=1)

    def validate(self) -> None:
        super().validate()
        if self.recurrent and self.num_envs % self.num_minibatches:
            raise JaxpgError(
                f"With network=gru a minibatch holds whole sequences, so num_minibatches={self.num_minibatches} must "
                f"divide num_envs={self.num_envs}."
            )
        if self.steps_per_update % self.num_minibatches:
            raise JaxpgError(
                f"num_minibatches={self.num_minibatches} must divide num_envs x num_steps "
                f"({self.num_envs} x {self.num_steps} = {self.steps_per_update})."
            )

    @property
    def gradient_rows(self) -> int:
        return self.steps_per_update // self.num_minibatches

    @property
    def gradient_steps(self) -> int:
        return self.update_epochs * self.num_minibatches

    def schedule(self, key: Array) -> Array:
        rows = self.num_envs if self.recurrent else self.steps_per_update
        return minibatches(key, rows, self.update_epochs, self.num_minibatches)


def drift(log_ratio: Array) -> Metrics:
    """How far the policy has moved from the one that acted, from `log pi(a|s) - log pi_old(a|s)`."""
    ratio = jnp.exp(log_ratio)
    return {"approx_kl": (ratio - 1 - log_ratio).mean(), "ratio_max": ratio.max()}


def value_loss(value: Array, target: Array) -> tuple[Array, Metrics]:
    loss = 0.5 * jnp.square(value - target).mean()
    return loss, {"value_loss": loss}


def critic_health(reward: Array, value: Array, target: Array) -> Metrics:
    return sizes(reward, target) | {"explained_variance": explained_variance(value, target)}


def as_rows(tree: Any) -> Any:
    """Merge the axes of time and environment."""
    return jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:]), tree)
