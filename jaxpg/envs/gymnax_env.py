"""The adapter for gymnax environments, built in or a user's own."""

import contextlib
import dataclasses
import functools
import math
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxpg.envs.lazy_imports import deferred
from jaxpg.envs.protocol import Env, Step
from jaxpg.envs.source import Source, build, checked_changes
from jaxpg.envs.spaces import Box, Discrete, Observations
from jaxpg.errors import JaxpgError
from jaxpg.names import match

with deferred("matplotlib.pyplot", "seaborn"):  # gymnax needs them only to draw
    import gymnax
    from gymnax.environments import spaces
    from gymnax.environments.environment import Environment

_LIMIT = "max_steps_in_episode"
# The time limit is part of these tasks, so nothing follows it and there is no value to bootstrap from.
_FINITE_HORIZON = {
    "BernoulliBandit-misc",
    "DiscountingChain-bsuite",
    "GaussianBandit-misc",
    "MetaMaze-misc",
    "PointRobot-misc",
}


def names() -> list[str]:
    """The registered environments, less the one that downloads data."""
    return [name for name in gymnax.registered_envs if name != "MNISTBandit-bsuite"]


def registered(name: str) -> "GymnaxEnv":
    if name.lower() == "mnistbandit-bsuite":
        raise JaxpgError("MNISTBandit-bsuite downloads data, which jaxpg never does. Pass it to train() as an object.")
    name = match("environment", name, names())
    return GymnaxEnv.of(name, Source(gymnax.registration._registry[name]))


@functools.lru_cache(maxsize=256)
def _build(source: Source) -> tuple[Any, Any]:
    """The environment and its parameters."""
    built = build(source)
    with jax.ensure_compile_time_eval():
        return built if isinstance(built, tuple) else (built, built.default_params)


