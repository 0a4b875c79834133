"""The work that both sides do. Settings have jaxpg's names, and each peer's worker translates them.

All of it is float32, with separate actor and critic of two hidden layers of 64 unless it says otherwise, every sample
used in every epoch, no early stop and no normalisation.
"""

import dataclasses
from itertools import pairwise

SHARED = {"hidden": [64, 64], "normalize_obs": False, "normalize_reward": False, "anneal_lr": False, "gamma": 0.99}
PPO = {"update_epochs": 4, "lr": 2.5e-4, "gae_lambda": 0.95, "clip_eps": 0.2, "ent_coef": 0.01, "max_grad_norm": 0.5}
SIZES = {
    "CartPole-v1": (4, 2),
    "Pendulum-v1": (3, 1),
    "Breakout-MinAtar": (400, 3),
    "Acrobot-v1": (6, 3),
    "MountainCarContinuous-v0": (2, 1),
}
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
        (obs, actions), settings = SIZES[self.env], self.settings
        actor, value, q = (_passes(*ends, settings) for ends in ((obs, actions), (obs, 1), (obs + actions, 1)))
        if self.algo in ("ddpg", "td3", "sac"):
            critics, climbed = 1 if self.algo == "ddpg" else 2, 2 if self.algo == "sac" else 1
            row = actor.forward + critics * (q.forward + q.gradient) + actor.gradient + 2 * climbed * q.forward
            return actor.forward + row * settings["batch_size"] * settings["updates_per_step"] / settings["num_envs"]
        rollout, epochs = actor.forward + value.forward, settings.get("update_epochs", 1)
        if self.algo == "trpo":  # a Fisher product is a tangent pass and a backward pass; then one line-search try
            fisher = settings["cg_iters"] * 2 * (actor.gradient - actor.forward)
            return rollout + actor.gradient + fisher + actor.forward + epochs * value.gradient
        return rollout + epochs * (actor.gradient + value.gradient)


@dataclasses.dataclass
class _Passes:
    forward: int
    gradient: int
    """Forward and backward. Nothing needs the gradient of the input."""


