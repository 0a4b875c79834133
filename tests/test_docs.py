import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def test_the_settings_reference_is_current(python):
    assert python(ROOT / "scripts" / "settings_reference.py")[1] == (ROOT / "docs" / "settings.md").read_text()


def test_links_lead_somewhere():
    links = [page.parent / link for page in PAGES for link in re.findall(r"]\((?!http)([^)#]+)", page.read_text())]
    assert links
    assert [link for link in links if not link.exists()] == []


@pytest.mark.parametrize(
    "page", [page for page in PAGES if "```python" in page.read_text()], ids=lambda page: page.name
)
def test_python_examples_run(page, python):
    status, out, errors = python("-c", "\n".join(re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL)))
    assert status == 0, errors
    assert "eval_return" in out


def test_the_example_environment_is_solved(python):
    arguments = ["train", "ppo", "corridor:Corridor", "env.length=12", "total_timesteps=50000"]
    out = python("-m", "jaxpg", *arguments, env={"PYTHONPATH": str(ROOT / "examples")})[1]
    assert out.splitlines()[1].split()[3] == "0.88"  # 1, less 12 steps at 0.01
