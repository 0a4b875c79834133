import numpy as np
import pytest
from helpers import made_up
from numpy.testing import assert_allclose
from scipy import stats

import jaxpg
from jaxpg.results import statistics
from jaxpg.results.effects import effects

RNG = np.random.default_rng(1)
X, Y = RNG.normal([0, 1, 5], size=(20, 3)).round(1), RNG.normal([0, 0.5, 4], size=(15, 3)).round(1)


def by_scipy(statistic, *scores):
    """Each task is a sample of its own, which makes scipy's bootstrap a stratified one."""
    columns = [column for x in scores for column in x.T]
    found = stats.bootstrap(columns, statistic, method="percentile", n_resamples=4000, rng=np.random.default_rng(2))
    return statistic(*columns, axis=-1), *found.confidence_interval


def test_iqm_and_its_interval_match_scipy_s():
    expected = by_scipy(lambda *tasks, axis: stats.trim_mean(np.concatenate(tasks, axis), 0.25, axis), X)
    assert statistics.iqm(X).value == pytest.approx(expected[0])
    assert_allclose(statistics.iqm(X), expected, atol=0.03)
    assert statistics.iqm(np.array([[1, 2], [3, 4], [5, 6], [7, 1000]])).value == 4.5


def test_improvement_is_the_mean_of_mann_whitney_s_u():
    def chance(*tasks, axis):
        pairs = zip(tasks[:3], tasks[3:], strict=True)
        return np.mean([stats.mannwhitneyu(a, b, axis=axis, method="asymptotic").statistic for a, b in pairs], 0) / 300

    expected = by_scipy(chance, X, Y)
    assert statistics.improvement(X, Y).value == pytest.approx(expected[0])
    assert_allclose(statistics.improvement(X, Y), expected, atol=0.015)


def test_profiles_count_runs_strictly_above():
    expected = by_scipy(lambda *tasks, axis: (np.concatenate(tasks, axis) > 1).mean(axis), X)
    assert_allclose(np.ravel(statistics.profile(X, np.array([1.0]))), expected, atol=0.02)
    assert statistics.profile(np.array([[1.0], [2.0]]), np.arange(3)).value.tolist() == [1, 0.5, 0]


def test_a_mean_has_student_s_interval_and_two_seeds_have_none():
    assert_allclose(statistics.mean(X[:, 0])[1:], stats.ttest_1samp(X[:, 0], 0).confidence_interval())
    assert np.isnan([statistics.mean(X[:2, 0]).low, statistics.iqm(X[:2]).high]).all()


def test_tasks_are_normalised_before_they_are_pooled_and_diverged_runs_count():
    first = made_up({("A", 1): [1000, np.nan, 500], ("B", 1): [1, 2, 3], ("B", 2): [4, 2, 3], ("C", 1): [1, 1, 1]})
    second = made_up({("A", 1): [250, 250, -1000], ("B", 1): [1, 1, 0]})
    comparison = jaxpg.Comparison(first, second)
    assert comparison.tasks == ["A", "B"]
    assert comparison.scores["ppo (1)"].tolist() == [[1, 1], [0, 0.5], [0.75, 0.75]]
    assert comparison.scores["ppo (2)"].tolist() == [[0.625, 0.25], [0.625, 0.25], [0, 0]]
    assert comparison.iqm["iqm"].tolist() == [0.75, 0.28125]
    assert comparison.improvement["probability"].item() == pytest.approx((6.5 / 9 + 1) / 2)
    assert "1 task that some method lacks is left out." in comparison.notes
    assert jaxpg.Comparison(first, second, bounds={"B": (0, 8)}).scores["ppo (1)"][0].tolist() == [1, 0.5]


def test_a_setting_explains_what_it_decides():
    def share(returns):
        results = made_up({("A", lr): [value] for lr, value in enumerate(returns)})
        return effects(results, results.scores)[0].share

    assert share(-np.abs(np.arange(400) - 150)) > 0.95
    assert share(RNG.normal(size=400)) < 0.05


@pytest.mark.parametrize(("steps", "noted"), [(2, False), (3, True)])
def test_unequal_budgets_are_noted(steps, noted):
    results = made_up({("a", 1): [1, 2, 3], ("a", 2): [2, 3, 4]})
    results.configs["1"]["steps"] = steps
    assert any("different numbers of steps" in note for note in jaxpg.Comparison(results).notes) == noted
