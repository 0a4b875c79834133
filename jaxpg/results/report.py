"""One page that answers what a job was run to find out."""

import base64
import functools
import io
import os
import shlex
from collections.abc import Iterator, Mapping, Sequence
from importlib import resources
from pathlib import Path
from typing import Any

import jinja2
import matplotlib as mpl
import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from jaxpg.results import figures, statistics
from jaxpg.results.comparison import Comparison, Entry, Source
from jaxpg.results.diagnoses import diagnosable
from jaxpg.results.effects import Effect, effects
from jaxpg.results.files import write_csv, writing
from jaxpg.results.manifest import typable, winner_file
from jaxpg.results.status import failures
from jaxpg.results.store import Folder
from jaxpg.results.summary import count, interval, labels, number, troubles
from jaxpg.results.tables import Results
from jaxpg.settings import show

_MOST_ROWS = 20
_MOST_EFFECT_FIGURES = 4


class Report:
    """On one folder or `Results`, finished or not, or on several. `bounds` are as for `Comparison`."""

    def __init__(
        self, *sources: Source | Sequence[Source], bounds: Mapping[str, tuple[float, float]] | None = None
    ) -> None:
        self.comparison = Comparison(*sources, bounds=bounds)
        self._tasks = list(self.comparison.ranked.items())[: figures.MOST_PANELS]

    @functools.cached_property
    def effects(self) -> dict[str, list[Effect]]:
        """For the first few tasks and folders in which something was swept."""
        found: dict[str, list[Effect]] = {}
        for task, folder, results, scores in self._boards():
            if len(found) < _MOST_EFFECT_FIGURES and (own := effects(results, scores)):
                found[self._title(task, folder)] = own
        return found

    @functools.cached_property
    def figures(self) -> dict[str, Figure]:
        """Matplotlib figures, by the names of their files."""
        with mpl.rc_context(figures.STYLE):
            return dict(figures.draw(self.comparison, self.effects))

    @functools.cached_property
    def answers(self) -> list[dict[str, Any]]:
        """For each task, its best configuration of all the folders."""
        found = []
        for task, by_folder in self._tasks:
            leaders = {name: self.comparison.entry(task, name, x.index[0]) for name, x in by_folder.items()}
            best = max(leaders, key=lambda name: self._merit(leaders[name]))
            rivals = sum(map(len, by_folder.values())) - 1
            methods = {name: entries[task] for name, entries in self.comparison.methods.items() if task in entries}
            found.append({"task": self._title(task, best)} | _answer(leaders[best], rivals, methods))
        return found

    def _merit(self, entry: Entry) -> tuple[bool, float]:
        values = self.comparison.metric.sign * (self.comparison.scores_of(entry) if entry.finished else _values(entry))
        return entry.finished, values.mean() if len(values) else -np.inf

    def save(self, folder: str | os.PathLike[str] | None = None, csv: bool = False) -> Path:
        """Write `report.html`, and `report/` with the figures. `csv` adds the tables, and the arrays for rliable.

        By default they go into the first results folder.
        """
        first = next(iter(self.comparison.folders.values()))
        root = Path(folder).expanduser() if folder is not None else first.path or Path()
        pictures = {}
        with writing(root), mpl.rc_context(figures.STYLE):
            (root / "report").mkdir(parents=True, exist_ok=True)
            for name, figure in self.figures.items():
                figure.savefig(root / "report" / f"{name}.pdf", dpi=200)
                figure.savefig(png := io.BytesIO(), format="png", dpi=130)
                (root / "report" / f"{name}.png").write_bytes(png.getvalue())
                pictures[name] = {"png": base64.b64encode(png.getvalue()).decode(), "width": 96 * figure.get_figwidth()}
            (root / "report.html").write_text(self._page(pictures), encoding="utf-8")
            if csv:
                self._save_tables(root / "report")
        return root / "report.html"

    def _save_tables(self, root: Path) -> None:
        comparison = self.comparison
        for place, results in enumerate(comparison.folders.values(), 1):
            results.to_csv(root / f"folder{place}" if len(comparison.folders) > 1 else root)
        for name in ("iqm", "profiles", "improvement"):
            write_csv(getattr(comparison, name), root / f"{name}.csv")
        tasks = [(task, *comparison.bounds.get(task, (0, 1))) for task in comparison.tasks]
        write_csv(pd.DataFrame(tasks, columns=["task", "low", "high"]), root / "rliable_tasks.csv")
        np.savez(root / "rliable.npz", **comparison.scores)  # type: ignore[arg-type]

    def _boards(self) -> Iterator[tuple[str, str, Results, pd.DataFrame]]:
        for task, by_folder in self._tasks:
            for folder, scores in by_folder.items():
                yield task, folder, self.comparison.folders[folder], scores

    def _title(self, task: str, folder: str) -> str:
        return f"{task} ({folder})" if len(self.comparison.folders) > 1 else task

    def _board(self, task: str, folder: str) -> dict[str, Any]:
        results, scores = self.comparison.folders[folder], self.comparison.ranked[task][folder]
        top = scores.head(_MOST_ROWS)
        table = labels(results, top.index).drop(columns="env")
        entries = [self.comparison.entry(task, folder, id) for id in top.index]
        values = [entry.scores() for entry in entries]
        table["seeds"] = top["seeds"]
        table[results.metric.name] = [number(x.mean()) if len(x) else "-" for x in map(_values, entries)]
        table["95% interval"] = [interval(statistics.mean(x)) or "too few seeds" if len(x) else "" for x in values]
        table["IQM"] = [number(statistics.iqm(x[:, None]).value) if len(x) else "" for x in values]
        counts = top[["diverged", "stopped", "unfinished"]]
        notes = [", ".join(f"{n} {status}" for status, n in row.items() if n) for _, row in counts.iterrows()]
        if any(notes):
            steps = results.runs[results.runs["phase"] == "search"].groupby("config_id")["steps_done"].max()
            table = table.assign(steps=steps[top.index].map("{:,}".format), runs=notes)
        return {"table": table, "more": len(scores) - len(top)}

    def _page(self, pictures: dict[str, Any]) -> str:
        source = resources.files("jaxpg.results").joinpath("report.html.j2").read_text("utf-8")
        template = jinja2.Environment(autoescape=True, trim_blocks=True, undefined=jinja2.StrictUndefined)
        template.filters |= {"number": number, "count": count, "show": show}
        return template.from_string(source).render(
            comparison=self.comparison,
            answers=self.answers,
            pictures=pictures,
            hidden_tasks=len(self.comparison.ranked) - len(self._tasks),
            boards={self._title(task, folder): self._board(task, folder) for task, folder, _, _ in self._boards()},
            folders={name: _health(results) for name, results in self.comparison.folders.items()},
        )


