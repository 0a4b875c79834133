"""The same work through `jaxpg.train`, the command line, and a user's own loop with and without `jaxpg.parallel`."""

import dataclasses
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time

from harness import job_of, table
from throughput import measure
from workloads import WORKLOADS

from jaxpg.settings import show


def command_line(job):
    """The rate that it prints, and the seconds beyond training, from an empty compile cache and then a full one."""
    fixed = {"seeds": job["runs"], "total_timesteps": job["steps"], "evals": 1, "eval_episodes": 1, "preset": None}
    settings = [f"{name}={show(value)}" for name, value in (fixed | job["settings"]).items()]
    overheads = []
    with tempfile.TemporaryDirectory() as scratch:
        for out in ("cold", "warm"):
            command = [sys.executable, "-m", "jaxpg", "train", job["algo"], job["env"], *settings, "-q", "--out", out]
            began, env = time.perf_counter(), os.environ | {"JAX_COMPILATION_CACHE_DIR": f"{scratch}/xla"}
            printed = subprocess.run(command, cwd=scratch, env=env, check=True, capture_output=True, text=True).stdout
            rate = float(re.search(r"([\d,]+) steps/s", printed)[1].replace(",", ""))
            overheads.append(time.perf_counter() - began - job["runs"] * job["steps"] / rate)
    return rate, overheads


def main():
    rows = []
    for name in ("sweep", "wide", "td3"):
        workload = WORKLOADS[name]
        workload = dataclasses.replace(workload, updates=workload.updates // 2, peers=("loop-parallel", "loop"))
        rates = [statistics.median(side["steps_per_second"]) for side in measure(workload, 3, None).values()]
        rate, (cold, warm) = command_line(job_of(workload))
        rows.append([name, *(f"{x / 1e3:,.0f}k" for x in (*rates, rate)), f"{cold:.1f} / {warm:.1f}"])
    start = "Command's start and end, s: cold / warm"
    print(table(["Workload", "`train`", "Loop, `parallel`", "Loop, `jit` and `vmap`", "Command", start], rows))


if __name__ == "__main__":
    main()
