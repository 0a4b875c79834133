import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import KEY, SMALL, roll
from numpy.testing import assert_allclose, assert_array_equal

import jaxpg
from jaxpg.core import tuning
from jaxpg.envs import vector
from jaxpg.envs.registry import env_names
from jaxpg.envs.spaces import Box, Observations


@pytest.mark.parametrize("name", env_names())
def test_every_environment_traces_through_an_update_with_a_stable_state(name):
    algo, env = jaxpg.PPO(num_envs=2, num_steps=4, hidden=[8]), jaxpg.make_env(name)
    state = jax.eval_shape(lambda env: algo.init(env, KEY), env)
    after, _ = jax.eval_shape(algo.update, env, state)
    assert after == state
    assert env.built_in
    assert jax.eval_shape(lambda env, state: jaxpg.evaluate(algo, env, state, KEY, 3), env, state).shape == (3,)


@pytest.mark.parametrize("name", ["CartPole-v1", "Pendulum-v1", "DeepSea-bsuite"])
def test_steps_match_gymnax_s_own(name):
    env = jaxpg.make_env(name)
    steps = roll(env, 8, action=1)[1]
    state = jax.tree.map(lambda x: x[0], vector.start(env, KEY, 1).state)
    for t in range(8):
        action = env.actions.to_env(steps.action[t])[0]
        _, state, reward, terminated, _, info = env.gymnax.step(KEY, state, action, env.params)
        assert_allclose(steps.next_obs[t, 0], info["final_observation"].ravel(), atol=1e-5)
        assert_allclose(steps.reward[t, 0], reward, atol=1e-5)
        assert steps.terminated[t, 0] == terminated


@pytest.mark.quick
def test_a_hundred_episodes_have_a_hundred_starts():
    steps = roll(jaxpg.make_env("toys:Match"), 100)[1]
    assert len(np.unique(steps.obs)) == 100


def test_skipping_resets_changes_no_start(monkeypatch):
    env = jaxpg.make_env("CartPole-v1")
    skipping = roll(env, 60, 5)[1]
    monkeypatch.setattr(tuning, "_CPU", dataclasses.replace(tuning._CPU, skip_resets=False))
    assert skipping.done.sum() > 20
    assert_allclose(roll(env, 60, 5)[1].obs, skipping.obs, atol=1e-6)


@pytest.mark.parametrize("wrapped", [False, True])
def test_final_observations_and_episode_accounts(wrapped):
    import toys
    from gymnax.wrappers import FlattenObservationWrapper

    env = jaxpg.make_env(FlattenObservationWrapper(toys.Clock()) if wrapped else toys.Clock, max_steps_in_episode=3)
    envs, steps, metrics = roll(env, 7, 2)
    assert steps.obs[:, 0, 0].tolist() == [0, 1, 2, 0, 1, 2, 0]
    assert steps.next_obs[:, 0, 0].tolist() == [1, 2, 3, 1, 2, 3, 1]
    assert not steps.terminated.any()
    assert metrics == {"episodes": 4, "train_return": 3, "episode_length": 3}
    assert envs.episode_return.tolist() == [1, 1]


@pytest.mark.parametrize(
    "name",
    ["DiscountingChain-bsuite", "BernoulliBandit-misc", "GaussianBandit-misc", "PointRobot-misc", "MetaMaze-misc"],
)
def test_finite_horizon_tasks_terminate_at_their_limit(name):
    steps = roll(jaxpg.make_env(name, max_steps_in_episode=3), 3)[1]
    assert steps.terminated[:, 0].tolist() == [False, False, True]


def test_box_actions_stretch_and_clip_in_each_dimension():
    box = Box(jnp.array([0, 100, -jnp.inf, 5]), jnp.array([1, 200, jnp.inf, jnp.inf]))
    actions = box.to_env(jnp.array([[0.0] * 4, [-3.0] * 4, [0.5] * 4]))
    assert actions.tolist() == [[0.5, 150, 0, 5], [0, 100, -3, 5], [0.75, 175, 0.5, 5.5]]


def test_indices_become_one_hot_also_inside_dictionaries():
    assert_array_equal(roll(jaxpg.make_env("FrozenLake-misc"), 1)[1].obs[0, 0], np.eye(16)[0])
    obs = roll(jaxpg.make_env("toys:Structured"), 3)[1].obs[:, 0]
    assert_array_equal(obs[:, :6], np.eye(6)[:3])
    assert obs.shape == (3, 8)


