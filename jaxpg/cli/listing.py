"""`jaxpg list`."""

from collections.abc import Collection, Iterable

from rich.console import Console
from rich.table import Table

from jaxpg.algorithms.base import Algorithm
from jaxpg.algorithms.registry import ALGORITHMS, find_algorithm, presets
from jaxpg.engine.runs import RunSettings
from jaxpg.envs.physics_suites import SUITES, sources
from jaxpg.envs.registry import env_names, make_env
from jaxpg.envs.spaces import Discrete
from jaxpg.names import import_object, match
from jaxpg.settings import Setting, settings_of, show

_TOPICS = ("algorithms", "environments", "settings")


def show_listing(topic: str | None) -> None:
    if topic is None:
        _algorithms()
        _environments()
        _settings(ALGORITHMS)
        print("`jaxpg list ALGO` shows one algorithm's settings, and `jaxpg list ENV` an environment's parameters.")
        return
    if ":" not in topic and "/" not in topic:
        known = [*_TOPICS, *ALGORITHMS, *SUITES]
        topic = match("topic", topic, known if topic.lower() in known else [*known, *env_names()])
    if topic == "algorithms":
        _algorithms()
    elif topic == "environments":
        _environments()
    elif topic in SUITES:
        _environments(sources(topic))
    elif topic == "settings" or topic in ALGORITHMS or (":" in topic and _is_algorithm(import_object(topic))):
        _settings(ALGORITHMS if topic == "settings" else [topic])
    else:
        _parameters(topic)


def _is_algorithm(found: object) -> bool:
    return isinstance(found, type) and issubclass(found, Algorithm)


def _print(headings: list[str], rows: Iterable[Iterable[str]]) -> None:
    table = Table(*headings, box=None, pad_edge=False)
    table.columns[0].no_wrap = True
    for row in rows:
        table.add_row(*row)
    console = Console(markup=False, highlight=False)
    console.print(table)
    console.print()


def _algorithms() -> None:
    _print(["Algorithm", ""], ((name, (cls.__doc__ or "").splitlines()[0]) for name, cls in ALGORITHMS.items()))


def _environments(names: Iterable[str] = ()) -> None:
    rows = ((env, ", ".join(algo for algo, tuned in presets().items() if env in tuned)) for env in names or env_names())
    _print(["Environment", "Presets"], rows)
    if not names:
        print("`jaxpg list brax` and `jaxpg list playground` name the physics environments.\n")


def declarations(algos: Iterable[str] = ALGORITHMS) -> dict[str, dict[str, Setting]]:
    """Each setting of these algorithms or of a job, as each algorithm that has it declares it."""
    found: dict[str, dict[str, Setting]] = {}
    for algo in algos:
        for name, declared in (settings_of(find_algorithm(algo)[1]) | settings_of(RunSettings)).items():
            found.setdefault(name, {})[algo] = declared
    return dict(sorted(found.items(), key=lambda item: -len(item[1])))


def _settings(algos: Collection[str]) -> None:
    rows = []
    for name, by_algo in declarations(algos).items():
        first, defaults = next(iter(by_algo.values())), {show(declared.default) for declared in by_algo.values()}
        only = f" ({', '.join(by_algo)})" if len(by_algo) < len(algos) else ""
        rows.append((name, defaults.pop() if len(defaults) == 1 else "varies", first.help + only))
    _print(["Setting", "Default", ""], rows)


def _parameters(name: str) -> None:
    env = make_env(name)
    kind = "discrete actions" if isinstance(env.actions, Discrete) else "box action dimensions"
    print(f"{env.name}: {env.observations.size} observed numbers, {env.actions.size} {kind}\n")
    _print(["Parameter", "Default"], ((f"env.{key}", show(value)) for key, value in env.settings.items()))
