"""Whole commands: Rejax's tuned PPO on eight seeds, and jaxpg's preset until its median is as good.

The score to reach is the better of Rejax's sampled and greedy medians. jaxpg's budget is the first on a ladder at which
both the timed seeds and eight others reach it.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import peers
from harness import table

import jaxpg

FIRST_BUDGETS = {"CartPole-v1": 20_000, "Acrobot-v1": 20_000, "Pendulum-v1": 20_000, "Breakout-MinAtar": 200_000}
RUNG, RUNGS = 1.5, 8


def rejax(env, cache):
    """Seconds to its result, without its exit, and its score."""
    command = [peers.python_for("rejax"), Path(__file__).parent / "workers" / "score_rejax.py", env]
    began = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=cached(cache)) as process:
        sampled = float(process.stdout.readline())
        return time.perf_counter() - began, max(sampled, float(process.stdout.readline()))


def ours(env, budget, cache):
    with tempfile.TemporaryDirectory() as out:
        settings = ["seeds=8", "evals=1", f"total_timesteps={budget}", "--quiet", "--out", out]
        began = time.perf_counter()
        command = [sys.executable, "-m", "jaxpg", "train", "ppo", env, *settings]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL, env=cached(cache))
        return time.perf_counter() - began, jaxpg.load(out).scores["median"].item()


def cached(folder):
    return os.environ | {"JAX_COMPILATION_CACHE_DIR": str(folder), "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0"}


def budget_for(env, target):
    for budget in (round(FIRST_BUDGETS[env] * RUNG**rung) for rung in range(RUNGS)):
        settings = {"seeds": 8, "evals": 1, "total_timesteps": budget, "quiet": True}
        if all(jaxpg.train("ppo", env, seed=seed, **settings).scores["median"].item() >= target for seed in (1000, 0)):
            return budget
    raise SystemExit(f"No budget up to {budget:,} reaches {target:.1f} on {env}.")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("envs", nargs="*", default=list(FIRST_BUDGETS))
    rows, ratios = [], []
    for env in parser.parse_args().envs:
        with tempfile.TemporaryDirectory() as scratch:
            cold, target = rejax(env, Path(scratch, "rejax"))
            budget = budget_for(env, target)
            own_cold, score = ours(env, budget, Path(scratch, "jaxpg"))
            theirs = cold, rejax(env, Path(scratch, "rejax"))[0]
            own = own_cold, ours(env, budget, Path(scratch, "jaxpg"))[0]
        ratios.append([b / a for a, b in zip(own, theirs, strict=True)])
        times = [f"{a:.1f} / {b:.1f} ({b / a:.2f})" for a, b in zip(own, theirs, strict=True)]
        rows.append([env, f"{score:.1f} / {target:.1f}", f"{budget / 1000:,.0f}k", *times])
        print(*rows[-1], file=sys.stderr)
    rows.append(["Geometric mean", "", "", *(f"{statistics.geometric_mean(x):.2f}" for x in zip(*ratios, strict=True))])
    print(table(["Environment", "Median score", "jaxpg's steps", "Cold, s (ratio)", "Warm, s (ratio)"], rows))


if __name__ == "__main__":
    main()