def test_float_parameters_are_data_and_the_rest_is_shape():
    def structure(name, **settings):
        return jax.tree.structure(jaxpg.make_env(name, **settings))

    assert structure("Pendulum-v1") == structure("pendulum-V1", g=3)
    assert structure("toys:Match") == structure("toys:Match", action_scale=0.5)
    assert structure("Pendulum-v1") != structure("Pendulum-v1", max_steps_in_episode=7)
    assert jax.vmap(lambda t: jaxpg.make_env("Pendulum-v1", max_torque=t).actions.high)(jnp.ones(2)).shape == (2, 1)


def test_constructor_arguments_are_settings_and_defaults_follow_them():
    env = jaxpg.make_env("DeepSea-bsuite", unscaled_move_cost=0.5).replace(size=12)
    assert env.observations.size == 144
    assert (env.settings["max_steps_in_episode"], env.settings["unscaled_move_cost"]) == (12, 0.5)


def test_plotting_libraries_load_only_to_draw(python):
    code = """
import sys, jax, jaxpg
env = jaxpg.make_env("Pong-misc")
print("seaborn" in sys.modules, "matplotlib.pyplot" in sys.modules)
env.gymnax.render(env.reset(jax.random.key(0))[1], env.params)
import matplotlib.pyplot as plt
print(len(plt.get_fignums()))
"""
    assert python("-c", code, env={"MPLBACKEND": "agg"})[1].split() == ["False", "False", "1"]


def test_a_policy_refuses_a_dictionary_with_other_keys():
    observations = Observations.of({"angle": jnp.ones(2), "speed": jnp.ones(2)})
    assert observations.encode({"speed": jnp.zeros((1, 2)), "angle": jnp.ones((1, 2))}).tolist() == [[1, 1, 0, 0]]
    with pytest.raises(jaxpg.JaxpgError, match="keys angle, speed; got speed, theta"):
        observations.encode({"theta": jnp.ones((1, 2)), "speed": jnp.ones((1, 2))})


def half_wrapped():
    import toys
    from gymnax.wrappers.purerl import GymnaxWrapper

    class Doubled(GymnaxWrapper):
        def step(self, *args):
            obs, *rest = self._env.step(*args)
            return 2 * obs, *rest

    return Doubled(toys.Clock())


def faulty(**methods):
    import toys

    return type("Faulty", (toys.Constant,), methods)


def stepping(change):
    import toys

    return faulty(step_env=lambda self, *args: change(*toys.Constant.step_env(self, *args)))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: "toys:FiveValues", r"step must return \(obs, .*, truncated, info\).* 5 values. That is"),
        (lambda: stepping(lambda *values: values[:4]), "step_env must return .* returns 4 values"),
        (lambda: faulty(reset_env=lambda *_: jnp.ones(1)), r"reset_env must return \(obs, state\)"),
        (lambda: faulty(step=lambda *_: (0, 0, 0, 0, 0, {})), "final_observation"),
        (lambda: stepping(lambda o, *rest: (o[0], *rest)), r"observation is float32\[1\] after a .* float32\[\] "),
        (lambda: stepping(lambda o, s, *rest: (o, s.replace(time=1.5), *rest)), r"state.time is int32.* float32"),
        (lambda: stepping(lambda o, s, r, *rest: (o, s, jnp.ones(2), *rest)), r"one number as reward; got shape \(2,"),
        (half_wrapped, "A wrapper that changes one must change both"),
        (lambda: faulty(reset_env=lambda *_: (jnp.ones(1), object())), "must be a pytree of arrays"),
        (lambda: faulty(transition=lambda self, s, *_: (1.0 if s.x > 0 else 0.0, False)), "TracerBoolConversion"),
        (lambda: faulty(observe_state=lambda self, s, _: jnp.array([1, s.x**0.5])), r"NaN .* 1\d\d of 256 .* entry 1 "),
    ],
)  # fmt: skip
def test_a_faulty_environment_is_explained_before_anything_is_stored(make, message, tmp_path):
    with pytest.raises(jaxpg.JaxpgError, match=message):
        jaxpg.train("ppo", make(), out=tmp_path / "out", **SMALL)
    assert not (tmp_path / "out").exists()
