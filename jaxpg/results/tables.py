"""Results as tables, and the choice of the best among them."""

import functools
import os
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from jaxpg.errors import JaxpgError
from jaxpg.names import match, of_task
from jaxpg.results.diagnoses import diagnose
from jaxpg.results.files import write_csv
from jaxpg.results.manifest import Metric, is_complete
from jaxpg.results.parts import curve_table
from jaxpg.results.scores import run_scores, scores
from jaxpg.results.store import Folder, Store, checkpoint_curves
from jaxpg.settings import show

if TYPE_CHECKING:
    from jaxpg.algorithms.policy import Policy
    from jaxpg.envs.protocol import Env

_OUTCOME = {"run_id": str, "status": str, "steps_done": "int64", "eval_return": float, "worker": str}
_CURVE = {"run_id": str, "step": "int64", "train_return": float, "eval_return": float, "seconds": float}


class Timing(NamedTuple):
    """The time that one call spent compiling, training and evaluating. Saving goes on beside those."""

    steps: int
    compile_seconds: float
    train_seconds: float
    eval_seconds: float
    save_seconds: float

    @property
    def steps_per_second(self) -> float:
        return self.steps / self.train_seconds


class Results:
    """The runs of one job. `timing` is None unless the call that returned this trained something."""

    def __init__(self, store: Store, timing: Timing | None = None, own_envs: "dict[str, Env] | None" = None) -> None:
        self._store, self._manifest = store, store.manifest()
        self.own_envs = own_envs or {}
        """By `config_id`, a user's own environments that the call was given. A folder alone never supplies one."""
        self.path, self.timing = store.path, timing
        self.search, self.configs = self._manifest["search"], self._manifest["configs"]
        self.metric = Metric(**self.search["metric"])

    @functools.cached_property
    def settings(self) -> pd.DataFrame:
        """One row for each configuration, by `config_id`."""
        configs = self.configs
        rows = [config["settings"] | config["options"] for config in configs.values()]
        table = pd.DataFrame(rows, pd.Index(list(configs), name="config_id"))
        return table.apply(lambda column: column.map(_hashable) if column.dtype == object else column)

    @functools.cached_property
    def varied(self) -> list[str]:
        """The settings that tell apart configurations of one algorithm on one environment."""
        values = self.settings.drop(columns="earlier", errors="ignore").groupby(["algo", "env"]).nunique(dropna=False)
        return list(values.columns[(values > 1).any()])

    @functools.cached_property
    def runs(self) -> pd.DataFrame:
        """One row for each run, in the order asked for, with the tests of winners last."""
        planned = [
            (f"{id}-{seed}", id, seed, phase)
            for phase, seeds in {"search": "seeds", "test": "test_seeds"}.items()
            for id, config in self.configs.items()
            for seed in config[seeds]
        ]
        runs = pd.DataFrame(planned, columns=["run_id", "config_id", "seed", "phase"])
        saved = dict(
            sorted((id, x["steps"]) for index in self._store.checkpoints().values() for id, x in index.items())
        )
        runs = runs.join(self.settings, on="config_id")
        runs = runs.merge(_joined(self._store.tables("runs"), _OUTCOME), how="left", on="run_id")
        runs = runs.fillna({"status": "unfinished", "steps_done": runs["run_id"].map(saved).fillna(0)})
        return _leading(runs.astype({"steps_done": "int64"}), ["run_id", "config_id", "algo", "env", "seed"])

    @property
    def steps_left(self) -> int:
        """The steps that unfinished runs lack."""
        unfinished = self.runs[self.runs["status"] == "unfinished"]
        whole = sum(self.configs[id]["steps"] for id in unfinished["config_id"])
        return whole - int(unfinished["steps_done"].sum())

    @property
    def complete(self) -> bool:
        """Whether the job has nothing left to do."""
        return is_complete(self._manifest, int((self.runs["status"] != "unfinished").sum()))

    @property
    def lineage(self) -> pd.DataFrame:
        """One row for each configuration that `pbt` forked: its parent, the step of the fork, and its new settings."""
        forks = [{"config_id": id} | c["fork"] for id, c in self.configs.items() if "fork" in c]
        table = pd.DataFrame(forks, columns=["config_id", "parent_id", "step"])
        return table.join(self.settings[self.varied], on="config_id")

    @functools.cached_property
    def _curves(self) -> pd.DataFrame:
        unfinished = set(self.runs.loc[self.runs["status"] == "unfinished", "run_id"])
        saved: dict[str, dict[str, np.ndarray]] = {}
        for path, index in self._store.checkpoints().items() if unfinished else ():
            for id, curve in checkpoint_curves(path, {id: index[id] for id in unfinished & index.keys()}).items():
                done = {name: x[curve["step"] <= index[id]["steps"]] for name, x in curve.items()}
                saved[id] = max(saved.get(id, done), done, key=lambda curve: len(curve["step"]))
        parts = self._store.tables("curves")  # read last, so that a run which ends meanwhile is in one or both
        curves = _joined([*parts, curve_table(saved)] if saved else parts, _CURVE)
        curves = curves.drop_duplicates(["run_id", "step"]) if saved else curves
        place = pd.Index(self.runs["run_id"]).get_indexer(curves["run_id"])
        first, order = list(_CURVE), np.lexsort((curves["step"], place))
        known = order[place[order] >= 0]  # a running search may have added runs since the manifest was read
        return curves.iloc[known][first + sorted(set(curves) - set(first))]

    @functools.cached_property
    def curves(self) -> pd.DataFrame:
        """One row for each evaluation of each run, with the metrics of the updates since the one before."""
        return self._curves.drop(columns="seconds").reset_index(drop=True)

    @functools.cached_property
    def wall_times(self) -> pd.DataFrame:
        """The training `seconds` behind each row of `curves`: the one table that differs between equal jobs."""
        return self._curves[["run_id", "step", "seconds"]].reset_index(drop=True)

    @property
    def origins(self) -> list[dict[str, Any]]:
        """Each distinct combination of worker, device, package versions and matmul precision."""
        return list({repr(origin): origin for origin in map(self._store.origin, self._store.parts())}.values())

    @functools.cached_property
    def scores(self) -> pd.DataFrame:
        """One row for each configuration, best first within its `task`: an environment with its parameters.

        `score` is the mean over the search's seeds of the metric's last value, and `test_score` that over test seeds. A
        diverged run scores the worst value seen on its task. Of equal scores, the one with the better curve is first.
        """
        return scores(self.run_scores, self.metric)

    @functools.cached_property
    def run_scores(self) -> pd.DataFrame:
        """By `run_id`: its `score` if it has ended, its `latest` value, and the `worst` value seen on its `task`."""
        environment = [name for name in self.settings if of_task(name)]
        tasks = self.settings.groupby(environment, dropna=False, sort=False).ngroup().rename("task")
        return run_scores(self.runs, self.curves, tasks, self.metric)

    def runs_of(self, config_id: str, phase: str) -> pd.DataFrame:
        """Rows of `run_scores`."""
        return self.run_scores.iloc[self._places.get((config_id, phase), [])]

    @functools.cached_property
    def _places(self) -> dict[Any, np.ndarray]:
        return self.run_scores.groupby(["config_id", "phase"]).indices

    @functools.cached_property
    def diagnoses(self) -> pd.DataFrame:
        """One row for each trouble that at least half of a configuration's seeds show: `evidence` and `advice`."""
        return diagnose(self.runs, self.curves, self.configs)

    def to_csv(self, folder: str | os.PathLike[str]) -> None:
        """Write `runs`, `curves`, `scores` and `diagnoses` into a folder."""
        tables = {"runs": self.runs, "curves": self.curves, "scores": self.settings.join(self.scores).reset_index()}
        for name, table in (tables | {"diagnoses": self.diagnoses}).items():
            write_csv(table, Path(folder).expanduser() / f"{name}.csv")

    def evaluate(
        self,
        run_id: str | None = None,
        *,
        episodes: int = 128,
        seed: int = 0,
        gif: str | os.PathLike[str] | None = None,
        **settings: Any,
    ) -> np.ndarray:
        """The returns of a saved policy on fresh episodes. `env.NAME` changes the environment, and the other
        `settings` choose a run as in `policy`. `gif` is a file to draw one episode into."""
        from jaxpg.results.playback import play

        return play(self, run_id, settings, episodes, seed, gif)[1]

    @property
    def winners(self) -> pd.DataFrame:
        """The first row of `scores` for each task on which a run has finished."""
        return self.scores[self.scores["finished"] > 0].groupby("task").head(1)

    @functools.cached_property
    def tuned(self) -> pd.Series:
        """By `config_id`: whether it is one of several configurations of its algorithm on its task."""
        return self.scores.join(self.settings["algo"]).duplicated(["task", "algo"], keep=False)

    @property
    def finalists(self) -> pd.Index:
        """The configurations that test seeds are for: the winners, and each tuned algorithm's best on each task."""
        finished = self.scores[self.scores["finished"] > 0].join(self.settings["algo"])
        best = finished.drop_duplicates(["task", "algo"]).index
        return best[self.tuned[best] | best.isin(self.winners.index)]

    def policy(self, run_id: str | None = None, **where: Any) -> "Policy":
        """The policy of one run, or of the best run of the best configuration with the settings in `where`.

        A network of your own is loaded only if this process has been given it, which `network=` does.
        """
        from jaxpg.algorithms.policy import Policy

        where = _with_named_network(where)
        run_id = self.best_run(where) if run_id is None else run_id
        status = self.runs.loc[self.runs["run_id"] == run_id, "status"]
        if status.empty:
            raise JaxpgError(f"There is no run {run_id!r}; results.runs lists them.")
        if status.item() != "finished":
            raise JaxpgError(f"Run {run_id} is {status.item()}, so it has no policy.")
        return Policy.from_arrays(*self._store.policy(run_id))

    def best_run(self, where: dict[str, Any]) -> str:
        """The id of the best run of the best configuration with these settings."""
        runs = self.runs
        for given, value in _with_named_network(where).items():
            name = match("setting", given, list(runs))
            named = name in ("algo", "env", "network")
            value = match(name, value, list(runs[name].unique())) if named else _hashable(value)
            runs = runs[runs[name].isna() if show(value).lower() == "none" else runs[name].isin([value])]
        scores = self.scores[self.scores.index.isin(runs["config_id"])]
        if scores["task"].nunique() > 1:
            name = next(n for n in runs if of_task(n) and runs[n].nunique(dropna=False) > 1)
            first = runs[name].tolist()[0]
            raise JaxpgError(
                f"Returns are not comparable across values of {name}. Choose one, as in {name}={show(first)}."
            )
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


def _with_named_network(where: dict[str, Any]) -> dict[str, Any]:
    """This also loads a network that is given."""
    others = {name: x for name, x in where.items() if name.lower() != "network"}
    network = next((x for name, x in where.items() if name not in others), None)
    if network is None:
        return others
    from jaxpg.networks.registry import find_network

    return others | {"network": str(find_network(network))}


def _hashable(value: Any) -> Any:
    if isinstance(value, dict):
        return tuple((name, _hashable(item)) for name, item in value.items())
    return tuple(map(_hashable, value)) if isinstance(value, list) else value


def _joined(tables: list[pd.DataFrame], columns: dict[str, Any]) -> pd.DataFrame:
    return pd.concat(tables, ignore_index=True) if tables else pd.DataFrame(columns=list(columns)).astype(columns)


def _leading(table: pd.DataFrame, names: list[str]) -> pd.DataFrame:
    return table[names + [name for name in table if name not in names]]
