import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import KEY, RAW, linear, run
from numpy.testing import assert_allclose

import jaxpg
from jaxpg.algorithms.learner import minibatches
from jaxpg.algorithms.on_policy import Batch
from jaxpg.core.distributions import Categorical


@pytest.mark.quick
@pytest.mark.parametrize(("bootstrap", "target"), [(True, 10.9), (False, 1.0)])
def test_a_time_limit_bootstraps_from_the_final_observation(bootstrap, target):
    algo = jaxpg.PPO(num_envs=2, num_steps=6, hidden=[], gamma=0.99, bootstrap_time_limit=bootstrap, **RAW)
    env = jaxpg.make_env("toys:Clock", max_steps_in_episode=2)

    def targets():
        state = algo.init(env, KEY)
        state = state._replace(critic=linear(state.critic, [3.5], 3))  # V(after reset) = 3 and V(final) = 10
        return algo.estimate(*algo.collect(env, state, KEY)[:2])[0].target.reshape(6, 2)

    assert_allclose(jax.jit(targets)()[1::2], target, rtol=1e-6)


def test_the_environment_gets_a_clipped_action_and_the_batch_the_drawn_one(monkeypatch):
    algo, env = jaxpg.PPO(num_envs=1, num_steps=4, hidden=[], init_std=1, **RAW), jaxpg.make_env("toys:Echo", box=True)
    state = jax.jit(algo.init)(env, KEY)
    state = state._replace(actor=linear(state.actor, [0], 0))
    monkeypatch.setattr(jax.random, "normal", lambda key, shape: jnp.full(shape, 3.0))
    state, steps, _ = jax.jit(algo.collect)(env, state, KEY)
    assert (steps.reward == 2).all()
    assert_allclose(algo.estimate(state, steps)[0].log_prob, -5.419, atol=1e-3)


@pytest.mark.parametrize("name", ["CartPole-v1", "Pendulum-v1"])
def test_the_first_minibatch_has_ratio_one_under_normalisation(name):
    _, metrics = run(jaxpg.PPO(update_epochs=1, num_minibatches=1), jaxpg.make_env(name), 5)
    assert_allclose(metrics["ratio_max"], 1, atol=1e-5)
    assert_allclose(metrics["approx_kl"], 0, atol=1e-7)


def test_the_clipped_loss_by_hand():
    old = jnp.log(jnp.array([0.25, 0.25, 1.0, 1.0]))  # ratios 2, 2, 0.5 and 0.5
    batch = Batch(None, jnp.zeros(4, int), None, old, jnp.array([1.0, -1, 1, -1]), None)
    loss, metrics = jaxpg.PPO().policy_loss(Categorical(jnp.zeros((4, 2))), batch)
    assert_allclose(loss, -(1.2 - 2 + 0.5 - 0.8) / 4, rtol=1e-6)
    assert_allclose([metrics[name] for name in ("clip_fraction", "ratio_max", "approx_kl")], [1, 2, 0.25], rtol=1e-6)


def test_one_sample_an_update_still_gives_a_gradient():
    algo = jaxpg.PPO(num_envs=1, num_steps=1, num_minibatches=1, ent_coef=0)
    state, metrics = run(algo, jaxpg.make_env("toys:Constant"), 3)
    assert (metrics["actor_grad_norm"] > 0).all()
    assert all(np.isfinite(x).all() for x in jax.tree.leaves(state.actor))


def test_every_epoch_uses_every_row_once_in_a_new_order():
    epochs = np.asarray(minibatches(KEY, 60, 3, 4)).reshape(3, 60)
    assert (np.sort(epochs) == np.arange(60)).all()
    assert len(np.unique(epochs, axis=0)) == 3


def test_annealing_halves_the_rate_at_optimiser_step_160():
    algo = jaxpg.PPO(total_timesteps=10 * 1024, update_epochs=4, num_minibatches=8, lr=0.01, anneal_lr=True)
    env = jaxpg.make_env("toys:Constant")
    state, _ = run(algo, env, 5)
    assert state.actor.opt_state.count == 160
    assert_allclose(algo.learning_rates(state), [0.005, 0.005])
    assert_allclose(algo.replace(critic_lr=0.1).learning_rates(state), [0.005, 0.05])


