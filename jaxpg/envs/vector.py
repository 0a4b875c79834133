"""Many environments at once, with automatic resets and episode accounting."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxpg.core import team
from jaxpg.core.returns import episode_sums
from jaxpg.core.tuning import tuning
from jaxpg.envs.protocol import Env, Step


class Envs(NamedTuple):
    """A batch of environments between two rollouts."""

    obs: Array
    state: Any
    episode_return: Array
    episode_length: Array
    memory: Any = None
    """The actor's, if it has one: arrays of [environment, ...], which are zero at the start of an episode."""
    spares: "_Spares | None" = None
    """Kept from one rollout to the next only where a reset is dear."""


class Rollout(NamedTuple):
    """Arrays of [time, environment, ...]. Observations are encoded but not normalised, and rewards are raw."""

    obs: Array
    action: Array
    reward: Array
    terminated: Array
    truncated: Array
    next_obs: Any
    """The true successor, also where an episode ended."""
    extras: Any
    """Whatever the actor returned beside its action."""
    interrupted: Any = None
    """Where the caller, not the environment, truncated an episode."""
    memory: Any = None
    next_memory: Any = None
    """What belongs with `obs`, and with `next_obs`."""

    @property
    def done(self) -> Array:
        return self.terminated | self.truncated


def reset(env: Env, keys: Array) -> tuple[Array, Any]:
    """Encoded first observations and states, in the dtypes that `step` keeps."""
    obs, state = jax.vmap(env.reset)(keys)
    return env.observations.encode(obs), jax.tree.map(lambda x: x.astype(x.dtype), state)  # no weak types


def step(env: Env, keys: Array, state: Any, action: Array) -> Step:
    """One step of a batch, with encoded observations and no reset."""
    result = jax.vmap(env.step)(keys, state, action)
    return result._replace(
        obs=env.observations.encode(result.obs),
        reset_obs=None if result.reset_obs is None else env.observations.encode(result.reset_obs),
    )


def start(env: Env, key: Array, num_envs: int, memory: Any = None) -> Envs:
    now = reset(env, jax.random.split(key, num_envs))
    spares = _Spares.none_yet(now, jax.random.fold_in(key, num_envs)) if env.dear_reset else None
    return Envs(*now, jnp.zeros(num_envs), jnp.zeros(num_envs), memory, spares)


def rollout(
    env: Env,
    envs: Envs,
    act: Callable[[Array, Any, Any], tuple[Array, Any, Any]],
    noise: Any,
    key: Array,
    digest: Callable[[Rollout], Rollout] = lambda steps: steps,
    interrupt: Array | None = None,
) -> tuple[Envs, Rollout, dict[str, Array]]:
    """Step once for each entry of `noise`, [time, environment, ...].

    `act(obs, memory, noise[t])` gives the action, the next memory, and any extras. A team divides the environments.
    `digest` is work on each environment's steps that it can divide likewise, and may drop what the members need not
    exchange. Episodes are cut where `interrupt` is set, and left out of the metrics.
    """
    step_key, reset_key = jax.random.split(key)
    keys = jax.random.split(step_key, jax.tree.leaves(noise)[0].shape[:2])

    def run(carry: _Carry, inputs: Any) -> tuple[_Carry, Rollout]:
        carry, steps = lax.scan(functools.partial(_advance, env, act), carry, inputs)
        return carry if env.dear_reset else carry._replace(spares=None), digest(steps)

    now = envs.obs, envs.state
    carry = _Carry(now, envs.memory, envs.spares or _Spares.none_yet(now, reset_key))
    (now, memory, spares), steps = team.map_envs(run, carry, (noise, keys, interrupt))
    returns, open_returns = episode_sums(steps.reward, steps.done, envs.episode_return)
    lengths, open_lengths = episode_sums(jnp.ones_like(steps.reward), steps.done, envs.episode_length)
    whole = steps.done if interrupt is None else steps.done & ~steps.interrupted
    metrics = {  # the means are NaN when no episode has ended
        "episodes": whole.sum(dtype=jnp.float32),
        "train_return": returns.mean(where=whole),
        "episode_length": lengths.mean(where=whole),
    }
    return Envs(*now, open_returns, open_lengths, memory, spares), steps, metrics  # type: ignore[call-arg]


class _Spares(NamedTuple):
    """A start for each environment's next episode. All are redrawn only when one environment needs a second."""

    start: Any
    used: Array
    key_data: Array
    number: Array
    """Which of the environment's starts it is. That picks the key, whenever it was drawn."""

    @classmethod
    def none_yet(cls, like: tuple[Array, Any], key: Array) -> Self:
        n = len(like[0])
        keys = jax.random.key_data(jax.random.split(key, n))
        return cls(jax.tree.map(jnp.zeros_like, like), jnp.ones(n, bool), keys, jnp.zeros(n, jnp.uint32))


class _Carry(NamedTuple):
    now: tuple[Array, Any]
    """Observations and states."""
    memory: Any
    spares: Any


def _restart(env: Env, spares: _Spares, done: Array, now: Any) -> tuple[_Spares, Any]:
    def redraw(spares: _Spares) -> _Spares:
        number = spares.number + spares.used
        keys = jax.vmap(jax.random.fold_in)(jax.random.wrap_key_data(spares.key_data), number)
        return _Spares(reset(env, keys), jnp.zeros_like(done), spares.key_data, number)

    if tuning().skip_resets or env.dear_reset:  # a loop, because under vmap a `cond` would take both branches
        spares = lax.while_loop(lambda spares: jnp.any(done & spares.used), redraw, spares)
    else:
        spares = redraw(spares)
    now = jax.tree.map(lambda start, x: jax.vmap(jnp.where)(done, start, x), spares.start, now)
    return spares._replace(used=spares.used | done), now


def _advance(env: Env, act: Callable[..., Any], carry: _Carry, inputs: Any) -> tuple[_Carry, Rollout]:
    ((obs, state), memory, spares), (noise, keys, interrupt) = carry, inputs
    action, next_memory, extras = act(obs, memory, noise)
    result = step(env, keys, state, env.actions.to_env(action))
    truncated, done = result.truncated, result.terminated | result.truncated
    if interrupt is not None:
        interrupt &= ~done
        truncated, done = truncated | interrupt, done | interrupt
    now = result.reset_obs, result.state
    if result.reset_obs is None:
        spares, now = _restart(env, spares, done, (result.obs, result.state))
    elif interrupt is not None:
        spares, now = _restart(env, spares, interrupt, now)
    outcome = result.reward, result.terminated, truncated, result.obs
    kept = jax.tree.map(lambda x: jnp.where(done[:, None], 0.0, x), next_memory)
    return _Carry(now, kept, spares), Rollout(obs, action, *outcome, extras, interrupt, memory, next_memory)
