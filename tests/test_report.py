import csv
import html.parser
import shlex
import shutil

import numpy as np
import pandas as pd
import pytest
from helpers import SMALL, made_up, small_spec

import jaxpg
from jaxpg.engine import ledger

MARKUP = '<script>alert("$\\x$")</script>'


class Page(html.parser.HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.text, self.commands = [], "", []
        self.feed(path.read_text())

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data
        if self.lasttag == "code" and data.strip():
            self.commands.append(data)


@pytest.mark.quick
def test_a_report_leads_with_the_winner_and_holds_its_figures(tmp_path, cli):
    spec = small_spec({"lr": {"values": [1e-3, 1e-2, 1e38]}}, seeds=3, test_seeds=4)
    results = jaxpg.sweep(spec, out=tmp_path / "a b", quiet=True)
    assert cli("report", "a b", "--csv")[0] == 0
    page, tests = Page(tmp_path / "a b" / "report.html"), results.runs.query("phase == 'test'")
    assert f"ppo lr={tests['lr'].iloc[0]}" in page.text.partition("Learning curves")[0]
    assert f"{tests['eval_return'].mean():,.1f} eval_return (mean of 4 fresh seeds, 95% interval" in page.text
    assert page.commands == ["jaxpg sweep 'a b/winner.yaml'"]
    assert "3 diverged" in page.text
    sources = [value for _, attributes in page.tags for name, value in attributes.items() if name in ("src", "href")]
    assert len(sources) == len(list(tmp_path.glob("a b/report/*.png"))) == len(list(tmp_path.glob("*/*/*.pdf"))) == 6
    assert all(source.startswith("data:image/png") for source in sources)
    written = pd.read_csv(tmp_path / "a b/report/runs.csv")
    np.testing.assert_allclose(written["eval_return"], results.runs["eval_return"])
    assert {x.shape for x in np.load(tmp_path / "a b/report/rliable.npz").values()} == {(3, 1)}


def test_a_job_in_progress_is_reported_with_a_command_that_trains_the_same_runs(tmp_path, monkeypatch, cli):
    spec = small_spec({"lr": {"values": [1e-3, 1e-2]}, "env.g": 3}, seeds=2, early_terminate={"min_iter": 4})
    with monkeypatch.context() as patch, pytest.raises(AttributeError):
        patch.delattr("jaxpg.sweeps.halving.Contest._survivors")
        jaxpg.sweep(spec, out=tmp_path / "a", quiet=True)
    paused = jaxpg.load(tmp_path / "a")
    assert paused.curves["step"].tolist() == [32, 64, 96, 128] * 4
    page = Page(jaxpg.Report(paused).save())
    assert "No run has finished" in page.text
    assert "2 seeds: too few for an interval" in page.text
    assert cli(*shlex.split(page.commands[0])[1:], "--out", "b")[0] == 0
    again = jaxpg.load(tmp_path / "b").curves.query("step <= 128")
    assert len(again.merge(paused.curves)) == 8


def test_a_folder_with_nothing_trained_or_everything_diverged_has_a_report(tmp_path, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(AttributeError):
        patch.delattr(ledger.Ledger, "updates")
        jaxpg.sweep(small_spec({}), out=tmp_path / "a", quiet=True)
    jaxpg.sweep(small_spec({"lr": 1e38}), out=tmp_path / "b", quiet=True)
    assert "1 unfinished" in Page(jaxpg.Report(tmp_path / "a").save()).text
    assert "These runs diverged" in Page(jaxpg.Report(tmp_path / "b").save()).text


def test_several_folders_are_compared(tmp_path):
    jaxpg.train("ppo", "Pendulum-v1", out=tmp_path / "a", quiet=True, seeds=3, grid={"env.g": [3, 10]}, **SMALL)
    report = jaxpg.Report(tmp_path / "a", shutil.copytree(tmp_path / "a", tmp_path / "b"))
    assert report.comparison.tasks == ["Pendulum-v1 env.g=3.0", "Pendulum-v1 env.g=10.0"]
    assert report.comparison.improvement.iloc[0, :3].tolist() == ["ppo (a)", "ppo (b)", 0.5]
    assert "tend to be too narrow" in Page(report.save(tmp_path / "both")).text


def test_users_text_stays_text(tmp_path):
    results = made_up({(MARKUP, "=1+1"): [1, 2, -3], (MARKUP, MARKUP): [3, 4, 5]})
    page = Page(jaxpg.Report(results).save(tmp_path, csv=True))
    assert "script" not in dict(page.tags)
    assert f"Best on {MARKUP}" in page.text
    assert shlex.split(page.commands[0])[3] == MARKUP
    with (tmp_path / "report" / "runs.csv").open() as file:
        row = list(csv.DictReader(file))[2]
    assert (row["lr"], row["eval_return"]) == ("'=1+1", "-3.0")


def test_diverged_runs_score_the_worst_of_all_folders():
    steady = made_up({("A", 1): [400, 400, 400]})
    fragile = made_up({("A", 1): [500, np.nan, np.nan]}, start=450)
    hopeless = made_up({("A", 1): [np.nan] * 3}, start=np.nan)
    report = jaxpg.Report(fragile, steady, hopeless)
    assert [x.ravel().tolist() for x in report.comparison.scores.values()] == [[500, 0, 0], [400] * 3, [0] * 3]
    assert (report.answers[0]["task"], report.answers[0]["score"]) == ("A (2)", 400)
    assert jaxpg.Report(fragile).answers[0]["caveat"] == "2 of its 3 runs diverged."
    assert jaxpg.Report(hopeless).answers[0]["caveat"] == "Every run diverged."


def test_a_swept_none_has_a_name_and_tuning_is_disclosed():
    results = made_up({("A", None): [3, 3, 3], ("A", 1): [1, 1, 1]})
    report = jaxpg.Report(results, results)
    assert report.answers[0]["label"] == "ppo lr=none"
    assert report.effects["A (1)"][0].ticks == ["1", "none"]
    assert results.best_run({"lr": "none"}) == "0-0"
    assert any("flatters" in note for note in report.comparison.notes)


def test_tuned_methods_are_compared_on_test_seeds_and_a_baseline_needs_none():
    rates = {"lr": {"values": [1e-3, 1e-2]}}
    tuned = jaxpg.sweep(small_spec(rates | {"algo": {"values": ["ppo", "a2c"]}}, seeds=2, test_seeds=3), quiet=True)
    baseline = jaxpg.sweep(small_spec({}, seeds=4), quiet=True)
    comparison, tests = jaxpg.Comparison([tuned, baseline]), tuned.runs.query("phase == 'test'")
    for algo in ("ppo", "a2c"):
        own = tests[tests["algo"] == algo]
        searched = tuned.runs.query("phase == 'search' and algo == @algo")
        assert set(own["lr"]) == {searched.groupby("lr")["eval_return"].mean().idxmax()}
        assert comparison.scores[f"{algo} (1)"].ravel().tolist() == own["eval_return"].tolist()
    assert comparison.scores["ppo (2)"].ravel().tolist() == baseline.runs["eval_return"].tolist()
    assert not any("flatters" in note for note in comparison.notes)


def test_a_rival_inside_the_winner_s_interval_is_named(tmp_path):
    first, near, far = (made_up({("A", 1): x, ("B", 1): x}) for x in ([9, 10, 11], [8, 8, 8], [7, 7, 7]))
    report = jaxpg.Report(first, near, far)  # the interval is 10 +- 4.303 / sqrt(3), from 7.52
    assert report.answers[0]["caveat"].endswith("It is not clearly ahead of ppo (2) at 8.")
    assert "0 and 1 stand for 0 and 11 on A; 0 and 11 on B." in Page(report.save(tmp_path)).text


def with_tests(results, id, count):
    """Its last seeds become test seeds."""
    entry = results.configs[id]
    entry["seeds"], entry["test_seeds"] = entry["seeds"][:-count], entry["seeds"][-count:]
    return results


@pytest.mark.parametrize("rival", [{("A", 2): [1]}, {}], ids=["a sweep", "its winner run again"])
def test_a_winner_that_falls_on_fresh_seeds_loses_to_a_baseline(rival):
    lucky = with_tests(made_up({("A", 1): [480, 400, 400]} | rival), "0", 2)
    hopeless = made_up({("A", 1): [np.nan], ("A", 2): [np.nan]})
    report = jaxpg.Report(lucky, made_up({("A", 1): [450]}), hopeless)
    assert [x.ravel().tolist() for x in report.comparison.scores.values()] == [[400, 400], [450], [0]]
    assert (report.answers[0]["task"], report.answers[0]["score"]) == ("A (2)", 450)
