"""On runs that really are set wrong. benchmarks/scores.py checks that no preset at all gets a diagnosis."""

import pytest

import jaxpg

CARTPOLE = "CartPole-v1", "env.gravity", {"total_timesteps": 60_000}
PENDULUM = "Pendulum-v1", "env.g", {"total_timesteps": 24_000}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("algo", "task", "settings", "tries", "trouble", "advice"),
    [
        ("ppo", PENDULUM, {"normalize_reward": False}, 2, "scale", "normalize_reward=true"),
        ("ppo", CARTPOLE, {"lr": 0.5}, 4, "collapsed early", "lr below 0.5"),
        ("ppo", CARTPOLE, {"ent_coef": 3}, 2, "does not settle", "ent_coef below 3"),
        ("ppo", CARTPOLE, {"critic_lr": 1e-6}, 2, "critic lags", "critic_lr above 1e-06"),
        ("ppo", CARTPOLE, {"critic_lr": 0.5}, 4, "critic oscillates", "critic_lr below 0.5"),
        ("a2c", CARTPOLE, {"lr": 0.01, "critic_lr": 3e-3, "num_steps": 16}, 12, "actor oscillates", "lr below 0.01"),
        ("ppo", PENDULUM, {"update_epochs": 30, "lr": 0.03}, 4, "too far", "fewer update_epochs than 30"),
        ("trpo", CARTPOLE, {"max_kl": 100, "cg_damping": 0}, 4, "trust region", "max_kl below 100"),
        ("ddpg", PENDULUM, {"tau": 1, "gamma": 1}, 6, "running away", "tau below 1"),
        ("ddpg", PENDULUM, {"tau": 1, "lr": 3e-3}, 10, "too fast|running away", "tau below 1"),
        ("ddpg", PENDULUM, {"lr": 0.1}, 4, "stuck at its bounds", "lr below 0.1"),
    ],
)
def test_a_run_that_is_set_wrong_is_told_why_and_what_to_try(algo, task, settings, tries, trouble, advice):
    """Such runs are chaotic, and differ between processors. So some troubles get several tries, at other gravities."""
    env, gravity, budget = task
    grid = {gravity: [10 - i / 8 for i in range(tries)]}
    results = jaxpg.train(
        algo, env, grid=grid, preset=None, tile_width=2, eval_episodes=2, quiet=True, **budget | settings
    )
    found = results.diagnoses[results.diagnoses["trouble"].str.contains(trouble)]
    assert len(found), results.diagnoses
    assert all(advice in row.advice and "nan" not in row.evidence for row in found.itertuples())
    assert any(evidence in str(results) for evidence in found["evidence"])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("algo", "env"), [("ppo", "CartPole-v1"), ("trpo", "Pendulum-v1"), ("td3", "MountainCarContinuous-v0")]
)
def test_a_healthy_preset_gets_no_diagnosis(algo, env):
    assert jaxpg.train(algo, env, seeds=2, evals=30, eval_episodes=2, quiet=True).diagnoses.empty
