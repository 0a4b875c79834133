"""What a results folder records about a job: its configurations, and the code and machine that trained them."""

import platform
import weakref
from importlib import metadata
from typing import Any

import jax

from jaxpg.algorithms.registry import ALGORITHMS
from jaxpg.core.tuning import untuned
from jaxpg.engine import backend
from jaxpg.engine.plan import Plan
from jaxpg.engine.program import matmul_precision
from jaxpg.engine.runs import Config, Run, digest
from jaxpg.envs.checks import one_step
from jaxpg.networks.registry import NETWORKS
from jaxpg.results.manifest import Manifest

_PACKAGES = ("jaxpg", "jax", "jaxlib", "flax", "optax", "gymnax")
_fingerprints: weakref.WeakKeyDictionary[Config, str] = weakref.WeakKeyDictionary()


def versions(runs: list[Run]) -> dict[str, str]:
    names = [*_PACKAGES, *sorted({name for run in runs for name in run.config.env.packages})]
    return {"python": platform.python_version()} | {name: metadata.version(name) for name in names}


def machine(runs: list[Run]) -> dict[str, Any]:
    return {"device": backend.hardware(), "matmul_precision": matmul_precision(), "versions": versions(runs)}


def manifest(plan: Plan | None, runs: list[Run], search: dict[str, Any]) -> Manifest:
    return {"versions": versions(runs), "search": search, "configs": entries(plan, runs)}


def entries(plan: Plan | None, runs: list[Run]) -> dict[str, dict[str, Any]]:
    """The manifest's entry for each configuration, in the order asked for. With no plan, a worker adds tile_width."""
    configs: dict[str, dict[str, Any]] = {}
    shapes: dict[Any, dict[str, Any]] = {}
    for config, seed in runs:
        if config.id not in configs:
            if config.program_key not in shapes:
                shapes[config.program_key] = _of_shape(config, plan)
            configs[config.id] = {
                "settings": config.settings,
                "options": {"preset": config.options.preset, "checkpoint_seconds": config.options.checkpoint_seconds},
                "steps": config.steps,
                "seeds": [],
                "test_seeds": [],
            } | shapes[config.program_key]
            if config.options.devices:
                configs[config.id]["devices"] = config.options.devices
            if not config.env.rebuildable:
                configs[config.id]["env_object"] = True
            if config.parent:
                step = config.fork_updates * config.algo.steps_per_update
                configs[config.id]["fork"] = {"parent_id": config.parent, "step": step}
        configs[config.id]["seeds"].append(seed)
    return configs


def _of_shape(config: Config, plan: Plan | None) -> dict[str, Any]:
    space, width = config.env.actions, plan and plan.shapes[config.program_key].width
    return {"actions": {type(space).__name__.lower(): space.size}, "tile_width": width, "code": fingerprint(config)}


def fingerprint(config: Config) -> str | None:
    """A digest of what a user's own environment, network or algorithm computes, or None if all are built in.

    Their names stay the same when their code is edited. Without this, the old results would pass for the new code's.
    """
    built_in = config.algo_name in ALGORITHMS and config.algo.network in NETWORKS
    if built_in and config.env.built_in:
        return None
    if config not in _fingerprints:
        with untuned(), jax.default_matmul_precision(None):  # a login node and a GPU must agree on it
            if built_in:
                traced = jax.jit(one_step).trace(config.env, 0)
            else:
                update = jax.jit(lambda algo, env: algo.update(env, algo.init(env, jax.random.key(0))))
                traced = update.trace(config.algo, config.env)
        _fingerprints[config] = digest(traced.lower(lowering_platforms=("cpu",)).as_text())
    return _fingerprints[config]
