"""Methods side by side, over the tasks that they share."""

import functools
import itertools
import os
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from jaxpg.errors import JaxpgError
from jaxpg.results import statistics
from jaxpg.results.summary import cell, count
from jaxpg.results.tables import Results, load
from jaxpg.settings import show

Source = Results | str | os.PathLike[str]
_MOST_CONFIGS = 5


class Entry(NamedTuple):
    """One configuration of one folder."""

    results: Results
    id: str
    worst: float
    """The worst value seen on its task in any folder, which is what a diverged run scores."""

    def runs(self, phase: str = "search") -> pd.DataFrame:
        runs = self.results.runs_of(self.id, phase)
        return runs.assign(latest=runs["latest"].mask(runs["status"] == "diverged", self.worst))

    def scores(self, phase: str = "search") -> np.ndarray:
        """Of the runs that have finished or diverged."""
        runs = self.results.runs_of(self.id, phase)
        values = np.where(runs["status"].to_numpy() == "diverged", self.worst, runs["score"].to_numpy())
        return values[~np.isnan(values)]

    @property
    def algo(self) -> str:
        return self.results.configs[self.id]["settings"]["algo"]

    @property
    def tuned(self) -> bool:
        return bool(self.results.tuned[self.id])

    @property
    def finished(self) -> bool:
        """Whether any run of its search has."""
        return bool(self.results.scores.at[self.id, "finished"])

    @property
    def alone(self) -> bool:
        """Whether its folder has nothing else on its task, as when a winner's spec is run again."""
        tasks = self.results.scores["task"]
        return (tasks == tasks[self.id]).sum() == 1

    @property
    def label(self) -> str:
        """What tells it from the folder's others on its task."""
        settings = self.results.configs[self.id]["settings"]
        names = [name for name in self.results.varied if name in settings and not name.startswith("env.")]
        return " ".join([self.algo, *(f"{name}={cell(settings[name])}" for name in names)])


