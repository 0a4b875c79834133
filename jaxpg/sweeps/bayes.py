"""`method: bayes`: batches of trials from Optuna's tree-structured Parzen estimator, one search for each task."""

import importlib
import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np

from jaxpg.engine.job import Job
from jaxpg.engine.runs import Config
from jaxpg.errors import needing
from jaxpg.sweeps.halving import Contest
from jaxpg.sweeps.search import Search, batch_size
from jaxpg.sweeps.trials import Draw, Region, Trial, distinct, runs_of, tasks

_SPARE_ASKS = 3
"""Optuna is asked for this many times a batch. If it keeps repeating itself, random draws fill the batch."""
_BEST, _OTHERS, _ASKS = 25, 300, 200
"""Each ask takes time in proportion to its study, which therefore holds only so many earlier and new trials."""


class Bayes(Search):
    """The folder keeps each batch's draws, so that a search goes on under another Optuna, or with a higher run_cap."""

    def first_trials(self) -> list[Trial]:
        with needing("optuna", "method bayes", "optuna>=5"):
            importlib.import_module("optuna")
        self._tasks = tasks(self.space, self.size)
        seed = self.spec.sampler_seed
        return [trial for region, share in self._tasks.values() for trial in region.sample(batch_size(share), seed)]

    @property
    def size(self) -> int:
        return self.spec.run_cap or 0

    def rules(self) -> dict[str, Any]:
        return {"method": "bayes", "sampler_seed": self.spec.sampler_seed} | super().rules()

    def record(self) -> dict[str, Any]:
        record = super().record()
        draws = [[[trial.config.task, trial.draw] for trial in batch] for batch in self.batches]
        return record | {"least": record["least"] | {"run_cap": self.size}, "draws": draws}

    def recall(self, record: dict[str, Any]) -> bool:
        stored = record.get("draws", [])
        names = {task: set(region.varied) for task, (region, _) in self._tasks.items()}
        if not stored or any(names.get(task) != set(draw) for batch in stored for task, draw in batch):
            return False
        self.batches = [[self._tasks[task][0].trial(draw) for task, draw in batch] for batch in stored]
        return True

    def run(self, job: Job) -> None:
        contest, played = self.contest(job), 0
        while played < len(self.batches):
            contest.play(self.batches[played], f"Batch {played + 1}: ", judged=True)
            played += 1
            if played == len(self.batches):
                self._draw(job, contest, played)

    def _draw(self, job: Job, contest: Contest, played: int) -> None:
        """Add a batch, if any is left. Of several workers the first draws it, and the others read it."""
        with job.revising() as manifest:
            self.recall(manifest["search"])
            if played == len(self.batches):
                ranks = {
                    config: rank for rank, config in enumerate(sorted(contest.merit, key=contest.merit.__getitem__))
                }
                going = [task for task in self._tasks if task not in contest.reached_target]
                if batch := [trial for task in going for trial in self._next_batch(task, ranks, played)]:
                    self.batches.append(batch)
                    manifest["search"] = self.record()
            for batch in self.batches[played:]:
                job.enrol(runs_of(batch))

    def _next_batch(self, task: str, ranks: dict[Config, int], number: int) -> list[Trial]:
        region, share = self._tasks[task]
        own = [trial for trial in itertools.chain(*self.batches) if trial.config.task == task]
        size = max(0, min(batch_size(share), share - len(own)))
        seed = int(np.random.SeedSequence([self.spec.sampler_seed, number]).generate_state(1)[0] >> 1)
        leaders = set(sorted((trial.config for trial in own), key=ranks.__getitem__)[:_BEST])
        kept = (trial for i, trial in enumerate(own) if trial.config in leaders or i % -(-len(own) // _OTHERS) == 0)
        history = [(trial.draw, ranks[trial.config]) for trial in kept]
        studies = (itertools.islice(_suggestions(region, history, seed + i), _ASKS) for i in itertools.count())
        suggested = itertools.islice(itertools.chain.from_iterable(studies), _SPARE_ASKS * size)
        draws = itertools.chain(suggested, region.draws(seed))
        return distinct(map(region.possible, draws), size, {trial.config for trial in own})


def _suggestions(region: Region, history: list[tuple[Draw, int]], seed: int) -> Iterator[Draw]:
    """Draws to try next. `history` has earlier ones with their ranks, since the estimator uses only their order."""
    import optuna

    lists = {name: parameter for name, parameter in region.varied.items() if not parameter.quantile}
    kinds: dict[str, Any] = {name: optuna.distributions.FloatDistribution(0, 1) for name in region.varied}
    for name, parameter in lists.items():
        kinds[name] = optuna.distributions.CategoricalDistribution(np.flatnonzero(np.diff(parameter.edges)).tolist())
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    study = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=seed, n_startup_trials=1))
    optuna.logging.set_verbosity(verbosity)
    for draw, rank in history:
        params = draw | {name: parameter.index(draw[name]) for name, parameter in lists.items()}
        study.add_trial(optuna.trial.create_trial(params=params, distributions=kinds, value=rank))
    while True:
        params = study.ask(kinds).params
        yield params | {name: sum(x.edges[params[name] : params[name] + 2]) / 2 for name, x in lists.items()}
