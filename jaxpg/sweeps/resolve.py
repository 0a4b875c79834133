"""From names and given settings to runs: presets applied, everything checked, nothing compiled."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from jaxpg.algorithms.base import Algorithm
from jaxpg.algorithms.registry import ALGORITHMS, check_actions, find_algorithm, presets
from jaxpg.engine.runs import Config, Run, RunSettings
from jaxpg.envs import registry
from jaxpg.envs.protocol import Env
from jaxpg.errors import JaxpgError
from jaxpg.names import match
from jaxpg.settings import Setting, settings_of

MOST_RUNS = 10_000_000
Grid = dict[str, list[Any]]


def grid_runs(algos: Sequence[Any], envs: Sequence[Any], grid: Mapping[str, Sequence[Any]]) -> list[Run]:
    """Every combination, once. A setting applies to those of the algorithms and environments that have it."""
    found = [find_algorithm(algo) for algo in algos]
    given, env_given = _checked(grid, [cls for _, cls in found])
    seeds = max(given.get("seeds", [1]))
    size = len(algos) * len(envs) * seeds * math.prod(map(len, (given | env_given).values()))
    if size > MOST_RUNS:
        raise JaxpgError(
            f"This job has {size:,} runs, and the limit is {MOST_RUNS:,}. Lower seeds or shorten the grid."
        )

    runs: dict[str, Run] = {}
    environments = _environments(envs, env_given)
    for (algo, (name, cls)), env in itertools.product(zip(algos, found, strict=True), environments):
        check_actions(cls, env)
        for options in (RunSettings(**point) for point in _points(_only(given, settings_of(RunSettings)))):
            base = algo.settings if isinstance(algo, Algorithm) else _preset(name, env, options)
            for point in _points(_only(given, settings_of(cls))):
                config = Config(name, cls(**base | point), env, options)
                for seed in range(options.seed, options.seed + options.seeds):
                    runs.setdefault(f"{config.id}-{seed}", Run(config, seed))
    return list(runs.values())


def _preset(algo_name: str, env: Env, options: RunSettings) -> dict[str, Any]:
    return presets().get(algo_name, {}).get(env.name, {}) if options.preset == "auto" else {}


def _only(grid: Grid, names: Mapping[str, Any]) -> Grid:
    return {name: values for name, values in grid.items() if name in names}


def _points(grid: Grid) -> Iterator[dict[str, Any]]:
    return (dict(zip(grid, values, strict=True)) for values in itertools.product(*grid.values()))


def _checked(grid: Mapping[str, Sequence[Any]], classes: list[type[Algorithm]]) -> tuple[Grid, Grid]:
    """The algorithms' and the job's settings under their own names, and the environments' without their prefix."""
    declared: dict[str, Setting] = {}
    for cls in (*classes, RunSettings):
        declared |= settings_of(cls)
    given: Grid = {}
    env_given: Grid = {}
    for typed, values in grid.items():
        if typed.lower().startswith("env."):
            target, name, values = env_given, typed[4:], list(values)
        else:
            target, name = given, _setting_name(typed, declared)
            values = [declared[name].check(value) for value in values]
        if name in target:
            raise JaxpgError(f"{typed} is given twice.")
        if not values:
            raise JaxpgError(f"{typed} has no values.")
        target[name] = values
    return given, env_given


def _setting_name(typed: str, declared: Mapping[str, Setting]) -> str:
    owners = [name for name, cls in ALGORITHMS.items() if typed.lower() in settings_of(cls)]
    if owners and typed.lower() not in declared:
        raise JaxpgError(f"{typed} is a setting of {', '.join(owners)} only.")
    if typed.lower() in ("out", "algo", "env"):
        raise JaxpgError(f"{typed} is not a setting. The form is: jaxpg train ALGO ENV name=value --out FOLDER.")
    return match("setting", typed, declared)


def _environments(envs: Sequence[Any], grid: Grid) -> list[Env]:
    """Each environment with each combination of the parameters that it has."""
    first = {name: values[0] for name, values in grid.items()}
    bases = [registry.make_env(env, **first if len(envs) == 1 else {}) for env in envs]
    owned = [
        {name: values for name, values in grid.items() if name.lower() in map(str.lower, env.settings)} for env in bases
    ]
    for name in grid.keys() - {name for names in owned for name in names}:
        match("environment parameter", f"env.{name}", [f"env.{key}" for env in bases for key in env.settings])
    variants = [
        registry.make_env(env, **point) for env, own in zip(bases, owned, strict=True) for point in _points(own)
    ]
    registry.check(variants)
    return variants
