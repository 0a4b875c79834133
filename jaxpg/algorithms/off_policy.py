"""What off-policy algorithms share: act, add to the replay buffer, and take gradient steps on samples from it."""

import abc
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array, lax

from jaxpg.algorithms.base import Bootstrapping, Metrics, State, sizes
from jaxpg.algorithms.learner import Learner, learn_if, over_steps
from jaxpg.core.noise import as_uniform
from jaxpg.core.returns import episode_sums
from jaxpg.core.ring import Ring
from jaxpg.envs import vector
from jaxpg.envs.protocol import Env
from jaxpg.envs.spaces import Box, Discrete
from jaxpg.errors import JaxpgError
from jaxpg.settings import setting


class Sample(NamedTuple):
    """Rows of replay. The buffer holds raw values, which are scaled by the newest statistics when they are drawn."""

    obs: Array
    action: Array
    reward: Array
    discount: Array
    """0 where nothing follows, and otherwise gamma."""
    next_obs: Array
    noise: Array
    """[row, 2, action]: fresh N(0, 1) draws, for the next action and for the present one."""


class Networks(NamedTuple):
    """All that gradient steps change."""

    actor: Learner
    critic: Learner
    """Its parameters are a list, with an entry for each Q network."""
    extra: Any
    """The targets, and whatever else the algorithm learns."""


class Replay(NamedTuple):
    buffer: Ring
    reach: Array
    """For each environment, the discounted number of earlier steps whose returns its next reward is part of."""
    extra: Any


