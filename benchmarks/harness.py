"""Starting workers and asking them for timings. A worker that is not being timed is asleep."""

import contextlib
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import peers


class Worker:
    def __init__(self, process):
        self._process = process
        self.compile_seconds = self._answer()["compile_seconds"]
        self.seconds, self.peak_bytes = [], 0

    def time(self):
        print(file=self._process.stdin, flush=True)
        answer = self._answer()
        self.seconds.append(answer["seconds"])
        self.peak_bytes = answer["peak_bytes"]

    def _answer(self):
        line = self._process.stdout.readline()
        if not line:
            raise SystemExit(f"The worker {Path(self._process.args[1]).name} failed; its error is above.")
        return json.loads(line)


@contextlib.contextmanager
def worker(name, job, wheels=None):
    """`name` is a library, or `library-variant`. It starts with an empty compile cache."""
    library, _, variant = name.partition("-")
    python = sys.executable if library in ("jaxpg", "loop", "matmul") else peers.python_for(library, wheels)
    command = [python, Path(__file__).parent / "workers" / f"run_{library}.py", json.dumps(job | {"variant": variant})]
    with tempfile.TemporaryDirectory() as cache:
        env = os.environ | {"JAX_COMPILATION_CACHE_DIR": cache, "XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, env=env) as process:
            yield Worker(process)


def job_of(workload):
    fields = {"algo": workload.algo, "env": workload.env, "runs": workload.runs, "settings": workload.settings}
    return fields | {"steps": workload.steps_per_run}


def table(headings, rows):
    """A Markdown table."""
    rows = [headings, *([str(cell) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    rows.insert(1, ["-" * width for width in widths])
    return "\n".join("| " + " | ".join(map(str.ljust, row, widths)) + " |" for row in rows)
