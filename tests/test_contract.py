"""What every algorithm must do."""

import jax
import jax.numpy as jnp
import pytest
from numpy.testing import assert_allclose

import jaxpg
from jaxpg.algorithms.registry import ALGORITHMS

KEY = jax.random.key(0)
each_algorithm = pytest.mark.parametrize("name", ALGORITHMS)


def run(algo, env, key, updates):
    return jax.lax.scan(lambda state, _: algo.update(env, state), algo.init(env, key), length=updates)


@each_algorithm
def test_a_jitted_update_traces_once(name):
    traces = []

    @jax.jit
    def update(algo, env, state):
        traces.append(None)
        return algo.update(env, state)[0]

    algo = ALGORITHMS[name](hidden=[8])
    state = jax.jit(algo.init)(jaxpg.make_env("Pendulum-v1"), KEY)
    for lr in (1e-3, 1e-3, 1e-2):
        state = update(algo.replace(lr=lr), jaxpg.make_env("Pendulum-v1", g=lr), state)
        state = jax.device_get(state._replace(key=None))._replace(key=state.key)  # as a restore gives it
    assert (len(traces), state.updates) == (1, 3)


@each_algorithm
def test_a_constant_reward_under_a_time_limit_is_worth_10(name):
    algo = ALGORITHMS[name](gamma=0.9, normalize_reward=False, ent_coef=0, hidden=[8], critic_lr=0.03)
    state, _ = jax.jit(run, static_argnums=3)(algo, jaxpg.make_env("toys:Constant"), KEY, 60)
    assert_allclose(algo.critic().apply(state.critic.params, state.scaling.obs(jnp.ones((1, 1)))), 10, atol=0.1)


@each_algorithm
@pytest.mark.parametrize("box", [False, True])
def test_the_defaults_solve_a_toy_task_at_any_scale(name, box):
    def score(scale):
        algo = ALGORITHMS[name](total_timesteps=50_000)
        env = jaxpg.make_env("toys:Match", box=box, reward=scale, obs_scale=1 / scale, action_scale=scale)
        return jaxpg.evaluate(algo, env, run(algo, env, KEY, algo.num_updates)[0], KEY, 512).mean() / scale

    assert jax.jit(jax.vmap(score))(jnp.array([1e-4, 1, 1e4])).min() > 0.95
