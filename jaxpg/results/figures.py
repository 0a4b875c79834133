"""The report's figures. None touches pyplot, so they need no screen and change no global setting."""

import math
import textwrap
from collections.abc import Iterator
from typing import Any

import matplotlib as mpl
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from jaxpg.results.comparison import Comparison, Entry
from jaxpg.results.effects import Effect

MOST_PANELS = 12
COLORS = ["#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#6A3D9A", "#000000", "#8C564B"]
STYLE: dict[Any, Any] = {
    "axes.formatter.useoffset": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlesize": 10,
    "font.size": 9,
    "legend.frameon": False,
    "pdf.fonttype": 42,
    "text.parse_math": False,  # a dollar sign in a name stays one
}


def _panels(count: int, columns: int = 3, **shared: Any) -> tuple[Figure, list[Axes]]:
    columns = min(count, columns)
    rows = math.ceil(count / columns)
    figure = Figure((max(6.4, 3.3 * columns), 0.9 + 2.5 * rows), layout="constrained")
    axes = list(figure.subplots(rows, columns, squeeze=False, **shared).flat)
    for spare in axes[count:]:
        spare.remove()
    return figure, axes[:count]


def _colors(comparison: Comparison) -> dict[str, str]:
    return {method: COLORS[i % len(COLORS)] for i, method in enumerate(comparison.methods)}


def _short(text: str, width: int = 60) -> str:
    return text if len(text) <= width else f"{text[: width - 1]}…"


