"""What follows a search: the best configurations are tested on fresh seeds, and each winner is saved as a spec."""

import io
from typing import Any

from ruamel.yaml import YAML

from jaxpg.engine.job import Job
from jaxpg.engine.runs import Config, Run
from jaxpg.results.manifest import typable, winner_file
from jaxpg.results.store import Folder
from jaxpg.results.tables import Results
from jaxpg.sweeps.resolve import Space

_MOST_FILES = 100


def results_of(job: Job, space: Space) -> Results:
    own_envs = {id: config.env for id, config in space.configs.items() if not config.env.built_in}
    return Results(job.store, job.timing, own_envs)


def conclude(job: Job, space: Space) -> Results:
    job.ledger.settle(everything=True)
    results = results_of(job, space)
    if space.test_seeds:
        finalists = [Run(space.configs[id], seed) for id in results.finalists for seed in space.test_seeds]
        with job.revising():
            job.enrol(finalists, test=True)
        entries = job.manifest["configs"].items()  # an earlier command's winner may have tests left, too
        tests = [Run(space.configs[id], seed) for id, entry in entries for seed in entry["test_seeds"]]
        job.train(tests, None, "Testing on fresh seeds")
        job.ledger.settle(everything=True)
    if isinstance(job.store, Folder):
        for number, id in enumerate(results.winners.index[:_MOST_FILES]):
            job.store.write(winner_file(number), _spec_text(job, space, space.configs[id]))
    with job.revising() as manifest:
        manifest["search"]["complete"] = results.search["complete"] = True
    return results_of(job, space) if space.test_seeds else results


def _spec_text(job: Job, space: Space, config: Config) -> str:
    settings, seeds = typable(config.settings), space.seeds
    earlier = settings.pop("earlier", None)
    settings["preset"] = None
    if not config.env.rebuildable:  # whoever runs the file is asked for it
        del settings["env"]
    if config.options.devices:
        settings["devices"] = config.options.devices
    if config.options.devices or job.plan.lanes[0].size == 1:  # a given width would break up a team that was picked
        settings["tile_width"] = job.manifest["configs"][config.id]["tile_width"]
    parameters: dict[str, Any] = {name: {"value": value} for name, value in settings.items()}
    consecutive = seeds == list(range(seeds[0], seeds[0] + len(seeds)))
    spec: dict[str, Any] = {"seed": seeds[0], "seeds": len(seeds)} if consecutive else {"seed": {"values": seeds}}
    spec["metric"] = {name: job.manifest["search"]["metric"][name] for name in ("name", "goal")}
    spec |= {"test_seeds": len(space.test_seeds), "parameters": parameters} | ({"earlier": earlier} if earlier else {})
    yaml, text = YAML(typ="safe", pure=True), io.StringIO()
    yaml.sort_base_mapping_type_on_output = False  # type: ignore[assignment]
    yaml.dump(spec, text)
    how = "`jaxpg sweep` on this file" if config.env.rebuildable else "`jaxpg.sweep(this_file, env=the_same_object)`"
    return f"# Configuration {config.id}. {how} trains its runs again.\n{text.getvalue()}"
