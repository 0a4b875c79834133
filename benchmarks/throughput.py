"""jaxpg and its peers on the same work, in turn. Each ratio compares two timings made one after the other."""

import argparse
import contextlib
import dataclasses
import json
import math
import os
import statistics
import sys
import time
from pathlib import Path

from harness import job_of, table, worker
from matplotlib.figure import Figure
from workloads import SETS

HEADINGS = ["Workload", "Peer", "Ratio (range)", "Steps/s", "Compile, s", "Peak memory, MB", "Share of matrix rate"]


def matrix_rate():
    """FLOP/s, the best seen at any size."""
    rates = []
    for size, products in ((1024, 128), (4096, 2)):
        with worker("matmul", {"size": size, "products": products}) as machine:
            for _ in range(4):
                machine.time()
        rates.append(2 * size**3 * products / min(machine.seconds))
    return max(rates)


def measure(workload, rounds, wheels):
    with contextlib.ExitStack() as stack:
        names = ("jaxpg", *workload.peers)
        workers = {name: stack.enter_context(worker(name, job_of(workload), wheels)) for name in names}
        for turn in range(rounds):
            for name in names if turn % 2 else reversed(names):
                workers[name].time()
    steps = workload.runs * workload.steps_per_run
    return {
        name: {
            "steps_per_second": [steps / seconds for seconds in side.seconds],
            "compile_seconds": side.compile_seconds,
            "peak_bytes": side.peak_bytes,
        }
        for name, side in workers.items()
    }


def ratios(sides, peer):
    return [a / b for a, b in zip(sides["jaxpg"]["steps_per_second"], sides[peer]["steps_per_second"], strict=True)]


def rows(name, workload, sides, peak_flops):
    for peer in workload.peers or [None]:
        pair = [sides[side] for side in ("jaxpg", peer) if side]
        rates = [statistics.median(side["steps_per_second"]) for side in pair]
        paired = ratios(sides, peer) if peer else None
        yield [
            name,
            peer or "none",
            f"{statistics.median(paired):.2f} ({min(paired):.2f} to {max(paired):.2f})" if paired else "",
            " / ".join(f"{rate / 1e3:,.0f}k" for rate in rates),
            " / ".join(f"{side['compile_seconds']:.1f}" for side in pair),
            " / ".join(f"{side['peak_bytes'] / 1e6:,.0f}" for side in pair),
            " / ".join(f"{rate * workload.flops_per_step / peak_flops:.0%}" for rate in rates),
        ]


def chart(measured, path):
    """Each workload against Rejax at its best as shipped or repaired, and against that split by hand."""
    sides = {name: both for name, both in measured.items() if any(side.startswith("rejax") for side in both)}
    figure = Figure((6.4, 3.2), layout="constrained")
    axes = figure.subplots()
    for i, (split, label) in enumerate([("", "over Rejax"), ("-split", "over Rejax split among the cores by hand")]):
        peers = {name: "rejax" + "-repaired" * ("rejax-repaired" in both) + split for name, both in sides.items()}
        found = {at: ratios(sides[name], peer) for at, (name, peer) in enumerate(peers.items()) if peer in sides[name]}
        heights = [statistics.median(paired) for paired in found.values()]
        bars = axes.bar(
            [at + 0.4 * i - 0.2 for at in found], heights, 0.4, label=label, color=["#0072B2", "#E69F00"][i]
        )
        axes.bar_label(bars, fmt="%.1f")
    axes.axhline(1, color="gray", linewidth=0.8)
    axes.set_xticks(range(len(sides)), list(sides))
    axes.set_ylabel("jaxpg's speed, times")
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside upper center", ncols=2, frameon=False)
    figure.savefig(path, dpi=110)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", help="by default all of the set")
    parser.add_argument("--set", choices=SETS, default="main", help="see workloads.py")
    parser.add_argument("--minutes", type=float, default=math.inf, help="begin no workload after so long")
    parser.add_argument("--chart", type=Path, help="draw the ratios into this file")
    parser.add_argument("--rounds", type=int, default=5, help="timed pairs for each workload")
    parser.add_argument("--wheels", help="install the peers from this folder, with no network (see peers.py)")
    parser.add_argument("--runs", type=int, help="another number of runs for the many-run workloads")
    parser.add_argument("--length", type=float, default=1, help="multiply each workload's number of updates")
    parser.add_argument("--precision", help="JAX's matmul precision on both sides, such as highest")
    parser.add_argument("--json", type=Path, help="also write every timing to this file")
    args = parser.parse_args()
    workloads, deadline = SETS[args.set], time.monotonic() + 60 * args.minutes
    if unknown := set(args.workloads) - set(workloads):
        parser.error(f"unknown workloads: {' '.join(unknown)}")
    if args.precision:
        os.environ["JAX_DEFAULT_MATMUL_PRECISION"] = args.precision

    peak_flops, measured, lines, judged = matrix_rate(), {}, [], []
    for name in args.workloads or workloads:
        if time.monotonic() > deadline:
            print(f"No time was left for {name}.")
            continue
        print(f"Timing {name}", file=sys.stderr)
        workload = workloads[name]
        runs = args.runs if args.runs and workload.runs > 1 else workload.runs
        workload = dataclasses.replace(workload, runs=runs, updates=max(1, round(workload.updates * args.length)))
        measured[name] = measure(workload, args.rounds, args.wheels)
        lines += rows(name, workload, measured[name], peak_flops)
        if workload.algo == "ppo" and workload.peers:
            judged.append(statistics.median(ratios(measured[name], "rejax")))
    print(f"{table(HEADINGS, lines)}\n\nPairs read jaxpg / peer. The matrix rate is {peak_flops / 1e9:,.0f} GFLOP/s.")
    if judged:
        print(f"Geometric mean over Rejax on {len(judged)} PPO workloads: {statistics.geometric_mean(judged):.2f}")
    if args.chart:
        chart(measured, args.chart)
    if args.json:
        args.json.write_text(json.dumps({"matrix_flops": peak_flops, "workloads": measured}, indent=1))


if __name__ == "__main__":
    main()
