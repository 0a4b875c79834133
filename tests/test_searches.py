"""Most of these judge by the `learning_rate` metric, whose value is known without training."""

import numpy as np
import pandas as pd
import pytest
from helpers import LEARNING_RATES, assert_same_results, small_spec

import jaxpg
from jaxpg.engine import backend

LOWEST_RATE = {"name": "learning_rate", "goal": "minimize"}
NINE = {"lr": {"values": [5e-3, 9e-3, 1e-3, 7e-3, 3e-3, 2e-3, 8e-3, 4e-3, 6e-3]}}
HALVING = {"type": "hyperband", "min_iter": 2, "eta": 3}


def sweep(parameters=None, out=None, **keys):
    return jaxpg.sweep(small_spec(parameters, **keys), out=out, quiet=True)


def steps_by_rate(results):
    return results.runs.groupby("lr")["steps_done"].max().tolist()


@pytest.mark.quick
def test_halving_stops_the_worst_and_spends_nothing_more_on_them():
    results = sweep(NINE, metric=LOWEST_RATE, early_terminate=HALVING, seeds=2)
    assert steps_by_rate(results) == [320, 192, 192] + [64] * 6
    assert results.runs["status"].value_counts().to_dict() == {"stopped": 16, "finished": 2}
    assert results.timing.steps == results.runs["steps_done"].sum()
    assert results.scores["score"].dropna().tolist() == [np.float32(1e-3)]
    whole = sweep(NINE, seeds=2).curves.merge(results.curves[["run_id", "step"]])
    pd.testing.assert_frame_equal(results.curves, whole, check_exact=True)


def test_halving_judges_by_the_mean_over_seeds():
    returns = sweep(NINE, seeds=3).curves.query("step == 160")["eval_return"].to_numpy().reshape(9, 3)
    results = sweep(NINE, seeds=3, early_terminate={"min_iter": 5, "eta": 2})
    finished = np.flatnonzero(results.runs["status"][::3] == "finished")
    assert finished.tolist() == sorted(np.argsort(-returns.mean(1))[:5])


def test_halving_keeps_tasks_apart_and_ranks_divergence_last():
    parameters = {"lr": {"values": [1e38, 1e-3, 2e-3]}, "env.g": {"values": [1, 10]}}
    results = sweep(parameters, metric={"name": "learning_rate", "goal": "maximize"}, early_terminate={"min_iter": 4})
    assert results.runs["status"].tolist() == ["diverged", "stopped", "finished"] * 2


def test_a_halved_folder_takes_more_seeds_and_values_but_no_other_rules(tmp_path):
    keys = {"metric": LOWEST_RATE, "early_terminate": HALVING}
    sweep(NINE, tmp_path, **keys)
    more = sweep({"lr": {"values": [*NINE["lr"]["values"], 1e-4, 1e-2]}}, tmp_path, seeds=2, **keys)
    assert steps_by_rate(more) == [320, 320, 192, 192] + [64] * 7
    assert more.runs.groupby("lr")["steps_done"].nunique().max() == 1
    with pytest.raises(
        jaxpg.JaxpgError, match=r"early_terminate.eta=3.0, where this command has early_terminate.eta=2"
    ):
        sweep(NINE, tmp_path, metric=LOWEST_RATE, early_terminate=HALVING | {"eta": 2})


def test_a_target_ends_the_search():
    results = sweep({"lr": {"values": list(np.arange(24, 0, -1) / 1000)}}, metric=LOWEST_RATE | {"target": 0.0125})
    assert results.runs["status"].tolist() == ["finished"] * 16 + ["stopped"] * 8
    assert results.timing.steps == 16 * 320


def test_bayes_moves_towards_the_optimum_and_takes_a_higher_cap(tmp_path):
    parameters = {"lr": LEARNING_RATES, "gamma": {"values": [0.9, 0.99]}}
    first = sweep(parameters, tmp_path, method="bayes", run_cap=24, metric=LOWEST_RATE).runs
    more = sweep(parameters, tmp_path, method="bayes", run_cap=40, metric=LOWEST_RATE)
    pd.testing.assert_frame_equal(more.runs[:24], first)
    assert (len(more.settings), more.timing.steps) == (40, 16 * 320)
    assert (more.runs["lr"][16:] < 1e-3).mean() > 0.6  # a third of random draws are
    with pytest.raises(jaxpg.JaxpgError, match="run_cap=40, where this command has run_cap=24"):
        sweep(parameters, tmp_path, method="bayes", run_cap=24, metric=LOWEST_RATE)


