"""The list of a folder's runs, and the rule for which commands may add to it."""

from pathlib import Path
from typing import Any

from jaxpg.errors import JaxpgError
from jaxpg.settings import show

FORMAT = 1

Manifest = dict[str, Any]
"""`versions` of the packages, and `configs` by id: `settings`, `options`, `seeds`, `tile_width` and `code`."""


def extended(old: Manifest, new: Manifest, folder: Path) -> Manifest:
    """The `new` job, if it includes every run of the `old` one. Known configurations keep their tile width."""
    configs = dict(new["configs"])
    for id, stored in old["configs"].items():
        if id not in configs:
            raise _refusal(folder, f"runs with {_difference(stored['settings'], configs)}")
        if dropped := sorted(set(stored["seeds"]) - set(configs[id]["seeds"])):
            raise _refusal(folder, f"seed {dropped[0]}, which this command leaves out")
        if stored["code"] != configs[id]["code"] and old["versions"] == new["versions"]:
            settings = stored["settings"]
            raise _refusal(folder, f"runs of {settings['algo']} on {settings['env']} from before their code changed")
        configs[id] = configs[id] | {"tile_width": stored["tile_width"]}
    return new | {"configs": configs}


def _refusal(folder: Path, holds: str) -> JaxpgError:
    return JaxpgError(f"{folder} holds {holds}. A command may only add runs to a folder; use another one.")


def _difference(settings: dict[str, Any], configs: dict[str, Any]) -> str:
    """How `settings` differ from the nearest of `configs`."""

    def differing(other: dict[str, Any]) -> list[str]:
        names = [name for name in settings | other if settings.get(name) != other.get(name)]
        return [name for name in names if name in ("algo", "env")] or names

    candidates = (config["settings"] for config in configs.values())
    nearest = min(candidates, key=lambda other: (other["env"] != settings["env"], len(differing(other))))
    held, asked = (" ".join(f"{n}={show(s.get(n))}" for n in differing(nearest)) for s in (settings, nearest))
    return f"{held}, where this command has {asked}"
