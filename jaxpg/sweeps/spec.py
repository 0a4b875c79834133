"""A sweep spec: the keys of a Weights & Biases sweep file, and ours."""

import dataclasses
import itertools
import math
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from jaxpg.errors import JaxpgError
from jaxpg.results.manifest import Metric
from jaxpg.sweeps.document import Entry, Section, at, from_file, from_mapping, plain
from jaxpg.sweeps.parameters import Parameter, listed, parameter

_SEARCH_KEYS = ("method", "metric", "run_cap", "early_terminate", "pbt", "sampler_seed")
_SEED_KEYS = ("seed", "seeds", "test_seeds")
_LAUNCHER_KEYS = (
    *("program", "command", "entity", "project", "name", "description", "controller", "scheduler"),
    *("launch", "job", "queue", "runconfig", "apiVersion", "kind"),
)


class Halving(NamedTuple):
    eta: float
    min_iter: int | None
    max_iter: int | None
    s: int | None

    def rungs(self, evals: int) -> list[int]:
        """The evaluations, before the last, at which all but the best 1/eta of the configurations stop."""
        if self.min_iter:
            rising = (self.min_iter * self.eta**k for k in itertools.count())
            bands = list(itertools.takewhile(lambda band: band < evals, rising))
        else:
            falling = ((self.max_iter or 0) / self.eta**k for k in range(1, (self.s or 0) + 1))
            bands = list(itertools.takewhile(lambda band: band >= 1, falling))
        return sorted({int(band) for band in bands if band < evals})


class Evolution(NamedTuple):
    every: int = 1
    """Evaluations in a generation."""
    fraction: float = 0.25
    """The share of the population that each generation replaces."""


@dataclasses.dataclass(frozen=True)
class Spec:
    parameters: Section
    """Each value is a `Parameter`."""
    method: str = "grid"
    metric: Metric = dataclasses.field(default_factory=Metric)
    run_cap: int | None = None
    sampler_seed: int = 0
    halving: Halving | None = None
    pbt: Evolution = dataclasses.field(default_factory=Evolution)
    earlier: Entry | None = None
    ignored: Sequence[str] = ()


def grid_spec(algo: Any, env: Any, axes: Sequence[tuple[str, Any]] = ()) -> Spec:
    """The spec of `train`. `axes` are names with their lists of values."""
    for name, _ in axes:
        if name.lower() in ("algo", "env"):
            raise JaxpgError(f"{name} is not a setting. The form is: jaxpg train ALGO ENV name=value.")
    return Spec(_parameters_of([("algo", _several(algo)), ("env", _several(env)), *axes]))


def _several(choice: Any) -> list[Any]:
    if isinstance(choice, str):
        return [name.strip() for name in choice.split(",")]
    made = isinstance(choice, tuple) and choice and hasattr(choice[0], "default_params")  # what `gymnax.make` returns
    return list(choice) if isinstance(choice, list | tuple) and not made else [choice]


def _parameters_of(axes: Sequence[tuple[str, Any]]) -> Section:
    section = Section()
    for name, axis in axes:
        section.add(Entry(name, Parameter(listed(Entry(name, axis)))))
    return section


def read_spec(source: Any, overrides: Sequence[tuple[str, Any]] = ()) -> Spec:
    """The spec in a file or a mapping. `overrides` are names and lists of values, which replace the spec's."""
    if not isinstance(source, Mapping | str | os.PathLike):
        raise JaxpgError(f"A spec is a file's path or a dict; got {source!r}.")
    root = from_mapping(source) if isinstance(source, Mapping) else from_file(Path(source).expanduser())
    for name in root.keys() & {"algo", "env"}:
        with at(root[name].place):
            raise JaxpgError(f"{name} belongs under `parameters`.")
    root.allow("key", [*_SEARCH_KEYS, *_SEED_KEYS, "parameters", "earlier", *_LAUNCHER_KEYS])
    given = _parameters_of(overrides)
    for name in [name for name in given if name.partition(".")[0] in _SEARCH_KEYS]:
        _override(root, name, given.pop(name).value.values)
    spec = Spec(
        parameters=_parameters(root, given),
        method=root.read("method", str, "grid", ("grid", "random", "bayes", "pbt")),
        metric=_metric(root.section("metric") or Section()),
        run_cap=root.read("run_cap", int, at_least=1),
        sampler_seed=root.read("sampler_seed", int, 0, at_least=0),
        halving=_halving(root),
        pbt=_evolution(root.section("pbt") or Section()),
        earlier=root.get("earlier"),
        ignored=[entry.key for name, entry in root.items() if name in map(str.lower, _LAUNCHER_KEYS)],
    )
    _check_method(spec, root)
    return spec


