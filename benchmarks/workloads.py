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
        (obs, actions), settings = SIZES[self.env], self.settings
        actor, value, q = _passes(obs, actions), _passes(obs, 1), _passes(obs + actions, 1)
        if self.algo in ("ddpg", "td3"):
            critics = 2 if self.algo == "td3" else 1
            row = actor.forward + critics * (q.forward + q.gradient) + actor.gradient + 2 * q.forward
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


def _passes(inputs, outputs):
    layers = [2 * a * b for a, b in pairwise([inputs, *SHARED["hidden"], outputs])]
    return _Passes(sum(layers), 3 * sum(layers) - layers[0])


def _ppo(env, runs, updates, num_envs, num_steps, num_minibatches, activation="tanh"):
    shape = {"num_envs": num_envs, "num_steps": num_steps, "num_minibatches": num_minibatches, "activation": activation}
    peers = ("rejax", "rejax-split") if runs > 1 else ("rejax",)
    return Workload("ppo", env, runs, updates, SHARED | PPO | shape, peers)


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


TD3 = {"num_envs": 16, "batch_size": 256, "buffer_size": 131_072, "updates_per_step": 1, "policy_delay": 1}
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
    "a2c-wide": _a2c(64, 4096, ()),
    "trpo-wide": _trpo(4, 4096, ()),
    "ddpg-wide": _replay("ddpg", 1, 256, (), **DDPG),
}
