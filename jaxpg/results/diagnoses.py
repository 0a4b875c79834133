"""The usual ways in which a run goes wrong, recognised from its metrics. docs/reports.md lists the rules."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

_FEWEST_ROWS, _FEWEST_STEPS = 4, 10_000
"""A shorter run has not had its chance."""
_STRETCHES = 10
"""Curves are averaged over this many stretches, so that more evaluations do not look like more noise."""
_UNIT_GAUSSIAN = 0.5 * math.log(2 * math.pi * math.e)
_METRICS = [
    *("train_return", "entropy", "explained_variance", "value_loss", "target_size", "reward_size", "critic_grad_norm"),
    *("actor_grad_norm", "clip_fraction", "approx_kl", "ratio_max", "line_search_rejected", "line_search_backtracks"),
    *("cg_residual", "q_value", "realized_return", "td_error", "saturated_share"),
]
_SETTINGS = ["lr", "critic_lr", "ent_coef", "init_std", "normalize_reward", "update_epochs", "max_kl", "tau"]


class Rule(NamedTuple):
    trouble: str
    shows: Callable[[pd.DataFrame], pd.Series]
    evidence: str
    """This and the advice are formatted with the medians, over the seeds that show it, of `_signs`."""
    advice: str


def _off_scale(x: pd.DataFrame) -> pd.Series:
    lost = (x.explained_variance < 0.5) | (x.explained_variance.isna() & (x.error > 0.3))
    return (x.normalize_reward == 0) & ((x.target_size > 30) | x.target_size.between(1e-30, 1e-3)) & lost


def _collapsed(x: pd.DataFrame) -> pd.Series:
    return x.ent_coef.notna() & (x.early_spread < 0.05) & ~x.improved


def _critic_swings(x: pd.DataFrame) -> pd.Series:
    return x.explained_variance.notna() & (x.pull > 4) & (x.error > 0.2) & ~_off_scale(x)


def _runaway(x: pd.DataFrame) -> pd.Series:
    size = x.realized_return.abs() + 3 * x.reward_size
    return (x.q_value - x.realized_return > 3 * size) | (x.q_value < -100 * size)


RULES = [
    Rule(
        "Rewards are on a scale that the critic cannot follow",
        _off_scale,
        "rewards are about {reward_size:.2g} and value targets {target_size:.3g}, where networks learn best near 1",
        "Try normalize_reward=true",
    ),
    Rule(
        "The policy collapsed early",
        _collapsed,
        "its entropy was {early_entropy:.2g} within the first third of training, and the return ended at "
        "{train_return:.4g}, from a best of {best:.4g}",
        "Try an lr below {lr:.2g} (in trpo, a lower max_kl), or an ent_coef above {ent_coef:.2g}",
    ),
    Rule(
        "The policy does not settle",
        lambda x: (
            ((x.ent_coef >= 0.1) & (x.spread > x.discrete.map({1: 0.9, 0: 1.5})))
            | ((x.discrete == 0) & (x.spread * x.init_std > 3))
        ),
        "its entropy is still {entropy:.2g} late in training, where the return is {train_return:.4g}",
        "Try an ent_coef below {ent_coef:.2g}, and if that is small already, a lower lr",
    ),
    Rule(
        "The critic lags the actor",
        lambda x: (x.error > 0.7) & (x.explained_variance < 0.25) & x.pull.between(0.9, 3) & ~_off_scale(x),
        "it explains {explained_variance:.0%} of the variance, and its error is {error:.0%} of the targets' size",
        "Try a critic_lr above {critic_lr:.2g}",
    ),
    Rule(
        "The critic oscillates",
        _critic_swings,
        "its gradient norm stays at {critic_grad_norm:.2g}, and its error at {error:.0%} of the targets' size",
        "Try a critic_lr below {critic_lr:.2g}",
    ),
    Rule(
        "The actor oscillates",
        lambda x: (
            (x.falls > 0.8)
            & (x.best - x.lowest > 0.5 * np.maximum(x.best.abs(), x.lowest.abs()))
            & (x.explained_variance > 0.5)
            & ~(_collapsed(x) | _critic_swings(x))
        ),
        "the return keeps falling back, from a best of {best:.4g} to {train_return:.4g}, though the critic explains "
        "{explained_variance:.0%} of the variance",
        "Try an lr below {lr:.2g} (in trpo, a lower max_kl), or more num_envs",
    ),
    Rule(
        "Each update moves the policy too far",
        lambda x: (x.approx_kl > 0.1) | ((x.approx_kl > 0.03) & (x.clip_fraction > 0.2)),
        "approx_kl is {approx_kl:.2g}, and probability ratios reach {ratio_max:.3g}",
        "Try fewer update_epochs than {update_epochs:.0f}, an lr below {lr:.2g}, or target_kl=0.02",
    ),
    Rule(
        "The trust region is failing",
        lambda x: (x.line_search_rejected > 0.2) | (x.line_search_backtracks > 1) | (x.cg_residual > 1),
        "the line search backtracks {line_search_backtracks:.2g} times an update and rejects "
        "{line_search_rejected:.0%} of them, and the conjugate-gradient residual is {cg_residual:.2g}",
        "Try a max_kl below {max_kl:g}, or more cg_damping",
    ),
    Rule(
        "Q is running away",
        _runaway,
        "it says {q_value:.3g}, where the rewards that came add up to {realized_return:.3g}",
        "Try a tau below {tau:.2g}, a lower gamma, or td3",
    ),
    Rule(
        "The targets move too fast",
        lambda x: (x.tau >= 0.1) & (x.error > 0.1) & ~x.improved & ~_runaway(x),
        "the TD error stays at {td_error:.2g}, for targets of {target_size:.2g}",
        "Try a tau below {tau:.2g}, such as 0.005",
    ),
    Rule(
        "The actor is stuck at its bounds",
        lambda x: (x.saturated_share > 0.45) & (x.actor_grad_norm < 1e-6) & ~x.improved & ~_runaway(x),
        "{saturated_share:.0%} of its actions are saturated, noise and all, and its gradient has vanished",
        "Try an lr below {lr:.2g}",
    ),
]


def diagnosable(runs: pd.DataFrame, curves: pd.DataFrame) -> pd.DataFrame:
    """The rows of `curves` whose runs are long enough."""
    long = runs.loc[(runs["phase"] == "search") & (runs["steps_done"] >= _FEWEST_STEPS), "run_id"]
    curves = curves[curves["run_id"].isin(long)]
    return curves[curves.groupby("run_id")["step"].transform("size") >= _FEWEST_ROWS]


def diagnose(runs: pd.DataFrame, curves: pd.DataFrame, configs: dict[str, Any]) -> pd.DataFrame:
    """See `Results.diagnoses`."""
    rows = []
    curves, runs = diagnosable(runs, curves), runs.set_index("run_id")
    if len(curves):
        signs = _signs(runs.loc[curves["run_id"].unique()], curves, configs)
        of_run = runs["config_id"].reindex(signs.index)
        for rule in RULES:
            shows = rule.shows(signs)
            typical = signs[shows & (shows.groupby(of_run).transform("mean") >= 0.5)].groupby(of_run).median()
            for id, values in typical.to_dict("index").items():
                rows.append((id, rule.trouble, rule.evidence.format(**values), rule.advice.format(**values)))
    return pd.DataFrame(rows, columns=["config_id", "trouble", "evidence", "advice"])


def _signs(runs: pd.DataFrame, curves: pd.DataFrame, configs: dict[str, Any]) -> pd.DataFrame:
    """For each run: its settings, each metric's median over the second half of training, and what follows."""
    by_run = curves.groupby("run_id")["step"]
    stretch = (by_run.cumcount() * _STRETCHES // by_run.transform("size")).rename("stretch")
    table = curves.reindex(columns=_METRICS).groupby([curves["run_id"], stretch]).mean()
    place = table.index.get_level_values("stretch")
    x = table[place >= _STRETCHES // 2].groupby("run_id").median()
    x = x.join(runs.reindex(columns=_SETTINGS).astype(float))
    x["critic_lr"] = x["critic_lr"].fillna(x["lr"])
    for name in ("approx_kl", "clip_fraction", "line_search_backtracks", "line_search_rejected"):
        x[name] = table[name].groupby("run_id").median()  # these matter most before the policy has settled

    returns = table["train_return"].dropna().groupby("run_id")
    x["best"], x["lowest"] = returns.max(), returns.min()
    x["improved"] = x["train_return"] - x["lowest"] > 0.7 * (x["best"] - x["lowest"])
    x["falls"] = (-returns.diff()).clip(lower=0).groupby("run_id").sum() / (x["best"] - x["lowest"])

    miss = np.sqrt(2 * x["value_loss"])
    x["error"] = miss / x["target_size"]
    x["pull"] = x["critic_grad_norm"] / miss  # near 1 if the error is a bias, and less if it is noise

    actions = pd.DataFrame([configs[id]["actions"] for id in runs["config_id"]], runs.index, ["discrete", "box"])
    x["discrete"] = actions["discrete"].notna().astype(int)
    x["early_entropy"] = table["entropy"][place < _STRETCHES // 3].groupby("run_id").min()
    for name, entropy in {"spread": x["entropy"], "early_spread": x["early_entropy"]}.items():  # 1 at the start
        deviation = np.exp(entropy / actions["box"].astype(float) - _UNIT_GAUSSIAN) / x["init_std"]
        x[name] = deviation.fillna(entropy / np.log(actions["discrete"].astype(float)))
    return x
