"""What every algorithm must do."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import KEY, assert_close, grid_runs, run
from numpy.testing import assert_allclose

import jaxpg
from jaxpg.algorithms.base import Bootstrapping
from jaxpg.algorithms.off_policy import OffPolicy
from jaxpg.algorithms.registry import ALGORITHMS, presets
from jaxpg.core.tuning import untuned
from jaxpg.settings import settings_of

each_algorithm = pytest.mark.parametrize("name", ALGORITHMS)
each_space = pytest.mark.parametrize(
    ("name", "box"),
    [(name, box) for name, cls in ALGORITHMS.items() for box in (False, True) if box or not issubclass(cls, OffPolicy)],
)
COMMON = {
    "train_return",
    "policy_loss",
    "value_loss",
    "actor_grad_norm",
    "critic_grad_norm",
    "reward_size",
    "target_size",
}
ON_POLICY = {"entropy", "explained_variance"}
OFF_POLICY = {"td_error", "q_value", "realized_return", "saturated_share"}
HEALTH = {
    "ppo": ON_POLICY | {"approx_kl", "clip_fraction", "ratio_max"},
    "ppo-kl": ON_POLICY | {"approx_kl", "kl", "kl_coefficient", "ratio_max"},
    "trpo": ON_POLICY | {"kl", "line_search_rejected", "cg_residual"},
    "ddpg": OFF_POLICY,
    "td3": OFF_POLICY,
    "sac": OFF_POLICY | {"entropy", "temperature"},
}


def make(name, **settings):
    """The algorithm with those of `settings` that it has."""
    cls = ALGORITHMS[name]
    return cls(**{key: value for key, value in settings.items() if key in settings_of(cls)})


def score(algo, env):
    return jaxpg.evaluate(algo, env, run(algo, env, algo.num_updates)[0], KEY, 512).mean()


@each_algorithm
def test_a_jitted_update_traces_once(name):
    traces = []

    @jax.jit
    def update(algo, env, state):
        traces.append(None)
        return algo.update(env, state)[0]

    algo, env = make(name, hidden=[8]), jaxpg.make_env("Pendulum-v1")
    state = jax.jit(algo.init)(env, KEY)
    for lr in (1e-3, 1e-3, 1e-2):
        state = update(algo.replace(lr=lr), jaxpg.make_env("Pendulum-v1", g=lr), state)
        state = jax.device_get(state._replace(key=None))._replace(key=state.key)  # as a restore gives it
    assert (len(traces), state.updates) == (1, 3)


@pytest.mark.parametrize(("name", "network"), [*((name, "mlp") for name in ALGORITHMS), ("sac", "cnn"), ("ppo", "gru")])
def test_an_update_lowers_for_accelerators_with_no_call_out_of_xla(name, network):
    algo, env = make(name, hidden=[8], network=network), jaxpg.make_env("toys:Spot", box=True)
    with untuned():
        traced = jax.jit(lambda *args: algo.update(*args)).trace(env, jax.eval_shape(algo.init, env, KEY))
    for platform in ("cuda", "tpu"):
        text = traced.lower(lowering_platforms=(platform,)).as_text()
        assert "stablehlo.dot_general" in text
        assert not re.findall(r"custom_call @(?!Sharding)\w+|callback|stablehlo\.(?:send|recv|infeed|outfeed)", text)


@pytest.mark.slow
@each_algorithm
def test_a_run_vmapped_over_every_float_agrees_with_a_lone_one(name):
    small = {"hidden": [8], "num_envs": 4, "num_steps": 8, "learning_starts": 40, "cg_iters": 3, "buffer_size": 100}
    options = {"critic_lr": 2e-3, "target_kl": 0.02, "max_grad_norm": 1, "noise_correlation": 0.5, "anneal_lr": True}
    algo, env = make(name, **small, **options), jaxpg.make_env("Pendulum-v1", max_steps_in_episode=6)
    stacked = jax.tree.map(lambda x: jnp.array([0.9 * x, x]), (algo, env))
    together = jax.vmap(lambda algo, env, key: run(algo, env, 3, key))(*stacked, jnp.stack([jax.random.key(1), KEY]))
    state, metrics = alone = run(algo, env, 3)
    assert_close(jax.tree.map(lambda x: x[1], together), alone)
    assert all(np.isfinite(metrics[metric]).any() for metric in COMMON | HEALTH.get(name, ON_POLICY))
    assert (np.abs(algo.policy(env, state)(np.ones((2, 3)))) <= 2).all()


@pytest.mark.parametrize("name", [name for name, cls in ALGORITHMS.items() if issubclass(cls, Bootstrapping)])
def test_a_constant_reward_under_a_time_limit_is_worth_10(name):
    plain = {"gamma": 0.9, "normalize_reward": False, "ent_coef": 0, "init_temperature": 0}
    quick = {"hidden": [8], "critic_lr": 0.03, "tau": 0.2, "learning_starts": 0, "num_envs": 8, "batch_size": 32}
    algo, env = make(name, **plain, **quick), jaxpg.make_env("toys:Constant", box=True)
    state, _ = run(algo, env, 1000)
    inputs = [state.scaling.obs(jnp.ones((1, 1)))]
    if name == "qac" or isinstance(algo, OffPolicy):
        inputs.append(algo.policy(env, state)(np.ones((1, 1))) / 2)
    for params in state.critic.params if isinstance(algo, OffPolicy) else [state.critic.params]:
        assert_allclose(algo.critic(env).apply(params, *inputs), 10, atol=0.2)


@pytest.mark.slow
@each_space
def test_the_defaults_solve_a_toy_task_at_any_scale(name, box):
    algo = make(name, total_timesteps=20_000 if issubclass(ALGORITHMS[name], OffPolicy) else 150_000)

    def scaled(scale):
        return score(algo, jaxpg.make_env("toys:Match", box=box, reward=scale, obs_scale=1 / scale, action_scale=scale))

    scales = jnp.array([1e-4, 1, 1e4])
    assert (jax.lax.map(scaled, scales) / scales).min() > 0.95


@pytest.mark.slow
@each_algorithm
def test_a_delayed_reward_is_taken_if_the_discount_makes_it_worthwhile(name):
    algo = make(name, total_timesteps=20_000 if issubclass(ALGORITHMS[name], OffPolicy) else 100_000, hidden=[32])
    env = jaxpg.make_env("toys:Delayed", box=isinstance(algo, OffPolicy))
    assert_allclose(
        jax.lax.map(lambda gamma: score(algo.replace(gamma=gamma), env), jnp.array([0.9, 0.05])), [1.5, 0], atol=0.1
    )


@each_algorithm
def test_thousands_of_environments_trace(name):
    algo, env = make(name, num_envs=16_384), jaxpg.make_env("Pendulum-v1")
    state = jax.eval_shape(algo.init, env, KEY)
    assert jax.eval_shape(algo.update, env, state)[0] == state


@pytest.mark.slow
def test_every_preset_is_valid():
    for name, by_env in presets().items():
        for env, preset in by_env.items():
            assert grid_runs(name, env)[0].config.settings.items() >= preset.items()
