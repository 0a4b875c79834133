"""No work is lost, and a job that goes on ends with the bits of one that never stopped."""

import json
import os
import resource
import shutil
import signal

import pytest
from helpers import LEARNING_RATES, assert_same_results, checkpoints, small_spec, wait_until

import jaxpg

LONG = ["-m", "jaxpg", "train", "ppo", "Pendulum-v1", "total_timesteps=4e5", "hidden=[16]", "num_envs=4", "num_steps=8"]
NO_CACHE = {"JAX_ENABLE_COMPILATION_CACHE": "false"}
"""A limit on file size would leave torn entries in the compile cache."""
SEARCHES = {
    "bayes": {"method": "bayes", "run_cap": 11, "early_terminate": {"min_iter": 4}, "seeds": 2, "test_seeds": 1},
    "pbt": {"method": "pbt", "run_cap": 4, "pbt": {"every": 4}, "seeds": 2, "test_seeds": 1},
}
DIE_WHILE_WRITING = """
import itertools, os, signal
sync, calls = os.fsync, itertools.count(1)

def torn(descriptor):
    if next(calls) == {}:
        os.truncate(f"/proc/self/fd/{{descriptor}}", os.fstat(descriptor).st_size // 2)
        os.kill(os.getpid(), signal.SIGKILL)
    sync(descriptor)

os.fsync = torn
from jaxpg.__main__ import run
run()
"""


@pytest.mark.slow
def test_an_interrupted_or_killed_job_ends_with_the_same_bits(tmp_path, spawn, python):
    assert python(*LONG, "--out", "whole")[0] == 0
    saved = 0
    for number, status in [(signal.SIGKILL, -9), (signal.SIGINT, 130), (signal.SIGTERM, 143)]:
        before = checkpoints(tmp_path / "cut")
        process = spawn(*LONG, "checkpoint_seconds=0", "--out", "cut")
        wait_until(lambda before=before: checkpoints(tmp_path / "cut") - before, process)
        process.send_signal(number)
        errors = process.communicate(timeout=60)[1]
        assert process.returncode == status
        assert ("run the same command to go on" in errors) == (number != signal.SIGKILL)
        run = jaxpg.load(tmp_path / "cut").runs.iloc[0]
        assert run["status"] == "unfinished"
        assert run["steps_done"] > saved
        saved = run["steps_done"]
    shown = python("-m", "jaxpg", "status", "cut")[1]
    assert all(text in shown for text in ("Not running", "0 finished", "1 unfinished", f"{saved:,} steps saved"))
    assert f"Trained {400_000 - saved:,} steps" in python(*LONG, "--out", "cut")[1]
    assert_same_results(jaxpg.load(tmp_path / "cut"), jaxpg.load(tmp_path / "whole"))
    assert not (tmp_path / "cut" / "checkpoints").exists()


@pytest.mark.slow
def test_a_search_killed_in_the_middle_of_writes_ends_with_the_same_bits(tmp_path, python):
    spec = small_spec(**SEARCHES["bayes"])
    (tmp_path / "s.json").write_text(json.dumps(spec))
    command = ["sweep", "s.json", "checkpoint_seconds=0", "--out", "cut"]
    for call in (1, 4, 16):
        assert python("-c", DIE_WHILE_WRITING.format(call), *command)[0] == -9
    assert python("-m", "jaxpg", *command)[0] == 0
    assert_same_results(jaxpg.load(tmp_path / "cut"), jaxpg.sweep(spec, quiet=True))


@pytest.mark.parametrize("search", SEARCHES)
def test_a_search_goes_on_from_the_state_before_and_after_every_write(tmp_path, monkeypatch, search):
    spec, copies = small_spec(**SEARCHES[search]), []

    def copying(rename):
        def wrapped(source, target, **options):
            ours = os.path.basename(os.path.dirname(target)) in ("whole", "parts", "checkpoints")
            if ours:
                copies.append(shutil.copytree(tmp_path / "whole", tmp_path / str(len(copies))))
            return rename(source, target, **options)

        return wrapped

    with monkeypatch.context() as patch:
        for name in ("rename", "replace"):
            patch.setattr(os, name, copying(getattr(os, name)))
        whole = jaxpg.sweep(spec, out=tmp_path / "whole", quiet=True, checkpoint_seconds=0)
    assert len(copies) > 10
    for folder in copies:
        assert_same_results(jaxpg.sweep(spec, out=folder, quiet=True), whole)


