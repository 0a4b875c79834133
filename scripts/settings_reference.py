"""Print docs/settings.md from the settings' declarations."""

from jaxpg.cli.listing import declarations
from jaxpg.settings import show

print("""# Settings

Written by `python scripts/settings_reference.py > docs/settings.md`. A preset may change the defaults. A setting that
is *data* can vary within one compiled program, and may be a tracer. A half range is half the distance between an
action's bounds. For `env.NAME`, see [Environments](environments.md).

| Setting | For | Default | Values | Data | Meaning |
|---|---|---|---|---|---|""")
everyone = max(map(len, declarations().values()))
for name, by_algo in declarations().items():
    defaults: dict[str, list[str]] = {}
    for algo, declared in by_algo.items():
        defaults.setdefault(show(declared.default), []).append(algo)
    usual, *others = sorted(defaults, key=lambda value: -len(defaults[value]))
    default = "; ".join([usual, *(f"{value} ({', '.join(defaults[value])})" for value in others)])
    first = next(iter(by_algo.values()))
    meaning = " ".join(
        help if help == first.help else f"In {algo}: {help}"
        for help, algo in {declared.help: algo for algo, declared in by_algo.items()}.items()
    )
    owners = "all" if len(by_algo) == everyone else ", ".join(by_algo)
    print(f"| `{name}` | {owners} | {default} | {first.allowed} | {'' if first.static else 'yes'} | {meaning} |")
