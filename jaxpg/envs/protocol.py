"""What an algorithm needs from an environment."""

import abc
from pathlib import Path
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxpg.envs.spaces import Box, Discrete, Observations
from jaxpg.errors import JaxpgError


class Step(NamedTuple):
    obs: Any
    """The true successor, also when the episode has ended."""
    state: Any
    reward: Array
    terminated: Array
    """The task is over, and nothing follows."""
    truncated: Array
    """The episode was cut short, and the task would have gone on."""
    reset_obs: Any = None
    """Only from an environment that resets itself: the observation that belongs to `state`."""


class Env(abc.ABC):
    """One environment, as a pytree whose leaves are its float parameters. Its methods are pure."""

    name: str
    observations: Observations
    dear_reset = False
    """Whether a reset costs about as much as a step, and a step much more than a branch."""
    resets_itself = False
    """Whether `step` begins the next episode, and so gives a `reset_obs`."""
    packages: tuple[str, ...] = ()
    """Optional packages whose versions decide what it computes."""

    @abc.abstractmethod
    def reset(self, key: Array) -> tuple[Any, Any]:
        """The first observation and state of a new episode."""

    @abc.abstractmethod
    def step(self, key: Array, state: Any, action: Array) -> Step: ...

    @property
    @abc.abstractmethod
    def actions(self) -> Discrete | Box: ...

    @property
    @abc.abstractmethod
    def time_limit(self) -> int:
        """The declared greatest length of an episode, or 0."""

    @property
    @abc.abstractmethod
    def settings(self) -> dict[str, Any]:
        """The parameters that a user can set as `env.NAME`, with their values."""

    @abc.abstractmethod
    def replace(self, **settings: Any) -> "Env":
        """This environment with other values for some of its `settings`."""

    @property
    def rebuildable(self) -> bool:
        """Whether `make_env(name, **settings)` gives this environment."""
        return True

    @property
    def built_in(self) -> bool:
        """Whether a suite ships it. Any other may be faulty, and may be edited under the same name."""
        return False

    def scalar(self, what: str, value: Any, dtype: Any) -> Array:
        """One of the single numbers that a step returns."""
        array = jnp.asarray(value, dtype)
        if array.size != 1:
            raise JaxpgError(f"A step of {self.name} must return one number as {what}; got shape {array.shape}.")
        return array.reshape(())

    def draw(self, states: list[Any], returns: list[float], gif: Path) -> None:
        """Animate an episode from its states, and the return so far at each."""
        raise JaxpgError(f"{self.name} cannot be drawn.")