def test_steps_are_counted_past_int32():
    algo = jaxpg.PPO(num_envs=4, num_steps=1, total_timesteps=2**32, anneal_lr=True, lr=1)
    env = jaxpg.make_env("toys:Constant")
    state = jax.jit(algo.init)(env, KEY)._replace(updates=jnp.uint32((2**31 - 100) // 4))
    state, metrics = jax.jit(lambda algo: jax.lax.scan(lambda s, _: algo.update(env, s), state, length=1024))(algo)
    assert algo.steps_done(state) == 2_147_487_644
    assert_allclose(metrics["learning_rate"], 0.5, rtol=1e-5)


def test_no_training_return_before_an_episode_ends():
    _, metrics = run(jaxpg.PPO(num_steps=16), jaxpg.make_env("Pendulum-v1"), 13)
    assert np.isnan(metrics["train_return"][:12]).all()
    assert metrics["train_return"][12] < -500


@pytest.mark.parametrize("wrapped", [False, True])
def test_staggering_spreads_episodes_bootstraps_its_cuts_and_reports_only_whole_episodes(wrapped):
    import toys
    from gymnax.wrappers import FlattenObservationWrapper

    algo = jaxpg.PPO(num_envs=4, num_steps=5, hidden=[], bootstrap_time_limit=False)
    env = jaxpg.make_env(FlattenObservationWrapper(toys.Clock()) if wrapped else toys.Clock, max_steps_in_episode=8)
    steps = jax.jit(lambda: algo.collect(env, algo.init(env, KEY), KEY)[1])()
    assert np.argwhere(steps.truncated).tolist() == [[1, 1], [3, 2]]
    assert not algo.ended(steps).any()
    state, metrics = run(algo, env, 3)
    assert state.envs.obs.ravel().tolist() == [7, 5, 3, 1]
    assert_allclose(metrics["train_return"], [np.nan, 8, 8])


def test_target_kl_stops_the_actor_and_not_the_critic():
    algo, env = jaxpg.PPO(lr=0.01), jaxpg.make_env("CartPole-v1")
    state, metrics = jax.vmap(lambda kl: run(algo.replace(target_kl=kl), env, 1))(jnp.array([1e-6, 1e6]))
    assert state.actor.opt_state.count.tolist() == [1, 16]
    assert state.critic.opt_state.count.tolist() == [16, 16]
    assert metrics["steps_taken_share"].ravel().tolist() == [1 / 16, 1]


def test_evaluation_does_not_favour_short_episodes():
    algo, env = jaxpg.PPO(), jaxpg.make_env("toys:Lottery")
    returns = jax.jit(lambda: jaxpg.evaluate(algo, env, algo.init(env, KEY), KEY, episodes=4000))()
    assert set(returns.tolist()) == {1, 5}
    assert_allclose(returns.mean(), 3, atol=0.1)


@pytest.mark.slow
@pytest.mark.parametrize(("env", "score"), [("CartPole-v1", 495), ("Pendulum-v1", -175)])
def test_presets_reach_their_scores(env, score):
    assert jaxpg.train("ppo", env, seeds=8, quiet=True).runs["eval_return"].median() >= score


def test_the_kl_penalty_rises_above_the_target_and_falls_below_it():
    algo, env = jaxpg.PPOKL(kl_coef=3), jaxpg.make_env("CartPole-v1")
    _, metrics = jax.vmap(lambda kl: run(algo.replace(target_kl=kl), env, 3))(jnp.array([1e-9, 10.0]))
    assert metrics["kl_coefficient"].tolist() == [[3, 6, 12], [3, 1.5, 0.75]]


def test_the_kl_penalty_holds_updates_near_the_target():
    algo, env = jaxpg.PPOKL(lr=3e-3), jaxpg.make_env("Pendulum-v1")
    _, metrics = jax.vmap(lambda kl: run(algo.replace(target_kl=kl), env, 30))(jnp.array([1e-3, 1e-2]))
    assert_allclose(np.median(metrics["kl"][:, 10:], axis=1), [1e-3, 1e-2], rtol=0.5)


@pytest.mark.parametrize("cls", [jaxpg.A2C, jaxpg.PPO, jaxpg.PPOKL])
def test_a_shared_trunk_is_one_network_that_learns_policy_and_value(cls):
    algo = cls(shared_trunk=True, gamma=0.5, lr=3e-3, critic_lr=0, hidden=[16], **RAW)
    env = jaxpg.make_env("toys:Delayed")
    state, _ = jax.vmap(lambda vf_coef: run(algo.replace(vf_coef=vf_coef), env, 250))(jnp.array([0.5, 0]))
    policy, value = jax.vmap(lambda params: algo.actor(env).apply(params, jnp.zeros((1, 2)), True))(state.actor.params)
    assert not jax.tree.leaves(state.critic)
    assert policy.mode()[0] == 1
    assert_allclose(value.ravel(), [-0.5 + 0.5 * 2, 0], atol=0.1)
