"""Those marked `slurm` need a cluster: scripts/local_slurm.sh pytest -m slurm"""

import json
import re
import shlex
import subprocess

import pytest
from helpers import LEARNING_RATES, SMALL, assert_same_results, checkpoints, small_spec, wait_until

import jaxpg
from jaxpg.results.status import status
from jaxpg.results.store import Folder
from jaxpg.results.workers import records

AWKWARD = """it's "a" $(touch x); `b` é"""
SPEC = small_spec(
    {"lr": LEARNING_RATES, "total_timesteps": 480_000, "checkpoint_seconds": 0.5},
    method="random",
    run_cap=12,
    early_terminate={"min_iter": 5, "eta": 2},
)


def test_a_dry_run_shows_a_script_in_which_names_stay_text(tmp_path, capsys):
    options = jaxpg.Slurm(jobs=3, gpus=2, time="1-02:00:30", partition="a b", account=AWKWARD)
    jaxpg.sweep(SPEC, out=tmp_path / AWKWARD, slurm=options, dry_run=True)
    lines = [shlex.split(line.removeprefix("#SBATCH"), comments=True) for line in capsys.readouterr().out.splitlines()]
    for flag in ("--array=0-2%3", "--gpus-per-node=2", "--time=1561", "--partition=a b", f"--account={AWKWARD}"):
        assert [flag] in lines
    assert next(words for words in lines if words[:1] == ["srun"])[-1] == str(tmp_path / AWKWARD / "slurm")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("options", "folder", "message"),
    [
        ({"account": "a\nrm x"}, "a", r"cannot take '\\n' in account"),
        ({}, "a\nrm x", r"cannot take '\\n' in the folder"),
        ({}, "100%j", "cannot take '%'"),
        ({"time": "1:30"}, "a", "time must be minutes, H:MM:SS"),
        ({"jobs": 0}, "a", "jobs must be"),
    ],
)
def test_what_slurm_would_misread_is_refused(tmp_path, options, folder, message):
    with pytest.raises(jaxpg.JaxpgError, match=message):
        jaxpg.sweep(SPEC, out=tmp_path / folder, slurm=jaxpg.Slurm(**options), dry_run=True)


def slurm(*command):
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def wait_for_the_queue(folder):
    wait_until(lambda: not slurm("squeue", "--noheader"), seconds=400)
    assert "Complete." in status(folder), [log.read_text() for log in folder.root.glob("slurm/*.out")]


def states(folder, task):
    return [worker.state for worker in records(folder) if worker.name == f"slurm-{task}"]


@pytest.mark.slurm
def test_an_array_with_a_warning_a_requeue_and_a_cancelled_task_ends_like_an_undisturbed_sweep(tmp_path, python):
    (tmp_path / "s.json").write_text(json.dumps(SPEC))
    folder = Folder(tmp_path / AWKWARD)

    def submit():
        options = ["--slurm", "--jobs", "3", "--cpus", "1", "--time", "20", "--partition", "main"]
        code, out, errors = python("-m", "jaxpg", "sweep", "s.json", "--out", AWKWARD, *options)
        assert code == 0, errors
        return out

    array = re.search(r"Submitted 3 jobs with job ID (\d+)", submit())[1]
    with pytest.raises(jaxpg.JaxpgError, match=r"another command|Another job"):
        jaxpg.sweep(SPEC, out=folder.root, slurm=jaxpg.Slurm(), seeds=2)
    warned, requeued, cancelled = (f"{array}_{i}" for i in range(3))
    wait_until(lambda: len(records(folder)) == 3 and checkpoints(folder.root))
    slurm("scancel", "--signal=USR2", warned)  # what comes before the time limit
    slurm("scontrol", "requeue", requeued)
    slurm("scancel", cancelled)
    wait_until(lambda: states(folder, cancelled) == ["stopped"] and cancelled not in slurm("squeue", "--array"))
    assert f"slurm/{cancelled}_0_log.out" in status(folder)
    assert "Submitted 1 job" in submit()
    assert "the queue already has 3 jobs" in submit()
    wait_for_the_queue(folder)

    assert states(folder, warned) == states(folder, requeued) == ["stopped", "done"]
    assert "it is complete" in submit()
    results = jaxpg.load(folder.root)
    assert results.runs["worker"].nunique() > 1
    assert_same_results(results, jaxpg.sweep(SPEC, quiet=True))
    assert not (tmp_path / "x").exists()


@pytest.mark.slurm
def test_one_run_on_two_processes_is_preempted_and_goes_on(tmp_path):
    settings, folder = SMALL | {"total_timesteps": 200_000, "num_steps": 32}, Folder(tmp_path)
    options = jaxpg.Slurm(tasks_per_node=2, cpus=1)
    jaxpg.train("a2c", "Pendulum-v1", out=tmp_path, slurm=options, checkpoint_seconds=0, **settings)
    wait_until(lambda: checkpoints(tmp_path))
    job = slurm("squeue", "--noheader", "--format=%i").strip()
    slurm("scancel", "--signal=TERM", job)  # what begins a preempted job's grace time
    wait_for_the_queue(folder)
    assert states(folder, job) == ["stopped", "done"]
    assert_same_results(jaxpg.load(tmp_path), jaxpg.train("a2c", "Pendulum-v1", devices=2, quiet=True, **settings))


@pytest.mark.slurm
def test_a_refusal_and_a_failure_on_the_node_are_named(tmp_path):
    with pytest.raises(jaxpg.JaxpgError, match=r"SLURM refused the job: .*invalid partition"):
        jaxpg.sweep(SPEC, out=tmp_path / "a", slurm=jaxpg.Slurm(partition="nowhere"))
    jaxpg.sweep(SPEC, out=tmp_path / "b", slurm=jaxpg.Slurm(), hidden=[10**6, 10**6])
    wait_until(lambda: not slurm("squeue", "--noheader"))
    assert "Not running" in status(Folder(tmp_path / "b"))
    assert re.search(r"failed before it joined: .*Lower tile_width.*_log\.out", status(Folder(tmp_path / "b")))