class OffPolicy(Bootstrapping):
    total_timesteps: int = 100_000
    num_envs: int = 8
    num_steps: int = 1
    activation: str = "relu"
    max_grad_norm: float | None = None
    buffer_size: int = setting(131_072, "Transitions that replay holds.", at_least=1, at_most=2**30)
    batch_size: int = setting(256, "Transitions in a gradient step.", at_least=1)
    learning_starts: int = setting(2_000, "Warm-up: steps of uniform actions before learning.", at_least=0, data=True)
    updates_per_step: int = setting(1, "Gradient steps for each step of all the environments.", at_least=1)
    tau: float = setting(0.005, "How far the targets move towards the networks at each step.", above=0, at_most=1)

    memory_settings = ("buffer_size", "batch_size", "num_envs")
    critics: ClassVar[int] = 1

    @abc.abstractmethod
    def explore(self, policy: Any, noise: Array) -> Array:
        """An action in [-1, 1] from the actor's output and N(0, 1) noise."""

    @abc.abstractmethod
    def init_extra(self, actor: Any, critic: Any) -> Any:
        """`Networks.extra`, from the first parameters."""

    @abc.abstractmethod
    def learn(self, env: Env, nets: Networks, sample: Sample, rates: tuple[Array, Array]) -> tuple[Networks, Metrics]:
        """One gradient step."""

    @classmethod
    def handles(cls, actions: Discrete | Box) -> bool:
        if isinstance(actions, Discrete):
            return False
        bounded = actions.bounded.all()
        return isinstance(bounded, jax.core.Tracer) or bool(bounded)

    def validate(self) -> None:
        super().validate()
        if self.buffer_size < self.steps_per_update:
            raise JaxpgError(f"buffer_size must be at least num_envs x num_steps = {self.steps_per_update}.")
        budget, warm_up = self.total_timesteps, self.learning_starts
        if isinstance(budget, int) and isinstance(warm_up, int) and self.num_updates * self.steps_per_update < warm_up:
            raise JaxpgError(
                f"learning_starts={warm_up} is past total_timesteps={budget}, so nothing would be learned."
            )

    @property
    def gradient_rows(self) -> int:
        return self.batch_size

    @property
    def gradient_steps(self) -> int:
        return self.num_steps * self.updates_per_step

    @property
    def idle_updates(self) -> int:
        return max(int(self.learning_starts) - 1, 0) // self.steps_per_update

    def init_critic(self, env: Env, key: Array, obs: Array) -> Learner:
        action = jnp.zeros((1, env.actions.size))
        return Learner.of([self.critic(env).init(key, obs, action) for key in jax.random.split(key, self.critics)])

    def init(self, env: Env, key: Array) -> State:
        from jaxpg.algorithms.registry import check_actions  # the registry imports this module

        check_actions(type(self), env)
        state = super().init(env, key)
        buffer = Ring.empty(self.buffer_size, 2 * env.observations.size + env.actions.size + 2)
        extra = jax.tree.map(jnp.copy, self.init_extra(state.actor.params, state.critic.params))
        return state._replace(extra=Replay(buffer, jnp.zeros(self.num_envs), extra))

    def update(self, env: Env, state: State) -> tuple[State, Metrics]:
        key, collect_key, sample_key = jax.random.split(state.key, 3)
        state, episodes = self.collect(env, state, collect_key)
        samples, rates = self.sample(env, state, sample_key), self.learning_rates(state)

        def learn(nets: Networks) -> tuple[Networks, Metrics]:
            nets, metrics = lax.scan(lambda nets, sample: self.learn(env, nets, sample, rates), nets, samples)
            return nets, over_steps(metrics)

        nets = Networks(state.actor, state.critic, state.extra.extra)
        nets, losses = learn_if(self.warm(state.updates + 1), learn, nets)
        state = state._replace(
            key=key,
            updates=state.updates + 1,
            actor=nets.actor,
            critic=nets.critic,
            extra=state.extra._replace(extra=nets.extra),
        )
        return state, episodes | losses | {"learning_rate": rates[0]}

    def warm(self, updates: Array) -> Array:
        return updates * float(self.steps_per_update) >= self.learning_starts

    def collect(self, env: Env, state: State, key: Array) -> tuple[State, Metrics]:
        noise_key, env_key = jax.random.split(key)
        state, noise = self.exploration(env, state, noise_key)

        def act(obs: Array, memory: None, noise: Array) -> tuple[Array, None, None]:
            action = self.explore(self.distribution(env, state, obs), noise)
            return jnp.where(self.warm(state.updates), action, as_uniform(noise)), None, None

        envs, steps, metrics = vector.rollout(env, state.envs, act, noise, env_key)
        scaling, ended = state.scaling.see_obs(steps.obs).see_rewards(steps, self.gamma), self.ended(steps)
        columns = steps.obs, steps.action, steps.reward[..., None], ~ended[..., None], steps.next_obs
        buffer = state.extra.buffer.add(jnp.concatenate(columns, axis=-1).reshape(self.steps_per_update, -1))
        # A reward counts towards the return of every step before it, so their sum needs no waiting for the future.
        weights, reach = episode_sums(jnp.ones_like(steps.reward), ended, state.extra.reach, self.gamma)
        state = state._replace(envs=envs, scaling=scaling, extra=Replay(buffer, reach, state.extra.extra))
        return state, metrics | {
            "realized_return": scaling.reward((weights * steps.reward).mean()),
            "saturated_share": (jnp.abs(steps.action) > 0.99).mean(),
        }

    def sample(self, env: Env, state: State, key: Array) -> Sample:
        """The batches of one update, as [gradient step, row, ...]."""
        index_key, noise_key = jax.random.split(key)
        shape, obs_size, action_size = (self.gradient_steps, self.batch_size), env.observations.size, env.actions.size
        rows = state.extra.buffer.sample(index_key, shape)
        obs, action, reward, alive, next_obs = lax.split(rows, [obs_size, action_size, 1, 1, obs_size], axis=2)
        return Sample(
            state.scaling.obs(obs),
            action,
            state.scaling.reward(reward[..., 0]),
            self.gamma * alive[..., 0],
            state.scaling.obs(next_obs),
            jax.random.normal(noise_key, (*shape, 2, action_size)),
        )

    def q(self, env: Env, params: list[Any], obs: Array, action: Array) -> Array:
        """[critic, row]."""
        return jnp.stack([self.critic(env).apply(one, obs, action) for one in params])

    def fit_critic(
        self, env: Env, critic: Learner, sample: Sample, next_value: Callable[[Sample], Array], lr: Array
    ) -> tuple[Learner, Metrics]:
        """One step of every Q network towards `reward + gamma next_value(rows)`."""

        def loss(params: Any, rows: Sample) -> tuple[Array, Metrics]:
            target = rows.reward + rows.discount * next_value(rows)
            q = self.q(env, params, rows.obs, rows.action)
            loss = 0.5 * jnp.square(q - target).mean(1).sum()
            metrics = {"value_loss": loss, "td_error": jnp.abs(q - target).mean(), "q_value": q.mean()}
            return loss, metrics | sizes(rows.reward, target)

        return critic.descend("critic", loss, sample, lr, self.max_grad_norm)

    def follow(self, target: Any, params: Any) -> Any:
        """The soft update, `target + tau (params - target)`."""
        return optax.incremental_update(params, target, self.tau)
