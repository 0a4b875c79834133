"""The `jaxpg` command. Each command imports what it needs, so that `--help` loads no JAX."""

import itertools
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from jaxpg.cli import answers
from jaxpg.cli.jobs import job_command
from jaxpg.errors import JaxpgError, exit_with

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

Settings = Annotated[
    list[str] | None,
    typer.Argument(help="name=value, name=a,b or name=range(start,stop,step). `jaxpg list ALGO` shows the names."),
]


@app.command()
@job_command
def train(
    algo: Annotated[str, typer.Argument(help="An algorithm such as ppo, or module:Name. Commas give several.")],
    env: Annotated[
        str, typer.Argument(help="An environment such as CartPole-v1, or module:Name. Commas give several.")
    ],
    settings: Settings = None,
) -> "Spec":
    """Train, and print a table of the results.

    Example: jaxpg train ppo CartPole-v1 lr=1e-3,3e-4 seeds=8 --out runs/grid
    """
    from jaxpg.sweeps.overrides import parse_overrides
    from jaxpg.sweeps.spec import grid_spec

    if "=" in algo + env:
        raise JaxpgError("The algorithm and the environment come before settings: jaxpg train ALGO ENV name=value.")
    return grid_spec(algo, env, list(parse_overrides(settings or []).items()))


@app.command()
@job_command
def sweep(
    spec: Annotated[Path, typer.Argument(help="A Weights & Biases sweep file, in YAML or JSON.")],
    settings: Settings = None,
) -> "Spec":
    """Run the search that a file describes.

    Settings after the file replace its own. Example: jaxpg sweep tune.yaml seeds=4 --out runs/tune
    """
    from jaxpg.sweeps.overrides import parse_overrides
    from jaxpg.sweeps.spec import read_spec

    return read_spec(spec, list(parse_overrides(settings or []).items()))


@app.command()
def status(folder: Annotated[Path, typer.Argument(help="A results folder.")]) -> None:
    """Show how far a job has come, what has failed, and the best configurations so far."""
    from jaxpg.results.status import status
    from jaxpg.results.store import Folder

    print(status(Folder(folder.expanduser())))


@app.command()
def bench(
    arguments: Annotated[
        list[str] | None,
        typer.Argument(metavar="[ALGO [ENV]] [name=value]...", help="Commas give several num_envs and runs."),
    ] = None,
    seconds: Annotated[float, typer.Option(help="The length of one timing.")] = 1.0,
    repeats: Annotated[int, typer.Option(help="Timings of each size.")] = 3,
    out: Annotated[Path, typer.Option(help="The folder for bench.json and bench.png.")] = Path("runs/bench"),
    quiet: Annotated[bool, typer.Option("--quiet", "-q", help="Print only the closing table.")] = False,
) -> None:
    """Measure this machine's throughput at several sizes. By default, of ppo on CartPole-v1.

    Example: jaxpg bench td3 Pendulum-v1 num_envs=16,256 runs=1,8
    """
    from jaxpg.sweeps.bench import bench
    from jaxpg.sweeps.overrides import parse_overrides, single

    names = list(itertools.takewhile(lambda word: "=" not in word, arguments or []))[:2]
    given = {name.lower(): x for name, x in parse_overrides((arguments or [])[len(names) :]).items()}
    sizes = {"num_envs": given.pop("num_envs", None), "runs": given.pop("runs", None) or given.pop("seeds", None)}
    if taken := given.keys() & {"algo", "env", "seconds", "repeats", "out", "quiet"}:
        raise JaxpgError(f"{taken.pop()} is not a setting. The form is: jaxpg bench ALGO ENV name=value --out DIR.")
    options: dict[str, Any] = {"seconds": seconds, "repeats": repeats, "out": out, "quiet": quiet}
    options |= sizes | single(given)
    print(bench(*names, **options))
    print(f"Wrote {out / 'bench.json'} and {out / 'bench.png'}")


app.command()(answers.report)
app.command("eval")(answers.evaluate)
app.command()(answers.export)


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


def main() -> None:
    try:
        app()
    except JaxpgError as error:
        exit_with(error)
