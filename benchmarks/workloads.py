"""The work that both sides do. Settings have jaxpg's names, and each peer's worker translates them.

All of it is float32, with separate actor and critic of two hidden layers of 64, every sample used in every epoch, no
early stop and no normalisation.
"""

import dataclasses
from itertools import pairwise

SHARED = {"hidden": [64, 64], "normalize_obs": False, "normalize_reward": False, "anneal_lr": False, "gamma": 0.99}
PPO = {"update_epochs": 4, "lr": 2.5e-4, "gae_lambda": 0.95, "clip_eps": 0.2, "ent_coef": 0.01, "max_grad_norm": 0.5}
SIZES = {"CartPole-v1": (4, 2), "Pendulum-v1": (3, 1), "Breakout-MinAtar": (400, 3)}
"""Network inputs and outputs."""


@dataclasses.dataclass(frozen=True)
class Workload:
    algo: str
    env: str
    runs: int
    updates: int
    settings: dict
    peers: tuple[str, ...]
    """The first is the one that targets are judged against."""

    @property
    def steps_per_run(self):
        return self.updates * self.settings["num_envs"] * self.settings["num_steps"]

    @property
    def flops_per_step(self):
        """The matrix products that one environment step needs, forward and backward."""
        obs, actions = SIZES[self.env]
        actor, critic = _passes(obs, actions), _passes(obs, 1)
        return actor.forward + critic.forward + self.settings["update_epochs"] * (actor.gradient + critic.gradient)


@dataclasses.dataclass
class _Passes:
    forward: int
    gradient: int
    """Forward and backward. Nothing needs the gradient of the input."""


def _passes(inputs, outputs):
    layers = [2 * a * b for a, b in pairwise([inputs, *SHARED["hidden"], outputs])]
    return _Passes(sum(layers), 3 * sum(layers) - layers[0])


def _ppo(env, runs, updates, num_envs, num_steps, num_minibatches, activation="tanh"):
    shape = {"num_envs": num_envs, "num_steps": num_steps, "num_minibatches": num_minibatches, "activation": activation}
    peers = ("rejax", "rejax-split") if runs > 1 else ("rejax",)
    return Workload("ppo", env, runs, updates, SHARED | PPO | shape, peers)


WORKLOADS = {
    "sweep": _ppo("CartPole-v1", 64, 64, 4, 128, 4),
    "wide": _ppo("CartPole-v1", 1, 32, 2048, 32, 8),
    "single": _ppo("CartPole-v1", 1, 1536, 4, 128, 4),
    "minatar": _ppo("Breakout-MinAtar", 1, 64, 64, 128, 8, "relu"),
    "pendulum": _ppo("Pendulum-v1", 16, 32, 64, 64, 8),
}
