"""Brax and MuJoCo Playground, on the real packages."""

import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import KEY, SMALL, roll
from numpy.testing import assert_allclose

import jaxpg
from jaxpg.envs import vector
from jaxpg.envs.source import build


@pytest.fixture(scope="module")
def slider():
    from brax import envs

    class Slider(envs.Env):
        """Moves by `speed` at each step from a random start, is paid its position, and blows up past `edge`."""

        observation_size, action_size, backend = None, 1, "none"

        def __init__(self, speed=1.0, edge=100.0):
            self.speed, self.edge = speed, edge

        def at(self, x):
            obs = {"state": x[None], "privileged": jnp.full(2, -x)}
            return envs.State(x, obs, x, jnp.isnan(x).astype(float), {"speed": jnp.zeros(())})

        def reset(self, rng):
            return self.at(jax.random.uniform(rng))

        def step(self, state, action):
            x = state.pipeline_state + self.speed
            state.metrics["speed"] = self.speed  # as Brax's own environments do
            return self.at(jnp.where(x > self.edge, jnp.nan, x))

    return Slider


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "settings"), [("brax/inverted_pendulum", {"backend": "spring"}), ("playground/CartpoleBalance", {})]
)
def test_episodes_start_afresh_and_end_with_the_suite_s_own_observation(name, settings):
    env = jaxpg.make_env(name.upper(), episode_length=2, **settings)
    steps = roll(env, 200, action=0.01)[1]
    assert len(np.unique(steps.obs[::2], axis=0)) == 100
    assert steps.truncated[:, 0].tolist() == [False, True] * 100
    assert not steps.terminated.any()
    raw, key = build(env.source), jax.random.key_data(jax.random.split(KEY, 1)[0])
    step = jax.jit(raw.step)
    last = step(step(jax.jit(raw.reset)(key), jnp.full(1, 0.01)), jnp.full(1, 0.01))
    assert_allclose([*steps.next_obs[1, 0], steps.reward[1, 0]], [*last.obs, last.reward], atol=1e-4)


def test_starts_are_fresh_across_rollouts_and_drawn_only_when_needed(slider):
    env, actions = jaxpg.make_env(slider, episode_length=3), jnp.zeros((1, 4, 1))

    def one(envs, _):
        envs, steps, _ = vector.rollout(env, envs, lambda o, m, a: (a, m, None), actions, KEY)
        return envs, steps.obs[0, :, 2]

    envs, seen = jax.lax.scan(one, vector.start(env, KEY, 4), length=75)
    assert len(np.unique(seen[::3])) == 100
    assert envs.spares.number.tolist() == [25] * 4


def test_a_repeated_action_sums_rewards_and_a_blow_up_ends_the_episode_cleanly(slider):
    steps = roll(jaxpg.make_env(slider, action_repeat=2, episode_length=4, obs_key="state"), 2)[1]
    start = steps.obs[0, 0, 0]
    assert_allclose(steps.reward[:, 0], [2 * start + 3, 2 * start + 7], rtol=1e-6)
    assert steps.truncated[:, 0].tolist() == [False, True]
    steps = roll(jaxpg.make_env(slider, edge=2), 2)[1]
    assert (steps.terminated[:, 0].tolist(), steps.reward[1, 0]) == ([False, True], 0)
    assert np.isfinite(steps.next_obs).all()


def test_a_user_s_brax_environment_trains_on_dictionaries(slider):
    results = jaxpg.train("sac", slider, learning_starts=0, quiet=True, **SMALL | {"env.episode_length": 4})
    assert 10 < results.runs["eval_return"].item() < 14
    assert results.policy()({"state": np.ones((3, 1)), "privileged": np.ones((3, 2))}).shape == (3, 1)
    assert results.origins[0]["versions"]["mujoco"].startswith("3.")


def test_a_privileged_state_is_hidden_unless_it_is_asked_for(slider):
    class Robot(slider):
        def at(self, x):
            return super().at(x).replace(obs={"state": jnp.zeros(3), "privileged_state": jnp.zeros(5)})

    assert [jaxpg.make_env(Robot, **given).observations.size for given in ({}, {"obs_key": "all"})] == [3, 8]


def test_a_team_of_devices_can_divide_mjx_states_with_their_empty_arrays():
    algo, env = jaxpg.PPO(), jaxpg.make_env("playground/CartpoleBalance")
    loop = jaxpg.parallel(lambda key: algo.update(env, algo.init(env, key))[0].envs.state, algo)
    assert loop.eval_shape(KEY[None]).physics.data.act.shape == (1, 16, 0)


def test_whole_numbers_in_a_reset_truncate_nothing_and_own_arguments_apply_once(slider):
    class Sloppy(slider):
        def __init__(self, counter=0.0, action_repeat=3, episode_length=7):
            super().__init__(speed=0.1 * action_repeat)
            self.counter = counter

        def reset(self, rng):
            return self.at(jnp.zeros(())).replace(reward=0, done=0, metrics={"speed": self.counter})

        def step(self, state, action):
            return super().step(state, action).replace(metrics={"speed": 0.5})

    env = jaxpg.make_env(Sloppy, action_repeat=2)
    assert (env.time_limit, env.settings["action_repeat"], env.replace(episode_length=4).time_limit) == (7, 2, 4)
    assert_allclose(roll(env, 2)[1].reward[:, 0], [0.2, 0.4])
    with pytest.raises(jaxpg.JaxpgError, match=r"metrics\['speed'\] is int32.* float32"):
        jaxpg.train("ppo", Sloppy(counter=0))


def test_playground_s_configuration_is_its_settings():
    env = jaxpg.make_env("playground/CartpoleBalance", ctrl_dt=0.02, **{"vision_config.cam_res": [8, 8]})
    assert (build(env.source).n_substeps, env.settings["impl"], env.time_limit) == (2, "jax", 1000)
    assert jax.tree.structure(env) == jax.tree.structure(env.replace())
    own = jaxpg.make_env(type(build(env.source)), swing_up=True, sparse=False, episode_length=9, action_repeat=2)
    assert (build(own.source).mjx_model.impl.value, own.time_limit) == ("jax", 5)
    assert jaxpg.make_env("brax/hopper", healthy_z_range=[0.5, "inf"]).settings["healthy_z_range"] == (0.5, np.inf)


def test_mistakes_are_named(slider, monkeypatch):
    from brax.envs.wrappers import training

    for env, settings, message in [
        ("brax/hoper", {}, "Did you mean 'brax/hopper'"),
        ("playgrond/CartpoleBalance", {}, "Did you mean 'playground'"),
        ("brax/hopper", {"backend": "sprung"}, "backend should be in"),
        ("brax/hopper", {"episode_length": 0}, "at least 1"),
        (training.wrap(slider()), {}, "wrapped in AutoResetWrapper. Pass the raw environment"),
    ]:
        with pytest.raises(jaxpg.JaxpgError, match=message):
            jaxpg.make_env(env, **settings)
    monkeypatch.setitem(sys.modules, "mujoco_playground", None)
    with pytest.raises(jaxpg.JaxpgError, match="pip install playground 'mujoco<4' 'mujoco-mjx<4'"):
        jaxpg.make_env("playground/CartpoleBalance")


def test_a_task_that_a_user_registers_is_not_built_in(monkeypatch):
    from jaxpg.envs.physics_suites import sources

    assert all(source.shipped_as(name) for suite in ("brax", "playground") for name, source in sources(suite).items())
    from mujoco_playground import locomotion

    monkeypatch.setitem(locomotion._envs, "Own", type("Own", (), {}))
    assert not sources("playground")["playground/Own"].shipped_as("playground/Own")
