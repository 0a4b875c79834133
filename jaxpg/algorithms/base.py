"""What every algorithm is: a pytree of settings with pure `init` and `update` functions."""

import abc
from typing import Any, ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import Array

from jaxpg.algorithms.learner import Learner
from jaxpg.algorithms.policy import Policy
from jaxpg.algorithms.scaling import Scaling
from jaxpg.envs import vector
from jaxpg.envs.protocol import Env
from jaxpg.errors import JaxpgError
from jaxpg.networks.models import ACTIVATIONS, MLP, Actor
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
    bootstrap_time_limit: bool = setting(True, "At a time limit, bootstrap from the final observation.")
    network: str = setting("mlp", "The kind of network.", choices=("mlp",))
    hidden: tuple[int, ...] = setting((64, 64), "Widths of the hidden layers.", at_least=1)
    activation: str = setting("tanh", "The hidden layers' activation.", choices=ACTIVATIONS)

    memory_settings: ClassVar[tuple[str, ...]] = ("num_envs", "num_steps")
    """The settings to lower when a run does not fit in memory."""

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

    @abc.abstractmethod
    def init(self, env: Env, key: Array) -> State:
        """The state of a new run."""

    @abc.abstractmethod
    def update(self, env: Env, state: State) -> tuple[State, Metrics]:
        """Take `steps_per_update` environment steps and learn from them."""

    @abc.abstractmethod
    def actor(self, env: Env) -> Actor: ...

    @property
    @abc.abstractmethod
    def gradient_rows(self) -> int:
        """Samples in one gradient step."""

    @property
    @abc.abstractmethod
    def gradient_steps(self) -> int:
        """Gradient steps in one update."""

    @property
    def steps_per_update(self) -> int:
        return self.num_envs * self.num_steps

    @property
    def num_updates(self) -> int:
        return -(-int(self.total_timesteps) // self.steps_per_update)

    def steps_done(self, state: State) -> int:
        """The exact number of environment steps behind a concrete state."""
        return int(state.updates) * self.steps_per_update

    def torso(self) -> MLP:
        return MLP(self.hidden, self.activation)

    def learning_rates(self, state: State) -> tuple[Array, Array]:
        """The actor's and the critic's rates for the coming update."""
        left = 1 - state.updates * float(self.steps_per_update) / self.total_timesteps
        factor = jnp.maximum(left, 0.0) if self.anneal_lr else jnp.ones(())
        return factor * self.lr, factor * (self.lr if self.critic_lr is None else self.critic_lr)

    def policy(self, env: Env, state: State) -> Policy:
        """The greedy policy of `state`, from raw observations to the environment's actions."""
        return Policy(self.actor(env), env.observations, env.actions, state.actor.params, state.scaling.obs_scale)
