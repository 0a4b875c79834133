"""The `jaxpg` command. Each command imports what it needs, so that `--help` loads no JAX."""

import sys
from pathlib import Path
from types import TracebackType
from typing import Annotated

import typer

from jaxpg.errors import Interrupted, JaxpgError

app = typer.Typer(
    help="Fast policy-gradient training in JAX.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)


@app.command()
def train(
    algo: Annotated[str, typer.Argument(help="An algorithm such as ppo, or module:Name. Commas give several.")],
    env: Annotated[
        str, typer.Argument(help="An environment such as CartPole-v1, or module:Name. Commas give several.")
    ],
    settings: Annotated[
        list[str] | None, typer.Argument(help="name=value, or name=a,b for a grid. `jaxpg list ALGO` shows them.")
    ] = None,
    out: Annotated[Path | None, typer.Option(help="The results folder. By default, one under runs/.")] = None,
    quiet: Annotated[bool, typer.Option("--quiet", "-q", help="Print only the closing table.")] = False,
) -> None:
    """Train, and print a table of the results.

    Example: jaxpg train ppo CartPole-v1 lr=1e-3,3e-4 seeds=8 --out runs/grid
    """
    from jaxpg.sweeps.overrides import parse_overrides

    if "=" in algo + env:
        raise JaxpgError("The algorithm and the environment come before settings: jaxpg train ALGO ENV name=value.")
    grid = parse_overrides(settings or [])
    from jaxpg.sweeps.grid import train_to_folder

    sys.excepthook = _report
    try:
        results = train_to_folder(algo, env, grid, out, quiet)
    except Interrupted as interrupt:
        print(interrupt, file=sys.stderr)
        raise typer.Exit(128 + interrupt.signal_number) from None
    print(results)
    if (results.runs["status"] == "diverged").all():
        raise typer.Exit(1)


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
