"""`train` and `sweep`. Both make a spec, and `run` takes it from there."""

import itertools
import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from jaxpg.engine import provenance
from jaxpg.engine.backend import configure
from jaxpg.engine.job import open_job
from jaxpg.engine.plan import Plan
from jaxpg.engine.progress import Display
from jaxpg.engine.runs import Run, digest
from jaxpg.results.manifest import Manifest, extended
from jaxpg.results.store import Folder, Memory
from jaxpg.results.tables import Results
from jaxpg.sweeps.bayes import Bayes
from jaxpg.sweeps.pbt import PopulationBased
from jaxpg.sweeps.preview import check_memory, preview
from jaxpg.sweeps.search import Search
from jaxpg.sweeps.spec import Spec, grid_spec, read_spec
from jaxpg.sweeps.trials import runs_of
from jaxpg.sweeps.winners import conclude

Grid = Mapping[str, Iterable[Any]]
Location = str | os.PathLike[str]


def train(
    algo: Any, env: Any, *, grid: Grid | None = None, out: Location | None = None, quiet: bool = False, **settings: Any
) -> Results:
    """Train every combination of `algo`, `env` and the values in `grid`, on `seeds` seeds each.

    `algo` and `env` are each a name, `module:Name`, a class, an object, or a list of those. A preset applies to an
    algorithm given by name or class; an algorithm object is taken as it is. `settings` win over both.

    With `out`, results and checkpoints go to that folder, and calling again trains only what is missing.
    """
    return run(grid_spec(algo, env, _axes(settings, grid)), out, quiet)


def sweep(
    spec: Location | Mapping[str, Any],
    *,
    grid: Grid | None = None,
    out: Location | None = None,
    quiet: bool = False,
    dry_run: bool = False,
    **overrides: Any,
) -> Results:
    """Run the search that `spec` describes: a Weights & Biases sweep file in YAML or JSON, or a dict like one.

    `overrides` replace the spec's values, and `grid` replaces them with lists. `out` is as for `train`. A `dry_run`
    prints what the search needs, trains nothing, and returns the runs that are planned.
    """
    return run(read_spec(spec, _axes(overrides, grid)), out, quiet, dry_run)


def _axes(settings: Mapping[str, Any], grid: Grid | None) -> list[tuple[str, Any]]:
    return [*((name, [value]) for name, value in settings.items()), *(grid or {}).items()]


def run(spec: Spec, out: Location | None, quiet: bool, dry_run: bool = False, always_store: bool = False) -> Results:
    configure()
    display = Display(quiet)
    search = {"bayes": Bayes, "pbt": PopulationBased}.get(spec.method, Search)(spec)
    if spec.ignored:
        display.say(f"Ignoring what is meant for a launcher: {', '.join(spec.ignored)}")
    runs, plan, asked = _planned(search)
    out = _default_folder(asked) if out is None and always_store else out
    folder = None if out is None else Folder(Path(out).expanduser())
    if folder and folder.begun and search.recall(folder.manifest()["search"]):
        runs, plan, asked = _planned(search)
    check_memory(search, plan)
    if dry_run:
        if folder and folder.begun:
            extended(folder.manifest(), asked, folder.path)
        planned = Memory()
        planned.revise(asked)
        results = Results(planned)
        print(preview(search, plan, results, sum(map(len, folder.tables("runs"))) if folder else 0))
        return results
    with open_job(runs, plan, asked, folder or Memory(), display) as job:
        search.run(job)
        return conclude(job, search.space)


def _planned(search: Search) -> tuple[list[Run], Plan, Manifest]:
    """Batches are planned one by one, as they were when they were drawn, so that a resumed search keeps its tiles."""
    batches = [runs_of(batch) for batch in search.batches]
    plan = Plan(batches[0])
    for batch in batches[1:]:
        plan.add(batch)
    runs = list(itertools.chain(*batches))
    return runs, plan, provenance.manifest(plan, runs, search.record())


def _default_folder(asked: Manifest) -> Path:
    """The same for the same command, so that it resumes, and different for any other."""
    configs = asked["configs"]
    names = dict.fromkeys(entry["settings"][name] for name in ("algo", "env") for entry in configs.values())
    label = re.sub(r"[^\w.-]+", "-", "_".join(names))[:60]
    runs = {id: [entry["seeds"], entry["code"]] for id, entry in configs.items()}
    return Path("runs") / f"{label}_{digest([runs, asked['search']])[:8]}"
