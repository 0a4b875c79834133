import importlib.util
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
MAKE = "import jaxpg; [jaxpg.train('ppo', 'Pendulum-v1', total_timesteps=20_000, out=f'runs/{{x}}') for x in {}]"
EARLIER = {"policies.md": MAKE.format(["pendulum"]), "reports.md": MAKE.format(["tune", "old", "new"])}
"""The folders that a page's commands start from."""


def test_the_settings_reference_is_current(python):
    assert python(ROOT / "scripts" / "settings_reference.py")[1] == (ROOT / "docs" / "settings.md").read_text()


def test_links_lead_somewhere():
    links = [page.parent / link for page in PAGES for link in re.findall(r"]\((?!http)([^)#]+)", page.read_text())]
    assert links
    assert [link for link in links if not link.exists()] == []


@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, marks=[] if page.parent == ROOT else pytest.mark.slow, id=page.name)
        for page in PAGES
        if "```python" in page.read_text()
    ],
)
def test_python_examples_run(page, python):
    status, out, errors = python("-c", "\n".join(re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL)))
    assert status == 0, errors
    assert "eval_return" in out


def commands(page):
    """The jaxpg commands in a page's shell blocks. Those for SLURM or physics become dry runs."""
    lines = "".join(re.findall(r"```sh\n(.*?)```", page.read_text(), re.DOTALL)).splitlines()
    found = [line.partition(" #")[0] for line in lines if re.match("(cd examples && )?jaxpg ", line)]
    return [line + " --dry-run" * bool(re.search("--slurm|brax/|playground/", line)) for line in found]


@pytest.mark.slow
@pytest.mark.parametrize("page", [page for page in PAGES if commands(page)], ids=lambda page: page.name)
def test_shell_examples_run(page, tmp_path, python):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    python("-c", EARLIER.get(page.name, ""))
    path = {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}", "WANDB_MODE": "offline"}
    lines = [line for line in commands(page) if ".onnx" not in line or importlib.util.find_spec("jax2onnx")]
    script = "\n".join(line if line.endswith("&") else f"({line})" for line in lines)
    done = subprocess.run(
        ["timeout", "900", "bash", "-exc", script], cwd=tmp_path, env=os.environ | path, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
