"""The time and size of a report as runs grow, and what a tracker costs the `sweep` workload."""

import argparse
import os
import statistics
import sys
import tempfile
from pathlib import Path

from harness import table
from sweeps import sweep, timed, write_spec
from workloads import WORKLOADS

import jaxpg


def reports(scratch):
    rows = []
    for runs in (1000, 10_000):
        spec = write_spec(scratch / str(runs), "CartPole-v1", 10, evals=10, episodes=4, run_cap=runs // 2, seeds=2)
        sweep(spec)
        made = timed(sys.executable, "-m", "jaxpg", "report", spec.parent / "out")
        size = (spec.parent / "out" / "report.html").stat().st_size
        rows.append([f"{runs:,}", f"{made.seconds:.1f}", f"{size / 1e6:.2f}", f"{made.peak_bytes / 1e6:,.0f}"])
    return table(["Runs", "Seconds", "report.html, MB", "Peak memory, MB"], rows)


def trackers(scratch, rounds=3):
    """With the default ten evaluations. Training and evaluating are timed; a client's start and end are not."""
    os.environ |= {"WANDB_MODE": "offline", "WANDB_ERROR_REPORTING": "false", "WANDB_SILENT": "true"}
    work, seconds = WORKLOADS["sweep"], {"": [], "tensorboard": [], "wandb": []}
    fixed = work.settings | {"seeds": work.runs, "total_timesteps": work.steps_per_run, "eval_episodes": 1}
    for turn in range(rounds + 1):
        for name in seconds:
            out = scratch / f"{name}{turn}"
            timing = jaxpg.train(work.algo, work.env, out=out, track=name, preset=None, quiet=True, **fixed).timing
            seconds[name].append(timing.train_seconds + timing.eval_seconds)
    plain = seconds.pop("")
    costs = {name: [a / b - 1 for a, b in zip(own[1:], plain[1:], strict=True)] for name, own in seconds.items()}
    rows = [[name, f"{statistics.median(x):.1%} ({min(x):.1%} to {max(x):.1%})"] for name, x in costs.items()]
    return table(["Tracker", "More time (range)"], rows)


def main():
    parts = {"reports": reports, "trackers": trackers}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"by default all of: {' '.join(parts)}")
    parser.add_argument("--keep", type=Path, help="a new folder in which to leave the results")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        scratch = args.keep or Path(folder)
        scratch.mkdir(exist_ok=True)
        for name in args.parts or parts:
            print(parts[name](scratch), end="\n\n", flush=True)


if __name__ == "__main__":
    main()
