"""From names and given values to configurations: presets applied, everything checked, nothing compiled."""

import dataclasses
import functools
from collections.abc import Callable, Mapping
from typing import Any

import jax

from jaxpg.algorithms.base import Algorithm
from jaxpg.algorithms.registry import ALGORITHMS, check_actions, find_algorithm, preset_for
from jaxpg.engine.runs import SEEDS, Config, RunSettings
from jaxpg.envs import checks, registry
from jaxpg.envs.protocol import Env
from jaxpg.errors import JaxpgError
from jaxpg.names import match, of_task
from jaxpg.settings import Setting, settings_of
from jaxpg.sweeps.document import Entry, Section, at
from jaxpg.sweeps.parameters import MOST_RUNS, Parameter, listed

Point = Mapping[str, Any]
"""A value for each parameter."""

_TEST_SEED_BLOCK = 1_000_000
_PROBES = (0.381966, 0.618034)
_CALLED_ELSEWHERE = {
    **dict.fromkeys(("learning_rate", "actor_lr", "policy_lr"), "lr"),
    **dict.fromkeys(("clip_range", "clip_coef"), "clip_eps"),
    "q_lr": "critic_lr",
    "n_epochs": "update_epochs",
    "net_arch": "hidden",
}
"""Other trainers' names that are spelled nothing like ours."""


class Space:
    """A spec's parameters under their own names. One applies to those algorithms and environments that have it."""

    def __init__(self, given: Section, earlier: Entry | None = None) -> None:
        given = Section(given)
        algos = _choices(given, "algo", lambda algo: (*find_algorithm(algo), algo))
        self.declared: dict[str, Setting] = {}
        for cls in (*(cls for _, cls, _ in algos.values or ()), RunSettings):
            self.declared |= settings_of(cls)
        of_env = {entry.key[4:]: entry.value for name, entry in given.items() if name.startswith("env.")}
        own = dict(self._checked(entry) for name, entry in given.items() if not of_task(name))
        for name in own.keys() & {"seeds", "test_seeds", "devices"}:
            if own[name].varies:
                with at(own[name].place):
                    raise JaxpgError(f"{name} takes one value.")
        self.seeds, self.test_seeds = _seeds(*(own.pop(name, None) for name in ("seed", "seeds", "test_seeds")))

        alone = "env" in given and not given["env"].value.varies
        envs = _choices(given, "env", functools.partial(_base_env, of_env if alone else {}))
        self._env_settings = {id(env): {name.lower() for name in env.settings} for env in envs.values or ()}
        for name, parameter in of_env.items():
            with at(parameter.place):
                known = [f"env.{key}" for env in envs.values or () for key in env.settings]
                match("environment parameter", f"env.{name}", known)
        self.parameters = {"algo": algos, "env": envs} | {f"env.{name}".lower(): x for name, x in of_env.items()} | own
        self.configs: dict[str, Config] = {}
        """All that have been resolved, by id."""
        self._earlier, self._envs, self._checked_envs = earlier, dict[Any, Env](), set[Any]()
        self._algos: dict[Any, tuple[Point, Algorithm]] = {}
        self._options = functools.cache(RunSettings)
        self._preset = functools.cache(functools.partial(preset_for, given=tuple(own)))

    def _checked(self, entry: Entry) -> tuple[str, Parameter]:
        parameter: Parameter = entry.value
        with at(entry.place):
            name = _setting_name(entry.key, self.declared)
            check = self.declared[name].check
            if parameter.quantile is None:
                return name, dataclasses.replace(parameter, values=[check(x) for x in parameter.values or ()])
            if self.declared[name].kind is int and any(parameter.at(draw) % 1 for draw in _PROBES):
                raise JaxpgError(f"{name} is a whole number. Use int_uniform, or a distribution that starts with q_.")
            return name, dataclasses.replace(parameter, check=check)

    def config(self, point: Point) -> Config:
        name, cls, given = point["algo"]
        env, given_options = self._env(point, cls), _only(point, RunSettings)
        tuned = self._options(**given_options).preset == "auto" and not isinstance(given, Algorithm)
        preset = self._preset(cls, env.name) if tuned else {}
        options = self._options(**_only(preset, RunSettings) | given_options)
        own, key = _only(point, cls), (id(point["algo"]), env.name, tuned)
        if key not in self._algos:
            start = given.settings if isinstance(given, Algorithm) else _only(preset, cls)
            self._algos[key] = own, cls(**start | own)
        first, algo = self._algos[key]  # only what differs from the first is checked again
        config = Config(name, algo.replace(**{n: x for n, x in own.items() if x is not first[n]}), env, options)
        config.algo.check_network(env)
        return self.keep(_scheduled(config, self._earlier) if self._earlier else config)

    def keep(self, config: Config) -> Config:
        """The one object that stands for this configuration."""
        kept = self.configs.setdefault(config.id, config)
        if kept is not config and kept.program_key != config.program_key:
            which = "network" if kept.algo.network != config.algo.network else "algorithm or environment"
            raise JaxpgError(f"Two {which} objects differ, yet have one name. Name each in a module, as module:Name.")
        return kept

    def _env(self, point: Point, cls: type[Algorithm]) -> Env:
        base = point["env"]
        own = {n[4:]: x for n, x in point.items() if n.startswith("env.") and n[4:] in self._env_settings[id(base)]}
        if (key := (id(base), cls, repr(own))) not in self._envs:
            env = base
            for name, value in own.items():
                with at(self.parameters[f"env.{name}"].place):
                    env = registry.make_env(env, **{name: value})
            if (structure := jax.tree.structure(env)) not in self._checked_envs:
                checks.check_shapes(env)
                self._checked_envs.add(structure)
            checks.check_starts(env)
            check_actions(cls, env)
            self._envs[key] = env
        return self._envs[key]


