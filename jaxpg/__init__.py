"""Fast policy-gradient training in JAX. Names load on first use, so importing the package starts nothing."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from jaxpg.algorithms.a2c import A2C as A2C
    from jaxpg.algorithms.ddpg import DDPG as DDPG
    from jaxpg.algorithms.evaluation import evaluate as evaluate
    from jaxpg.algorithms.policy import Policy as Policy
    from jaxpg.algorithms.ppo import PPO as PPO
    from jaxpg.algorithms.ppo_kl import PPOKL as PPOKL
    from jaxpg.algorithms.qac import QActorCritic as QActorCritic
    from jaxpg.algorithms.reinforce import Reinforce as Reinforce
    from jaxpg.algorithms.sac import SAC as SAC
    from jaxpg.algorithms.td3 import TD3 as TD3
    from jaxpg.algorithms.trpo import TRPO as TRPO
    from jaxpg.engine.backend import configure as configure
    from jaxpg.engine.parallel import parallel as parallel
    from jaxpg.envs.registry import make_env as make_env
    from jaxpg.errors import JaxpgError as JaxpgError
    from jaxpg.results.comparison import Comparison as Comparison
    from jaxpg.results.report import Report as Report
    from jaxpg.results.tables import Results as Results
    from jaxpg.results.tables import load as load
    from jaxpg.settings import setting as setting
    from jaxpg.sweeps.api import sweep as sweep
    from jaxpg.sweeps.api import train as train
    from jaxpg.sweeps.bench import bench as bench
    from jaxpg.sweeps.slurm_options import Slurm as Slurm

_MODULES = {
    "Reinforce": "algorithms.reinforce",
    "QActorCritic": "algorithms.qac",
    "A2C": "algorithms.a2c",
    "PPOKL": "algorithms.ppo_kl",
    "TRPO": "algorithms.trpo",
    "DDPG": "algorithms.ddpg",
    "TD3": "algorithms.td3",
    "SAC": "algorithms.sac",
    "PPO": "algorithms.ppo",
    "JaxpgError": "errors",
    "Policy": "algorithms.policy",
    "Comparison": "results.comparison",
    "Report": "results.report",
    "Results": "results.tables",
    "Slurm": "sweeps.slurm_options",
    "bench": "sweeps.bench",
    "configure": "engine.backend",
    "evaluate": "algorithms.evaluation",
    "load": "results.tables",
    "make_env": "envs.registry",
    "parallel": "engine.parallel",
    "setting": "settings",
    "sweep": "sweeps.api",
    "train": "sweeps.api",
}
__all__ = list(_MODULES)


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return import_module("importlib.metadata").version("jaxpg")
    if name not in _MODULES:
        raise AttributeError(f"module 'jaxpg' has no attribute {name!r}")
    return getattr(import_module(f"jaxpg.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