def test_bayes_shares_its_cap_among_tasks_and_ends_when_a_space_is_used_up():
    results = sweep({"lr": LEARNING_RATES, "env.g": {"values": [1, 10]}}, method="bayes", run_cap=21)
    assert results.runs["env.g"].value_counts().to_dict() == {1: 11, 10: 10}
    assert sorted(sweep(NINE, method="bayes", run_cap=50).runs["lr"]) == sorted(NINE["lr"]["values"])


def test_pbt_forks_the_best_and_records_the_lineage():
    results = sweep(method="pbt", run_cap=8, seeds=2, metric=LOWEST_RATE, pbt={"every": 3})
    lineage, runs, curves = results.lineage, results.runs, results.curves.set_index(["run_id", "step"])
    assert lineage["step"].tolist() == [96, 96, 192, 192, 288, 288]
    assert runs["status"].value_counts().to_dict() == {"finished": 16, "stopped": 12}
    assert results.timing.steps == 16 * 320
    first = results.settings["lr"][:8].sort_values()
    assert set(lineage["parent_id"][:2]) <= set(first.index[:2])
    assert set(runs.query("steps_done == 96")["config_id"]) == set(first.index[-2:])
    for fork in lineage.itertuples():
        child, parent = curves.loc[f"{fork.config_id}-1"], curves.loc[f"{fork.parent_id}-1"]
        pd.testing.assert_frame_equal(child.loc[: fork.step], parent.loc[: fork.step], check_exact=True)
        assert child.loc[fork.step + 32, "learning_rate"] == np.float32(fork.lr)


@pytest.mark.parametrize(
    "keys",
    [
        {"method": "random", "run_cap": 5, "seed": {"values": [3, 7]}},
        {"method": "pbt", "run_cap": 4, "metric": LOWEST_RATE, "pbt": {"every": 2, "fraction": 0.5}},
    ],
    ids=["random", "pbt"],
)
def test_the_winner_is_tested_on_fresh_seeds_and_its_spec_trains_it_again(tmp_path, keys):
    results = sweep(None, tmp_path, test_seeds=3, **keys)
    winner, tests = results.scores.iloc[0], results.runs.query("phase == 'test'")
    assert tests["seed"].tolist() == [1_000_000, 1_000_001, 1_000_002]
    assert set(tests["config_id"]) == {winner.name}
    assert (winner.name in set(results.lineage["config_id"])) == (keys["method"] == "pbt")
    last = results.curves.groupby("run_id")[results.metric.name].last()
    assert winner["test_score"] == pytest.approx(last[tests["run_id"]].mean())
    assert "on 3 fresh seeds" in str(results)
    again = jaxpg.sweep(tmp_path / "winner.yaml", quiet=True)
    original = results.curves[results.curves["run_id"].str.startswith(winner.name)]
    pd.testing.assert_frame_equal(again.curves, original.reset_index(drop=True), check_exact=True)
    assert_same_results(sweep(None, tmp_path, test_seeds=3, **keys), results)


def test_a_dry_run_counts_and_trains_nothing(tmp_path, capsys):
    spec = small_spec(NINE | {"num_envs": {"values": [4, 8]}}, seeds=2, early_terminate=HALVING, program="x.py")
    results = jaxpg.sweep(spec, out=tmp_path / "out", dry_run=True, test_seeds=5)
    out, errors = capsys.readouterr()
    assert results.runs["status"].tolist() == ["unfinished"] * 36
    assert all(text in out for text in ("Runs: 36 ", "Programs to compile: 2,", "Steps: 11,520, or about", "Memory: "))
    assert "and about 1,600 on test seeds" in out
    assert "launcher: program" in errors
    assert not list(tmp_path.iterdir())


def test_paused_runs_that_cannot_fit_are_refused(monkeypatch):
    monkeypatch.setattr(backend, "host_memory_bytes", lambda: 10**9)
    spec = {"parameters": {"algo": "td3", "env": "Pendulum-v1", "buffer_size": 10**6}, "seeds": 100}
    with pytest.raises(jaxpg.JaxpgError, match="Lower run_cap, seeds, buffer_size"):
        jaxpg.sweep(spec | {"early_terminate": HALVING})
