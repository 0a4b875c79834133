"""The list of a folder's runs, and the rule for which commands may add to it."""

import logging
from pathlib import Path
from typing import Any, NamedTuple

from jaxpg.errors import JaxpgError
from jaxpg.settings import show

FORMAT = 1

Manifest = dict[str, Any]
"""`versions`, `search` and `configs`, as docs/results.md describes them."""


class Metric(NamedTuple):
    """The column of `curves` that configurations are judged by."""

    name: str = "eval_return"
    goal: str = "maximize"
    target: float | None = None

    @property
    def sign(self) -> int:
        """Times this, more is better."""
        return 1 if self.goal == "maximize" else -1


def winner_file(place: int) -> str:
    """The name of the spec for a row of `Results.winners`."""
    return f"winner-{place + 1}.yaml" if place else "winner.yaml"


def typable(settings: dict[str, Any]) -> dict[str, Any]:
    """A configuration's settings, less those of its environment that no command can have given."""
    return {name: x for name, x in settings.items() if not (name.startswith("env.") and isinstance(x, dict | None))}


def extended(old: Manifest, new: Manifest, folder: Path) -> Manifest:
    """The `new` job, if it includes every run of the `old` one. Known configurations keep their tile width."""
    _check_search(old["search"], new["search"], folder)
    configs, unsure = dict(new["configs"]), set()
    for id, stored in old["configs"].items():
        if "fork" in stored:  # the search comes to it again
            configs[id] = stored
            continue
        if id not in configs:
            raise _refusal(folder, f"runs with {_difference(stored['settings'], new['configs'])}")
        if dropped := sorted(set(stored["seeds"]) - set(configs[id]["seeds"])):
            raise _refusal(folder, f"seed {dropped[0]}, which this command leaves out")
        if reused := sorted(set(stored["test_seeds"]) & set(configs[id]["seeds"])):
            raise _refusal(folder, f"seed {reused[0]} as a test seed, which this command would search with")
        other_actions = stored["actions"] != configs[id]["actions"]
        if other_actions or stored["code"] != configs[id]["code"]:
            runs = f"runs of {stored['settings']['algo']} on {stored['settings']['env']}"
            if other_actions or old["versions"] == new["versions"]:
                raise _refusal(folder, f"{runs} from before their code changed")
            unsure.add(runs)
        configs[id] = configs[id] | {name: stored[name] for name in ("tile_width", "test_seeds") if stored[name]}
    for runs in unsure:
        doubt = "An upgrade can cause that. If you have edited your code, use another folder."
        logging.getLogger("jaxpg").warning(f"{folder} holds {runs} that compiled to another program. {doubt}")
    manifest = new | {"configs": configs}
    return manifest | {"search": old["search"]} if adds_nothing(old, manifest) else manifest


def is_complete(manifest: Manifest, ended: int) -> bool:
    """Whether the search has concluded, and the folder still holds every run that it lists."""
    listed = sum(len(entry["seeds"]) + len(entry["test_seeds"]) for entry in manifest["configs"].values())
    return manifest["search"]["complete"] and ended >= listed


def adds_nothing(old: Manifest, new: Manifest) -> bool:
    """Whether two manifests describe the same job."""

    def job(manifest: Manifest) -> Any:
        return manifest["search"] | {"complete": None}, {id: x["seeds"] for id, x in manifest["configs"].items()}

    return job(old) == job(new)


def _check_search(old: dict[str, Any], new: dict[str, Any], folder: Path) -> None:
    """A search that has stopped or chosen runs by its `rules` goes on only under the same ones."""
    held, asked = (search["rules"] | search["least"] for search in (old, new))
    names = [name for name in old["rules"] if held[name] != asked.get(name)]
    names += [name for name in old["least"] if held[name] > asked.get(name, 0)]
    if names:
        raise _refusal(folder, f"a search with {_contrast(held, asked, names)}")


def _refusal(folder: Path, holds: str) -> JaxpgError:
    return JaxpgError(f"{folder} holds {holds}. A command may only add runs to a folder; use another one.")


def _difference(settings: dict[str, Any], configs: dict[str, Any]) -> str:
    """How `settings` differ from the nearest of `configs`."""

    def differing(other: dict[str, Any]) -> list[str]:
        names = [name for name in settings | other if settings.get(name) != other.get(name)]
        return [name for name in names if name in ("algo", "env")] or names

    candidates = (config["settings"] for config in configs.values())
    nearest = min(candidates, key=lambda other: (other["env"] != settings["env"], len(differing(other))))
    return _contrast(settings, nearest, differing(nearest))


def _contrast(held: dict[str, Any], asked: dict[str, Any], names: list[str]) -> str:
    first, second = (" ".join(f"{name}={show(side.get(name))}" for name in names) for side in (held, asked))
    return f"{first}, where this command has {second}"
