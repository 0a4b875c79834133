"""Rejax's algorithms from jaxpg's settings."""

from collections.abc import Callable

import flax.linen as nn
import rejax


def ppo(settings):
    same = ("num_envs", "num_steps", "num_minibatches", "gamma", "gae_lambda", "clip_eps", "ent_coef", "max_grad_norm")
    return rejax.PPO, {name: settings[name] for name in same} | {
        "num_epochs": settings["update_epochs"],
        "agent_kwargs": {"activation": settings["activation"], "hidden_layer_sizes": settings["hidden"]},
    }


def replay(settings):
    return {name: settings[name] for name in ("num_envs", "batch_size", "buffer_size", "gamma")} | {
        "num_epochs": settings["updates_per_step"],
        "fill_buffer": settings["learning_starts"],
        "polyak": 1 - settings["tau"],
    }


def td3(settings):
    networks = {name: {"activation": settings["activation"]} for name in ("actor_kwargs", "critic_kwargs")}
    return rejax.TD3, replay(settings) | networks | {"policy_delay": settings["policy_delay"]}


def sac(settings):
    networks = {"hidden_layer_sizes": settings["hidden"], "agent_kwargs": {"activation": settings["activation"]}}
    return rejax.SAC, replay(settings) | networks


class CNN(nn.Module):
    """Rejax has none. This is jaxpg's for MinAtar, as a user would write it in Flax."""

    hidden_layer_sizes: tuple
    activation: Callable

    @nn.compact
    def __call__(self, x):
        x = self.activation(nn.Conv(16, (3, 3), padding="VALID")(x)).reshape(len(x), -1)
        for size in self.hidden_layer_sizes:
            x = self.activation(nn.Dense(size)(x))
        return x


class ValueCNN(CNN):
    @nn.compact
    def __call__(self, x):
        return nn.Dense(1)(super().__call__(x)).squeeze(1)


def create(name, env, steps, settings):
    """It trains with no evaluation."""
    cls, config = {"ppo": ppo, "td3": td3, "sac": sac}[name](settings)
    budget = {"total_timesteps": steps, "eval_freq": steps, "skip_initial_evaluation": True}
    algo = cls.create(env=env, learning_rate=settings["lr"], **budget, **config)
    if settings.get("network") == "cnn":
        rejax.networks.MLP = CNN
        algo = algo.replace(critic=ValueCNN(algo.critic.hidden_layer_sizes, algo.critic.activation))
    return algo.replace(eval_callback=lambda *_: ())
