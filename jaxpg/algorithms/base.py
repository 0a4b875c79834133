"""What every algorithm is: a pytree of settings with pure `init` and `update` functions."""

import abc
from typing import Any, ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import Array

from jaxpg.algorithms.learner import Learner
from jaxpg.algorithms.policy import Policy
from jaxpg.algorithms.scaling import Scaling
from jaxpg.core import blocks
from jaxpg.core.noise import as_gumbel, correlated_normal
from jaxpg.envs import vector
from jaxpg.envs.protocol import Env
from jaxpg.envs.spaces import Box, Discrete
from jaxpg.errors import JaxpgError
from jaxpg.networks.activations import ACTIVATIONS
from jaxpg.networks.cnn import is_image
from jaxpg.networks.gru import Memory, recalled
from jaxpg.networks.models import Critic, Torso
from jaxpg.networks.registry import NETWORKS, OwnNetwork, find_network
from jaxpg.settings import Configurable, Setting, setting, settings_of

Metrics = dict[str, Array]
_MOST_ROWS = 2**31 - 1


class State(NamedTuple):
    """All that a run carries from one update to the next."""

    key: Array
    updates: Array
    """Updates done. Steps are counted from this on the host, where integers cannot overflow."""
    envs: vector.Envs
    scaling: Scaling
    actor: Learner
    critic: Learner
    """Empty where there is no critic, or where it shares the actor's trunk."""
    noise: Array | None
    """The last value of correlated exploration noise, if that is on."""
    extra: Any = None
    """Whatever else an algorithm keeps."""


