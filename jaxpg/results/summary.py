"""The short table that ends a job."""

import math
from typing import TYPE_CHECKING

import pandas as pd

from jaxpg.settings import show

if TYPE_CHECKING:
    from jaxpg.results.tables import Results

_MOST_ROWS = 12


def number(value: float) -> str:
    """About four significant digits, whatever the scale."""
    return "-" if math.isnan(value) else f"{value:,.1f}" if 100 <= abs(value) < 1e9 else f"{value:.4g}"


def count(n: int, noun: str) -> str:
    return f"{n:,} {noun}{'s' * (n != 1)}"


def summary(results: "Results") -> str:
    """The best configurations of each task, the times, and the folder."""
    scores = results.scores
    best = scores.groupby("task").head(max(1, _MOST_ROWS // scores["task"].nunique())).head(2 * _MOST_ROWS)
    settings = results.settings.loc[best.index]
    table = settings[["algo", "env", *_varied(results.settings)]].astype(object).map(_cell)
    table["seeds"] = best["seeds"]
    for column, heading in {"score": "eval_return", "median": "median", "min": "min", "max": "max"}.items():
        table[heading] = best[column].map(number)
    unfinished = best["seeds"] - best["finished"] - best["diverged"]
    for heading, counts in {"diverged": best["diverged"], "unfinished": unfinished}.items():
        if counts.any():
            table[heading] = counts
    lines = [table.to_string(index=False, col_space={name: len(name) + 1 for name in table})]
    if len(best) < len(scores):
        lines.append(f"and {count(len(scores) - len(best), 'more configuration')}")
    if diverged := int(scores["diverged"].sum()):
        lines.append(
            f"{count(diverged, 'run')} diverged to NaN or infinity, and count{'s' * (diverged == 1)} as failed."
        )
    if timing := results.timing:
        lines.append(
            f"Trained {timing.steps:,} steps in {timing.train_seconds:.1f} s ({timing.steps_per_second:,.0f} steps/s). "
            f"Compiling took {timing.compile_seconds:.1f} s and evaluating {timing.eval_seconds:.1f} s."
        )
    return "\n".join([*lines, f"Results: {results.path}"] if results.path else lines)


def _varied(settings: pd.DataFrame) -> list[str]:
    """Settings that tell apart configurations of one algorithm on one environment."""
    values = settings.groupby(["algo", "env"]).nunique(dropna=False)
    return list(values.columns[(values > 1).any()])


def _cell(value: object) -> str:
    if isinstance(value, float):
        return "-" if math.isnan(value) else f"{value:.12g}"
    return show(value)
