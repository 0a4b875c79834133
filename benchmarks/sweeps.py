"""Sweeps of PPO as whole commands, each from an empty compile cache."""

import argparse
import contextlib
import io
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import peers
from harness import table
from workloads import WORKLOADS

import jaxpg

WORKERS = Path(__file__).parent / "workers"
SETTINGS = WORKLOADS["sweep"].settings
UPDATE_STEPS = SETTINGS["num_envs"] * SETTINGS["num_steps"]
CONFIGS, SEEDS, EPISODES, SAMPLE = 128, 4, 32, 4
FLOATS = {
    "lr": {"distribution": "log_uniform_values", "min": 1e-5, "max": 1e-2},
    "gamma": {"distribution": "one_minus_log_uniform_values", "min": 0.9, "max": 0.999},
    "gae_lambda": {"min": 0.8, "max": 1.0},
    "clip_eps": {"min": 0.1, "max": 0.4},
    "ent_coef": {"distribution": "log_uniform_values", "min": 1e-4, "max": 1e-1},
}


class Measured(NamedTuple):
    seconds: float
    peak_bytes: int
    output: str


def timed(*command):
    with tempfile.TemporaryDirectory() as cache:
        began, env = time.perf_counter(), os.environ | {"JAX_COMPILATION_CACHE_DIR": cache}
        process = subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=env)
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
        if status:
            raise SystemExit(f"{command[1]} failed; its error is above.")
        return Measured(time.perf_counter() - began, usage.ru_maxrss * 1024, output)


def write_spec(folder, env, updates, evals=1, episodes=EPISODES, **keys):
    fixed = SETTINGS | {"algo": "ppo", "env": env, "preset": None, "total_timesteps": updates * UPDATE_STEPS}
    fixed |= {"evals": evals, "eval_episodes": episodes}
    parameters = {name: {"value": value} for name, value in fixed.items()} | FLOATS
    folder.mkdir()
    spec = {"method": "random", "run_cap": CONFIGS, "seeds": SEEDS, "parameters": parameters} | keys
    (folder / "spec.json").write_text(json.dumps(spec))
    return folder / "spec.json"


def sweep(spec):
    return timed(sys.executable, "-m", "jaxpg", "sweep", spec, "--quiet", "--out", spec.parent / "out")


def against_rejax(args, spec, full):
    with contextlib.redirect_stdout(io.StringIO()):
        floats = jaxpg.sweep(spec, quiet=True, dry_run=True).settings[list(FLOATS)].to_dict("records")
    job = {"env": args.env, "steps": args.updates * UPDATE_STEPS, "settings": SETTINGS}
    job |= {"seeds": SEEDS, "episodes": EPISODES}

    def rejax(variant, floats):
        own = json.dumps(job | {"variant": variant, "floats": floats})
        return timed(peers.python_for("rejax", args.wheels), WORKERS / "sweep_rejax.py", own)

    vmapped, sample = rejax("vmapped", floats), rejax("each", floats[:SAMPLE])
    each = sample.seconds + json.loads(sample.output)["seconds"] * (CONFIGS / SAMPLE - 1)
    rows = [
        ("jaxpg sweep", full.seconds, full.peak_bytes),
        ("Rejax, vmapped over all", vmapped.seconds, vmapped.peak_bytes),
        (f"Rejax, compiled for each (from {SAMPLE} of them)", each, sample.peak_bytes),
    ]
    cells = [[name, f"{s:,.1f}", f"{s / full.seconds:.2f}", f"{peak / 1e6:,.0f}"] for name, s, peak in rows]
    return table(["Command", "Seconds", "Over jaxpg's", "Peak memory, MB"], cells)


def with_halving(args, scratch, spec, full):
    """The full search evaluates only at the end. The test of each winner is a second command, which is not timed."""
    rule = {"type": "hyperband", "eta": 3, "min_iter": args.min_iter}
    halved = write_spec(scratch / "halved", args.env, args.updates, evals=16, early_terminate=rule)
    rows = []
    for name, path, measured in [("Full", spec, full), ("With halving", halved, sweep(halved))]:
        steps = jaxpg.load(path.parent / "out").runs["steps_done"].sum()
        winner = jaxpg.sweep(path.parent / "out" / "winner.yaml", test_seeds=32, quiet=True).winners.iloc[0]
        score = f"{winner['test_score']:.1f} ({winner['test_error']:.1f})"
        rows.append([name, f"{measured.seconds:.1f}", f"{full.seconds / measured.seconds:.2f}", f"{steps:,}", score])
    return table(["Search", "Seconds", "Gain", "Steps", "Winner on 32 fresh seeds (standard error)"], rows)


def at_scale(scratch):
    rows = []
    for runs in (1000, 10_000):
        spec = write_spec(scratch / str(runs), "CartPole-v1", 4, evals=2, episodes=8, run_cap=runs, seeds=1)
        measured = timed(sys.executable, WORKERS / "sweep_jaxpg.py", spec, spec.parent / "out")
        shares = json.loads(measured.output)
        times = [f"{seconds:.2f}" for seconds in shares.values()]
        share = f"{sum(shares.values()) / measured.seconds:.1%}"
        rows.append([f"{runs:,}", f"{measured.seconds:.1f}", f"{measured.peak_bytes / 1e6:,.0f}", *times, share])
    return table(["Runs", "Seconds", "Peak memory, MB", "Planning, s", "Saving, s", "Loading, s", "Their share"], rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help="by default all of: rejax halving scale")
    parser.add_argument("--env", default="CartPole-v1")
    parser.add_argument("--updates", type=int, default=192, help=f"of {UPDATE_STEPS} steps, in each run")
    parser.add_argument("--min-iter", type=int, default=1, help="the first rung, of 16 evaluations")
    parser.add_argument("--wheels", help="install Rejax from this folder, with no network (see peers.py)")
    args = parser.parse_args()
    parts = set(args.parts or ["rejax", "halving", "scale"])
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        spec = write_spec(scratch / "full", args.env, args.updates)
        full = sweep(spec) if parts & {"rejax", "halving"} else None
        if "rejax" in parts:
            print(against_rejax(args, spec, full), end="\n\n", flush=True)
        if "halving" in parts:
            print(with_halving(args, scratch, spec, full), end="\n\n", flush=True)
        if "scale" in parts:
            print(at_scale(scratch))


if __name__ == "__main__":
    main()
