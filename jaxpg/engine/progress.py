"""What a job shows while it runs: a bar on a terminal, and plain lines in a log."""

import contextlib
import math
import time
from collections.abc import Iterator, Sequence
from datetime import timedelta
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

from jaxpg.engine import backend
from jaxpg.engine.lane import Lane
from jaxpg.engine.plan import Plan
from jaxpg.engine.runs import Run
from jaxpg.names import of_task
from jaxpg.results.summary import count, number
from jaxpg.settings import show

_LINE_SECONDS = 5.0
_MOST_VALUES = 6


class Display:
    def __init__(self, quiet: bool) -> None:
        self._console = Console(stderr=True, quiet=quiet, highlight=False, markup=False, emoji=False)
        self._bar = Progress(
            BarColumn(bar_width=24),
            TaskProgressColumn(),
            TextColumn("{task.description}", markup=False),
            console=self._console,
            transient=True,
            auto_refresh=False,
            disable=quiet or not self._console.is_interactive,
        )
        self._next_line, self._last_line, self._one_task = 0.0, "", True

    def say(self, text: str) -> None:
        self._console.print(text, soft_wrap=not self._console.is_terminal)

    def announce(self, runs: list[Run], plan: Plan, ended: int, begun: int) -> None:
        """The resolved settings, and the size of the job."""
        if self._console.quiet:
            return
        values: dict[str, dict[Any, None]] = {}
        for config in dict.fromkeys(run.config for run in runs):
            for name, value in config.settings.items():
                if len(values.setdefault(name, {})) <= _MOST_VALUES:
                    values[name][show(value)] = None
        shown = {name: "(many)" if len(texts) > _MOST_VALUES else ",".join(texts) for name, texts in values.items()}
        self._one_task = all(len(texts) == 1 for name, texts in values.items() if of_task(name))
        size = f"{count(len(runs), 'run')} in {count(len(plan.shapes), 'program')}"
        self.say(f"{shown.pop('algo')} on {shown.pop('env')}: {size}, {backend.hardware()}")
        self.say(" ".join(f"{name}={text}" for name, text in shown.items()))
        if ended or begun:
            self.say(f"The folder already holds {count(ended, 'run')}, and checkpoints of {begun:,} more.")
        if advice := plan.placement.advice:
            self.say(advice)

    @contextlib.contextmanager
    def tracking(self, title: str, total_steps: int, lanes: Sequence[Lane]) -> Iterator[None]:
        """One stage of the job."""
        if title:
            self.say(title)
        self._total, self._before = total_steps, sum(lane.steps.total() for lane in lanes)
        self._task = self._bar.add_task("compiling", total=total_steps)
        with contextlib.nullcontext() if self._bar.disable else self._bar:
            yield
        self._bar.remove_task(self._task)

    def update(self, lanes: Sequence[Lane], stopping: bool) -> None:
        trained = sum(lane.steps["trained"] for lane in lanes)
        done = sum(lane.steps.total() for lane in lanes) - self._before
        text = "saving before stopping" if stopping else self._status(lanes, trained, done) if trained else "compiling"
        self._bar.update(self._task, completed=done, description=text, refresh=True)
        line = f"{done / self._total:4.0%}  {text}" if trained else text
        if self._bar.disable and time.monotonic() >= self._next_line and line != self._last_line:
            self.say(line)
            self._next_line, self._last_line = time.monotonic() + _LINE_SECONDS, line

    def _status(self, lanes: Sequence[Lane], trained: int, done: int) -> str:
        working = [lane for lane in lanes if lane.steps["trained"]]
        rate = sum(lane.steps["trained"] / lane.seconds["train"] for lane in working)
        busy = sum(lane.seconds["train"] + lane.seconds["evaluate"] for lane in working) / len(lanes)
        returns = [lane.latest_return for lane in lanes if not math.isnan(lane.latest_return)]
        left = timedelta(seconds=math.ceil((self._total - done) * busy / trained))
        latest = f"return {number(sum(returns) / len(returns) if returns else math.nan)}  "
        return f"{latest * self._one_task}{rate:,.0f} steps/s  {left} left"
