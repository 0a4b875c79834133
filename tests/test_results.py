import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import SMALL, assert_same_results, made_up

import jaxpg

STORED = Path(__file__).parent / "stored"


def train(out, env="Pendulum-v1", **settings):
    return jaxpg.train("ppo", env, out=out, quiet=True, **SMALL | settings)


@pytest.mark.quick
def test_a_moved_folder_loads_as_it_was_trained(tmp_path):
    in_memory = train(None, seeds=2)
    train(tmp_path / "a", seeds=2, checkpoint_seconds=0)
    loaded = jaxpg.load(shutil.move(tmp_path / "a", tmp_path / "é b"))
    assert_same_results(loaded, in_memory)
    obs, policy = np.ones((2, 3)), loaded.policy()
    assert (policy(obs) == in_memory.policy()(obs)).all()
    assert (policy.step(policy.initial_state(2), obs, np.zeros(2, bool))[1] == policy(obs)).all()
    assert {"versions", "device", "matmul_precision"} <= set(loaded.origins[0])
    with pytest.raises(jaxpg.JaxpgError, match=r"batch of n observations with shape \(n, 3\); got \(3,\)"):
        policy(obs[0])


def test_a_folder_only_grows(tmp_path):
    first = train(tmp_path, seeds=2)
    before = first.runs
    assert train(tmp_path, seeds=2).timing is None
    more = train(tmp_path, seeds=3, grid={"lr": [1e-3, 1e-2]})
    assert more.timing.steps == 4 * 320
    pd.testing.assert_frame_equal(more.runs[:2], before)
    with pytest.raises(jaxpg.JaxpgError, match=r"lr=0\.01, where this command has lr=0\.001"):
        train(tmp_path, seeds=3)
    with pytest.raises(jaxpg.JaxpgError, match="seed 2, which this command leaves out"):
        train(tmp_path, seeds=2, grid={"lr": [1e-3, 1e-2]})
    assert_same_results(jaxpg.load(tmp_path), more)


@pytest.mark.parametrize(("registered", "edit"), [(False, "action_space"), (True, "transition")])
def test_edited_code_is_not_taken_for_finished(tmp_path, monkeypatch, registered, edit):
    import gymnax
    import toys

    edits = {"transition": lambda *_: (2.0, False), "action_space": lambda *_: toys.spaces.Discrete(3)}
    monkeypatch.setattr(gymnax, "registered_envs", ["Own-v0"])  # as gymnax.register does, but undone afterwards

    def own(**methods):
        cls = type("Own", (toys.Constant,), methods)
        monkeypatch.setitem(gymnax.registration._registry, "Own-v0", cls)
        return "Own-v0" if registered else cls

    jaxpg.train("ppo", own(), out=tmp_path, quiet=True, **SMALL)
    with pytest.raises(jaxpg.JaxpgError, match="before their code changed"):
        jaxpg.train("ppo", own(**{edit: edits[edit]}), out=tmp_path, quiet=True, **SMALL)


def test_unusable_folders_are_named(tmp_path):
    with pytest.raises(jaxpg.JaxpgError, match="not a results folder"):
        jaxpg.load(tmp_path)
    (tmp_path / "checkpoints").mkdir()
    with pytest.raises(jaxpg.JaxpgError, match="Use another"):
        train(tmp_path)
    (tmp_path / "job.json").write_text(json.dumps({"format": 99}))
    with pytest.raises(jaxpg.JaxpgError, match="Upgrade jaxpg"):
        jaxpg.load(tmp_path)
    with pytest.raises(jaxpg.JaxpgError, match="Cannot write to"):
        train(tmp_path / "job.json")


def test_best_is_judged_over_seeds_with_divergence_as_failure():
    results = made_up({("A", 1): [500, np.nan], ("A", 2): [499, 100], ("A", 3): [400, 410], ("B", 1): [900, 901]})
    assert results.scores["score"].tolist() == [405, 299.5, 250, 900.5]
    assert results.best_run({"env": "a"}) == "2-1"
    with pytest.raises(jaxpg.JaxpgError, match="as in env=A"):
        results.policy()
    with pytest.raises(jaxpg.JaxpgError, match="is diverged"):
        results.policy("0-1")


def test_a_folder_stored_in_format_1_opens_whole_and_goes_on(tmp_path):
    """jaxpg 0.1.0 wrote it from format1.yaml, and was stopped while it tested the winner. It is never written again."""
    folder = shutil.copytree(STORED / "format1", tmp_path / "old")
    results = jaxpg.load(folder)
    assert results.runs["status"].tolist() == ["finished", "stopped", "diverged", "unfinished"]
    assert results.runs["steps_done"].tolist() == [128, 64, 0, 32]
    assert results.runs["eval_return"][0] == pytest.approx(-1122.8225)
    assert results.curves["step"].tolist() == [32, 64, 96, 128, 32, 64, 32]
    assert results.origins[0]["versions"]["jaxpg"] == "0.1.0"
    np.testing.assert_allclose(results.policy()(np.eye(3)).ravel(), [-0.067643, 0.0175954, -0.0236504], rtol=1e-4)
    resumed = jaxpg.sweep(STORED / "format1.yaml", out=folder, quiet=True)
    assert resumed.timing.steps == 96
    assert resumed.runs["eval_return"][3] == pytest.approx(-1486.91, rel=1e-3)


def test_tables_load_without_jax(tmp_path, python):
    train(tmp_path / "out")
    code = "import sys, jaxpg; print(len(jaxpg.load('out').curves), 'jax' in sys.modules)"
    assert python("-c", code)[1].split() == ["10", "False"]


def test_a_damaged_part_is_named_and_once_deleted_is_trained_again(tmp_path, cli):
    whole = train(tmp_path / "out").runs
    (part,) = (tmp_path / "out" / "parts").iterdir()
    (part / "runs.parquet").write_bytes(b"torn")
    assert f"{part.name}/runs.parquet" in cli("status", "out")[2]
    shutil.rmtree(part)
    assert "Complete" not in cli("status", "out")[1]
    assert train(tmp_path / "out").runs["eval_return"].equals(whole["eval_return"])
