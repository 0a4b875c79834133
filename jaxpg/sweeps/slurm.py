"""Workers as SLURM jobs, through submitit. They share their runs through the folder, like any other workers."""

import contextlib
import io
import os
import shutil
import signal
import subprocess
import sys
import zlib
from collections.abc import Callable
from typing import Any
from unittest import mock

from jaxpg.engine import backend
from jaxpg.errors import Interrupted, JaxpgError, exit_with, needing
from jaxpg.results.files import writing
from jaxpg.results.manifest import Manifest, adds_nothing, is_complete
from jaxpg.results.status import SLURM_FOLDER, slurm_tasks, slurm_worker
from jaxpg.results.store import Folder
from jaxpg.results.summary import count
from jaxpg.results.tables import Results
from jaxpg.results.workers import Post
from jaxpg.sweeps.slurm_options import Slurm, plain_text

# Without that setting, the import closes the caller's log handlers.
with needing("slurm", "SLURM", "submitit>=1.5"), mock.patch.dict(os.environ, SUBMITIT_LOG_LEVEL="NOCONFIG"):
    import submitit

_MOST_TIMEOUTS = 200
_DYNAMIC_PORTS = range(61_000, 65_536)
"""Above those that Linux hands out by itself."""


class _Executor(submitit.SlurmExecutor):
    @classmethod
    def affinity(cls) -> int:
        return 2  # a dry run needs no SLURM

    def script(self, jobs: int) -> str:
        self.parameters |= {"map_count": jobs} if jobs > 1 else {}
        return self._make_submission_file_text(self._submitit_command_str, "")


class Submission:
    def __init__(self, folder: Folder, options: Slurm, work: Callable[..., Results]) -> None:
        self._folder, self._options, self._task = folder, options, _Task(options, work)
        plain_text("the folder's path", str(folder.root), forbidden="%")
        cpus = options.cpus or 4 * options.gpus // options.tasks_per_node or None
        self._executor = _Executor(folder.root / SLURM_FOLDER, max_num_timeout=_MOST_TIMEOUTS)
        self._executor.update_parameters(
            **{name: getattr(options, name) for name in ("nodes", "mem", "partition", "account", "qos", "constraint")},
            job_name=f"jaxpg-{folder.root.name}",
            time=options.minutes,
            signal_delay_s=min(90, 15 * options.minutes),
            ntasks_per_node=options.tasks_per_node,
            gpus_per_node=options.gpus or None,
            cpus_per_task=cpus,
            array_parallelism=options.jobs,
            stderr_to_stdout=True,
            additional_parameters={"requeue": True},
            srun_args=["--kill-on-bad-exit=0", *[f"--cpus-per-task={cpus}"] * bool(cpus)],
        )

    def missing_jobs(self, manifest: Manifest, runs: int) -> int:
        """How many of the jobs asked for are not in the queue, and would find work."""
        submitted = set(slurm_tasks(self._folder))
        self._active = len(submitted & set(_squeue("--me", "--array", "--format=%i"))) if submitted else 0
        if self._active and not adds_nothing(self._folder.manifest(), manifest):
            raise JaxpgError(f"The queue has jobs of another command for {self._folder.path}. Wait, or cancel them.")
        ended = sum(map(len, self._folder.tables("runs")))
        left = 0 if is_complete(manifest, ended) else max(1, runs - (0 if manifest["search"]["rules"] else ended))
        return max(0, min(self._options.jobs, left) - self._active)

    def preview(self, jobs: int, runs: int) -> str:
        if not jobs:
            return self._nothing()
        return f"{self._executor.script(jobs)}\n# {count(runs, 'run')} on {count(jobs, 'job')}. Nothing was submitted."

    def submit(self, jobs: int) -> str:
        if not jobs:
            return self._nothing()
        if not shutil.which("sbatch"):
            raise JaxpgError("There is no sbatch here. Submit from one of the cluster's login nodes.")
        site = {name: value for name, value in os.environ.items() if name.startswith(("SLURM_CONF", "SBATCH_"))}
        try:
            # A job that is submitted from inside another must not inherit that one's variables.
            with writing(self._folder.path), submitit.helpers.clean_env(), contextlib.redirect_stderr(io.StringIO()):
                os.environ.update(site)
                ids = [job.job_id for job in self._executor.submit_array([self._task] * jobs)]
        except submitit.core.utils.FailedJobError as error:
            raise JaxpgError(f"SLURM refused the job: {' '.join(str(error).split())}") from None
        others = f", beside {self._active} in the queue" if self._active else ""
        return (
            f"Submitted {count(jobs, 'job')} with job ID {ids[0].partition('_')[0]}{others}.\n"
            f"Follow them with `jaxpg status`. Results: {self._folder.path}"
        )

    def _nothing(self) -> str:
        why = f"the queue already has {count(self._active, 'job')} for it" if self._active else "it is complete"
        return f"Nothing to submit for {self._folder.path}: {why}."


def _squeue(*arguments: str) -> list[str]:
    try:
        listed = subprocess.run(["squeue", "--noheader", *arguments], capture_output=True, text=True, timeout=120)
    except (OSError, subprocess.TimeoutExpired) as error:
        raise JaxpgError(f"Cannot run squeue: {error}") from None
    if listed.returncode:
        raise JaxpgError(f"squeue failed: {' '.join(listed.stderr.split())}")
    return listed.stdout.split()


class _Task(submitit.helpers.Checkpointable):
    """What each process of a job runs. Requeued, it runs again from the top, and finds its state in the folder."""

    def __init__(self, options: Slurm, work: Callable[..., Results]) -> None:
        self._options, self._work = options, work

    def __call__(self) -> None:
        job = submitit.JobEnvironment()
        try:
            self._connect(job)
            results = self._work(post=Post(*slurm_worker(job.job_id), self._options.jobs))
        except JaxpgError as error:
            exit_with(error)
        except Interrupted as interrupt:
            # A job that still counts as running was warned of its time limit or of preemption, not cancelled.
            if not job.global_rank and _squeue(f"--jobs={job.job_id}", "--format=%T") == ["RUNNING"]:
                signal.raise_signal(signal.SIGUSR2)  # submitit's handler requeues the job
            sys.exit(128 + interrupt.signal_number)
        if not job.global_rank:
            print(results)

    def _connect(self, job: Any) -> None:
        if share := self._options.gpus // self._options.tasks_per_node * (self._options.tasks_per_node > 1):
            os.environ["JAX_LOCAL_DEVICE_IDS"] = ",".join(str(job.local_rank * share + i) for i in range(share))
        if job.num_tasks > 1:  # srun starts from the first node, where process 0 is
            port = _DYNAMIC_PORTS[zlib.crc32(job.job_id.encode()) % len(_DYNAMIC_PORTS)]
            backend.configure(f"{os.environ['SLURM_LAUNCH_NODE_IPADDR']}:{port}", job.num_tasks, job.global_rank)
        backend.configure()
        if self._options.gpus and backend.on_cpu():
            raise JaxpgError("This job has GPUs, but JAX finds none. Install jaxpg's cuda extra.")
