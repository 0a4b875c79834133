import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from helpers import KEY, RAW, run
from numpy.testing import assert_allclose

import jaxpg


def test_returns_do_not_bootstrap_at_a_time_limit_or_a_rollout_s_end():
    algo = jaxpg.Reinforce(gamma=0.9, num_envs=2, num_steps=3, hidden=[], critic_lr=0.05, **RAW)
    env = jaxpg.make_env("toys:Constant")
    state, metrics = run(algo, env, 800)
    mean_return = np.mean([sum(0.9**k for k in range(left)) for left in range(1, 6)])
    assert_allclose(metrics["target_size"][1::2], mean_return, rtol=1e-5)
    assert np.isnan(metrics["target_size"][::2]).all()
    assert_allclose(algo.critic(env).apply(state.critic.params, jnp.ones((1, 1))), mean_return, atol=0.05)


def test_episodes_longer_than_a_rollout_count_in_full():
    """The policy is uniform, so half of the episodes pay 1 and half pay 3."""
    algo = jaxpg.Reinforce(lr=0, num_envs=256, num_steps=8, hidden=[], baseline=None)
    _, metrics = run(algo, jaxpg.make_env("toys:Patience"), 120)
    ended = np.asarray(metrics["episodes"] > 0)
    assert_allclose(np.average(metrics["train_return"][ended], weights=metrics["episodes"][ended]), 2, atol=0.05)


def test_the_gradient_is_the_one_worked_by_hand():
    """At the start d log p(right) / d logit = 1/2, so J' = (3 - 1) / 4 an episode, of 20.5 steps on average."""
    algo = jaxpg.Reinforce(
        num_envs=20_000, num_steps=20, lr=0, gamma=1, hidden=[], baseline=None, max_grad_norm=None, ent_coef=0, **RAW
    )
    state, _ = run(algo, jaxpg.make_env("toys:Patience"), 3)
    assert state.actor.opt_state.count == 1
    gradient = optax.tree.scale(-10, state.actor.opt_state.mu)["params"]["output"]
    at_start = gradient["bias"] - gradient["kernel"][:, 0]  # later steps observe 1, and add equally to both
    assert_allclose(at_start, np.array([-0.5, 0.5]) / 20.5, rtol=0.05)


@pytest.mark.parametrize("baseline", [None, "value"])
def test_the_long_episode_wins_when_it_pays_more(baseline):
    algo, env = jaxpg.Reinforce(baseline=baseline, num_steps=8, hidden=[8]), jaxpg.make_env("toys:Patience")
    state, _ = run(algo, env, 1000)
    assert (jax.jit(jaxpg.evaluate)(algo, env, state, KEY) == 3).all()


def test_a_policy_loss_that_would_never_be_called_is_refused():
    class Own(jaxpg.Reinforce):
        def policy_loss(self, policy, batch):
            return 0.0, {}

    with pytest.raises(jaxpg.JaxpgError, match="Override `loss`"):
        Own()
