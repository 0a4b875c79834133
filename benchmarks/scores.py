"""Each preset's score on seeds that tuning never saw, and the time that it takes.

Exits 1 if one falls short, or gets a diagnosis.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import matplotlib.pyplot as plt
from harness import table

import jaxpg

TARGETS = [
    ("CartPole-v1", "a2c ppo ppo-kl trpo", 495),
    ("CartPole-v1", "reinforce qac", 450),
    ("Acrobot-v1", "a2c ppo ppo-kl trpo", -85),
    ("MountainCar-v0", "a2c ppo trpo", -120),
    ("Pendulum-v1", "a2c ppo ppo-kl trpo", -175),
    ("Pendulum-v1", "ddpg td3 sac", -160),
    ("MountainCarContinuous-v0", "ppo ddpg td3", 90),
]
TASKS = [
    ("MemoryChain-bsuite network=gru total_timesteps=100000", "a2c ppo ppo-kl", 0.99),
    ("MemoryChain-bsuite network=mlp total_timesteps=100000", "ppo", None),
    ("Breakout-MinAtar seeds=3", "ppo", 40),
    ("SpaceInvaders-MinAtar seeds=3", "ppo", 150),
    ("Asterix-MinAtar seeds=3", "ppo", 15),
    ("Freeway-MinAtar seeds=3", "ppo", 58),
    ("playground/CartpoleBalance", "ppo", 950),
    ("brax/hopper seeds=4", "ppo", 1000),
    ("brax/inverted_pendulum seeds=4", "td3", 950),
]
"""With settings beside the environment. A row with no target is there for contrast."""
HEADINGS = ["Environment", "Algorithm", "Target", "Median", "Worst", "Steps", "To target, s", "Command, s"]


def run(algo, env, scratch):
    """The whole command, with an empty compile cache."""
    arguments = env.split() + ["seeds=8"] * ("seeds=" not in env)
    command = [sys.executable, "-m", "jaxpg", "train", algo, *arguments, "--quiet", "--out", scratch / "out"]
    began = time.perf_counter()
    subprocess.run(
        command, check=True, stdout=subprocess.DEVNULL, env=os.environ | {"JAX_COMPILATION_CACHE_DIR": scratch / "xla"}
    )
    return jaxpg.load(scratch / "out"), time.perf_counter() - began


def seconds_to(target, results):
    """One run's training time at the first evaluation where the median over seeds reaches the target."""
    medians = (
        results.curves.assign(seconds=results.wall_times["seconds"])
        .groupby("step")[["eval_return", "seconds"]]
        .median()
    )
    reached = medians[medians["eval_return"] >= target]
    return f"{reached['seconds'].iloc[0]:.2f}" if len(reached) else "missed"


def draw(panels, path):
    figure, axes = plt.subplots(
        1, len(panels), figsize=(3.1 * max(len(panels), 1.4), 2.6), squeeze=False, layout="constrained"
    )
    for axis, (env, target, curves) in zip(axes[0], panels, strict=True):
        returns = curves.groupby(curves["step"] / 1000)["eval_return"]
        axis.fill_between(
            returns.min().index, returns.min(), returns.max(), alpha=0.2, linewidth=0, label="range of 8 seeds"
        )
        axis.plot(returns.median(), label="median")
        axis.axhline(target, color="gray", linestyle=":", label="target")
        axis.set(xlabel="thousand steps", xlim=(0, None))
        axis.set_title(env, fontsize=10)
        axis.spines[["top", "right"]].set_visible(False)
    axes[0, 0].set_ylabel("eval_return")
    axes[0, 0].legend(frameon=False, fontsize=8, loc="lower right")
    figure.savefig(path, dpi=100)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="*", help="algorithms or environments; by default all")
    parser.add_argument("--tasks", action="store_true", help="images, memory and physics, not classic control")
    parser.add_argument("--figures", type=Path, help="draw each algorithm's learning curves into this folder")
    args = parser.parse_args()
    cells = [(env, algo, target) for env, algos, target in (TASKS if args.tasks else TARGETS) for algo in algos.split()]
    rows, panels, short = [], {}, False
    for env, algo, target in cells:
        if args.only and not {algo, env.split()[0]} & set(args.only):
            continue
        with tempfile.TemporaryDirectory() as scratch:
            results, seconds = run(algo, env, Path(scratch))
            score, steps = results.scores.iloc[0], results.runs["steps_done"].max()
            measured = [
                f"{score['median']:.4g}",
                f"{score['min']:.4g}",
                f"{steps / 1000:,.0f}k",
                seconds_to(target, results) if target else "",
            ]
            rows.append([env, algo, target or "", *measured, f"{seconds:.1f}"])
            short |= bool(target) and not results.diagnoses.empty
            print(*results.diagnoses["trouble"], sep="\n", end="", file=sys.stderr)
            panels.setdefault(algo, []).append((env, target, results.curves))
        print(*rows[-1], file=sys.stderr)
        short |= bool(target) and not score["median"] >= target
    print(table(HEADINGS, rows))
    for algo in panels if args.figures else ():
        draw(panels[algo], args.figures / f"{algo}.png")
    sys.exit(short)


if __name__ == "__main__":
    main()
