"""`train`: a grid of algorithms, environments, settings and seeds."""

import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from jaxpg.engine import plan, provenance
from jaxpg.engine.backend import configure
from jaxpg.engine.job import run_job
from jaxpg.engine.progress import Display
from jaxpg.engine.runs import Run, digest
from jaxpg.errors import JaxpgError
from jaxpg.results.tables import Results
from jaxpg.sweeps.resolve import grid_runs


def train(
    algo: Any,
    env: Any,
    *,
    grid: Mapping[str, Iterable[Any]] | None = None,
    out: str | os.PathLike[str] | None = None,
    quiet: bool = False,
    **settings: Any,
) -> Results:
    """Train every combination of `algo`, `env` and the values in `grid`, on `seeds` seeds each.

    `algo` and `env` are each a name, `module:Name`, a class, an object, or a list of those. A preset applies to an
    algorithm given by name or class; an algorithm object is taken as it is. `settings` win over both.

    With `out`, results and checkpoints go to that folder, and calling again trains only what is missing.
    """
    values = {name: [value] for name, value in settings.items()}
    for name, axis in (grid or {}).items():
        if name in values:
            raise JaxpgError(f"{name} is given twice: as a setting and in grid.")
        if isinstance(axis, str) or not isinstance(axis, Iterable):
            raise JaxpgError(f"grid[{name!r}] must be a list of values; got {axis!r}.")
        values[name] = list(axis)
    configure()
    runs = grid_runs(_several("algo", algo), _several("env", env), values)
    return run_job(runs, None if out is None else Path(out).expanduser(), Display(quiet))


def _several(kind: str, choice: Any) -> list[Any]:
    if isinstance(choice, str):
        return [name.strip() for name in choice.split(",")]
    if isinstance(choice, list | tuple) and not choice:
        raise JaxpgError(f"{kind} is an empty list.")
    made = isinstance(choice, tuple) and hasattr(choice[0], "default_params")  # what `gymnax.make` returns
    return list(choice) if isinstance(choice, list | tuple) and not made else [choice]


def train_to_folder(algos: str, envs: str, grid: Mapping[str, list[Any]], out: Path | None, quiet: bool) -> Results:
    """`train` for the command line, where results are always stored."""
    configure()
    runs = grid_runs(_several("algo", algos), _several("env", envs), grid)
    return run_job(runs, _default_folder(runs) if out is None else out.expanduser(), Display(quiet))


def _default_folder(runs: list[Run]) -> Path:
    """The same for the same command, so that it resumes, and different for any other."""
    code = [provenance.fingerprint(group[0].config) for group in plan.group(runs)]
    names = dict.fromkeys([run.config.algo_name for run in runs] + [run.config.env.name for run in runs])
    label = re.sub(r"[^\w.-]+", "-", "_".join(names))[:60]
    return Path("runs") / f"{label}_{digest([sorted(run.id for run in runs), code])[:8]}"
