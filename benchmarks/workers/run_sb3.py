"""Stable-Baselines3 and sb3-contrib on Gymnasium's environment, with no monitor or logging around it."""

import gymnasium
from sb3_contrib import TRPO
from serve import JOB, serve
from stable_baselines3 import A2C
from stable_baselines3.common.vec_env import DummyVecEnv

SETTINGS = JOB["settings"]
ENVS = DummyVecEnv([lambda: gymnasium.make(JOB["env"], disable_env_checker=True)] * SETTINGS["num_envs"])


def model():
    common = {name: SETTINGS[name] for name in ("gamma", "gae_lambda")} | {
        "n_steps": SETTINGS["num_steps"],
        "learning_rate": SETTINGS["lr"],
        "normalize_advantage": True,
        "policy_kwargs": {"net_arch": {"pi": SETTINGS["hidden"], "vf": SETTINGS["hidden"]}},
        "seed": 0,
    }
    if JOB["algo"] == "a2c":
        return A2C("MlpPolicy", ENVS, ent_coef=SETTINGS["ent_coef"], use_rms_prop=False, **common)
    return TRPO(
        "MlpPolicy",
        ENVS,
        batch_size=SETTINGS["num_envs"] * SETTINGS["num_steps"] // SETTINGS["num_minibatches"],
        n_critic_updates=SETTINGS["update_epochs"],
        cg_max_steps=SETTINGS["cg_iters"],
        cg_damping=SETTINGS["cg_damping"],
        target_kl=SETTINGS["max_kl"],
        line_search_shrinking_factor=SETTINGS["line_search_decay"],
        **common,
    )


def work():
    assert model().learn(JOB["steps"]).num_timesteps == JOB["steps"]


model().learn(1)  # PyTorch's first calls are slow
serve(0, work)
