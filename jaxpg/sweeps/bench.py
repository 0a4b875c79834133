"""Throughput at several numbers of environments and runs, measured on the path that `train` takes."""

import dataclasses
import functools
import itertools
import math
import os
import statistics
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import jax

from jaxpg.algorithms.base import Algorithm, Metrics, State
from jaxpg.algorithms.off_policy import OffPolicy
from jaxpg.core.tuning import tuning
from jaxpg.engine import provenance
from jaxpg.engine.backend import configure
from jaxpg.engine.plan import Plan
from jaxpg.engine.program import program_for
from jaxpg.engine.progress import Display
from jaxpg.engine.runs import Config, Run
from jaxpg.envs.protocol import Env
from jaxpg.errors import JaxpgError
from jaxpg.results.files import writing
from jaxpg.results.speeds import Size, Speeds
from jaxpg.results.tables import Timing
from jaxpg.settings import Setting
from jaxpg.sweeps.api import train
from jaxpg.sweeps.search import Search
from jaxpg.sweeps.spec import grid_spec

_SET_HERE = ("total_timesteps", "learning_starts", "evals", "eval_episodes", "test_seeds", "seed", "seeds")


def bench(
    algo: Any = "ppo",
    env: Any = "CartPole-v1",
    *,
    num_envs: int | Iterable[int] | None = None,
    runs: int | Iterable[int] | None = None,
    seconds: float = 1.0,
    repeats: int = 3,
    out: str | os.PathLike[str] | None = None,
    quiet: bool = False,
    **settings: Any,
) -> Speeds:
    """Time training at every pair of `num_envs` and `runs`: `repeats` times each, for about `seconds`.

    `algo`, `env` and `settings` are as for `train`. With `out`, bench.json and bench.png go to that folder.
    """
    configure()
    seconds = Setting(0, bounds={"above": 0}, name="seconds").check(seconds)
    (repeats,) = _counts("repeats", repeats)
    ladder = _counts("num_envs", tuning().bench_envs if num_envs is None else num_envs)
    *fewer, most = tuning().bench_runs
    counts = _counts("runs", [*fewer, max(most, jax.local_device_count())] if runs is None else runs)
    if taken := [name for name in settings if name.lower() in (*_SET_HERE, "num_envs")]:
        raise JaxpgError(f"bench sets {taken[0]} itself. It takes num_envs, runs, seconds and repeats.")
    if out is not None:
        with writing(Path(out)):
            Path(out).expanduser().mkdir(parents=True, exist_ok=True)
    display, sizes, timed, failures = Display(quiet), [], [], []
    for count, width in itertools.product(counts, ladder):
        try:
            config = _config(algo, env, settings | {"num_envs": width})
            display.say(f"Timing num_envs={width} runs={count}")
            sizes.append(_measure(config, count, seconds, repeats))
            timed.append(Run(config, 0))
        except (JaxpgError, jax.errors.JaxRuntimeError) as error:  # the second if a device runs out of memory
            sizes.append(Size(width, count, refused=str(error).splitlines()[0]))
            failures.append(error)
    if not timed:
        raise failures[0]
    shared = {name: x for name, x in timed[0].config.settings.items() if name not in (*_SET_HERE, "num_envs")}
    speeds = Speeds(shared, provenance.machine(timed), sizes)
    if out is not None:
        speeds.save(out)
    return speeds


def _counts(name: str, given: Any) -> list[int]:
    values = given if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    counts = sorted(set(map(Setting(0, bounds={"at_least": 1}, name=name, kind=int).check, values)))
    if not counts:
        raise JaxpgError(f"{name} has no values.")
    return counts


def _config(algo: Any, env: Any, settings: Mapping[str, Any]) -> Config:
    search = Search(grid_spec(algo, env, [(name, [value]) for name, value in settings.items()]))
    config, *others = search.space.configs.values()
    if others:
        raise JaxpgError("bench times one algorithm on one environment.")
    warm = config.algo.replace(learning_starts=0) if isinstance(config.algo, OffPolicy) else config.algo
    return dataclasses.replace(config, algo=warm, options=config.options.replace(eval_episodes=1))


def _measure(config: Config, runs: int, seconds: float, repeats: int) -> Size:
    compile_seconds, rates = _rates(config, config.algo, runs, seconds, repeats)
    _, rollout_rates = _rates(config, _rollout_only(type(config.algo))(**config.algo.settings), runs, seconds / 2, 1)
    share = min(1.0, statistics.median(rates) / rollout_rates[0])
    return Size(config.algo.num_envs, runs, rates, compile_seconds, _peak_bytes(config, runs), share)


def _rates(config: Config, algo: Algorithm, runs: int, seconds: float, repeats: int) -> tuple[float, list[float]]:
    """The time to compile, and steps a second in each repeat."""
    options: dict[str, Any] = config.options.settings | {"seeds": runs, "evals": 1, "quiet": True}

    def timing(updates: int) -> Timing:
        measured = train(algo, config.env, total_timesteps=updates * algo.steps_per_update, **options).timing
        assert measured
        return measured

    compile_seconds, updates = timing(1).compile_seconds, 1
    rates: list[float] = []
    while len(rates) < repeats:
        last = timing(updates)
        if last.steps < runs * updates * algo.steps_per_update:
            raise JaxpgError("The runs diverge too soon to be timed. Lower lr.")
        rates.append(last.steps_per_second)
        if last.train_seconds < seconds / 2:  # and if an earlier timing of this length was longer, it was a pause
            updates, rates = math.ceil(updates * seconds / last.train_seconds), []
    return compile_seconds, rates


@functools.cache
def _rollout_only(cls: type[Any]) -> type[Any]:
    class RolloutOnly(cls):
        def update(self, env: Env, state: State) -> tuple[State, Metrics]:
            key, rollout_key = jax.random.split(state.key)
            state, *steps, metrics = self.collect(env, state, rollout_key)
            kept = sum(x[-1].sum() for x in jax.tree.leaves(steps))  # or XLA would drop the work that nothing reads
            return state._replace(key=key, updates=state.updates + 1), metrics | {"kept": kept}

    return RolloutOnly


def _peak_bytes(config: Config, count: int) -> int:
    """What XLA sets aside for the tiles that train at one time."""
    runs = [Run(config, seed) for seed in range(count)]
    plan = Plan(runs)
    width, devices = plan.shapes[config.program_key].width, plan.lanes[0]
    used = program_for(runs[:1] * width, devices).advance.memory_analysis()
    each = used.argument_size_in_bytes + used.output_size_in_bytes - used.alias_size_in_bytes + used.temp_size_in_bytes
    return each * devices.size * plan.lanes_for(math.ceil(count / width))