def _passes(inputs, outputs, settings):
    network, widths = settings.get("network"), settings["hidden"]
    layers = [2 * a * b for a, b in pairwise([1024 if network == "cnn" else inputs, *widths, outputs])]
    if network == "cnn":  # on MinAtar: 8 x 8 patches of 3 x 3 pixels, to 16 channels
        layers.insert(0, 2 * 64 * (9 * inputs // 100) * 16)
    if network == "gru":
        layers[-2] = 3 * (layers[-2] + 2 * widths[-1] ** 2)
    return _Passes(sum(layers), 3 * sum(layers) - layers[0])


def _ppo(env, runs, updates, num_envs, num_steps, num_minibatches, activation="tanh", peers=None, **own):
    shape = {"num_envs": num_envs, "num_steps": num_steps, "num_minibatches": num_minibatches, "activation": activation}
    usual = ("rejax", "rejax-split") if runs > 1 else ("rejax",)
    return Workload("ppo", env, runs, updates, SHARED | PPO | shape | own, usual if peers is None else peers)


def _a2c(updates, num_envs, peers):
    own = {
        "num_envs": num_envs,
        "num_steps": 16,
        "lr": 7e-4,
        "gae_lambda": 0.95,
        "ent_coef": 0.01,
        "max_grad_norm": 0.5,
    }
    return Workload("a2c", "CartPole-v1", 1, updates, SHARED | own, peers)


def _trpo(updates, num_envs, peers):
    own = {"num_envs": num_envs, "num_steps": 64, "update_epochs": 4, "num_minibatches": 8, "lr": 1e-3}
    region = {"gae_lambda": 0.95, "cg_iters": 10, "cg_damping": 0.1, "max_kl": 0.01, "line_search_decay": 0.8}
    return Workload("trpo", "CartPole-v1", 1, updates, SHARED | own | region, peers)


def _replay(algo, runs, updates, peers, **own):
    common = {"num_steps": 1, "learning_starts": 0, "lr": 3e-4, "tau": 0.005, "activation": "relu"}
    return Workload(algo, "Pendulum-v1", runs, updates, SHARED | common | own, peers)


SAC = {"num_envs": 16, "batch_size": 256, "buffer_size": 131_072, "updates_per_step": 1}
TD3 = SAC | {"policy_delay": 1}
DDPG = {"num_envs": 4096, "batch_size": 4096, "buffer_size": 1_000_000, "updates_per_step": 4}
WORKLOADS = {
    "sweep": _ppo("CartPole-v1", 64, 64, 4, 128, 4),
    "wide": _ppo("CartPole-v1", 1, 32, 2048, 32, 8),
    "single": _ppo("CartPole-v1", 1, 1536, 4, 128, 4),
    "minatar": _ppo("Breakout-MinAtar", 1, 64, 64, 128, 8, "relu"),
    "pendulum": _ppo("Pendulum-v1", 16, 32, 64, 64, 8),
    "a2c": _a2c(256, 256, ("sb3",)),
    "trpo": _trpo(24, 256, ("sb3",)),
    "td3": _replay("td3", 16, 800, ("rejax-repaired", "rejax-repaired-split", "rejax"), **TD3),
    "sac": _replay("sac", 16, 800, ("rejax-repaired", "rejax-repaired-split"), **SAC),
    "a2c-wide": _a2c(64, 4096, ()),
    "trpo-wide": _trpo(4, 4096, ()),
    "ddpg-wide": _replay("ddpg", 1, 256, (), **DDPG),
}
REJAX, REPAIRED = ("rejax",), ("rejax-repaired",)
SHAPES = {
    "32x7": _ppo("Acrobot-v1", 7, 200, 23, 50, 5, peers=REJAX, hidden=[32, 32]),
    "128x3": _ppo("MountainCarContinuous-v0", 3, 28, 101, 40, 10, "swish", REJAX, hidden=[128, 128]),
    "48x13": _ppo("Pendulum-v1", 13, 60, 10, 90, 6, "elu", REJAX, hidden=[48, 48]),
    "256": _ppo("Acrobot-v1", 1, 12, 333, 30, 3, "relu", hidden=[256, 256]),
    "512": _ppo("CartPole-v1", 1, 10, 95, 32, 4, hidden=[512, 512]),
    "cnn": _ppo("Breakout-MinAtar", 1, 4, 31, 32, 4, "relu", network="cnn", hidden=[128]),
    "gru": _ppo("Acrobot-v1", 1, 32, 90, 40, 3, peers=(), network="gru"),
    "sac-5": _replay("sac", 5, 1000, REPAIRED, **SAC | {"num_envs": 9, "batch_size": 100, "hidden": [100, 100]}),
}
"""Other environments, odd sizes, other widths and other networks."""
ACCELERATOR = {
    "sweep": _ppo("CartPole-v1", 2048, 32, 4, 128, 4, peers=REJAX),
    "wide": _ppo("CartPole-v1", 1, 256, 2048, 32, 8),
    "single": _ppo("CartPole-v1", 1, 128, 4, 128, 4),
    "minatar": _ppo("Breakout-MinAtar", 1, 64, 64, 128, 8, "relu"),
    "pendulum": _ppo("Pendulum-v1", 16, 128, 64, 64, 8, peers=REJAX),
    "td3": _replay("td3", 16, 2000, REPAIRED, **TD3),
    "ppo-65k": _ppo("CartPole-v1", 1, 16, 65_536, 32, 8),
    "a2c-65k": _a2c(128, 65_536, ()),
    "trpo-65k": _trpo(4, 65_536, ()),
    "ddpg-65k": _replay("ddpg", 1, 512, (), **DDPG | {"num_envs": 65_536}),
}
SETS = {"main": WORKLOADS, "shapes": SHAPES, "accelerator": ACCELERATOR}
