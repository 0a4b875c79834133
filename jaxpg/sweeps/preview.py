"""What a search will need, before it trains anything."""

import itertools
import math

from jaxpg.engine import backend
from jaxpg.engine.plan import Plan
from jaxpg.errors import JaxpgError
from jaxpg.results.summary import count, labels, layout
from jaxpg.results.tables import Results
from jaxpg.sweeps.search import Search
from jaxpg.sweeps.trials import Trial

_MOST_ROWS = 40


def paused_bytes(search: Search, plan: Plan) -> int:
    """The states of the runs that wait on the host to be judged, and the copy that a checkpoint makes of them."""
    sizes = (len(trial.runs) * plan.shapes[trial.config.program_key].state_bytes for trial in search.batches[0])
    return 2 * sum(sizes) if search.pauses else 0


def check_memory(search: Search, plan: Plan) -> None:
    needed, memory = paused_bytes(search, plan), backend.host_memory_bytes()
    if needed > memory:
        largest = max(search.batches[0], key=lambda trial: plan.shapes[trial.config.program_key].state_bytes)
        raise JaxpgError(
            f"The runs that wait to be judged need about {_size(needed)} and this machine has {_size(memory)}. "
            f"Lower run_cap, seeds, {', '.join(largest.config.algo.memory_settings)} or hidden."
        )


def preview(search: Search, plan: Plan, planned: Results, held: int) -> str:
    """`planned` lists the runs that are known, and `held` of them have ended in the folder."""
    trials, seeds = list(itertools.chain(*search.batches)), len(search.space.seeds)
    table = labels(planned, planned.settings.index[:_MOST_ROWS]).assign(seeds=seeds)
    programs = {key: number for number, key in enumerate(dict.fromkeys(t.config.program_key for t in trials), 1)}
    table["program"] = [programs[trial.config.program_key] for trial in trials[:_MOST_ROWS]]
    table["tile_width"] = [plan.shapes[trial.config.program_key].width for trial in trials[:_MOST_ROWS]]
    unknown, more = search.size > len(trials), search.size - len(table)
    steps = planned.steps_left * search.size // len(trials)
    narrowest = min(shape.width for shape in plan.shapes.values())
    training = plan.lanes_for(math.ceil(search.size * seeds / narrowest)) * max(
        shape.width * shape.run_bytes for shape in plan.shapes.values()
    )
    paused = paused_bytes(search, plan)
    tests = len(search.space.test_seeds)
    product = f"{count(search.size, 'configuration')} x {count(seeds, 'seed')}"
    lines = [
        layout(table),
        more > 0 and f"and {count(more, 'more configuration')}{', which depend on results' * unknown}",
        f"Runs: {search.size * seeds:,} ({search.spec.method}: {product})"
        + f", then the best on {count(tests, 'test seed')}" * (tests > 0),
        f"Programs to compile: {len(programs):,}{' or more' * unknown}, for {backend.hardware()}",
        f"Steps: {'about ' * unknown}{steps:,}" + _savings(search, steps) + _tests(trials, tests),
        f"Memory: about {_size(training)} in training{f' and {_size(paused)} for paused runs' * (paused > 0)}, "
        f"beside JAX's own. The device has {_size(backend.memory_bytes())}.",
        held > 0 and f"The folder already holds {count(held, 'run')}.",
        "Nothing was trained.",
    ]
    return "\n".join(line for line in lines if line)


def _savings(search: Search, steps: int) -> str:
    if not search.spec.halving:
        return ""
    spans = (b - a for a, b in itertools.pairwise([0, *search.rungs, search.evals]))
    share = sum(span / search.spec.halving.eta**i for i, span in enumerate(spans)) / search.evals
    return f", or about {round(steps * share):,} with halving at evaluations {', '.join(map(str, search.rungs))}"


def _tests(trials: list[Trial], seeds: int) -> str:
    """Each task has a winner to test, and each algorithm that is tuned on it has a best."""
    tasks: dict[str, dict[str, list[int]]] = {}
    for config, _, _ in trials if seeds else ():
        tasks.setdefault(config.task, {}).setdefault(config.algo_name, []).append(config.steps)
    tested = (sum(max(x) for x in algos.values() if len(x) > 1) or max(algos.values())[0] for algos in tasks.values())
    return f", and about {seeds * sum(tested):,} on test seeds" if seeds else ""


def _size(size: int) -> str:
    return f"{size / 1e9:,.1f} GB" if size >= 1e9 else f"{size / 1e6:,.1f} MB"
