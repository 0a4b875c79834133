"""What every search has, and the two whose trials are all known at the start: `grid` and `random`."""

import math
from typing import Any

from jaxpg.engine.job import Job
from jaxpg.engine.program import metric_names
from jaxpg.engine.runs import RunSettings
from jaxpg.errors import JaxpgError
from jaxpg.names import match
from jaxpg.sweeps.document import at
from jaxpg.sweeps.halving import Contest
from jaxpg.sweeps.resolve import Space, check_size
from jaxpg.sweeps.spec import Spec
from jaxpg.sweeps.trials import Region, Trial, grid, runs_of


def batch_size(trials: int) -> int:
    """For a search that looks at results as it goes: about eight batches, each wide enough to be quick."""
    return min(trials, max(8, trials // 8))


def _most_runs(spec: Spec) -> int:
    """From the lengths of the lists alone, which is quick however long they are."""
    lengths = {name: len(entry.value.values or [None]) for name, entry in spec.parameters.items()}
    seeds = lengths.pop("seed", 1)
    if count := spec.parameters.get("seeds"):
        with at(count.place):
            seeds *= RunSettings(seeds=count.value.at(0)).seeds
    combinations = math.prod(lengths.values()) if spec.method == "grid" else math.inf
    return int(min(combinations, spec.run_cap or combinations)) * seeds


class Search:
    """A search is a function of its spec and its runs' results, so it resumes by running again from the top."""

    def __init__(self, spec: Spec) -> None:
        seed = spec.parameters["seed"].value if "seed" in spec.parameters else None
        if seed and seed.quantile and (spec.method != "grid" or seed.values is None):
            with at(seed.place):
                raise JaxpgError("Every configuration is judged on the same seeds. List them, or write `seeds: N`.")
        check_size(_most_runs(spec))
        self.spec, self.space = spec, Space(spec.parameters, spec.earlier)
        self.batches = [self.first_trials()]
        """The trials that are known before training."""
        configs = [trial.config for trial in self.batches[0]]
        self.evals = max(config.evals for config in configs)
        self.rungs = spec.halving.rungs(self.evals) if spec.halving else []
        if spec.halving and not self.rungs:
            raise JaxpgError(
                f"early_terminate counts evaluations, and would stop nothing before the last of {self.evals}. "
                "Raise evals, or lower min_iter or max_iter."
            )
        if spec.metric.name not in ("eval_return", "train_return"):
            for trial in {trial.config.program_key: trial for trial in self.batches[0]}.values():
                match(f"metric of {trial.config.algo_name}:", spec.metric.name, metric_names(trial.runs[0]))

    def first_trials(self) -> list[Trial]:
        if self.spec.method == "grid":
            return grid(self.space, self.spec.run_cap)
        return Region(self.space).sample(self.spec.run_cap or 0, self.spec.sampler_seed)

    @property
    def size(self) -> int:
        """The number of trials to expect, without those that are forked."""
        return len(self.batches[0])

    @property
    def pauses(self) -> bool:
        """Whether a whole batch waits in memory to be judged."""
        return bool(self.rungs)

    def rules(self) -> dict[str, Any]:
        """What the choice of runs depends on, beside their results. A folder's rules cannot change."""
        rules = {f"metric.{name}": value for name, value in self.spec.metric._asdict().items()}
        halving = self.spec.halving._asdict() if self.spec.halving else {}
        return (
            rules | {"early_terminate": bool(halving)} | {f"early_terminate.{name}": x for name, x in halving.items()}
        )

    def record(self) -> dict[str, Any]:
        """The manifest's `search`."""
        spec = self.spec
        adaptive = spec.method in ("bayes", "pbt") or spec.halving or spec.metric.target is not None
        return {
            "method": spec.method,
            "metric": spec.metric._asdict(),
            "rules": self.rules() if adaptive else {},
            "least": {"test_seeds": len(self.space.test_seeds)},
            "complete": False,
        }

    def recall(self, record: dict[str, Any]) -> bool:
        """Take up the batches that a folder has stored, if there are any."""
        return False

    def contest(self, job: Job) -> Contest:
        return Contest(job, self.spec.metric, self.rungs, self.spec.halving.eta if self.spec.halving else 1)

    def run(self, job: Job) -> None:
        contest, trials = self.contest(job), self.batches[0]
        size = len(trials) if self.spec.metric.target is None else batch_size(len(trials))
        for batch in (trials[i : i + size] for i in range(0, len(trials), size)):
            begun = {trial.config for trial in batch if any(map(job.ledger.updates, trial.runs))}
            wanted = {trial.config for trial in batch if trial.config.task not in contest.reached_target} | begun
            job.ledger.stop(runs_of(trial for trial in batch if trial.config not in wanted))
            contest.play([trial for trial in batch if trial.config in wanted])
