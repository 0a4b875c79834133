"""A worker's side of the benchmark: compile, then do the whole workload once for each line on standard input."""

import json
import resource
import sys
import time

JOB = json.loads(sys.argv[1])


def peak_bytes():
    jax = sys.modules.get("jax")
    stats = jax.local_devices()[0].memory_stats() if jax and jax.default_backend() != "cpu" else None
    scale = 1 if sys.platform == "darwin" else 1024
    return stats["peak_bytes_in_use"] if stats else resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * scale


def serve(compile_seconds, work):
    print(json.dumps({"compile_seconds": compile_seconds}), flush=True)
    for _ in sys.stdin:
        began = time.perf_counter()
        work()
        print(json.dumps({"seconds": time.perf_counter() - began, "peak_bytes": peak_bytes()}), flush=True)
