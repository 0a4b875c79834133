"""On runs that really are set wrong. benchmarks/scores.py checks that no preset at all gets a diagnosis."""

import pytest

import jaxpg

PLAIN = {"preset": None, "seeds": 4, "tile_width": 2, "total_timesteps": 60_000, "eval_episodes": 2}
REPLAY = {"seeds": 2, "total_timesteps": 24_000}


@pytest.mark.parametrize(
    ("algo", "env", "settings", "trouble", "advice"),
    [
        ("ppo", "CartPole-v1", {"normalize_reward": False}, "scale", "normalize_reward"),
        ("ppo", "CartPole-v1", {"lr": 0.5}, "collapsed early", "lr below 0.5"),
        ("ppo", "CartPole-v1", {"ent_coef": 3}, "does not settle", "ent_coef below 3"),
        ("ppo", "CartPole-v1", {"critic_lr": 1e-6}, "critic lags", "critic_lr above 1e-06"),
        ("ppo", "CartPole-v1", {"critic_lr": 0.5}, "critic oscillates", "critic_lr below 0.5"),
        (
            "a2c",
            "CartPole-v1",
            {"lr": 0.012, "critic_lr": 3e-3, "num_steps": 16, "seeds": 8, "total_timesteps": 120_000},
            "actor oscillates",
            "lr below",
        ),
        ("ppo", "Pendulum-v1", {"update_epochs": 30, "lr": 0.01} | REPLAY, "too far", "fewer update_epochs than 30"),
        ("trpo", "CartPole-v1", {"max_kl": 100, "cg_damping": 0}, "trust region", "max_kl below"),
        ("ddpg", "Pendulum-v1", {"tau": 1, "gamma": 1} | REPLAY, "running away", "tau below 1"),
        ("ddpg", "Pendulum-v1", {"tau": 1} | REPLAY, "too fast|running away", "tau below 1"),
        ("ddpg", "Pendulum-v1", {"lr": 0.1} | REPLAY, "stuck at its bounds", "lr below 0.1"),
    ],
)
def test_a_run_that_is_set_wrong_is_told_why_and_what_to_try(algo, env, settings, trouble, advice):
    results = jaxpg.train(algo, env, quiet=True, **PLAIN | settings)
    found = results.diagnoses[results.diagnoses["trouble"].str.contains(trouble)]
    assert len(found) == 1, results.diagnoses
    assert advice in found["advice"].item()
    assert "nan" not in found["evidence"].item()
    assert found["evidence"].item() in str(results)


@pytest.mark.parametrize(
    ("algo", "env"), [("ppo", "CartPole-v1"), ("trpo", "Pendulum-v1"), ("td3", "MountainCarContinuous-v0")]
)
def test_a_healthy_preset_gets_no_diagnosis(algo, env):
    assert jaxpg.train(algo, env, seeds=2, evals=30, eval_episodes=2, quiet=True).diagnoses.empty
