"""Peak memory of a job, and of the same job with ten times the steps. Exits 1 if it grows by more than 10%."""

import dataclasses
import sys

from harness import job_of, table, worker
from workloads import WORKLOADS


def peak_bytes(workload, updates):
    with worker("jaxpg", job_of(dataclasses.replace(workload, updates=updates))) as side:
        side.time()
    return side.peak_bytes


def main():
    rows, worst = [], 0
    for name in sys.argv[1:] or ["sweep", "wide", "single", "minatar"]:
        workload = WORKLOADS[name]
        short, long = (peak_bytes(workload, factor * max(1, workload.updates // 4)) for factor in (1, 10))
        rows.append([name, f"{short / 1e6:,.0f}", f"{long / 1e6:,.0f}", f"{long / short - 1:+.1%}"])
        worst = max(worst, long / short)
    print(table(["Workload", "Peak memory, MB", "With 10x the steps", "Change"], rows))
    sys.exit(worst > 1.1)


if __name__ == "__main__":
    main()
