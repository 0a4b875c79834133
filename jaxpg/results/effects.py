"""How much each swept setting matters."""

import math
from typing import NamedTuple

import numpy as np
import pandas as pd

from jaxpg.results.summary import cell
from jaxpg.results.tables import Results

_MOST_LEVELS = 10


class Effect(NamedTuple):
    name: str
    share: float
    """Of the variance in the configurations' ranks, less what chance would give (epsilon squared). NaN if too few."""
    points: pd.DataFrame
    """For each configuration: `x`, its `bin`, its latest value `y`, and whether it was trained `whole`."""
    ticks: list[str]
    """If the setting has few values, `x` counts through these."""


def effects(results: Results, scores: pd.DataFrame) -> list[Effect]:
    """For the configurations of one task, the largest first. Stopped ones count with their last value."""
    scores = scores.dropna(subset="latest")
    settings = results.settings.loc[scores.index, ["algo", *results.varied]]
    found = []
    for name in settings:
        swept = settings.groupby("algo")[name].transform("nunique", dropna=False) > 1  # not merely unlike another's
        values = settings[name] if name == "algo" and results.varied else settings.loc[swept, name]
        if values.nunique(dropna=False) > 1:
            points, ticks = _points(values)
            points = points.assign(y=scores["latest"], whole=scores["finished"] > 0).dropna(subset="x")
            found.append(Effect(name, _share(points), points, ticks))
    return sorted(found, key=lambda effect: -np.nan_to_num(effect.share))


def _points(values: pd.Series) -> tuple[pd.DataFrame, list[str]]:
    if pd.api.types.is_numeric_dtype(values) and values.nunique() > _MOST_LEVELS:
        bins = pd.qcut(values, min(_MOST_LEVELS, math.isqrt(len(values))), labels=False, duplicates="drop")
        return pd.DataFrame({"x": values, "bin": bins}), []
    ordered = values.sort_values() if pd.api.types.is_numeric_dtype(values) else values
    codes, ticks = pd.factorize(ordered.astype(object).map(cell, na_action="ignore").fillna("none"))
    return pd.DataFrame({"x": codes, "bin": codes}, ordered.index), list(ticks)


def _share(points: pd.DataFrame) -> float:
    ranks, groups = points["y"].rank(), points["bin"].nunique()
    if len(points) < 2 * groups or not ranks.var():
        return math.nan
    within = (ranks - ranks.groupby(points["bin"]).transform("mean")).pow(2).sum() / (len(points) - groups)
    return max(0.0, 1 - within / ranks.var())
