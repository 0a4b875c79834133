"""What a results folder records about a job: its configurations, and the code and machine that trained them."""

import platform
from importlib import metadata
from typing import Any

import jax

from jaxpg.algorithms.registry import ALGORITHMS
from jaxpg.engine import backend
from jaxpg.engine.runs import Config, Run, digest
from jaxpg.envs.registry import one_step
from jaxpg.results.manifest import Manifest

_PACKAGES = ("jaxpg", "jax", "jaxlib", "flax", "optax", "gymnax")


def versions() -> dict[str, str]:
    return {"python": platform.python_version()} | {name: metadata.version(name) for name in _PACKAGES}


def origin() -> dict[str, Any]:
    return {"worker": platform.node(), "device": backend.hardware(), "versions": versions()}


def manifest(groups: list[list[Run]], widths: list[int], runs: list[Run]) -> Manifest:
    """The job's configurations in the order asked for, each with its seeds."""
    shared: dict[str, dict[str, Any]] = {}
    for group, width in zip(groups, widths, strict=True):
        entry = {"tile_width": width, "code": fingerprint(group[0].config)}
        shared |= {run.config.id: entry for run in group}
    configs: dict[str, dict[str, Any]] = {}
    for config, seed in runs:
        if config.id not in configs:
            options = {"preset": config.options.preset, "checkpoint_seconds": config.options.checkpoint_seconds}
            configs[config.id] = {"settings": config.settings, "options": options, "seeds": []} | shared[config.id]
        configs[config.id]["seeds"].append(seed)
    return {"versions": versions(), "configs": configs}


def fingerprint(config: Config) -> str | None:
    """A digest of what a user's own environment or algorithm computes, or None if both are built in.

    Their names stay the same when their code is edited. Without this, the old results would pass for the new code's.
    """
    if config.algo_name not in ALGORITHMS:
        update = jax.jit(lambda algo, env: algo.update(env, algo.init(env, jax.random.key(0))))
        return digest(update.lower(config.algo, config.env).as_text())
    return digest(jax.jit(one_step).lower(config.env, 0).as_text()) if ":" in config.env.name else None