def _legend(figure: Figure, colors: dict[str, str]) -> None:
    handles = [mpl.lines.Line2D([], [], color=color) for color in colors.values()]
    columns = max(1, min(len(colors), int(figure.get_figwidth() * 14) // (8 + min(90, max(map(len, colors))))))
    figure.legend(
        handles,
        [_short(name, int(figure.get_figwidth() * 12)) for name in colors],
        loc="outside lower center",
        ncols=columns,
    )


def _by_seed(entry: Entry, metric: str) -> tuple[pd.DataFrame, pd.Series]:
    """[step, run], in which a diverged run goes on at the task's worst value; and the seconds at each step."""
    runs, curves = entry.runs(), entry.results.curves
    rows = curves["run_id"].isin(runs.index)
    table = (
        curves[rows]
        .reindex(columns=["step", "run_id", metric])
        .pivot(index="step", columns="run_id", values=metric)
        .reindex(columns=runs.index)
    )
    failed = runs.index[runs["status"] == "diverged"]
    table[failed] = table[failed].replace([np.inf, -np.inf], np.nan).fillna(entry.worst)
    return table, entry.results.wall_times[rows].groupby("step")["seconds"].mean()


def learning_curves(comparison: Comparison, by_time: bool) -> Figure:
    tasks, colors, metric = list(comparison.ranked)[:MOST_PANELS], _colors(comparison), comparison.metric.name
    figure, axes = _panels(len(tasks))
    for task, axis in zip(tasks, axes, strict=True):
        for method, entries in reversed(comparison.methods.items()):
            if task in entries:
                table, seconds = _by_seed(entries[task], metric)
                x = seconds if by_time else table.index
                axis.fill_between(x, table.min(axis=1), table.max(axis=1), color=colors[method], alpha=0.13, lw=0)
                axis.plot(x, table.mean(axis=1), color=colors[method], marker="." if len(table) <= 20 else None)
        axis.set(title=_short(task), xlabel="training seconds" if by_time else "steps", ylabel=metric, xlim=(0, None))
        if not by_time:
            axis.xaxis.set_major_formatter(EngFormatter(sep=""))
    _legend(figure, colors)
    return figure


def _intervals(table: pd.DataFrame, names: list[str], value: str, colors: list[str], label: str) -> Figure:
    figure = Figure((6.4, 1.0 + 0.42 * len(table)), layout="constrained")
    axis = figure.subplots()
    axis.hlines(range(len(table)), table["low"], table["high"], colors=colors, linewidth=9, alpha=0.4)
    axis.scatter(table[value], range(len(table)), c=colors, marker="|", s=220, linewidths=2)
    axis.set_yticks(range(len(table)), [textwrap.fill(_short(name, 88), 44) for name in names])
    axis.set(xlabel=label, ylim=(len(table) - 0.5, -0.5))
    return figure


def _unit(comparison: Comparison) -> str:
    return "normalised score" if comparison.normalised else comparison.metric.name


def _caution(comparison: Comparison, label: str) -> str:
    """A figure may be shown without the page."""
    return label + "\n(flattered: chosen on these same seeds)" * comparison.flattered


def iqm(comparison: Comparison) -> Figure:
    table, colors = comparison.iqm, _colors(comparison)
    names = table["method"].tolist()
    label = _caution(comparison, f"IQM of {_unit(comparison)}")
    return _intervals(table, names, "iqm", [colors[name] for name in names], label)


def improvement(comparison: Comparison) -> Figure:
    table, colors = comparison.improvement, _colors(comparison)
    brief = {name: name.partition(" ")[0].strip(".") if name[0].isdigit() else name for name in colors}
    names = [f"{brief[row.method]} over {brief[row.over]}" for row in table.itertuples()]
    label = _caution(comparison, "probability of improvement")
    figure = _intervals(table, names, "probability", [colors[x] for x in table["method"]], label)
    figure.axes[0].set_xlim(-0.02, 1.02)
    figure.axes[0].axvline(0.5, color="gray", linestyle=":")
    return figure


def profiles(comparison: Comparison) -> Figure:
    (figure, (axis,)), colors = _panels(1), _colors(comparison)
    for method, rows in comparison.profiles.groupby("method", sort=False):
        axis.fill_between(rows["threshold"], rows["low"], rows["high"], color=colors[method], alpha=0.13, lw=0)
        axis.plot(rows["threshold"], rows["share"], color=colors[method])
    axis.set(xlabel=_caution(comparison, _unit(comparison)), ylabel="share of runs above it", ylim=(-0.02, 1.02))
    _legend(figure, {method: colors[method] for method in comparison.scores})
    return figure


def effects(found: list[Effect], title: str, metric: str) -> Figure:
    figure, axes = _panels(len(found), sharey=True)
    for effect, axis in zip(found, axes, strict=True):
        _effect(axis, effect)
        axis.set_ylabel(metric if axis.get_subplotspec().is_first_col() else "")  # type: ignore[union-attr]
    figure.suptitle(_short(title, 100), fontsize=10)
    return figure


def _effect(axis: Axes, effect: Effect) -> None:
    points, ticks = effect.points, effect.ticks
    spread = np.random.default_rng(0).uniform(-0.15, 0.15, len(points)) * bool(ticks)
    size = float(np.clip(3000 / len(points), 2, 20))
    shades = np.where(points["whole"], COLORS[0], "#AAAAAA")
    axis.scatter(points["x"] + spread, points["y"], size, shades, alpha=0.6, linewidths=0, rasterized=len(points) > 500)
    medians = points.groupby("bin")[["x", "y"]].median()
    axis.plot(medians["x"], medians["y"], "_" if ticks else "-", color=COLORS[1], markersize=22, markeredgewidth=2)
    if ticks:
        turned: dict[str, Any] = {"rotation": 30, "ha": "right"} if sum(map(len, ticks)) > 30 else {}
        axis.set_xticks(range(len(ticks)), [_short(tick, 20) for tick in ticks], **turned)
        axis.set_xlim(-0.5, len(ticks) - 0.5)
    elif points["x"].min() > 0 and points["x"].max() > 30 * points["x"].min():
        axis.set_xscale("log")
        axis.xaxis.set_major_formatter("{x:g}")
        axis.xaxis.set_minor_formatter("")
    axis.set_xlabel(effect.name + ("" if math.isnan(effect.share) else f" (explains {effect.share:.0%})"))


def draw(comparison: Comparison, found: dict[str, list[Effect]]) -> Iterator[tuple[str, Figure]]:
    """Each figure that there is data for, with a name."""
    if any(len(results.curves) for results in comparison.folders.values()):
        yield "curves_by_steps", learning_curves(comparison, by_time=False)
        yield "curves_by_time", learning_curves(comparison, by_time=True)
    if sum(scores.size for scores in comparison.scores.values()) > 1:
        yield "iqm", iqm(comparison)
        yield "profiles", profiles(comparison)
    if len(comparison.scores) > 1:
        yield "improvement", improvement(comparison)
    for number, (title, own) in enumerate(found.items(), 1):
        yield f"effects_{number}", effects(own[:MOST_PANELS], title, comparison.metric.name)
