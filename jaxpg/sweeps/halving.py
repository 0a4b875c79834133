"""Successive halving (Jamieson and Talwalkar 2016). With no rungs it trains every trial to the end."""

import math
import sys

from jaxpg.engine.job import Job
from jaxpg.engine.runs import Config
from jaxpg.results.manifest import Metric
from jaxpg.results.summary import count
from jaxpg.sweeps.trials import Standing, Trial, runs_of, standing

_END = sys.maxsize


class Contest:
    """Batches of trials, each compared at every rung with all of its task that got there before."""

    def __init__(self, job: Job, metric: Metric, rungs: list[int], eta: float) -> None:
        self._job, self._metric, self._rungs, self._eta = job, metric, rungs, eta
        self._standings: dict[tuple[str, int], dict[Config, Standing]] = {}
        self.merit: dict[Config, tuple[bool, int, Standing]] = {}
        """Sorts the best first: sound trials, by how far they got, and then by how they stood there."""
        self.reached_target: set[str] = set()

    def play(self, trials: list[Trial], title: str = "", judged: bool = False) -> None:
        """`judged` asks for the `merit` of trials that finish, too."""
        for rung in self._rungs:
            self._job.train(runs_of(trials), rung, f"{title}{count(len(trials), 'configuration')} to evaluation {rung}")
            trials = self._survivors(trials, rung)
        last = f"{title}{count(len(trials), 'configuration')} to the end" if title or self._rungs else ""
        self._job.train(runs_of(trials), None, last)
        target = self._metric.target
        for trial in trials if judged or target is not None else ():
            final = self._judge(trial, _END)
            if target is not None and not final.failures and final.loss <= -self._metric.sign * target:
                self.reached_target.add(trial.config.task)

    def _judge(self, trial: Trial, rung: int) -> Standing:
        result = standing(self._job, self._metric, trial, rung)
        self._standings.setdefault((trial.config.task, rung), {})[trial.config] = result
        self.merit[trial.config] = result.failures > 0, -rung, result
        return result

    def _survivors(self, trials: list[Trial], rung: int) -> list[Trial]:
        for trial in trials:
            self._judge(trial, rung)
        best: set[Config] = set()
        for task in {trial.config.task for trial in trials}:
            standings = self._standings[task, rung]
            ranked = sorted(standings, key=standings.__getitem__)
            blind = math.isinf(standings[ranked[0]].loss)  # the metric has no value yet
            best.update(ranked if blind else ranked[: math.ceil(len(ranked) / self._eta)])
        goes_on = {trial.config: self._goes_on(trial, rung, trial.config in best) for trial in trials}
        self._job.ledger.stop(runs_of(trial for trial in trials if not goes_on[trial.config]))
        return [trial for trial in trials if goes_on[trial.config]]

    def _goes_on(self, trial: Trial, rung: int, among_best: bool) -> bool:
        """What an earlier command decided stands, though more seeds or trials have been added since."""
        ledger, mark = self._job.ledger, trial.config.updates_until(rung)
        if rung >= trial.config.evals or any(ledger.updates(run) > mark for run in trial.runs):
            return True
        return among_best and not any(map(ledger.stopped, trial.runs))