class Comparison:
    """A method is an algorithm in a folder, with its best configuration on each task. Where there is only one method
    and one task, its best few configurations are compared.

    Over several tasks, scores are normalised: 0 is the worst value seen on a task, and 1 its best run. `bounds` gives
    other values for an environment, as `{"CartPole-v1": (20, 500)}`.
    """

    def __init__(
        self, *sources: Source | Sequence[Source], bounds: Mapping[str, tuple[float, float]] | None = None
    ) -> None:
        given: list[Any] = [x for some in sources for x in (some if isinstance(some, list | tuple) else [some])]
        if not given:
            raise JaxpgError("Give at least one results folder.")
        self.folders = _named([source if isinstance(source, Results) else load(source) for source in given])
        metrics = {results.metric[:2]: results.metric for results in self.folders.values()}
        if len(metrics) > 1:
            raise JaxpgError(f"These folders are judged differently: {', '.join(map(' to '.join, metrics))}.")
        (self.metric,), self._bounds = metrics.values(), bounds or {}
        self.ranked = _ranked(self.folders)
        """By task and then folder: its rows of `scores`."""
        self._worst = {task: self._worst_of(by_folder) for task, by_folder in self.ranked.items()}
        self.methods = self._methods()
        """By method and then task."""
        self._ended = {
            method: ended
            for method, entries in self.methods.items()
            if (ended := {task: entry for task, entry in entries.items() if len(entry.scores())})
        }
        self.tasks = [task for task in self.ranked if self._ended and all(task in x for x in self._ended.values())]
        entries = [entries[task] for entries in self._ended.values() for task in self.tasks]
        self.fresh = bool(entries) and all(len(entry.scores("test")) for entry in entries)
        """Whether every score is from test seeds."""
        self.flattered = any(entry.tuned and entry.finished and not len(entry.scores("test")) for entry in entries)
        """Whether some configuration was chosen on the only seeds that it has. Then all are scored on the search's."""
        self._entries = entries
        self.normalised = len(self.tasks) > 1 or self.metric.sign < 0 or bool(self._bounds)

    def _worst_of(self, by_folder: dict[str, pd.DataFrame]) -> float:
        sign = self.metric.sign
        return sign * float(np.fmin.reduce([sign * x["worst"].iloc[0] for x in by_folder.values()]))

    def entry(self, task: str, folder: str, config_id: str) -> Entry:
        return Entry(self.folders[folder], config_id, self._worst[task])

    def _methods(self) -> dict[str, dict[str, Entry]]:
        methods: dict[str, dict[str, Entry]] = {}
        for task, by_folder in self.ranked.items():
            for folder, scores in by_folder.items():
                results = self.folders[folder]
                for id, algo in results.settings.loc[scores.index, "algo"].drop_duplicates().items():
                    name = f"{algo} ({folder})" if len(self.folders) > 1 else algo
                    methods.setdefault(name, {})[task] = self.entry(task, folder, id)
        return methods if len(methods) > 1 or len(self.ranked) > 1 else self._best_few()

    def _best_few(self) -> dict[str, dict[str, Entry]]:
        ((task, by_folder),) = self.ranked.items()
        ((folder, scores),) = by_folder.items()
        whole = scores[scores["stopped"] == 0]
        leaders = [self.entry(task, folder, id) for id in (whole if len(whole) else scores).index[:_MOST_CONFIGS]]
        return {f"{place}. {entry.label}": {task: entry} for place, entry in enumerate(leaders, 1)}

    def scores_of(self, entry: Entry) -> np.ndarray:
        """From the seeds that it is compared on. An untuned algorithm keeps the same ones as its rivals."""
        tests = entry.scores("test")
        tested = self.fresh or (len(tests) and not self.flattered and (entry.tuned or entry.alone))
        return tests if tested else entry.scores()

    @functools.cached_property
    def bounds(self) -> dict[str, tuple[float, float]]:
        """By task, the values that normalising takes to 0 and to 1."""
        sign, found = self.metric.sign, {}
        for task in self.tasks if self.normalised else ():
            best = sign * max(sign * np.hstack([self.scores_of(entries[task]) for entries in self._ended.values()]))
            found[task] = (
                self._bounds.get(task) or self._bounds.get(task.partition(" ")[0]) or (self._worst[task], best)
            )
        return found

    @functools.cached_property
    def _columns(self) -> dict[str, list[np.ndarray]]:
        """Each method's scores on each task."""
        bounds = {task: self.bounds.get(task, (0, 1)) for task in self.tasks}
        return {
            method: [(self.scores_of(entries[task]) - low) / (high - low or 1) for task, (low, high) in bounds.items()]
            for method, entries in self._ended.items()
            if self.tasks
        }

    @functools.cached_property
    def scores(self) -> dict[str, np.ndarray]:
        """For each method, [run, task] with the columns of `tasks`: what rliable takes."""
        return {name: np.stack([x[: min(map(len, xs))] for x in xs], axis=1) for name, xs in self._columns.items()}

    @functools.cached_property
    def iqm(self) -> pd.DataFrame:
        """Each method's interquartile mean, with a 95% stratified bootstrap interval."""
        rows = [(name, len(x), *statistics.iqm(x)) for name, x in self.scores.items()]
        return pd.DataFrame(rows, columns=["method", "runs", "iqm", "low", "high"])

    @functools.cached_property
    def profiles(self) -> pd.DataFrame:
        """The share of each method's runs that score above each threshold."""
        pooled = np.concatenate([x.ravel() for x in self.scores.values()] or [np.zeros(1)])
        margin = 0.03 * (np.ptp(pooled) or 1)
        thresholds = np.linspace(pooled.min() - margin, pooled.max() + margin, 201)
        rows = [
            (name, *row)
            for name, x in self.scores.items()
            for row in zip(thresholds, *statistics.profile(x, thresholds), strict=True)
        ]
        return pd.DataFrame(rows, columns=["method", "threshold", "share", "low", "high"])

    @functools.cached_property
    def improvement(self) -> pd.DataFrame:
        """The probability that a run of `method` beats one of `over`. Of over four, only the best is a `method`."""
        order = self.iqm.sort_values("iqm", ascending=False, kind="stable")["method"].tolist()
        pairs = list(itertools.combinations(order, 2))[: len(order) - 1 if len(order) > 4 else None]
        rows = [(a, b, *statistics.improvement(self.scores[a], self.scores[b])) for a, b in pairs]
        return pd.DataFrame(rows, columns=["method", "over", "probability", "low", "high"])

    @property
    def notes(self) -> list[str]:
        """What a reader should know before trusting the figures."""
        if not self.scores:
            return ["No task has ended runs of every method, so there is nothing to compare."]
        fewest, left_out = min(map(len, self.scores.values())), len(self.ranked) - len(self.tasks)
        absent = [method for method in self.methods if method not in self._ended]
        budgets = ({x[task].results.configs[x[task].id]["steps"] for x in self._ended.values()} for task in self.tasks)
        notes = {
            "The methods trained for different numbers of steps. For equal ones, give total_timesteps.": any(
                max(steps) > 1.1 * min(steps) for steps in budgets
            ),
            f"With {count(fewest, 'seed')} there is no interval. Use at least {statistics.FEWEST_RUNS}.": (
                fewest < statistics.FEWEST_RUNS
            ),
            f"Intervals from {fewest} seeds tend to be too narrow. Use {statistics.ENOUGH_RUNS} or more.": (
                statistics.FEWEST_RUNS <= fewest < statistics.ENOUGH_RUNS
            ),
            "These configurations were chosen on the same seeds that score them, which flatters them.": (
                self.flattered
            ),
            f"Left out, with no run that has finished: {'; '.join(absent)}.": absent,
            "Scores are from test seeds.": self.fresh,
            "Tuned methods are scored on their test seeds. The others were chosen on no seeds, and need none.": (
                not (self.fresh or self.flattered) and any(entry.tuned for entry in self._entries)
            ),
            f"{count(left_out, 'task')} that some method lacks {'is' if left_out == 1 else 'are'} left out.": left_out,
            "So that tasks weigh the same, each has only as many seeds as the one with the fewest.": any(
                len(set(map(len, xs))) > 1 for xs in self._columns.values()
            ),
        }
        return [note for note, applies in notes.items() if applies]


def _named(folders: list[Results]) -> dict[str, Results]:
    names = [results.path.absolute().name if results.path else "" for results in folders]
    unique = all(names) and len(set(names)) == len(names)
    pairs = enumerate(zip(names, folders, strict=True), 1)
    return {name if unique else f"{name} {number}".strip(): results for number, (name, results) in pairs}


def _ranked(folders: dict[str, Results]) -> dict[str, dict[str, pd.DataFrame]]:
    """A task is named by its environment, and by those parameters that differ between tasks."""
    found = []
    for folder, results in folders.items():
        for _, scores in results.scores.groupby("task"):
            settings = results.configs[scores.index[0]]["settings"]
            found.append(
                (settings["env"], {n: show(x) for n, x in settings.items() if n.startswith("env.")}, folder, scores)
            )
    values: dict[tuple[str, str], set[str]] = {}
    for env, parameters, _, _ in found:
        for name, text in parameters.items():
            values.setdefault((env, name), set()).add(text)
    ranked: dict[str, dict[str, pd.DataFrame]] = {}
    for env, parameters, folder, scores in found:
        task = " ".join([env, *(f"{name}={text}" for name, text in parameters.items() if len(values[env, name]) > 1)])
        ranked.setdefault(task, {})[folder] = scores
    return ranked
