"""Statistics for few runs, after Agarwal et al. 2021. Scores are arrays of [run, task], and more is better."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import scipy

FEWEST_RUNS = 3
"""With fewer on a task there is no interval."""
ENOUGH_RUNS = 10
"""With fewer, bootstrap intervals tend to be too narrow."""
_RESAMPLES = 2000
_MOST_CELLS = 4_000_000


class Estimate(NamedTuple):
    """With a 95% interval, which is NaN if there are too few runs."""

    value: Any
    low: Any
    high: Any


def mean(values: np.ndarray) -> Estimate:
    """Of one configuration's runs, with Student's interval."""
    n, centre = len(values), float(np.mean(values))
    half = scipy.special.stdtrit(n - 1, 0.975) * np.std(values, ddof=1) / np.sqrt(n) if n >= FEWEST_RUNS else np.nan
    return Estimate(centre, centre - half, centre + half)


def iqm(scores: np.ndarray) -> Estimate:
    """The mean of the middle half of all runs."""

    def middle(samples: np.ndarray) -> np.ndarray:
        ordered = np.sort(samples.reshape(len(samples), -1))
        cut = ordered.shape[1] // 4
        return ordered[:, cut : ordered.shape[1] - cut].mean(1)

    return _bootstrap(middle, scores)


def profile(scores: np.ndarray, thresholds: np.ndarray) -> Estimate:
    """The share of runs above each threshold."""

    def above(samples: np.ndarray) -> np.ndarray:
        ordered = np.sort(samples.reshape(len(samples), -1))
        return 1 - np.array([np.searchsorted(row, thresholds, side="right") for row in ordered]) / ordered.shape[1]

    return _bootstrap(above, scores)


def improvement(first: np.ndarray, second: np.ndarray) -> Estimate:
    """The chance that a run of `first` beats one of `second` on a task drawn at random. A tie counts as half."""

    def chance(ours: np.ndarray, theirs: np.ndarray) -> np.ndarray:
        ranks = scipy.stats.rankdata(np.concatenate([ours, theirs], axis=1), axis=1)[:, : len(first)]
        return (ranks.mean((1, 2)) - (len(first) + 1) / 2) / len(second)  # Mann and Whitney's U, over the pairs

    return _bootstrap(chance, first, second)


def _bootstrap(statistic: Callable[..., np.ndarray], *scores: np.ndarray) -> Estimate:
    """A percentile interval, from runs that are drawn again within each task. `statistic` takes stacks of scores."""
    value = statistic(*(x[None] for x in scores))[0]
    if min(map(len, scores)) < FEWEST_RUNS:
        return Estimate(value, value * np.nan, value * np.nan)
    rng = np.random.default_rng(0)
    size = int(np.clip(_MOST_CELLS // max(x.size for x in scores), 1, _RESAMPLES))

    def resampled(x: np.ndarray) -> np.ndarray:
        return np.take_along_axis(x[None], rng.integers(len(x), size=(size, *x.shape)), axis=1)

    draws = np.concatenate([statistic(*map(resampled, scores)) for _ in range(0, _RESAMPLES, size)])
    return Estimate(value, *np.percentile(draws, [2.5, 97.5], axis=0))