def _choices(given: Section, name: str, find: Callable[[Any], Any]) -> Parameter:
    if name not in given:
        raise JaxpgError(f"The spec names no {name}. Add it under `parameters`, or give {name}=NAME after the file.")
    parameter: Parameter = given.pop(name).value
    with at(parameter.place):
        if parameter.quantile:
            raise JaxpgError(f"{name} takes `value` or `values`.")
        return dataclasses.replace(parameter, values=[find(value) for value in parameter.values or ()])


def _base_env(parameters: Mapping[str, Parameter], env: Any) -> Env:
    """A user's own environment may need its arguments to be built at all."""
    built_in = isinstance(env, str) and ":" not in env
    return registry.make_env(env, **{} if built_in else {name: x.at(0.5) for name, x in parameters.items()})


def _only(point: Point, cls: type) -> dict[str, Any]:
    declared = settings_of(cls)
    return {name: value for name, value in point.items() if name in declared}


def _setting_name(typed: str, declared: Mapping[str, Setting]) -> str:
    owners = [name for name, cls in ALGORITHMS.items() if typed.lower() in settings_of(cls)]
    if owners and typed.lower() not in declared:
        raise JaxpgError(f"{typed} is a setting of {', '.join(owners)} only.")
    if typed.lower() in _CALLED_ELSEWHERE and typed.lower() not in declared:
        raise JaxpgError(f"Unknown setting {typed!r}. Did you mean {_CALLED_ELSEWHERE[typed.lower()]!r}?")
    if typed.lower() == "out":
        raise JaxpgError(f"{typed} is not a setting. Name the folder with --out FOLDER.")
    return match("setting", typed, declared)


def _seeds(first: Parameter | None, count: Parameter | None, tests: Parameter | None) -> tuple[list[int], range]:
    """The seeds that every configuration is judged by, and those that test a winner."""
    length, tested = (count.at(0) if count else 1), (tests.at(0) if tests else 0)
    with at(first.place if first else ""):
        starts = first.values if first and first.values else [0]
        check_size(len(starts) * length + tested)
        starts = list(dict.fromkeys(RunSettings(seed=start, seeds=length).seed for start in starts))
        seeds = [seed for start in starts for seed in range(start, start + length)]
        if len(set(seeds)) < len(seeds):
            raise JaxpgError(f"seeds={length} counts on from each seed, and these overlap. Give seed or seeds.")
    start = (max(seeds) // _TEST_SEED_BLOCK + 1) * _TEST_SEED_BLOCK
    if tested and start + tested > SEEDS:
        raise JaxpgError(f"Test seeds come after the others, and must stay below {SEEDS}. Lower seed.")
    return seeds, range(start, start + tested)


def check_size(runs: int) -> None:
    if runs > MOST_RUNS:
        raise JaxpgError(
            f"This job has {runs:,} runs, and the limit is {MOST_RUNS:,}. Lower seeds or run_cap, or shorten the grid."
        )


def _scheduled(config: Config, entry: Entry) -> Config:
    """`config` with the schedule that a spec's `earlier` lists."""
    stages: list[tuple[int, Algorithm]] = []
    for stage in listed(entry):
        with at(entry.place):
            changes = dict(stage) if isinstance(stage, Mapping) else {}
            bounds = {"above": stages[-1][0] if stages else 0, "below": config.evals}
            until = Setting(None, bounds=bounds, name="each `until`", kind=int).check(changes.pop("until", None))
            algo = config.algo.replace(**changes)
            if dataclasses.replace(config, algo=algo).group_key != config.group_key:
                raise JaxpgError("`earlier` can change only settings that take fractions, and not to or from none.")
            stages.append((until, algo))
    return dataclasses.replace(config, earlier=tuple(stages))
