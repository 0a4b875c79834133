import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import KEY, RAW, run
from numpy.testing import assert_allclose
from scipy.special import expit

import jaxpg


def reference(params, h, obs):
    """One step of a network that is a GRU alone, for one environment: its next memory and its output."""
    gru, head = jax.tree.map(np.asarray, (params["params"]["torso"]["GRU_0"], params["params"]["output"]))
    (r, z, n) = np.split(gru["Dense_0"]["kernel"] @ obs + gru["Dense_0"]["bias"], 3)
    (hr, hz, hn) = np.split(gru["kernel"] @ h, 3)
    h = expit(z + hz + 1) * h + (1 - expit(z + hz + 1)) * np.tanh(n + expit(r + hr) * hn)
    return h, head["kernel"] @ h + head["bias"]


@pytest.mark.quick
def test_memory_spans_rollouts_reaches_the_final_observation_and_is_then_wiped():
    algo = jaxpg.PPO(network="gru", hidden=[5], num_envs=3, num_steps=4, num_minibatches=1, **RAW)
    env = jaxpg.make_env("Pendulum-v1", max_steps_in_episode=6)
    state = algo.init(env, KEY)
    big = jax.tree.map(lambda x: x + jax.random.normal(KEY, x.shape), (state.actor.params, state.critic.params))
    state = state._replace(actor=state.actor._replace(params=big[0]), critic=state.critic._replace(params=big[1]))

    class Undigested(jaxpg.PPO):
        def digest(self, env, state, steps):
            return super().digest(env, state, steps)._replace(next_obs=steps.next_obs)

    collect, memories, cuts = jax.jit(Undigested(**algo.settings).collect), np.zeros((3, 2, 5)), 0
    for update in range(3):
        state, steps, _ = collect(env, state._replace(updates=jnp.uint32(update)), jax.random.key(update))
        (policy, _, value, next_value), batch = steps.extras, algo.estimate(state, steps)[0]
        for t, i in np.ndindex(4, 3):
            (actor, mean), (critic, v) = map(reference, big, memories[i], [np.asarray(steps.obs[t, i])] * 2)
            after = reference(big[1], critic, np.asarray(steps.next_obs[t, i]))[1]
            assert_allclose([policy.mean[t, i, 0], value[t, i], next_value[t, i]], [*mean, *v, *after], atol=1e-4)
            memories[i] = 0 if steps.done[t, i] else (actor, critic)
        assert_allclose(algo.actor(env).apply(big[0], batch.obs).mean, batch.policy.mean, atol=1e-4)
        assert_allclose(algo.critic(env).apply(big[1], batch.obs), value.T, atol=1e-4)
        cuts += steps.truncated.sum()
    assert cuts == 6  # two of them from staggering


@pytest.mark.slow
@pytest.mark.parametrize(
    ("algo", "best"),
    [
        (jaxpg.A2C(network="gru"), 1),
        (jaxpg.PPO(network="gru", num_steps=16), 1),
        (jaxpg.PPOKL(network="gru", num_steps=16, shared_trunk=True), 1),
        (jaxpg.A2C(), 0),
    ],
    ids=["a2c", "ppo", "ppo-kl", "mlp"],
)
def test_only_a_memory_solves_memory_chain(algo, best):
    algo, env = algo.replace(hidden=[16, 16]), jaxpg.make_env("MemoryChain-bsuite")
    assert_allclose(jaxpg.evaluate(algo, env, run(algo, env, 100)[0], KEY, 4096).mean(), best, atol=0.06)


def test_a_saved_policy_remembers_until_it_is_told_that_an_episode_began(tmp_path):
    jaxpg.train("a2c", "MemoryChain-bsuite", network="gru", hidden=16, total_timesteps=80_000, out=tmp_path, quiet=True)
    results = jaxpg.load(tmp_path)
    policy, blank = results.policy(), [0.0, 0.0, 0.0]
    memory = policy.initial_state(2)
    for bits in ([1, -1], [-1, 1]):
        for t in range(6):
            obs = [[1 - max(t - 1, 0) / 5, 0.0, bit * (t < 2)] for bit in bits]
            memory, action = policy.step(memory, obs, [t == 0] * 2)
        assert (2 * action - 1).tolist() == bits
    wiped, fresh = (policy.step(x, [blank] * 2, [True, False])[0] for x in (memory, policy.initial_state(2)))
    assert (wiped == fresh).all(1).tolist() == [True, False]
    assert results.evaluate().mean() == 1
    with pytest.raises(jaxpg.JaxpgError, match=r"has a memory. Use policy.step"):
        policy([blank])
    with pytest.raises(jaxpg.JaxpgError, match=r"memory of shape \(1, 16\)"):
        policy.step(memory, [blank], [False])


@pytest.mark.parametrize("cls", [jaxpg.Reinforce, jaxpg.QActorCritic, jaxpg.TRPO, jaxpg.DDPG, jaxpg.SAC])
def test_other_algorithms_refuse_a_gru(cls):
    with pytest.raises(jaxpg.JaxpgError, match="a2c, ppo and ppo-kl only"):
        cls(network="gru")
