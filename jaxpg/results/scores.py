"""Judging each configuration over its seeds."""

import numpy as np
import pandas as pd

from jaxpg.results.manifest import Metric

_STATUSES = ("finished", "diverged", "stopped", "unfinished")


def run_scores(runs: pd.DataFrame, curves: pd.DataFrame, tasks: pd.Series, metric: Metric) -> pd.DataFrame:
    """One row for each run. See `Results.run_scores`."""
    runs = runs[["run_id", "config_id", "status", "phase"]].join(tasks, on="config_id").set_index("run_id")
    alike = ["train_return", "eval_return"] if metric.name.endswith("_return") else [metric.name]
    merits = metric.sign * curves.reindex(columns=list({*alike, metric.name})).replace([np.inf, -np.inf], np.nan)
    worst = runs["task"].map(
        merits.min(axis=1).groupby(curves["run_id"].map(runs.loc[runs["phase"] == "search", "task"])).min()
    )
    by_run = merits[metric.name].groupby(curves["run_id"])
    latest = metric.sign * by_run.last().reindex(runs.index).mask(runs["status"] == "diverged", worst)
    ended = runs["status"].isin(["finished", "diverged"])
    return runs.assign(score=latest.where(ended), latest=latest, worst=metric.sign * worst, area=by_run.mean())


def scores(runs: pd.DataFrame, metric: Metric) -> pd.DataFrame:
    """One row for each configuration of `run_scores`, best first within its task. See `Results.scores`."""
    runs = runs.assign(**{status: runs["status"] == status for status in _STATUSES})
    searched, tested = (runs[runs["phase"] == phase].groupby("config_id", sort=False) for phase in ("search", "test"))
    table = searched.agg(
        task=("task", "first"),
        seeds=("status", "size"),
        **{status: (status, "sum") for status in _STATUSES},
        score=("score", "mean"),
        **{name: ("score", name) for name in ("median", "min", "max")},
        latest=("latest", "mean"),
        worst=("worst", "first"),
        area=("area", "mean"),
    )
    table.loc[table["finished"] == 0, ["score", "median", "min", "max"]] = np.nan
    tests = tested["score"].agg(test_seeds="count", test_score="mean", test_error="sem")
    table = table.join(tests).fillna({"test_seeds": 0}).astype({"test_seeds": int})
    order = ["task", "score", "diverged", "latest", "area"]
    return table.sort_values(
        order, ascending=[True, metric.sign < 0, True, metric.sign < 0, False], kind="stable"
    ).drop(columns="area")
