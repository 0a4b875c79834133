"""`method: pbt`: population-based training (Jaderberg et al. 2017), one population for each task.

A fork is a configuration of its own, whose settings follow its ancestors' up to the fork. So it is still a pure
function of its settings and seed, and the winner's schedule can be trained again from the start.
"""

import dataclasses
from collections.abc import Iterator
from typing import Any

import numpy as np

from jaxpg.engine.job import Job
from jaxpg.errors import JaxpgError
from jaxpg.sweeps.search import Search
from jaxpg.sweeps.trials import Region, Trial, distinct, runs_of, standing, tasks, trial_of

_RESAMPLE = 0.25
"""The chance that a mutation draws a setting anew."""
_NUDGE = 0.15
"""Otherwise it moves by up to this share of its distribution."""


class PopulationBased(Search):
    def first_trials(self) -> list[Trial]:
        self._tasks = tasks(self.space, self.spec.run_cap or 0)
        declared = self.space.declared
        floats = [name for name in declared if declared[name].kind is float and name != "checkpoint_seconds"]
        self._mutable = [name for name, x in self.space.parameters.items() if x.varies and name in floats]
        if not self._mutable:
            raise JaxpgError("method pbt needs a swept setting that takes fractions, such as lr, to change as it goes.")
        if min(share for _, share in self._tasks.values()) < 2:
            raise JaxpgError("method pbt needs a population of at least 2 on each environment. Raise run_cap.")
        seed = self.spec.sampler_seed
        trials = [trial for region, share in self._tasks.values() for trial in region.sample(share, seed)]
        self._evals = min(trial.config.evals for trial in trials)
        if self.spec.pbt.every >= self._evals:
            raise JaxpgError(f"pbt.every must be below the number of evaluations, {self._evals}. Raise evals.")
        return trials

    @property
    def pauses(self) -> bool:
        return True

    def rules(self) -> dict[str, Any]:
        own = {f"pbt.{name}": value for name, value in self.spec.pbt._asdict().items()}
        population = {"run_cap": self.spec.run_cap, "seed": self.space.seeds, "sampler_seed": self.spec.sampler_seed}
        return {"method": "pbt"} | own | population | super().rules()

    def run(self, job: Job) -> None:
        population, every = self.batches[0], self.spec.pbt.every
        for evaluation in range(every, self._evals, every):
            job.train(runs_of(population), evaluation, f"Generation {evaluation // every}")
            rng = np.random.default_rng([self.spec.sampler_seed, evaluation])
            members = [[trial for trial in population if trial.config.task == task] for task in self._tasks]
            population = [trial for own in members for trial in self._evolve(job, own, evaluation, rng)]
        job.train(runs_of(population), None, "Last generation")

    def _evolve(self, job: Job, members: list[Trial], evaluation: int, rng: np.random.Generator) -> list[Trial]:
        """Replace the worst, and any with a diverged seed, by mutated copies of the best."""
        standings = {trial.config: standing(job, self.spec.metric, trial, evaluation) for trial in members}
        ranked = sorted(members, key=lambda trial: standings[trial.config])
        sound = [trial for trial in ranked if not standings[trial.config].failures]
        if not sound:
            return members
        share = max(1, int(len(ranked) * self.spec.pbt.fraction))
        kept = min(len(sound), len(ranked) - share)
        forks = distinct(self._forks(sound[:share], evaluation, rng), len(ranked) - kept, set())
        with job.revising():
            job.enrol(runs_of(forks))
        parents = {trial.config.id: trial for trial in sound}
        for fork in forks:
            for parent, child in zip(parents[fork.config.parent or ""].runs, fork.runs, strict=True):
                job.ledger.fork(parent, child)
        staying = len(ranked) - len(forks)
        job.ledger.stop(runs_of(ranked[staying:]))
        return ranked[:staying] + forks

    def _forks(self, parents: list[Trial], evaluation: int, rng: np.random.Generator) -> Iterator[Trial | None]:
        region: Region = self._tasks[parents[0].config.task][0]
        while True:
            old, _, draw = parents[rng.integers(len(parents))]
            draw = draw | {name: _mutated(draw[name], rng) for name in sorted(self._mutable)}
            new = region.possible(draw)
            if new and new.config.group_key == old.group_key and new.config.algo.settings != old.algo.settings:
                earlier = (*old.earlier, (evaluation, old.algo))
                config = dataclasses.replace(new.config, earlier=earlier, parent=old.id)
                yield trial_of(self.space, self.space.keep(config), draw)
            else:
                yield None


def _mutated(draw: float, rng: np.random.Generator) -> float:
    return rng.random() if rng.random() < _RESAMPLE else min(max(draw + rng.uniform(-_NUDGE, _NUDGE), 0.0), 1.0)
