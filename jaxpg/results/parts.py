"""Runs that have ended, on their way into a store."""

import dataclasses
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

StoredPolicy = tuple[dict[str, Any], dict[str, np.ndarray]]
"""A description and named arrays."""


class Outcome(NamedTuple):
    run_id: str
    status: str
    steps_done: int
    curve: dict[str, np.ndarray]
    policy: StoredPolicy | None

    @property
    def eval_return(self) -> float:
        returns = self.curve["eval_return"]
        return returns[-1] if len(returns) and self.status != "diverged" else np.nan


@dataclasses.dataclass
class Part:
    runs: pd.DataFrame
    curves: pd.DataFrame
    policies: dict[str, StoredPolicy]
    origin: dict[str, Any]

    @classmethod
    def of(cls, outcomes: list[Outcome], origin: dict[str, Any]) -> Self:
        runs = pd.DataFrame(
            [(o.run_id, o.status, o.steps_done, o.eval_return) for o in outcomes],
            columns=["run_id", "status", "steps_done", "eval_return"],
        ).astype({"eval_return": float})
        policies = {o.run_id: o.policy for o in outcomes if o.policy}
        return cls(
            runs.assign(worker=origin["worker"]), curve_table({o.run_id: o.curve for o in outcomes}), policies, origin
        )


def curve_table(curves: dict[str, dict[str, np.ndarray]]) -> pd.DataFrame:
    lengths = [len(curve["step"]) for curve in curves.values()]
    columns = {"run_id": np.repeat(list(curves), lengths)}
    for name in dict.fromkeys(name for curve in curves.values() for name in curve):
        pieces = [c[name] if name in c else np.full(len(c["step"]), np.nan) for c in curves.values()]
        columns[name] = np.concatenate(pieces, dtype=np.int64 if name == "step" else np.float64)
    return pd.DataFrame(columns).astype({"run_id": str})