def _values(entry: Entry) -> np.ndarray:
    """The scores of its search, or if no run has finished, the latest values."""
    return entry.scores() if entry.finished else entry.runs()["latest"].dropna().to_numpy()


def _answer(entry: Entry, rivals: int, methods: dict[str, Entry]) -> dict[str, Any]:
    tests = entry.scores("test")
    fresh = len(tests) > 0
    diverged = entry.runs("test" if fresh else "search")["status"] == "diverged"
    answer = {"label": entry.label, "command": _command(entry), "settings": entry.results.configs[entry.id]["settings"]}
    if diverged.all():
        return answer | _scored(np.empty(0), fresh) | {"caveat": "Every run diverged."}
    caveat = _caveat(entry, rivals, fresh)
    if diverged.any():
        caveat = f"{caveat} {diverged.sum()} of its {len(diverged)} runs diverged.".strip()
    values = tests if fresh else _values(entry)
    return answer | _scored(values, fresh) | {"caveat": f"{caveat} {_close(entry, values, methods)}".strip()}


def _close(best: Entry, values: np.ndarray, methods: dict[str, Entry]) -> str:
    """The other algorithms and folders whose best reaches into the winner's interval."""
    if not len(values):
        return ""
    sign, close = best.results.metric.sign, []
    estimate = statistics.mean(sign * values)
    floor = np.fmin(estimate.low, estimate.value)  # with few seeds there is no interval
    for name, entry in methods.items():
        theirs = entry.scores("test") if len(entry.scores("test")) else entry.scores()
        same = entry.results is best.results and entry.algo == best.algo
        if not same and len(theirs) and sign * theirs.mean() >= floor:
            close.append(f"{name} at {number(theirs.mean())}")
    return f"It is not clearly ahead of {', '.join(close)}." if close else ""


def _scored(values: np.ndarray, fresh: bool) -> dict[str, Any]:
    if not len(values):
        return {"score": np.nan, "basis": "no score"}
    estimate = statistics.mean(values)
    seeds, bounds = count(len(values), "fresh seed" if fresh else "seed"), interval(estimate)
    basis = f"mean of {seeds}, 95% interval {bounds}" if bounds else f"{seeds}: too few for an interval"
    return {"score": estimate.value, "basis": basis}


def _caveat(entry: Entry, rivals: int, fresh: bool) -> str:
    if not entry.finished:
        return "No run has finished, so this is only the latest value."
    if not entry.results.complete:
        return "The job is not complete, so this is the best so far."
    if rivals and not fresh:
        return f"It was chosen from {rivals + 1:,} on these same seeds, which flatters it. Set test_seeds to be fair."
    return ""


def _command(entry: Entry) -> str:
    """One that trains the configuration's runs again."""
    results, config = entry.results, entry.results.configs[entry.id]
    if config.get("env_object"):
        return ""  # only Python can pass it
    if results.path and results.complete and entry.id in results.winners.index:
        spec = results.path / winner_file(results.winners.index.get_loc(entry.id))
        if spec.exists():
            return shlex.join(["jaxpg", "sweep", str(spec)])
    if "earlier" in config["settings"]:
        return ""  # only a spec can hold a schedule
    settings = typable(config["settings"]) | {"preset": None, "tile_width": config["tile_width"]}
    settings |= {"devices": config["devices"]} if config.get("devices") else {}
    words: list[Any] = [
        settings.pop("algo"),
        settings.pop("env"),
        *(f"{name}={show(x)}" for name, x in settings.items()),
    ]
    return shlex.join(["jaxpg", "train", *words, f"seed={','.join(map(str, config['seeds']))}"])


def _health(results: Results) -> dict[str, Any]:
    runs = results.runs
    diverged = runs[runs["status"] == "diverged"]
    shown = diverged.head(_MOST_ROWS)
    table = labels(results, pd.Index(shown["config_id"]))
    return {
        "statuses": runs["status"].value_counts().to_dict(),
        "configs": len(results.settings),
        "steps": int(runs["steps_done"].sum()),
        "troubles": troubles(results),
        "diagnosed": len(diagnosable(runs, results.curves)) > 0,
        "diverged": table.assign(seed=shown["seed"].to_numpy(), step=[f"{n:,}" for n in shown["steps_done"]]),
        "more": len(diverged) - len(shown),
        "workers": failures(Folder(results.path)) if results.path else [],
        "origins": {
            f"{origin['device']}, matmul precision {origin['matmul_precision']}; "
            + ", ".join(f"{name} {version}" for name, version in origin["versions"].items()): None
            for origin in results.origins
        },
    }
