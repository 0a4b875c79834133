"""The options that `train` and `sweep` share, and what both do with their spec."""

import functools
import inspect
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from jaxpg.errors import Interrupted, JaxpgError
from jaxpg.settings import settings_of
from jaxpg.sweeps.slurm_options import Slurm

if TYPE_CHECKING:
    from jaxpg.sweeps.spec import Spec


def job_command(read: Callable[..., "Spec"]) -> Callable[..., None]:
    """A command with the arguments of `read`, which makes a spec of them, and the options of `_run` and of SLURM."""
    own = inspect.signature(read).parameters
    shared = [option for option in inspect.signature(_run).parameters.values() if option.kind == option.KEYWORD_ONLY]
    for name, declared in settings_of(Slurm).items():
        default = "" if declared.default is None else f" Default: {declared.default}."
        option = typer.Option(
            help=f"With --slurm. {declared.help}{default}", metavar="TEXT" if declared.kind is str else "N"
        )
        kind: Any = Annotated[str | None, option]
        shared.append(inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=kind))

    @functools.wraps(read)
    def command(**given: Any) -> None:
        spec = read(**{name: given.pop(name) for name in own})
        _run(spec, **given)

    command.__signature__ = inspect.Signature([*own.values(), *shared])  # type: ignore[attr-defined]
    command.__annotations__ = {option.name: option.annotation for option in [*own.values(), *shared]}
    return command


def _run(
    spec: "Spec",
    *,
    out: Annotated[Path | None, typer.Option(help="The results folder. By default, one under runs/.")] = None,
    quiet: Annotated[bool, typer.Option("--quiet", "-q", help="Print only the closing table.")] = False,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Print the runs, programs, steps and memory, or the batch script.")
    ] = False,
    track: Annotated[str, typer.Option(metavar="NAMES", help="Also log to tensorboard, wandb, or both.")] = "",
    coordinator: Annotated[
        str | None, typer.Option(metavar="HOST:PORT", help="Divide each run among processes. Process 0 listens here.")
    ] = None,
    processes: Annotated[int | None, typer.Option(metavar="N", help="With --coordinator. How many there are.")] = None,
    process_id: Annotated[int | None, typer.Option(metavar="N", help="With --coordinator. This one's, from 0.")] = None,
    slurm: Annotated[bool, typer.Option("--slurm", help="Submit the job to SLURM, and exit.")] = False,
    **for_slurm: str | None,
) -> None:
    asked = {name: value for name, value in for_slurm.items() if value is not None}
    if asked and not slurm:
        raise JaxpgError(f"--{next(iter(asked)).replace('_', '-')} needs --slurm.")
    if slurm and coordinator:
        raise JaxpgError("--slurm finds its own coordinator. Give it --nodes.")
    options = Slurm(**asked) if slurm else None

    import jax

    from jaxpg.engine.backend import configure
    from jaxpg.sweeps.launch import launch

    if slurm:
        jax.config.update("jax_platforms", "cpu")  # a login node's GPU, if it has one, is not ours to take
    configure(coordinator, processes, process_id)
    try:
        results = launch(spec, out, quiet, dry_run, options, track, always_store=True)
    except Interrupted as interrupt:
        print(interrupt, file=sys.stderr, end="\n" if str(interrupt) else "")
        raise typer.Exit(128 + interrupt.signal_number) from None
    if not (dry_run or slurm or jax.process_index()):
        print(results)
    if (results.runs["status"] == "diverged").all():
        raise typer.Exit(1)
