"""The shape of the source."""

import ast
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parents[1] / "jaxpg"
LAYERS = ["errors", "names", "settings", "core", "envs", "networks", "algorithms", "results", "engine", "sweeps", "cli"]
"""Each may import only those before it."""


def imported(path):
    nodes = list(ast.walk(ast.parse(path.read_text())))
    plain = [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    froms = [
        f"{node.module}.{alias.name}" for node in nodes if isinstance(node, ast.ImportFrom) for alias in node.names
    ]
    return {name.split(".")[1] for name in plain + froms if name.startswith("jaxpg.")}


def test_every_part_has_a_layer():
    assert {path.stem for path in PACKAGE.glob("[a-z]*") if path.name != "py.typed"} == set(LAYERS)


@pytest.mark.parametrize("layer", LAYERS)
def test_imports_point_one_way(layer):
    files, allowed = [*PACKAGE.glob(f"{layer}.py"), *PACKAGE.glob(f"{layer}/*.py")], LAYERS[: LAYERS.index(layer) + 1]
    assert files
    assert {(path.name, name) for path in files for name in imported(path) if name not in allowed} == set()
