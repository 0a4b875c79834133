"""Rejax's algorithms from jaxpg's settings."""

import rejax


def ppo(settings):
    same = ("num_envs", "num_steps", "num_minibatches", "gamma", "gae_lambda", "clip_eps", "ent_coef", "max_grad_norm")
    return rejax.PPO, {name: settings[name] for name in same} | {
        "num_epochs": settings["update_epochs"],
        "agent_kwargs": {"activation": settings["activation"], "hidden_layer_sizes": settings["hidden"]},
    }


def td3(settings):
    return rejax.TD3, {
        name: settings[name] for name in ("num_envs", "batch_size", "buffer_size", "policy_delay", "gamma")
    } | {
        "num_epochs": settings["updates_per_step"],
        "fill_buffer": settings["learning_starts"],
        "polyak": 1 - settings["tau"],
        "actor_kwargs": {"activation": settings["activation"]},
        "critic_kwargs": {"activation": settings["activation"]},
    }


def create(name, env, steps, settings):
    """It trains with no evaluation."""
    cls, config = {"ppo": ppo, "td3": td3}[name](settings)
    budget = {"total_timesteps": steps, "eval_freq": steps, "skip_initial_evaluation": True}
    algo = cls.create(env=env, learning_rate=settings["lr"], **budget, **config)
    return algo.replace(eval_callback=lambda *_: ())
