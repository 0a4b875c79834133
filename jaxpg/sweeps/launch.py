"""From a spec to results: here, as a dry run, or through SLURM."""

import contextlib
import functools
import itertools
import os
import re
from collections.abc import Sequence
from pathlib import Path

import jax

from jaxpg.engine import hosts, provenance
from jaxpg.engine.backend import configure
from jaxpg.engine.job import open_job
from jaxpg.engine.plan import Plan
from jaxpg.engine.progress import Display
from jaxpg.engine.runs import Run, digest
from jaxpg.errors import Interrupted, JaxpgError
from jaxpg.results.manifest import Manifest
from jaxpg.results.store import Folder, Memory, Store
from jaxpg.results.tables import Results
from jaxpg.results.trackers import Trackers
from jaxpg.results.workers import Post, Roster, joining, merged
from jaxpg.sweeps.bayes import Bayes
from jaxpg.sweeps.pbt import PopulationBased
from jaxpg.sweeps.preview import check_memory, preview
from jaxpg.sweeps.search import Search
from jaxpg.sweeps.slurm_options import Slurm
from jaxpg.sweeps.spec import Spec
from jaxpg.sweeps.trials import runs_of
from jaxpg.sweeps.winners import conclude, results_of


def launch(
    spec: Spec,
    out: str | os.PathLike[str] | None,
    quiet: bool = False,
    dry_run: bool = False,
    slurm: Slurm | None = None,
    track: Sequence[str] = (),
    post: Post | None = None,
    always_store: bool = False,
) -> Results:
    configure()
    post = post or Post()
    search = {"bayes": Bayes, "pbt": PopulationBased}.get(spec.method, Search)(spec)
    if spec.method == "bayes" and (slurm.nodes * slurm.tasks_per_node if slurm else jax.process_count()) > 1:
        raise JaxpgError("method bayes cannot divide its runs among hosts. Start several workers on one folder.")
    planned = _Planned(search, None if slurm else post.workers)
    if planned.plan and jax.process_index() > 0:
        if not dry_run:
            hosts.follow(planned.runs, planned.plan.lanes[0])
        return Results(Memory(planned.asked))
    display = Display(quiet)
    if spec.ignored:
        display.say(f"Ignoring what is meant for a launcher: {', '.join(spec.ignored)}")
    out = _default_folder(planned.asked) if out is None and (always_store or slurm) else out
    folder = None if out is None else Folder(Path(out).expanduser())
    trackers = Trackers(track, folder, display.say)
    if slurm and folder:
        return _submit(planned, folder, slurm, dry_run, track)
    if dry_run:
        return _rehearse(planned, folder)
    with hosts.leading() if jax.process_count() > 1 else contextlib.nullcontext():
        return _work(planned, folder, post, display, trackers)


class _Planned:
    """A search's known runs, and the manifest that lists them. A job for another machine has no plan yet."""

    def __init__(self, search: Search, workers: int | None) -> None:
        self.search = search
        self.plan = Plan(runs_of(search.batches[0]), workers) if workers else None
        self._list()

    def _list(self) -> None:
        batches = [runs_of(batch) for batch in self.search.batches]
        for batch in batches[1:] if self.plan else ():  # one by one, as they were drawn, so that tiles are the same
            self.plan.add(batch)  # type: ignore[union-attr]
        self.runs: list[Run] = list(itertools.chain(*batches))
        self.asked = provenance.manifest(self.plan, self.runs, self.search.record())

    def recalled(self, folder: Folder) -> Manifest:
        """What is asked for, with the batches that the folder has stored."""
        if folder.begun and self.search.recall(folder.manifest()["search"]):
            self._list()
        return self.asked


def _work(planned: _Planned, folder: Folder | None, post: Post, display: Display, trackers: Trackers) -> Results:
    assert planned.plan
    check_memory(planned.search, planned.plan)
    store: Store = folder or Memory(planned.asked)
    with contextlib.ExitStack() as stack:
        with store.locked():
            roster = (
                stack.enter_context(joining(folder, planned.recalled(folder), post)) if folder else Roster(post.name)
            )
        stack.enter_context(trackers.running(planned.asked, roster.name))
        job = stack.enter_context(open_job(planned.runs, planned.plan, store, roster, display, trackers.watch))
        try:
            planned.search.run(job)
            return conclude(job, planned.search.space)
        except Interrupted as interrupt:
            interrupt.results = results_of(job, planned.search.space)
            raise


def _rehearse(planned: _Planned, folder: Folder | None) -> Results:
    assert planned.plan
    check_memory(planned.search, planned.plan)
    if folder:
        merged(folder, planned.recalled(folder))
    results, held = Results(Memory(planned.asked)), sum(map(len, folder.tables("runs"))) if folder else 0
    print(preview(planned.search, planned.plan, results, held))
    return results


def _submit(planned: _Planned, folder: Folder, options: Slurm, dry_run: bool, track: Sequence[str]) -> Results:
    from jaxpg.sweeps import slurm

    work = functools.partial(launch, planned.search.spec, folder.root, track=track)
    submission = slurm.Submission(folder, options, work)
    with contextlib.nullcontext() if dry_run else folder.locked():
        manifest = merged(folder, planned.recalled(folder))
        size = planned.search.size * len(planned.search.space.seeds)
        jobs = submission.missing_jobs(manifest, size)
        if dry_run:
            print(submission.preview(jobs, size))
            return Results(Memory(manifest))
        folder.revise(manifest)
        print(submission.submit(jobs))
    return Results(folder)


def _default_folder(asked: Manifest) -> Path:
    """The same for the same command, so that it resumes, and different for any other."""
    configs = asked["configs"]
    names = dict.fromkeys(entry["settings"][name] for name in ("algo", "env") for entry in configs.values())
    label = re.sub(r"[^\w.-]+", "-", "_".join(names))[:60]
    runs = {id: [entry["seeds"], entry["code"]] for id, entry in configs.items()}
    return Path("runs") / f"{label}_{digest([runs, asked['search']])[:8]}"
