"""Many environments at once, with automatic resets and episode accounting."""

from collections.abc import Callable
from typing import Any, NamedTuple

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


def start(env: Env, key: Array, num_envs: int) -> Envs:
    return Envs(*reset(env, jax.random.split(key, num_envs)), jnp.zeros(num_envs), jnp.zeros(num_envs))


def rollout(
    env: Env,
    envs: Envs,
    act: Callable[[Array, Any], tuple[Array, Any]],
    noise: Any,
    key: Array,
    digest: Callable[[Rollout], Rollout] = lambda steps: steps,
    interrupt: Array | None = None,
) -> tuple[Envs, Rollout, dict[str, Array]]:
    """Step once for each entry of `noise` ([time, environment, ...]), choosing by `act(obs, noise[t])`.

    A team divides the environments. `digest` is work on each environment's steps that it can divide likewise, and may
    drop what the members need not exchange. Episodes are cut where `interrupt` is set, and left out of the metrics.
    """
    step_key, reset_key = jax.random.split(key)
    num_steps, num_envs = jax.tree.leaves(noise)[0].shape[:2]
    keys = jax.random.split(step_key, (num_steps, num_envs))

    def run(now: Any, inputs: Any) -> tuple[Any, Rollout]:
        now, steps = _scan(env, act, now[0], now[1], inputs)
        return now, digest(steps)

    now = (envs.obs, envs.state), jax.random.split(reset_key, num_envs)
    (obs, state), steps = team.map_envs(run, now, (noise, keys, interrupt))
    returns, open_returns = episode_sums(steps.reward, steps.done, envs.episode_return)
    lengths, open_lengths = episode_sums(jnp.ones_like(steps.reward), steps.done, envs.episode_length)
    whole = steps.done if interrupt is None else steps.done & ~steps.interrupted
    metrics = {  # the means are NaN when no episode has ended
        "episodes": whole.sum(dtype=jnp.float32),
        "train_return": returns.mean(where=whole),
        "episode_length": lengths.mean(where=whole),
    }
    return Envs(obs, state, open_returns, open_lengths), steps, metrics


class _Spares(NamedTuple):
    """A start for each environment's next episode. All are redrawn only when one environment needs a second."""

    start: Any
    used: Array
    number: Array
    """Which of the environment's starts in this rollout it is. That picks the key, whenever it was drawn."""


def _restart(env: Env, keys: Array, spares: _Spares, done: Array, now: Any) -> tuple[_Spares, Any]:
    def redraw(spares: _Spares) -> _Spares:
        number = spares.number + spares.used
        return _Spares(reset(env, jax.vmap(jax.random.fold_in)(keys, number)), jnp.zeros_like(done), number)

    if tuning().skip_resets:  # a loop, because under vmap a `cond` would take both branches
        spares = lax.while_loop(lambda spares: jnp.any(done & spares.used), redraw, spares)
    else:
        spares = redraw(spares)
    now = jax.tree.map(lambda start, x: jax.vmap(jnp.where)(done, start, x), spares.start, now)
    return spares._replace(used=spares.used | done), now


def _scan(env: Env, act: Callable[..., Any], now: Any, reset_keys: Array, inputs: Any) -> tuple[Any, Rollout]:
    def advance(carry: Any, inputs: Any) -> tuple[Any, Rollout]:
        (spares, (obs, state)), (noise, keys, interrupt) = carry, inputs
        action, extras = act(obs, noise)
        result = step(env, keys, state, env.actions.to_env(action))
        truncated, done = result.truncated, result.terminated | result.truncated
        if interrupt is not None:
            interrupt &= ~done
            truncated, done = truncated | interrupt, done | interrupt
        if result.reset_obs is None:
            carry = _restart(env, reset_keys, spares, done, (result.obs, result.state))
        elif interrupt is not None:
            carry = _restart(env, reset_keys, spares, interrupt, (result.reset_obs, result.state))
        else:
            carry = spares, (result.reset_obs, result.state)
        return carry, Rollout(obs, action, result.reward, result.terminated, truncated, result.obs, extras, interrupt)

    spares = _Spares(now, jnp.ones(len(reset_keys), bool), jnp.zeros(len(reset_keys), jnp.uint32))
    (_, now), steps = lax.scan(advance, (spares, now), inputs)
    return now, steps
