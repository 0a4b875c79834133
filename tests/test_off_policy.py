import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import KEY, RAW, linear, run
from jax.scipy import stats
from numpy.testing import assert_allclose

import jaxpg
from jaxpg.algorithms.off_policy import Networks, Sample
from jaxpg.core.distributions import SquashedGaussian, tanh_log_jacobian
from jaxpg.core.noise import as_gumbel, as_uniform, correlated_normal
from jaxpg.core.ring import Ring


@pytest.mark.quick
def test_the_ring_keeps_the_newest_rows_and_samples_only_written_ones():
    ring, held = Ring.empty(10, 1), []
    for start in (0, 4, 8):
        ring = ring.add(100.0 + jnp.arange(start, start + 4)[:, None])
        held.append(set(ring.sample(KEY, (1000,)).ravel().tolist()))
    assert held == [set(range(100, 104)), set(range(100, 108)), set(range(102, 112))]


def test_a_vmapped_update_never_copies_the_buffer():
    algo, env = jaxpg.TD3(buffer_size=500_000, hidden=[8]), jaxpg.make_env("Pendulum-v1")
    state = jax.eval_shape(jax.vmap(lambda key: algo.init(env, key)), jax.random.split(KEY))
    chunk = jax.vmap(lambda state: jax.lax.fori_loop(0, 3, lambda _, state: algo.update(env, state)[0], state))
    memory = jax.jit(chunk, donate_argnums=0).lower(state).compile().memory_analysis()
    assert memory.temp_size_in_bytes < 0.1 * memory.alias_size_in_bytes


@pytest.mark.parametrize("cls", [jaxpg.DDPG, jaxpg.TD3, jaxpg.SAC])
def test_replay_holds_the_final_observation_scaled_like_any_other(cls):
    algo, env = cls(num_envs=2, hidden=[]), jaxpg.make_env("toys:Clock", box=True, max_steps_in_episode=2)
    state, _ = run(algo, env, 4)
    sample = algo.sample(env, state, KEY)
    assert_allclose(np.unique(np.hstack([sample.obs[0], sample.next_obs[0]]), axis=0), [[-1, 1], [1, 3]], rtol=1e-5)
    assert_allclose(sample.discount, 0.99)
    assert (
        run(algo.replace(bootstrap_time_limit=False), env, 4)[0].extra.buffer.rows[:8:2, 3] == jnp.array([1, 0, 1, 0])
    ).all()


def test_the_target_at_a_time_limit_and_the_soft_update():
    algo, env = jaxpg.DDPG(hidden=[], tau=0.25, **RAW), jaxpg.make_env("toys:Clock", box=True)
    state = algo.init(env, KEY)
    targets = state.extra.extra._replace(critic=linear(state.critic, [3.5, 0], 3).params)  # Q'(final) = 10
    sample = Sample(jnp.ones((1, 1)), jnp.zeros((1, 1)), jnp.ones(1), jnp.full(1, 0.99), jnp.full((1, 1), 2.0), None)
    nets, metrics = algo.learn(env, Networks(state.actor, linear(state.critic, [0, 0], 7), targets), sample, (0.0, 0.0))
    assert_allclose([metrics["target_size"], metrics["td_error"]], [10.9, 3.9], rtol=1e-6)
    assert_allclose(nets.extra.critic[0]["params"]["output"]["bias"], 0.75 * 3 + 0.25 * 7)


def test_smoothing_noise_is_independent_for_each_row_and_scaled_to_the_range():
    algo = jaxpg.TD3(num_envs=1, hidden=[], target_noise=0.1, target_noise_clip=0.25)
    env = jaxpg.make_env("toys:Match", box=True)
    state, _ = run(algo, env, 1)
    rows = jax.tree.map(lambda x: x[0], algo.sample(env, state, KEY))  # 256 copies of the one transition
    actions = np.asarray(env.actions.to_env(algo.next_action(env, state.actor.params, rows)))
    assert len(np.unique(actions, axis=0)) > 250
    assert_allclose(actions.std(0), [0.05, 5], rtol=0.15)
    assert (np.ptp(actions, axis=0) <= np.array([0.25, 25]) * 1.001).all()


