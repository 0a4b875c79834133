"""The commands that start from a results folder: `report`, `eval` and `export`."""

from pathlib import Path
from typing import Annotated, Any

import typer

Folder = Annotated[Path, typer.Argument(help="A results folder.")]
RunId = Annotated[str | None, typer.Option("--run", metavar="RUN_ID", help="By default, the winner's best run.")]


def report(
    folders: Annotated[list[Path], typer.Argument(help="One results folder, or several to compare.")],
    out: Annotated[Path | None, typer.Option(help="The folder to write to. By default, the first.")] = None,
    csv: Annotated[bool, typer.Option("--csv", help="Also write the tables, and the arrays for rliable.")] = False,
) -> None:
    """Write report.html, and its figures as files."""
    from jaxpg.results.report import Report
    from jaxpg.results.summary import number

    made = Report(*folders)
    page = made.save(out, csv)
    for answer in made.answers:
        print(f"Best on {answer['task']}: {answer['label']}: {number(answer['score'])} ({answer['basis']})")
        if answer["caveat"]:
            print(answer["caveat"])
    print(f"Report: {page}")


def evaluate(
    folder: Folder,
    settings: Annotated[
        list[str] | None,
        typer.Argument(help="env.NAME=value changes the environment. Others, such as algo=ppo, choose the run."),
    ] = None,
    run_id: RunId = None,
    episodes: Annotated[int, typer.Option(help="Fresh episodes to play.")] = 128,
    seed: Annotated[int, typer.Option(help="Decides their starts.")] = 0,
    gif: Annotated[Path | None, typer.Option(help="Draw the start of one episode into this file.")] = None,
) -> None:
    """Score a saved policy.

    Example: jaxpg eval runs/tune env.gravity=12 --gif heavy.gif
    """
    from jaxpg.engine.backend import configure
    from jaxpg.results import statistics
    from jaxpg.results.playback import play
    from jaxpg.results.summary import count, interval, number
    from jaxpg.results.tables import load

    configure()
    run_id, returns = play(load(folder), run_id, _single(settings), episodes, seed, gif)
    estimate = statistics.mean(returns)
    spread = f" (95% interval {interval(estimate)})" * bool(interval(estimate))
    print(f"Run {run_id} returns {number(estimate.value)} over {count(episodes, 'episode')}{spread}.")
    print(f"Worst {number(returns.min())}, best {number(returns.max())}." + f" Drew {gif}." * bool(gif))


def export(
    folder: Folder,
    settings: Annotated[
        list[str] | None, typer.Argument(help="name=value, such as algo=ppo, to choose the run.")
    ] = None,
    run_id: RunId = None,
    out: Annotated[
        Path | None,
        typer.Option(help="ONNX if it ends in .onnx, or else for jax.export. By default, policy.jax there."),
    ] = None,
) -> None:
    """Write a policy as a file that runs without jaxpg.

    Example: jaxpg export runs/tune --out policy.onnx
    """
    from jaxpg.algorithms.export import describe_inputs
    from jaxpg.results.tables import load

    results, out = load(folder), out or folder / "policy.jax"
    where = {name.lower(): value for name, value in _single(settings).items()}
    run_id = run_id or results.best_run(where)
    policy = results.policy(run_id, network=where.get("network"))
    policy.export(out)
    print(f"Wrote the policy of run {run_id} to {out}\nIt takes: {describe_inputs(policy)}")


def _single(settings: list[str] | None) -> dict[str, Any]:
    from jaxpg.sweeps.overrides import parse_overrides, single

    return single(parse_overrides(settings or []))
