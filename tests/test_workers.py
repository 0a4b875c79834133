"""Several workers on one folder."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
from helpers import assert_same_results, checkpoints, small_spec, wait_until

import jaxpg
from jaxpg.engine import backend, lane
from jaxpg.engine.dispatch import dispatch
from jaxpg.results.status import status
from jaxpg.results.store import Folder
from jaxpg.results.workers import Post, joining, records

SEARCHES = {
    "random": {"method": "random", "run_cap": 12},
    "bayes": {"method": "bayes", "run_cap": 20, "early_terminate": {"min_iter": 2}, "seeds": 2, "test_seeds": 3},
    "pbt": {"method": "pbt", "run_cap": 6, "pbt": {"every": 3}, "seeds": 2},
}


@pytest.mark.parametrize("search", SEARCHES)
def test_three_workers_train_each_run_once_and_agree_with_one(tmp_path, monkeypatch, search):
    spec = small_spec(**SEARCHES[search])
    alone = jaxpg.sweep(spec, quiet=True)
    together, train, seen = threading.Barrier(3), lane.Lane.train, set()

    def in_company(self, *args):
        """Each worker's first tile waits until the others have one too."""
        if self not in seen:
            seen.add(self)
            together.wait(60)
        train(self, *args)

    monkeypatch.setattr(backend, "cores", lambda: 1)
    monkeypatch.setattr(lane.Lane, "train", in_company)
    with ThreadPoolExecutor(3) as pool:
        shares = list(pool.map(lambda _: jaxpg.sweep(spec, out=tmp_path, quiet=True), range(3)))
    for results in (*shares, jaxpg.load(tmp_path)):
        assert_same_results(results, alone)
    assert sum(results.timing.steps for results in shares) == alone.timing.steps
    assert sum(map(len, Folder(tmp_path).tables("runs"))) == len(alone.runs)
    assert sorted(path.name for path in tmp_path.glob("[!.]*")) == ["job.json", "parts", "winner.yaml"]


def test_a_worker_leaves_another_s_program_until_last():
    class Lane:
        def take(self, tile):
            return None if tile.name == "a1" else "a trainer"  # another worker has claimed a1

        def train(self, tile, trainer):
            trained.append(tile.name)

    trained = []
    tiles = [SimpleNamespace(name=name, program_key=name[0], cost=1) for name in ("a1", "a2", "b1", "b2")]
    dispatch(tiles, [Lane()], threading.Event(), lambda: None)
    assert trained == ["b1", "b2", "a2"]


STALL_AFTER_THE_FIRST_RUNG = """
import time
from jaxpg.engine.lane import Lane

train = Lane.train
Lane.train = lambda lane, tile, trainer: time.sleep(600) if tile.updates else train(lane, tile, trainer)
from jaxpg.__main__ import run
run()
"""


def test_a_latecomer_joins_a_search_and_takes_up_the_runs_of_a_killed_worker(tmp_path, spawn):
    spec = small_spec(method="random", run_cap=8, early_terminate={"min_iter": 3, "eta": 4})
    (tmp_path / "s.json").write_text(json.dumps(spec))
    out = tmp_path / "out"
    first = spawn("-c", STALL_AFTER_THE_FIRST_RUNG, "sweep", "s.json", "checkpoint_seconds=none", "--out", out)
    wait_until(lambda: list(out.glob("parts/[!.]*")), first)
    wait_until(lambda: ".jsonl 10 " in (out / "workers/claims").read_text(), first)
    assert not checkpoints(out)  # the two that go on are only in its memory
    with ThreadPoolExecutor(1) as pool:
        second = pool.submit(jaxpg.sweep, spec, out=out, quiet=True)
        try:
            wait_until(lambda: checkpoints(out), first)
            assert "Running on 2 workers" in status(Folder(out))
        finally:
            first.kill()
        results = second.result(120)
    assert_same_results(results, jaxpg.sweep(spec, quiet=True))
    assert results.timing.steps == 2 * 7 * 32
    assert "died without a word" in status(Folder(out))


def test_only_the_same_command_joins_a_running_job_and_a_failure_is_kept(tmp_path):
    spec, folder = small_spec(**SEARCHES["random"]), Folder(tmp_path)
    jaxpg.sweep(spec, out=tmp_path, quiet=True)
    with pytest.raises(MemoryError), joining(folder, folder.manifest(), Post("node7", "logs/7.txt")):
        assert [(worker.name, worker.state) for worker in records(folder)] == [("node7", "running")]
        with pytest.raises(jaxpg.JaxpgError, match="Another job is writing"):
            jaxpg.sweep(spec, out=tmp_path, seeds=2)
        raise MemoryError("out of it")
    assert f"Worker node7 failed: MemoryError: out of it Log: {tmp_path / 'logs/7.txt'}" in status(folder)