@pytest.fixture
def paused(tmp_path, monkeypatch):
    """The spec of a search that has left both its runs in one checkpoint, after 6 of 10 updates."""
    parameters = {"algo": "td3", "learning_starts": 32, "batch_size": 8, "buffer_size": 100, "lr": LEARNING_RATES}
    spec = small_spec(parameters, method="random", run_cap=2, early_terminate={"min_iter": 6})
    with monkeypatch.context() as patch, pytest.raises(AttributeError):
        patch.delattr("jaxpg.sweeps.halving.Contest._survivors")
        jaxpg.sweep(spec, out=tmp_path, quiet=True)
    return spec


def test_replay_goes_on_from_a_checkpoint(tmp_path, paused):
    resumed = jaxpg.sweep(paused, out=tmp_path, quiet=True)
    assert resumed.timing.steps == 4 * 32
    assert_same_results(resumed, jaxpg.sweep(paused, quiet=True))


@pytest.mark.parametrize("name", ["runs.json", "curves.safetensors", "checksums.json", "states/**/d/*"])
def test_a_damaged_checkpoint_is_set_aside_and_costs_only_time(tmp_path, paused, caplog, name):
    file = max(tmp_path.glob(f"checkpoints/*/{name}"), key=lambda path: path.stat().st_size)
    content = bytearray(file.read_bytes())
    content[len(content) // 2 if "states" in name else 0] ^= 0x10
    file.write_bytes(content)
    results = jaxpg.load(tmp_path)
    assert (len(results.runs), len(results.curves)) == (2, 0 if name[:4] in ("runs", "curv") else 12)
    resumed = jaxpg.sweep(paused, out=tmp_path, quiet=True)
    assert "A checkpoint is damaged" in caplog.text
    assert resumed.timing.steps == (2 * 6 + 4) * 32
    assert_same_results(resumed, jaxpg.sweep(paused, quiet=True))


def test_a_damaged_compile_cache_is_mended(tmp_path, python):
    program = "import jaxpg, jax; jaxpg.configure(); jax.config.update('jax_persistent_cache_min_compile_time_secs', 0)"
    command = "-c", f"{program}; print(jax.jit(jax.numpy.cumsum)(jax.numpy.ones(3)))"
    own = {"XDG_CACHE_HOME": str(tmp_path)}
    python(*command, env=own)
    for entry in tmp_path.glob("jaxpg/*/*cumsum*"):
        entry.write_bytes(entry.read_bytes()[:50])
    _, out, errors = python(*command, env=own)
    assert (out, errors.split()[-5:]) == ("[1. 2. 3.]\n", ["damaged,", "and", "is", "compiled", "again."])
    assert python(*command, env=own) == (0, out, "")


@pytest.mark.slow
def test_a_failed_save_is_a_clear_error_that_leaves_the_last_good_state(tmp_path, spawn, python):
    process = spawn(*LONG, "checkpoint_seconds=0", "--out", "full")
    wait_until(lambda: checkpoints(tmp_path / "full"), process)
    process.terminate()
    process.communicate(timeout=60)
    before = jaxpg.load(tmp_path / "full").runs["steps_done"].item()
    limit = f"import resource; resource.setrlimit({resource.RLIMIT_FSIZE}, (2000, 2000))"
    limit += "; from jaxpg.__main__ import run; run()"
    for period in ("0", "none"):  # a checkpoint fails, and then the results
        status, _, errors = python(
            "-c", limit, *LONG[2:], f"checkpoint_seconds={period}", "--out", "full", env=NO_CACHE
        )
        assert status == 2
        assert errors.splitlines()[-1].startswith("Error: Cannot write")
        assert errors.endswith("File too large.\n")
        assert "Traceback" not in errors
        assert jaxpg.load(tmp_path / "full").runs["steps_done"].item() == before
    assert f"Trained {400_000 - before:,} steps" in python(*LONG, "--out", "full")[1]
