"""Algorithms and their presets by name."""

import functools
import tomllib
from collections.abc import Collection
from importlib import resources
from typing import Any

from jaxpg.algorithms.a2c import A2C
from jaxpg.algorithms.base import Algorithm
from jaxpg.algorithms.ddpg import DDPG
from jaxpg.algorithms.ppo import PPO
from jaxpg.algorithms.ppo_kl import PPOKL
from jaxpg.algorithms.qac import QActorCritic
from jaxpg.algorithms.reinforce import Reinforce
from jaxpg.algorithms.sac import SAC
from jaxpg.algorithms.td3 import TD3
from jaxpg.algorithms.trpo import TRPO
from jaxpg.envs.protocol import Env
from jaxpg.envs.spaces import Discrete
from jaxpg.errors import JaxpgError
from jaxpg.names import import_object, match, reference_to

ALGORITHMS: dict[str, type[Algorithm]] = {
    "reinforce": Reinforce,
    "qac": QActorCritic,
    "a2c": A2C,
    "ppo": PPO,
    "ppo-kl": PPOKL,
    "trpo": TRPO,
    "ddpg": DDPG,
    "td3": TD3,
    "sac": SAC,
}


def find_algorithm(algo: Any) -> tuple[str, type[Algorithm]]:
    """The name and class for a name, `module:Name`, a class or an instance."""
    if isinstance(algo, str) and ":" not in algo:
        name = match("algorithm", algo, ALGORITHMS)
        return name, ALGORITHMS[name]
    found = import_object(algo) if isinstance(algo, str) else algo
    cls = type(found) if isinstance(algo, Algorithm) else found
    if not (isinstance(cls, type) and issubclass(cls, Algorithm)):
        raise JaxpgError(f"{algo!r} is not an algorithm: subclass one of jaxpg's, such as jaxpg.PPO.")
    return next((name for name, known in ALGORITHMS.items() if known is cls), reference_to(cls)), cls


def check_actions(algo: type[Algorithm], env: Env) -> None:
    """Refuse an action space that `algo` cannot handle, and name the algorithms that can."""
    if algo.handles(env.actions):
        return
    able = ", ".join(name for name, cls in ALGORITHMS.items() if cls.handles(env.actions))
    kind = "discrete" if isinstance(env.actions, Discrete) else "unbounded"
    name = find_algorithm(algo)[0]
    raise JaxpgError(f"{name} needs bounded box actions, and {env.name} has {kind} ones. Use one of: {able}.")


def preset_for(cls: type[Algorithm], env: str, given: Collection[str]) -> dict[str, Any]:
    """The tuned settings of `cls` or of the built-in that it extends, less those that are `given` or that it declares.

    The critic's rate was tuned with the actor's, so under another `lr` it follows that.
    """
    names, chosen = {known: name for name, known in ALGORITHMS.items()}, set(given)
    for base in cls.__mro__:
        if base in names:
            chosen |= {"critic_lr"} if "lr" in chosen else set()
            return {name: x for name, x in presets().get(names[base], {}).get(env, {}).items() if name not in chosen}
        chosen |= vars(base).keys()
    return {}


@functools.cache
def presets() -> dict[str, dict[str, dict[str, Any]]]:
    """Tuned settings by algorithm, then environment."""
    return tomllib.loads(resources.files("jaxpg.algorithms").joinpath("presets.toml").read_text("utf-8"))
