"""The `jaxpg` command. Each command imports what it needs, so that `--help` loads no JAX."""

import sys
from pathlib import Path
from types import TracebackType
from typing import TYPE_CHECKING, Annotated

import typer

from jaxpg.errors import Interrupted, JaxpgError

if TYPE_CHECKING:
    from jaxpg.sweeps.spec import Spec

app = typer.Typer(
    help="Fast policy-gradient training in JAX.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)

Out = Annotated[Path | None, typer.Option(help="The results folder. By default, one under runs/.")]
Quiet = Annotated[bool, typer.Option("--quiet", "-q", help="Print only the closing table.")]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Print the runs, programs, steps and memory; train nothing.")]
Settings = Annotated[
    list[str] | None,
    typer.Argument(help="name=value, name=a,b or name=range(start,stop,step). `jaxpg list ALGO` shows the names."),
]


@app.command()
def train(
    algo: Annotated[str, typer.Argument(help="An algorithm such as ppo, or module:Name. Commas give several.")],
    env: Annotated[
        str, typer.Argument(help="An environment such as CartPole-v1, or module:Name. Commas give several.")
    ],
    settings: Settings = None,
    out: Out = None,
    quiet: Quiet = False,
    dry_run: DryRun = False,
) -> None:
    """Train, and print a table of the results.

    Example: jaxpg train ppo CartPole-v1 lr=1e-3,3e-4 seeds=8 --out runs/grid
    """
    from jaxpg.sweeps.overrides import parse_overrides
    from jaxpg.sweeps.spec import grid_spec

    if "=" in algo + env:
        raise JaxpgError("The algorithm and the environment come before settings: jaxpg train ALGO ENV name=value.")
    _run(grid_spec(algo, env, list(parse_overrides(settings or []).items())), out, quiet, dry_run)


@app.command()
def sweep(
    spec: Annotated[Path, typer.Argument(help="A Weights & Biases sweep file, in YAML or JSON.")],
    settings: Settings = None,
    out: Out = None,
    quiet: Quiet = False,
    dry_run: DryRun = False,
) -> None:
    """Run the search that a file describes.

    Settings after the file replace its own. Example: jaxpg sweep tune.yaml seeds=4 --out runs/tune
    """
    from jaxpg.sweeps.overrides import parse_overrides
    from jaxpg.sweeps.spec import read_spec

    _run(read_spec(spec, list(parse_overrides(settings or []).items())), out, quiet, dry_run)


def _run(spec: "Spec", out: Path | None, quiet: bool, dry_run: bool) -> None:
    from jaxpg.sweeps.api import run

    sys.excepthook = _report
    try:
        results = run(spec, out, quiet, dry_run, always_store=True)
    except Interrupted as interrupt:
        print(interrupt, file=sys.stderr)
        raise typer.Exit(128 + interrupt.signal_number) from None
    if not dry_run:
        print(results)
    if (results.runs["status"] == "diverged").all():
        raise typer.Exit(1)


@app.command()
def status(folder: Annotated[Path, typer.Argument(help="A results folder.")]) -> None:
    """Show how far a job has come, and its best configurations so far."""
    from jaxpg.results import summary
    from jaxpg.results.store import Folder
    from jaxpg.results.tables import Results

    store = Folder(folder.expanduser())
    print(summary.status(Results(store), store.in_use))


@app.command("list")
def list_(
    topic: Annotated[
        str | None,
        typer.Argument(help="algorithms, environments, settings, or the name of one algorithm or environment."),
    ] = None,
) -> None:
    """List algorithms, environments and settings."""
    from jaxpg.cli.listing import show_listing

    show_listing(topic)


def _report(kind: type[BaseException], error: BaseException, traceback: TracebackType | None) -> None:
    """After a failed checkpoint, each of Orbax's other pending writes prints this traceback. We name the cause once."""
    if not (kind is RuntimeError and str(error) == "Event loop is closed"):
        sys.__excepthook__(kind, error, traceback)


def main() -> None:
    try:
        app()
    except JaxpgError as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2)
