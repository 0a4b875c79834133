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
    return "-" if not math.isfinite(value) else f"{value:,.1f}" if 100 <= abs(value) < 1e9 else f"{value:.4g}"


def interval(estimate: tuple[float, float, float]) -> str:
    _, low, high = estimate
    return "" if math.isnan(low) else f"{number(low)} to {number(high)}"


def count(n: int, noun: str) -> str:
    return f"{n:,} {noun}{'' if n == 1 else 's'}"


def summary(results: "Results") -> str:
    """The best configurations of each task, the winners' tests, the times, and the folder."""
    lines = [*leaders(results), *tests(results)]
    statuses = results.runs["status"].value_counts()
    if stopped := statuses.get("stopped"):
        lines.append(f"The search stopped {count(stopped, 'run')} early.")
    if diverged := statuses.get("diverged"):
        lines.append(
            f"{count(diverged, 'run')} diverged to NaN or infinity, and count{'s' if diverged == 1 else ''} as failed."
        )
    lines += troubles(results)
    if timing := results.timing:
        lines.append(
            f"Trained {timing.steps:,} steps in {timing.train_seconds:.1f} s ({timing.steps_per_second:,.0f} steps/s). "
            f"Compiling took {timing.compile_seconds:.1f} s and evaluating {timing.eval_seconds:.1f} s."
        )
    return "\n".join([*lines, f"Results: {results.path}"] if results.path else lines)


def labels(results: "Results", ids: pd.Index) -> pd.DataFrame:
    """The algorithm, the environment and the settings that tell these configurations apart, as text."""
    names, entries = ["algo", "env", *results.varied], (results.configs[id] for id in ids)
    rows = (entry["settings"] | entry["options"] for entry in entries)
    return pd.DataFrame([[cell(row[name]) if name in row else "-" for name in names] for row in rows], ids, names)


def layout(table: pd.DataFrame) -> str:
    return table.to_string(index=False, col_space={name: len(name) + 1 for name in table})


def leaders(results: "Results") -> list[str]:
    scores = results.scores
    whole = scores[scores["stopped"] == 0]
    best = whole.groupby("task").head(max(1, _MOST_ROWS // scores["task"].nunique())).head(2 * _MOST_ROWS)
    if best.empty:
        return []
    table = labels(results, best.index).assign(seeds=best["seeds"])
    for column, heading in {"score": results.metric.name, "median": "median", "min": "min", "max": "max"}.items():
        table[heading] = best[column].map(number)
    for status in ("diverged", "unfinished"):
        if best[status].any():
            table[status] = best[status]
    more = len(whole) - len(best)
    return [layout(table), *[f"and {count(more, 'more configuration')}"] * (more > 0)]


def tests(results: "Results") -> list[str]:
    winners, lines = results.winners, []
    tested = winners[winners["test_seeds"] > 0].head(2 * _MOST_ROWS)
    for id, label in labels(results, tested.index).iterrows():
        task = "".join(f" {name}={text}" for name, text in label.items() if name.startswith("env."))
        score, error, seeds = (tested.at[id, f"test_{name}"] for name in ("score", "error", "seeds"))
        lines.append(
            f"The winner on {label['env']}{task} scores {number(score)} on {count(seeds, 'fresh seed')}"
            + f" (standard error {number(error)})" * (int(seeds) > 1)
            + "."
        )
    return lines


def troubles(results: "Results") -> list[str]:
    """A sentence for each kind of trouble, with the evidence from the best configuration that has it."""
    found, lines = results.diagnoses, []
    ranked = found.iloc[results.scores.index.get_indexer(found["config_id"]).argsort(kind="stable")]
    for _, alike in ranked.groupby("trouble", sort=False):
        first, winning = alike.iloc[0], alike["config_id"].isin(results.winners.index).any()
        where = f" in {len(alike):,} of {len(results.scores):,} configurations{', a winner among them' * bool(winning)}"
        lines.append(f"{first['trouble']}{where * (len(results.scores) > 1)}: {first['evidence']}. {first['advice']}.")
    return lines


def cell(value: object) -> str:
    return f"{value:.12g}" if isinstance(value, float) else show(value)
