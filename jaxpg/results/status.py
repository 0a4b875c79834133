"""How far a folder's job has come, from the folder alone."""

import re

from jaxpg.results.store import Folder
from jaxpg.results.summary import count, leaders, tests
from jaxpg.results.tables import Results
from jaxpg.results.workers import Record, records

SLURM_FOLDER = "slurm"
_MOST_ROWS = 12
_FAILED = "failed before it joined"
_STATES = {"lost": "died without a word (killed, or its machine failed)", "stopped": "saved and stopped on a signal"}


def slurm_worker(task_id: str) -> tuple[str, str]:
    """A SLURM task's name as a worker, and its log."""
    return f"slurm-{task_id}", f"{SLURM_FOLDER}/{task_id}_0_log.out"


def slurm_tasks(folder: Folder) -> list[str]:
    """The ids of all that were submitted."""
    files = (folder.root / SLURM_FOLDER).glob("*_submitted.pkl")
    return sorted((file.name.removesuffix("_submitted.pkl") for file in files), key=lambda id: (len(id), id))


def status(folder: Folder) -> str:
    workers, results = records(folder), Results(folder)
    runs, search = results.runs, results.search
    statuses = runs["status"].value_counts()
    tally = ", ".join(f"{statuses.get(name, 0):,} {name}" for name in ("finished", "stopped", "diverged", "unfinished"))
    cap = search["least"].get("run_cap", 0)
    size = count(len(results.settings), "configuration") + f" of {cap:,}" * (cap > len(results.settings))
    left = f", and at most {results.steps_left:,} left in these runs" if results.steps_left else ""
    running = sum(worker.state == "running" for worker in workers)
    complete = results.complete
    absent = [] if complete else _absent_tasks(folder, workers)
    waiting = "Waiting for SLURM. If its jobs have left the queue, run its command again."
    idle = waiting if any(_FAILED not in line for line in absent) else "Not running. Run its command again to go on."
    state = f"Running on {count(running, 'worker')}." if running else "Complete." if complete else idle
    sections = [
        [
            f"{folder.path}: {search['method']} search, {size}. {state}",
            f"{count(len(runs), 'run')}: {tally}",
            f"{runs['steps_done'].sum():,} steps saved{left}",
        ],
        failures(folder) + _latest(absent),
        [*leaders(results), *tests(results)] if statuses.get("finished") else [],
    ]
    return "\n\n".join("\n".join(lines) for lines in sections if lines)


def failures(folder: Folder) -> list[str]:
    """A line for each of the last workers that did not get to the end."""
    return _latest([_trouble(folder, worker) for worker in records(folder) if worker.state not in ("running", "done")])


def _latest(lines: list[str]) -> list[str]:
    return lines[-_MOST_ROWS:] + [f"and {len(lines) - _MOST_ROWS:,} before those"] * (len(lines) > _MOST_ROWS)


def _trouble(folder: Folder, worker: Record) -> str:
    what = f"{_STATES[worker.state]}." if worker.state in _STATES else f"failed: {worker.note}"
    return f"Worker {worker.name} {what}" + (f" Log: {folder.path / worker.log}" if worker.log else "")


def _absent_tasks(folder: Folder, workers: list[Record]) -> list[str]:
    joined, lines = {worker.log for worker in workers}, []
    for name, log in map(slurm_worker, slurm_tasks(folder)):
        if log not in joined and (folder.root / log).exists():
            errors = re.findall(r"^\w*Error: .*", (folder.root / log).read_text(errors="replace"), re.MULTILINE)
            what = f"{_FAILED}: {errors[-1]}" if errors else "has started, and not joined."
            lines.append(f"Task {name} {what} Log: {folder.path / log}")
        elif log not in joined:
            lines.append(f"Task {name} is in the queue, or was cancelled there.")
    return lines
