"""The adapter for Brax and MuJoCo Playground, whose environments have one interface.

It steps the raw environments. The suites' training wrappers replay one start and drop the final observation.
"""

import dataclasses
import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxpg.envs.protocol import Env, Step
from jaxpg.envs.source import Source, build, checked_changes
from jaxpg.envs.spaces import Box, Observations
from jaxpg.errors import JaxpgError
from jaxpg.names import match

_TRAINING_WRAPPERS = {"AutoResetWrapper", "BraxAutoResetWrapper", "EpisodeWrapper", "VmapWrapper"}


class Episode(NamedTuple):
    """The settings that the suites leave to their wrappers and trainers."""

    episode_length: int = 1000
    """In steps of the raw environment."""
    action_repeat: int = 1
    obs_key: str = "auto"
    """The entry of a dictionary observation to keep."""


class Timed(NamedTuple):
    physics: Any
    time: Array


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class PhysicsEnv(Env):
    """The suites build their parameters into the model, so none of them is data."""

    name: str
    source: Source
    episode: Episode
    packages: tuple[str, ...]

    dear_reset = True

    @classmethod
    def of(cls, name: str, source: Source, packages: tuple[str, ...]) -> "PhysicsEnv":
        inner = build(source)
        config = getattr(inner, "_config", None)
        known = config.to_dict() if config is not None and hasattr(config, "to_dict") else {}
        known |= {key: x for key, x in source.settings.items() if key == "episode_length" and x}
        while inner is not None:
            if type(inner).__name__ in _TRAINING_WRAPPERS:
                raise JaxpgError(f"{name} is wrapped in {type(inner).__name__}. Pass the raw environment.")
            inner = vars(inner).get("env")
        return cls(name, source, Episode(**{key: known[key] for key in Episode._fields if key in known}), packages)

    @functools.partial(jax.jit, static_argnums=0)  # each trace takes a second or more
    def reset(self, key: Array) -> tuple[Any, Timed]:
        physics = build(self.source).reset(jax.random.key_data(key))
        physics = physics.replace(reward=jnp.float32(physics.reward), done=jnp.float32(physics.done))
        return self._observe(physics), Timed(physics, jnp.zeros((), jnp.int32))

    @functools.partial(jax.jit, static_argnums=0)
    def step(self, key: Array, state: Timed, action: Array) -> Step:
        def advance(before: Any) -> Any:
            after = build(self.source).step(jax.tree.map(lambda x: x, before), action)  # it writes to its dictionaries
            return jax.tree.map(_widened, after, before)

        def repeat(_: Array, carry: Any) -> Any:
            before, total = carry
            after = jax.tree.map(functools.partial(jnp.where, before.done), before, advance(before))
            return after, total + jnp.where(before.done, 0.0, after.reward)

        if self.episode.action_repeat == 1:
            physics = advance(state.physics)
            reward = physics.reward
        else:
            physics, reward = lax.fori_loop(0, self.episode.action_repeat, repeat, (state.physics, 0.0))
        terminated, time = self.scalar("done", physics.done, bool), state.time + 1
        # The suites end an episode whose simulation has blown up. Its last numbers must not reach the networks.
        last = self._observe(physics), self.scalar("reward", reward, jnp.float32)
        obs, reward = jax.tree.map(lambda x: jnp.where(terminated & ~jnp.isfinite(x), 0, x), last)
        return Step(obs, Timed(physics, time), reward, terminated, time >= self.time_limit)

    def _observe(self, physics: Any) -> Any:
        keys = list(physics.obs) if hasattr(physics.obs, "keys") else []
        key = match("env.obs_key", self.episode.obs_key, [*keys, "all", "auto"])
        if key == "auto":  # a policy that saw the privileged state could not leave the simulator
            key = "state" if {"state", "privileged_state"} <= set(keys) else "all"
        return physics.obs if key == "all" else physics.obs[key]

    @functools.cached_property
    def observations(self) -> Observations:  # type: ignore[override]
        return Observations.of(jax.eval_shape(lambda: self.reset(jax.random.key(0))[0]))

    @property
    def actions(self) -> Box:
        """Both suites' trainers act in [-1, 1], which a task with other bounds stretches itself."""
        with jax.ensure_compile_time_eval():
            bound = jnp.ones(build(self.source).action_size)
            return Box(-bound, bound)

    @property
    def time_limit(self) -> int:
        return -(-self.episode.episode_length // self.episode.action_repeat)

    @property
    def settings(self) -> dict[str, Any]:
        return self.episode._asdict() | self.source.settings

    @property
    def rebuildable(self) -> bool:
        return self.source.named_by(self.name)

    @property
    def built_in(self) -> bool:
        return self.source.shipped_as(self.name)

    def replace(self, **settings: Any) -> "PhysicsEnv":
        if any(isinstance(value, jax.core.Tracer) for value in settings.values()):
            raise JaxpgError(f"The parameters of {self.name} are built into its model, so they cannot be traced.")
        changes = checked_changes(self, settings, ["episode_length", "action_repeat"])
        source = self.source.given(changes)
        env = self if source == self.source else PhysicsEnv.of(self.name, source, self.packages)
        own = {key: x for key, x in (self.episode._asdict() | changes).items() if key in Episode._fields}
        own = {key: x for key, x in own.items() if key not in source.defaults}  # the source sees to the others
        return dataclasses.replace(env, episode=env.episode._replace(**own))


def _widened(value: Any, like: Array) -> Array:
    """In the type of `like` where nothing is lost by it, as when `done` is a flag after a step and a float before."""
    return value if jnp.result_type(value) == like.dtype else jnp.asarray(value, jnp.result_type(value, like.dtype))