def test_warm_up_updates_per_step_and_the_policy_delay():
    algo = jaxpg.TD3(num_envs=100, learning_starts=1000, updates_per_step=3, policy_delay=2, hidden=[8])
    state, metrics = run(algo, jaxpg.make_env("Pendulum-v1"), 13)
    assert np.isnan(metrics["value_loss"]).tolist() == [True] * 9 + [False] * 4
    assert (state.critic.opt_state.count, state.actor.opt_state.count) == (12, 6)
    actions = state.extra.buffer.rows[:1300, 3]
    assert_allclose([actions[:1000].std(), actions[1000:].std()], [1 / np.sqrt(3), 0.2], rtol=0.15)


def test_the_squashed_gaussian_is_exact_and_finite_far_out():
    assert_allclose(jax.value_and_grad(tanh_log_jacobian)(20.0), [-38.614, -2], atol=1e-3)
    action, log_prob = SquashedGaussian(jnp.full((1, 1), 0.3), jnp.log(jnp.full((1, 1), 0.5))).sample_and_log_prob(1.0)
    assert_allclose(action, np.tanh(0.8), rtol=1e-6)
    assert_allclose(log_prob, stats.norm.logpdf(0.8, 0.3, 0.5) - np.log(1 - np.tanh(0.8) ** 2), atol=1e-5)


def test_the_temperature_steers_entropy_to_its_target():
    algo, env = (
        jaxpg.SAC(hidden=[16], batch_size=64, lr=1e-2, learning_starts=0),
        jaxpg.make_env("toys:Match", box=True),
    )
    _, metrics = jax.vmap(lambda target: run(algo.replace(target_entropy=target), env, 2000))(jnp.array([-1.0, 0.0]))
    assert_allclose(metrics["entropy"][:, -300:].mean(1), [-2, 0], atol=0.2)


def test_correlated_noise_keeps_its_distribution():
    normal = np.asarray(correlated_normal(KEY, jax.random.normal(jax.random.key(1), (20_000,)), 10, 0.9))
    assert_allclose(normal.std(1), 1, atol=0.03)
    assert_allclose(np.corrcoef(normal)[0], 0.9 ** np.arange(10), atol=0.03)
    assert_allclose([as_gumbel(normal).mean(), as_gumbel(normal).var()], [np.euler_gamma, np.pi**2 / 6], atol=0.04)
    assert_allclose(as_uniform(normal).var(), 1 / 3, atol=0.01)
    assert np.isfinite(as_gumbel(jnp.array([-20.0, 20.0]))).all()


def test_correlated_noise_carries_across_updates():
    algo = jaxpg.DDPG(num_envs=2000, noise_correlation=0.9, learning_starts=0, lr=0, hidden=[])
    actions = run(algo, jaxpg.make_env("toys:Constant", box=True), 2)[0].extra.buffer.rows[:4000, 1]
    assert_allclose(np.corrcoef(actions.reshape(2, -1))[0, 1], 0.9, atol=0.02)


def test_discrete_actions_are_refused_by_init_too():
    with pytest.raises(jaxpg.JaxpgError, match="Use one of: reinforce, qac, a2c, ppo, ppo-kl, trpo"):
        jaxpg.SAC().init(jaxpg.make_env("CartPole-v1"), KEY)


def test_realized_return_looks_forwards_to_a_reward_at_the_end():
    algo = jaxpg.DDPG(num_envs=1, num_steps=40, gamma=0.9, learning_starts=10**5, hidden=[4], **RAW)
    metrics = run(algo, jaxpg.make_env("toys:Late", box=True), 2)[1]
    assert_allclose(metrics["realized_return"], np.mean([3 * 0.9**k for k in range(40)]), rtol=1e-5)
