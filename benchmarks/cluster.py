"""What more workers and more devices gain, and the costs that limit them. Needs two cores, and Linux."""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import jax
from harness import table
from sweeps import write_spec

import jaxpg
from jaxpg.results.store import Folder
from jaxpg.results.workers import Post, joining

CORES = sorted(os.sched_getaffinity(0))[:2]


def on_cores(commands):
    """Seconds until all have ended, each on a core of its own with an empty compile cache."""
    with tempfile.TemporaryDirectory() as cache:
        began = time.perf_counter()
        processes = [
            subprocess.Popen(
                ["taskset", "-c", str(core), sys.executable, "-m", "jaxpg", *command, "--quiet"],
                stdout=subprocess.PIPE,
                text=True,
                env=os.environ | {"JAX_COMPILATION_CACHE_DIR": f"{cache}/{core}"},
            )
            for core, command in zip(CORES, commands, strict=False)
        ]
        outputs = [process.communicate()[0] for process in processes]
        if any(process.returncode for process in processes):
            raise SystemExit("A worker failed; its error is above.")
        return time.perf_counter() - began, outputs


def workers(scratch, updates):
    rows = []
    for count in (1, 2):
        spec = write_spec(scratch / f"workers{count}", "CartPole-v1", updates)
        seconds, _ = on_cores([["sweep", spec, "--out", spec.parent / "out"]] * count)
        shares = jaxpg.load(spec.parent / "out").runs["worker"].value_counts()
        rows.append([count, seconds, " + ".join(map(str, shares))])
    cells = [[count, f"{seconds:.1f}", f"{rows[0][1] / seconds:.2f}", shares] for count, seconds, shares in rows]
    return table(["Workers of one core", "Seconds", "Gain", "Runs"], cells)


def fixed_costs(scratch):
    """A worker's start, from a job with almost no training, and a claim on a local disk."""
    spec = write_spec(scratch / "start", "CartPole-v1", 1)
    start, _ = on_cores([["sweep", spec, "--out", spec.parent / "out", "run_cap=2"]])
    folder = Folder(spec.parent / "out")
    with joining(folder, folder.manifest(), Post()) as roster:
        began = time.perf_counter()
        for i in range(1000):
            roster.claim([f"{i:016}-{seed}" for seed in range(8)], 0, 1)
        claim = time.perf_counter() - began
    return table(["Cost", "Measured"], [["Start", f"{start:.1f} s"], ["Claim", f"{claim:.2f} ms"]])


def undivided_shares():
    """The share of an update that each device repeats: 1 - 2 (1 - two devices' time over one's), on one core each."""
    rows = []
    for algo, env, settings in [
        ("ppo", "CartPole-v1", {"num_envs": 4096, "num_steps": 32, "total_timesteps": 2**20}),
        ("trpo", "CartPole-v1", {"num_envs": 4096, "num_steps": 32, "total_timesteps": 2**19}),
        (
            "ddpg",
            "Pendulum-v1",
            {"num_envs": 4096, "batch_size": 4096, "updates_per_step": 4, "total_timesteps": 2**20},
        ),
    ]:
        fixed = {"preset": None, "evals": 1, "eval_episodes": 1, "quiet": True} | settings
        rates = [[jaxpg.train(algo, env, devices=n, **fixed).timing.steps_per_second for n in (1, 2)] for _ in range(3)]
        gain = statistics.median(two / one for one, two in rates)
        rows.append([algo, f"{gain:.2f}", f"{2 / gain - 1:.0%}"])
    return table(["One run of 4,096 environments", f"Gain on 2 {jax.default_backend()} devices", "Not divided"], rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help="by default all of: workers costs devices")
    parser.add_argument("--updates", type=int, default=192, help="in each of the sweep's 512 runs")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        parts = {
            "workers": lambda: workers(Path(folder), args.updates),
            "costs": lambda: fixed_costs(Path(folder)),
            "devices": undivided_shares,
        }
        for name in args.parts or parts:
            print(parts[name](), end="\n\n", flush=True)


if __name__ == "__main__":
    main()
