"""Scoring a greedy policy."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxpg.algorithms.base import Algorithm, State
from jaxpg.algorithms.policy import Policy
from jaxpg.envs import vector
from jaxpg.envs.protocol import Env

LONGEST_EPISODE = 100_000
"""An episode that outlasts both this and its declared time limit is cut, so that evaluation cannot hang."""


def evaluate(algo: Algorithm, env: Env, state: State, key: Array, episodes: int = 128) -> Array:
    """The raw return of the greedy policy on each of `episodes` fresh episodes. Pure.

    Each episode has an environment to itself and runs to its end. Taking the first to finish would favour short ones.
    """
    return episode_returns(algo.policy(env, state), env, key, episodes)


def episode_returns(policy: Policy, env: Env, key: Array, episodes: int) -> Array:
    reset_key, step_key = jax.random.split(key)

    def unfinished(carry: Any) -> Array:
        time, running, *_ = carry
        return running.any() & ((time < env.time_limit) | (time < LONGEST_EPISODE))

    def advance(carry: Any) -> Any:
        time, running, memory, obs, env_state, returns = carry
        memory, action = policy.act(memory, obs)
        step = vector.step(env, jax.random.split(jax.random.fold_in(step_key, time), episodes), env_state, action)
        returns += jnp.where(running, step.reward, 0.0)
        return time + 1, running & ~(step.terminated | step.truncated), memory, step.obs, step.state, returns

    start = policy.initial_state(episodes), *vector.reset(env, jax.random.split(reset_key, episodes))
    return lax.while_loop(unfinished, advance, (0, jnp.ones(episodes, bool), *start, jnp.zeros(episodes)))[-1]
