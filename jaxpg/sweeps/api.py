"""`train` and `sweep`. Both make a spec, and `launch` takes it from there."""

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from jaxpg.results.tables import Results
from jaxpg.sweeps.launch import launch
from jaxpg.sweeps.slurm_options import Slurm
from jaxpg.sweeps.spec import grid_spec, read_spec

Grid = Mapping[str, Iterable[Any]]
Location = str | os.PathLike[str]


def train(
    algo: Any,
    env: Any,
    *,
    grid: Grid | None = None,
    out: Location | None = None,
    quiet: bool = False,
    dry_run: bool = False,
    slurm: Slurm | None = None,
    track: str | Sequence[str] = (),
    **settings: Any,
) -> Results:
    """Train every combination of `algo`, `env` and the values in `grid`, on `seeds` seeds each.

    `algo` and `env` are each a name, `module:Name`, a class, an object, or a list of those. A preset applies to an
    algorithm given by name or class; an algorithm object is taken as it is. `settings` win over both.

    With `out`, results and checkpoints go to that folder, and calling again trains only what is missing. A `dry_run`
    prints what the job needs, trains nothing, and returns the runs that are planned. With `slurm`, the job is
    submitted, and the call returns the folder as it is now. `track` names trackers: tensorboard, wandb.
    """
    return launch(grid_spec(algo, env, _axes(settings, grid)), out, quiet, dry_run, slurm, track)


def sweep(
    spec: Location | Mapping[str, Any],
    *,
    grid: Grid | None = None,
    out: Location | None = None,
    quiet: bool = False,
    dry_run: bool = False,
    slurm: Slurm | None = None,
    track: str | Sequence[str] = (),
    **overrides: Any,
) -> Results:
    """Run the search that `spec` describes: a Weights & Biases sweep file in YAML or JSON, or a dict like one.

    `overrides` replace the spec's values, and `grid` replaces them with lists. The rest is as for `train`.
    """
    return launch(read_spec(spec, _axes(overrides, grid)), out, quiet, dry_run, slurm, track)


def _axes(settings: Mapping[str, Any], grid: Grid | None) -> list[tuple[str, Any]]:
    return [*((name, [value]) for name, value in settings.items()), *(grid or {}).items()]
