"""Results as tables, and the choice of the best among them."""

import functools
import os
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from jaxpg.errors import JaxpgError
from jaxpg.names import match
from jaxpg.results.store import Folder, Store
from jaxpg.settings import show

if TYPE_CHECKING:
    from jaxpg.algorithms.policy import Policy

_OUTCOME = {"run_id": str, "status": str, "steps_done": "int64", "eval_return": float, "worker": str}
_CURVE = {"run_id": str, "step": "int64", "train_return": float, "eval_return": float, "seconds": float}


class Timing(NamedTuple):
    """Wall time of one call, in three shares that add up to it."""

    steps: int
    compile_seconds: float
    train_seconds: float
    eval_seconds: float

    @property
    def steps_per_second(self) -> float:
        return self.steps / self.train_seconds


class Results:
    """The runs of one job. `timing` is None unless the call that returned this trained something."""

    def __init__(self, store: Store, timing: Timing | None = None) -> None:
        self._store, self._manifest = store, store.manifest()
        self.path, self.timing = store.path, timing

    @functools.cached_property
    def settings(self) -> pd.DataFrame:
        """One row for each configuration, by `config_id`."""
        configs = self._manifest["configs"]
        rows = [{name: _hashable(x) for name, x in (c["settings"] | c["options"]).items()} for c in configs.values()]
        return pd.DataFrame(rows, pd.Index(list(configs), name="config_id"))

    @functools.cached_property
    def runs(self) -> pd.DataFrame:
        """One row for each run, in the order asked for."""
        configs = self._manifest["configs"]
        planned = [(f"{id}-{seed}", id, seed) for id, config in configs.items() for seed in config["seeds"]]
        runs = pd.DataFrame(planned, columns=["run_id", "config_id", "seed"]).join(self.settings, on="config_id")
        runs = runs.merge(_joined(self._store.tables("runs"), _OUTCOME), how="left", on="run_id")
        runs = runs.fillna({"status": "unfinished", "steps_done": 0}).astype({"steps_done": "int64"})
        return _leading(runs.assign(phase="search"), ["run_id", "config_id", "algo", "env", "seed"])

    @functools.cached_property
    def _curves(self) -> pd.DataFrame:
        curves = _joined(self._store.tables("curves"), _CURVE)
        place = pd.Index(self.runs["run_id"]).get_indexer(curves["run_id"])
        first = list(_CURVE)
        return curves.iloc[np.lexsort((curves["step"], place))][first + sorted(set(curves) - set(first))]

    @functools.cached_property
    def curves(self) -> pd.DataFrame:
        """One row for each evaluation of each run, with the metrics of the updates since the one before."""
        return self._curves.drop(columns="seconds").reset_index(drop=True)

    @property
    def wall_times(self) -> pd.DataFrame:
        """The training `seconds` behind each row of `curves`: the one table that differs between equal jobs."""
        return self._curves[["run_id", "step", "seconds"]].reset_index(drop=True)

    @property
    def origins(self) -> list[dict[str, Any]]:
        """Each distinct combination of worker, device, package versions and matmul precision."""
        return list({repr(origin): origin for origin in self._store.origins()}.values())

    @functools.cached_property
    def scores(self) -> pd.DataFrame:
        """One row for each configuration, best first within its `task`: an environment with its parameters.

        `score` is the mean `eval_return` over seeds. A diverged run scores the lowest return seen on its task.
        """
        environment = [name for name in self.settings if name.partition(".")[0] == "env"]
        tasks = self.settings.groupby(environment, dropna=False, sort=False).ngroup().rename("task")
        runs = self.runs.join(tasks, on="config_id").set_index("run_id")
        lowest = self.curves[["train_return", "eval_return"]].replace([np.inf, -np.inf], np.nan).min(axis=1)
        failure = runs["task"].map(lowest.groupby(self.curves["run_id"].map(runs["task"])).min())
        diverged = runs["status"] == "diverged"
        runs = runs.assign(score=runs["eval_return"].mask(diverged, failure), diverged=diverged)
        scores = runs.groupby("config_id", sort=False).agg(
            task=("task", "first"),
            seeds=("seed", "size"),
            finished=("eval_return", "count"),
            diverged=("diverged", "sum"),
            score=("score", "mean"),
            median=("score", "median"),
            min=("score", "min"),
            max=("score", "max"),
        )
        scores.loc[scores["finished"] == 0, ["score", "median", "min", "max"]] = np.nan
        return scores.sort_values(["task", "score", "diverged"], ascending=[True, False, True], kind="stable")

    def policy(self, run_id: str | None = None, **where: Any) -> "Policy":
        """The policy of one run, or of the best run of the best configuration with the settings in `where`."""
        from jaxpg.algorithms.policy import Policy

        run_id = self._best_run(where) if run_id is None else run_id
        status = self.runs.loc[self.runs["run_id"] == run_id, "status"]
        if status.empty:
            raise JaxpgError(f"There is no run {run_id!r}; results.runs lists them.")
        if status.item() != "finished":
            raise JaxpgError(f"Run {run_id} is {status.item()}, so it has no policy.")
        return Policy.from_arrays(*self._store.policy(run_id))

    def _best_run(self, where: dict[str, Any]) -> str:
        runs = self.runs
        for given, value in where.items():
            name = match("setting", given, list(runs))
            value = match(name, value, list(runs[name].unique())) if name in ("algo", "env") else _hashable(value)
            runs = runs[runs[name].isin([value])]
        scores = self.scores[self.scores.index.isin(runs["config_id"])]
        if scores["task"].nunique() > 1:
            name = next(n for n in runs if n.partition(".")[0] == "env" and runs[n].nunique(dropna=False) > 1)
            first = runs[name].tolist()[0]
            choice = f"env={first!r}" if name == "env" else f"**{{{name!r}: {first!r}}}"
            raise JaxpgError(f"Returns are not comparable across values of {name}. Choose one, as in policy({choice}).")
        runs = runs[runs["status"] == "finished"]
        if runs.empty:
            wanted = "".join(f" with {name}={show(value)}" for name, value in where.items())
            raise JaxpgError(f"No run{wanted} has finished, so there is no policy.")
        runs = runs[runs["config_id"] == scores.index[scores.index.isin(runs["config_id"])][0]]
        return runs.loc[runs["eval_return"].idxmax(), "run_id"]

    def __repr__(self) -> str:
        from jaxpg.results.summary import summary

        return summary(self)


def load(folder: str | os.PathLike[str]) -> Results:
    """The results in a folder, finished or not. Nothing in it is run as code."""
    return Results(Folder(Path(folder).expanduser()))


def _hashable(value: Any) -> Any:
    if isinstance(value, dict):
        return tuple((name, _hashable(item)) for name, item in value.items())
    return tuple(map(_hashable, value)) if isinstance(value, list) else value


def _joined(tables: list[pd.DataFrame], columns: dict[str, Any]) -> pd.DataFrame:
    return pd.concat(tables, ignore_index=True) if tables else pd.DataFrame(columns=list(columns)).astype(columns)


def _leading(table: pd.DataFrame, names: list[str]) -> pd.DataFrame:
    return table[names + [name for name in table if name not in names]]
