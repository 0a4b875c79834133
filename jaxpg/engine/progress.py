"""What a job shows while it runs: a bar on a terminal, and plain lines in a log."""

import contextlib
import math
import time
from collections.abc import Iterator, Sequence
from datetime import timedelta

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

from jaxpg.engine.lane import Lane
from jaxpg.engine.runs import Run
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
        self._total = 0
        self._next_line = 0.0

    def say(self, text: str) -> None:
        self._console.print(text, soft_wrap=not self._console.is_terminal)

    def announce(self, runs: list[Run], missing: int, programs: int, hardware: str) -> None:
        """The resolved settings, and the size of the job."""
        if self._console.quiet:
            return
        values: dict[str, dict[str, None]] = {}
        for config in dict.fromkeys(run.config for run in runs):
            for name, value in config.settings.items():
                values.setdefault(name, {})[show(value)] = None
        shown = {name: _some(list(texts)) for name, texts in values.items()}
        size = f"{count(len(runs), 'run')} in {count(programs, 'program')}"
        self.say(f"{shown.pop('algo')} on {shown.pop('env')}: {size}, {hardware}")
        self.say(" ".join(f"{name}={text}" for name, text in shown.items()))
        if missing < len(runs):
            self.say(f"The folder already holds {count(len(runs) - missing, 'run')}; {missing} left to train.")

    @contextlib.contextmanager
    def tracking(self, total_steps: int) -> Iterator[None]:
        self._total = total_steps
        self._task = self._bar.add_task("compiling", total=total_steps)
        if self._bar.disable:
            yield
            return
        with self._bar:
            yield

    def update(self, lanes: Sequence[Lane], stopping: bool) -> None:
        trained = sum(lane.steps["trained"] for lane in lanes)
        done = trained + sum(lane.steps["skipped"] for lane in lanes)
        text = "saving before stopping" if stopping else self._status(lanes, trained, done) if trained else "compiling"
        self._bar.update(self._task, completed=done, description=text, refresh=True)
        if self._bar.disable and time.monotonic() >= self._next_line:
            self.say(f"{done / self._total:4.0%}  {text}" if trained else text)
            self._next_line = time.monotonic() + _LINE_SECONDS

    def _status(self, lanes: Sequence[Lane], trained: int, done: int) -> str:
        working = [lane for lane in lanes if lane.steps["trained"]]
        rate = sum(lane.steps["trained"] / lane.seconds["train"] for lane in working)
        busy = sum(lane.seconds["train"] + lane.seconds["evaluate"] for lane in working) / len(lanes)
        returns = [lane.latest_return for lane in lanes if not math.isnan(lane.latest_return)]
        left = timedelta(seconds=math.ceil((self._total - done) * busy / trained))
        return (
            f"return {number(sum(returns) / len(returns) if returns else math.nan)}  {rate:,.0f} steps/s  {left} left"
        )


def _some(texts: list[str]) -> str:
    return ",".join(texts) if len(texts) <= _MOST_VALUES else f"({len(texts)} values)"