def _override(root: Section, name: str, values: Sequence[Any]) -> None:
    if len(values) > 1:
        raise JaxpgError(f"{name} takes one value.")
    outer, _, inner = name.partition(".")
    if inner:
        section = root.section(outer) or Section()
        section[inner] = Entry(inner, values[0])
        root[outer] = Entry(outer, section)
    else:
        root[outer] = from_mapping({outer: values[0]})[outer]._replace(place="")


def _parameters(root: Section, given: Section) -> Section:
    found = Section()

    def gather(section: Section, prefix: str) -> None:
        for entry in section.values():
            if isinstance(entry.value, Section) and set(entry.value) == {"parameters"}:
                gather(entry.value.section("parameters") or Section(), f"{prefix}{entry.key}.")
            else:
                found.add(Entry(prefix + entry.key, parameter(entry), entry.place))

    gather(root.section("parameters") or Section(), "")
    gather(Section({name: root[name] for name in _SEED_KEYS if name in root}), "")
    # A count of seeds and a list of seeds say the same thing, so either replaces the other.
    if "seeds" in given and "seed" in found:
        found["seed"] = found["seed"]._replace(value=Parameter([found["seed"].value.at(0)], found["seed"].place))
    if "seed" in given and given["seed"].value.varies:
        found.pop("seeds", None)
    return Section(found | given)


def _metric(section: Section) -> Metric:
    section.allow("key of metric:", Metric._fields)
    name = section.read("name", str, Metric().name).lower()
    usual = "maximize" if name.endswith("_return") else "minimize"
    goal = section.read("goal", str, usual, ("maximize", "minimize", "maximise", "minimise"))
    return Metric(name, goal.replace("ise", "ize"), section.read("target", float, above=-math.inf))


def _halving(root: Section) -> Halving | None:
    if (section := root.section("early_terminate")) is None:
        return None
    section.allow("key of early_terminate:", ["type", "strict", *Halving._fields])
    section.read("type", str, choices=("hyperband",))
    section.read("strict", bool)
    counts = [section.read(name, int, at_least=1) for name in ("min_iter", "max_iter", "s")]
    if [count is not None for count in counts] not in ([True, False, False], [False, True, True]):
        with at(root["early_terminate"].place):
            raise JaxpgError("early_terminate needs either min_iter, or both max_iter and s.")
    return Halving(section.read("eta", float, 3.0, at_least=1.1), *counts)


def _evolution(section: Section) -> Evolution:
    section.allow("key of pbt:", Evolution._fields)
    every, fraction = Evolution()
    return Evolution(
        section.read("every", int, every, at_least=1), section.read("fraction", float, fraction, above=0, at_most=0.5)
    )


def _check_method(spec: Spec, root: Section) -> None:
    pbt = spec.method == "pbt"
    faults = [
        ("method", spec.method != "grid" and not spec.run_cap, "needs run_cap, the number of configurations"),
        ("pbt", not pbt and root.section("pbt") is not None, "has no use for `pbt`"),
        ("early_terminate", pbt and spec.halving, "replaces its own worst runs, so it takes no early_terminate"),
        ("metric", pbt and spec.metric.target is not None, "trains to the end, so it takes no target"),
        ("earlier", pbt and plain(spec.earlier and spec.earlier.value), "finds a schedule, so it takes no `earlier`"),
    ]
    for key, found, problem in faults:
        if found:
            with at(root[key].place):
                raise JaxpgError(f"method {spec.method} {problem}.")