@jax.tree_util.register_pytree_node_class
class GymnaxEnv(Env):
    def __init__(self, name: str, source: Source, params: Any) -> None:
        self.name, self._source, self.params = name, source, params

    @classmethod
    def of(cls, name: str, source: Source, params: Any = None) -> "GymnaxEnv":
        return cls(name, source, _typed_as_declared(_build(source)[1] if params is None else params))

    @property
    def gymnax(self) -> Any:
        return _build(self._source)[0]

    def tree_flatten(self) -> tuple[list[Any], Any]:
        data, static, structure = self._flat
        return data, (self.name, self._source, structure, static)

    @functools.cached_property
    def _flat(self) -> tuple[list[Any], tuple[tuple[Any, ...], ...], Any]:
        """Python integers, flags and the time limit stay static: they may be shapes."""
        leaves, structure = jax.tree.flatten_with_path(self.params)
        fixed = [isinstance(x, int | str) or jax.tree_util.keystr(path) == f".{_LIMIT}" for path, x in leaves]
        static = tuple((x,) if is_fixed else () for (_, x), is_fixed in zip(leaves, fixed, strict=True))
        return [x for (_, x), is_fixed in zip(leaves, fixed, strict=True) if not is_fixed], static, structure

    @classmethod
    def tree_unflatten(cls, aux: Any, data: Any) -> "GymnaxEnv":
        name, source, structure, static = aux
        remaining = iter(data)
        env = cls(name, source, structure.unflatten([fixed[0] if fixed else next(remaining) for fixed in static]))
        env._flat = list(data), static, structure  # data stays data, even an integer such as vmap's in_axes
        return env

    def reset(self, key: Array) -> tuple[Any, Any]:
        if not self.resets_itself:
            return self._unpacked("reset_env", self.gymnax.reset_env(key, self.params), "obs, state")
        return self._unpacked("reset", self.gymnax.reset(key, self.params), "obs, state")

    def step(self, key: Array, state: Any, action: Array) -> Step:
        reset_obs = None
        if not self.resets_itself:
            result = self.gymnax.step_env(key, state, action, self.params)
            values = self._unpacked("step_env", result, "obs, state, reward, terminated, info")
            obs, state, reward, terminated, _ = values
            truncated = self.gymnax.is_truncated(state, self.params)
        else:
            result = self.gymnax.step(key, state, action, self.params)
            values = self._unpacked("step", result, "obs, state, reward, terminated, truncated, info")
            reset_obs, state, reward, terminated, truncated, info = values
            if "final_observation" not in info:
                raise JaxpgError(f'{self.name}.step must give the true next observation as info["final_observation"].')
            obs = info["final_observation"]
        terminated, truncated = self.scalar("terminated", terminated, bool), self.scalar("truncated", truncated, bool)
        if getattr(self.gymnax, "name", None) in _FINITE_HORIZON:
            terminated |= truncated
        return Step(obs, state, self.scalar("reward", reward, jnp.float32), terminated, truncated, reset_obs)

    def _unpacked(self, method: str, result: Any, expected: str) -> Any:
        count = len(result) if isinstance(result, tuple | list) else 1
        if count != len(expected.split()):
            old = " That is gymnax's old interface: split done in two, or write only step_env." * (count == 5)
            raise JaxpgError(f"{self.name}.{method} must return ({expected}), and returns {count} values.{old}")
        return result

    @property
    def resets_itself(self) -> bool:  # type: ignore[override]
        """Only where `step` and `reset` are gymnax's own can we skip the reset that each `step` computes."""
        cls = type(self.gymnax)
        return not all(
            getattr(cls, method, None) is getattr(Environment, method) and method not in vars(self.gymnax)
            for method in ("step", "reset")
        )

    @property
    def actions(self) -> Discrete | Box:
        with jax.ensure_compile_time_eval():
            space = self.gymnax.action_space(self.params)
        if isinstance(space, spaces.Discrete):
            return Discrete(int(space.n))
        if isinstance(space, spaces.Box):
            low, high = (jnp.broadcast_to(jnp.asarray(x, jnp.float32), space.shape) for x in (space.low, space.high))
            return Box(low, high)
        raise JaxpgError(f"{self.name} has a {type(space).__name__} action space; jaxpg needs Discrete or Box.")

    @functools.cached_property
    def observations(self) -> Observations:  # type: ignore[override]
        """Shapes come from a real reset, because declared spaces can be wrong."""
        categories = []

        def first_obs() -> Any:
            with contextlib.suppress(NotImplementedError):
                categories.extend(jax.tree.leaves(_categories(self.gymnax.observation_space(self.params))))
            return self.reset(jax.random.key(0))[0]

        return Observations.of(jax.eval_shape(first_obs), tuple(categories))

    @property
    def time_limit(self) -> int:
        return math.ceil(min(getattr(self.params, _LIMIT, 0), 2**31 - 1))

    @property
    def settings(self) -> dict[str, Any]:
        return _fields(self.params) | self._source.settings

    @property
    def rebuildable(self) -> bool:
        return self._source.named_by(self.name)

    @functools.cached_property
    def built_in(self) -> bool:
        return self._source.shipped_as(self.name)

    def replace(self, **settings: Any) -> "GymnaxEnv":
        changes = checked_changes(self, settings, [_LIMIT])
        source, params = self._source.given(changes), self.params
        if source != self._source:  # default parameters may follow from the arguments; keep only those that were set
            old = _fields(_build(self._source)[1])
            changes = {k: v for k, v in _fields(params).items() if not _equal(v, old[k])} | changes
            params = _typed_as_declared(_build(source)[1])
        changes = {key: value for key, value in changes.items() if key in _fields(params)}
        return GymnaxEnv(self.name, source, dataclasses.replace(params, **changes) if changes else params)

    def draw(self, states: list[Any], returns: list[float], gif: Path) -> None:
        from jaxpg.envs.gymnax_drawing import draw

        draw(self.name, self.gymnax, self.params, states, returns, gif)

    def __repr__(self) -> str:
        return f"GymnaxEnv({self.name!r}, {self.params})"


def _fields(params: Any) -> dict[str, Any]:
    fields = dataclasses.fields(params) if dataclasses.is_dataclass(params) else ()
    return {field.name: getattr(params, field.name) for field in fields}


def _equal(a: Any, b: Any) -> bool:
    return a is b or (not isinstance(a, jax.core.Tracer) and np.array_equal(a, b))


def _typed_as_declared(params: Any) -> Any:
    """Make `g: float = 10` a float, so that it is data and takes fractions, and the time limit a Python number."""
    values = _fields(params)
    declared = {field.name: field.type for field in dataclasses.fields(params)} if values else {}
    changes: dict[str, Any] = {
        n: float(x) for n, x in values.items() if type(x) is int and declared[n] in (float, "float")
    }
    if hasattr(values.get(_LIMIT), "item"):
        changes[_LIMIT] = values[_LIMIT].item()
    return dataclasses.replace(params, **changes) if changes else params


def _categories(space: Any) -> Any:
    """A tree like the observation's, with the number of categories of each array, or 0."""
    if isinstance(space, spaces.Dict):
        return {key: _categories(part) for key, part in space.spaces.items()}
    if isinstance(space, spaces.Tuple):
        return [_categories(part) for part in space.spaces]
    return int(space.n) if isinstance(space, spaces.Discrete) else 0