class Algorithm(Configurable, abc.ABC):
    """Float settings are the pytree's leaves, so one compiled program serves every value of them."""

    total_timesteps: int = setting(
        500_000, "Environment steps in a run, rounded up to whole updates.", at_least=1, data=True
    )
    num_envs: int = setting(16, "Environments stepped side by side.", at_least=1)
    num_steps: int = setting(64, "Steps of each environment in one update.", at_least=1)
    gamma: float = setting(0.99, "Discount.", at_least=0, at_most=1)
    lr: float = setting(1e-3, "The actor's learning rate.", at_least=0)
    critic_lr: float | None = setting(None, "The critic's learning rate; none follows lr.", at_least=0)
    anneal_lr: bool = setting(False, "Lower the learning rates linearly, to 0 at total_timesteps.")
    max_grad_norm: float | None = setting(0.5, "Clip each network's gradient to this norm.", above=0)
    normalize_obs: bool = setting(True, "Standardise observations by their running mean and deviation.")
    normalize_reward: bool = setting(True, "Divide rewards by the running size of discounted returns.")
    noise_correlation: float | None = setting(
        None, "Correlation of exploration noise from one step to the next (Ornstein-Uhlenbeck).", at_least=0, below=1
    )
    network: str | OwnNetwork = Setting(  # type: ignore[assignment]
        "mlp", "cnn is for images. gru is for memory, in a2c, ppo and ppo-kl.", choices=NETWORKS, find=find_network
    )
    hidden: tuple[int, ...] = setting((64, 64), "Widths of the hidden layers.", at_least=1)
    activation: str = setting("tanh", "The hidden layers' activation.", choices=ACTIVATIONS)

    memory_settings: ClassVar[tuple[str, ...]] = ("num_envs", "num_steps")
    """The settings to lower when a run does not fit in memory."""

    can_remember: ClassVar[bool] = False

    def __init_subclass__(cls) -> None:
        jax.tree_util.register_pytree_with_keys_class(cls)

    def tree_flatten_with_keys(self) -> tuple[list[tuple[Any, Any]], tuple[Any, ...]]:
        declared = settings_of(type(self))
        static = tuple(value for name, value in self.settings.items() if declared[name].static)
        leaves = {name: value for name, value in self.settings.items() if not declared[name].static}
        # jit would make an int32 of a Python integer, and a budget of steps may not fit in one.
        leaves |= {name: float(x) for name, x in leaves.items() if type(x) is int and x > _MOST_ROWS}
        return [(jax.tree_util.GetAttrKey(name), value) for name, value in leaves.items()], static

    @classmethod
    def tree_unflatten(cls, static: tuple[Any, ...], leaves: Any) -> Self:
        algo, values = object.__new__(cls), {True: iter(static), False: iter(leaves)}
        vars(algo).update({name: next(values[declared.static]) for name, declared in settings_of(cls).items()})
        return algo

    def _checked(self, declaration: Setting, value: Any) -> Any:
        traced = isinstance(value, jax.core.Tracer)
        if traced and declaration.static:
            raise JaxpgError(f"{declaration.name} shapes the compiled program, so it cannot be traced or vmapped.")
        return value if traced else declaration.check(value)

    def validate(self) -> None:
        if self.steps_per_update > _MOST_ROWS:
            raise JaxpgError(f"num_envs x num_steps must be at most {_MOST_ROWS:,}; got {self.steps_per_update:,}.")
        if self.recurrent and not self.can_remember:
            raise JaxpgError("network=gru works with a2c, ppo and ppo-kl only.")

    @property
    def recurrent(self) -> bool:
        return self.network == "gru"

    @classmethod
    def handles(cls, actions: Discrete | Box) -> bool:
        return True

    def check_network(self, env: Env) -> None:
        if self.network == "cnn" and not any(map(is_image, env.observations.shapes)):
            shapes = ", ".join(map(str, env.observations.shapes))
            raise JaxpgError(f"network=cnn needs [height, width, channels] images, and {env.name} observes {shapes}.")

    def init(self, env: Env, key: Array) -> State:
        """The state of a new run."""
        self.check_network(env)
        key, env_key, noise_key, actor_key, critic_key = jax.random.split(key, 5)
        envs = vector.start(env, env_key, self.num_envs, self.first_memory())
        sample = jax.tree.map(lambda x: x[:1], recalled(envs.obs, envs.memory))
        shape = (self.num_envs, env.actions.size)
        return State(
            key=key,
            updates=jnp.zeros((), jnp.uint32),
            envs=envs,
            scaling=Scaling.start(envs.obs, self.normalize_obs, self.normalize_reward),
            actor=self.init_actor(env, actor_key, sample),
            critic=self.init_critic(env, critic_key, sample),
            noise=None if self.noise_correlation is None else jax.random.normal(noise_key, shape),
        )

    def first_memory(self) -> Memory | None:
        return None

    def init_actor(self, env: Env, key: Array, obs: Array) -> Learner:
        return Learner.of(self.actor(env).init(key, obs))

    def init_critic(self, env: Env, key: Array, obs: Array) -> Learner:
        return Learner.of(self.critic(env).init(key, obs))

    @abc.abstractmethod
    def update(self, env: Env, state: State) -> tuple[State, Metrics]:
        """Take `steps_per_update` environment steps and learn from them."""

    @abc.abstractmethod
    def actor(self, env: Env) -> Any: ...

    @property
    @abc.abstractmethod
    def gradient_rows(self) -> int:
        """Samples in one gradient step."""

    @property
    @abc.abstractmethod
    def gradient_steps(self) -> int:
        """Gradient steps in one update."""

    @property
    def networks_learn_apart(self) -> bool:
        """Whether the actor and the critic take about as long as each other, and neither waits for the other."""
        return False

    @property
    def steps_per_update(self) -> int:
        return self.num_envs * self.num_steps

    @property
    def num_updates(self) -> int:
        return -(-int(self.total_timesteps) // self.steps_per_update)

    @property
    def idle_updates(self) -> int:
        """The first updates, which take no gradient step and so are much quicker."""
        return 0

    def steps_done(self, state: State) -> int:
        """The exact number of environment steps behind a concrete state."""
        return int(state.updates) * self.steps_per_update

    def torso(self, env: Env, role: str = "actor") -> Torso:
        return Torso(self.network, self.hidden, self.activation, env.observations, role)

    def critic(self, env: Env) -> Any:
        return Critic(self.torso(env, "critic"))

    def distribution(self, env: Env, state: State, obs: Array) -> Any:
        """The current policy at observations that are not yet normalised."""
        return blocks.map_rows(lambda x: self.actor(env).apply(state.actor.params, state.scaling.obs(x)), obs)

    def white_noise(self, env: Env, key: Array) -> Array:
        """A draw for each step of a rollout: Gumbel for discrete actions and N(0, 1) for a box."""
        draw = jax.random.gumbel if isinstance(env.actions, Discrete) else jax.random.normal
        return draw(key, (self.num_steps, self.num_envs, env.actions.size))

    def exploration(self, env: Env, state: State, key: Array) -> tuple[State, Array]:
        """`white_noise`, or noise of the same distribution that is correlated in time."""
        if state.noise is None or self.noise_correlation is None:
            return state, self.white_noise(env, key)
        normal = correlated_normal(key, state.noise, self.num_steps, self.noise_correlation)
        return state._replace(noise=normal[-1]), as_gumbel(normal) if isinstance(env.actions, Discrete) else normal

    def learning_rates(self, state: State) -> tuple[Array, Array]:
        """The actor's and the critic's rates for the coming update."""
        left = 1 - state.updates * float(self.steps_per_update) / self.total_timesteps
        factor = jnp.maximum(left, 0.0) if self.anneal_lr else jnp.ones(())
        return factor * self.lr, factor * (self.lr if self.critic_lr is None else self.critic_lr)

    def policy(self, env: Env, state: State) -> Policy:
        """The greedy policy of `state`, from raw observations to the environment's actions."""
        return Policy(self.actor(env), env.actions, state.actor.params, state.scaling.obs_scale).probed()


class Bootstrapping(Algorithm):
    """An algorithm whose critic learns from its own estimates of later states."""

    bootstrap_time_limit: bool = setting(True, "At a time limit, bootstrap from the final observation.")

    def ended(self, steps: vector.Rollout) -> Array:
        """The steps whose successor is worth nothing."""
        if self.bootstrap_time_limit:
            return steps.terminated
        return steps.done if steps.interrupted is None else steps.done & ~steps.interrupted


def sizes(reward: Array, target: Array, where: Array | None = None) -> Metrics:
    """The scale that a critic has to follow."""
    return {"reward_size": jnp.abs(reward).mean(where=where), "target_size": jnp.abs(target).mean(where=where)}
