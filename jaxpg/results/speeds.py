"""What `bench` measured, as a table, JSON and a plot."""

import dataclasses
import json
import math
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import matplotlib as mpl
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from jaxpg.results.figures import COLORS, STYLE
from jaxpg.results.files import writing

_NEARLY = 0.9


class Size(NamedTuple):
    num_envs: int
    runs: int
    rates: Sequence[float] = ()
    """Steps a second, of all the runs together, in each repeat."""
    compile_seconds: float = math.nan
    peak_bytes: float = math.nan
    rollout_share: float = math.nan
    refused: str | None = None
    """Why it could not be timed."""


@dataclasses.dataclass(repr=False)
class Speeds:
    settings: dict[str, Any]
    machine: dict[str, Any]
    sizes: list[Size]

    @property
    def table(self) -> pd.DataFrame:
        """A row for each size. `steps_per_second` is the median of the repeats, between `slowest` and `fastest`."""
        table, rates = pd.DataFrame(self.sizes), pd.DataFrame([dict(enumerate(size.rates)) for size in self.sizes])
        for name, reduce in {"fastest": "max", "slowest": "min", "steps_per_second": "median"}.items():
            table.insert(2, name, rates.agg(reduce, axis=1))
        return table.drop(columns="rates")

    @property
    def best(self) -> pd.Series:
        """The quickest row of `table`."""
        return self.table.loc[self.table["steps_per_second"].idxmax()]

    @property
    def title(self) -> str:
        return f"{self.settings['algo']} on {self.settings['env']}, {self.machine['device']}"

    def figure(self) -> Figure:
        figure = Figure((6.4, 3.6), layout="constrained")
        axes, table = figure.subplots(), self.table.dropna(subset="steps_per_second")
        for i, (runs, rows) in enumerate(table.groupby("runs")):
            color, label = COLORS[i % len(COLORS)], f"runs={runs}"
            axes.plot(rows["num_envs"], rows["steps_per_second"], "o-", color=color, label=label)
            axes.vlines(rows["num_envs"], rows["slowest"], rows["fastest"], color=color)
        axes.set(xscale="log", xlabel="environments in each run", ylabel="steps/s, all runs", title=self.title)
        axes.set_ylim(0, 1.08 * table["fastest"].max())
        axes.set_xticks(table["num_envs"].unique(), [f"{n:,}" for n in table["num_envs"].unique()])
        axes.minorticks_off()
        axes.yaxis.set_major_formatter(EngFormatter(sep=""))
        figure.legend(loc="outside right upper")
        return figure

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write bench.json and bench.png."""
        folder = Path(folder).expanduser()
        content = {"settings": json.loads(json.dumps(self.settings), parse_constant=str)} | self.machine
        content |= {"best": json.loads(self.best.to_json()), "sizes": json.loads(self.table.to_json(orient="records"))}
        with writing(folder), mpl.rc_context(STYLE):
            folder.mkdir(parents=True, exist_ok=True)
            (folder / "bench.json").write_text(json.dumps(content, indent=1))
            self.figure().savefig(folder / "bench.png", dpi=150)

    def __repr__(self) -> str:
        timed, best = self.table.dropna(subset="steps_per_second"), self.best
        shown = timed[["num_envs", "runs"]].assign(
            **{
                "steps/s": timed["steps_per_second"].map("{:,.0f}".format),
                "range": [f"{row.slowest:,.0f} to {row.fastest:,.0f}" for row in timed.itertuples()],
                "compile, s": timed["compile_seconds"].map("{:.1f}".format),
                "peak, MB": (timed["peak_bytes"] / 1e6).map("{:,.1f}".format),
                "rollout": timed["rollout_share"].map("{:.0%}".format),
                "update": (1 - timed["rollout_share"]).map("{:.0%}".format),
            }
        )
        near = timed[timed["steps_per_second"] >= _NEARLY * best["steps_per_second"]]
        least = near.loc[(near["num_envs"] * near["runs"]).idxmin()]
        lines = [self.title, shown.to_string(index=False)]
        lines += [f"Not timed, num_envs={x.num_envs} runs={x.runs}: {x.refused}" for x in self.sizes if x.refused]
        lines.append(f"Best: num_envs={best['num_envs']} runs={best['runs']}.")
        if least.name != best.name:
            lines[-1] += f" Smallest within 10% of it: num_envs={least['num_envs']:.0f} runs={least['runs']:.0f}."
        return "\n".join(lines)
