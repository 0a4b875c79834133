"""A user's own environment, network and algorithm, each from its file in examples/."""

import shutil
import signal
import sys
from pathlib import Path

import pytest
from helpers import assert_same_results, checkpoints, wait_until

import jaxpg

EXAMPLES = Path(__file__).parents[1] / "examples"
OWN = ["spo:SPO", "corridor:Corridor", "network=residual:Residual", "hidden=[]", "env.length=12", "penalty=0.5,1"]
COMMAND = ["train", *OWN, "total_timesteps=100000", "checkpoint_seconds=0", "devices=1", "--out"]


@pytest.fixture(autouse=True)
def examples(tmp_path, monkeypatch):
    shutil.copytree(EXAMPLES, tmp_path, dirs_exist_ok=True)
    monkeypatch.syspath_prepend(tmp_path)
    yield
    for path in EXAMPLES.glob("*.py"):
        sys.modules.pop(path.stem, None)


@pytest.mark.slow
def test_all_three_sweep_resume_report_and_export(tmp_path, cli, spawn, python):
    assert cli(*COMMAND, "whole")[0] == 0
    whole = jaxpg.load(tmp_path / "whole")
    assert whole.runs["eval_return"].tolist() == pytest.approx([0.88, 0.88])  # 1, less 12 steps at 0.01
    assert (whole.curves["pull"] > 0).all()

    process = spawn("-m", "jaxpg", *COMMAND, "cut")
    wait_until(lambda: checkpoints(tmp_path / "cut"), process)
    process.send_signal(signal.SIGKILL)
    process.wait()
    assert "unfinished" in jaxpg.load(tmp_path / "cut").runs["status"].tolist()
    assert cli(*COMMAND, "cut")[0] == 0
    assert_same_results(jaxpg.load(tmp_path / "cut"), whole)

    assert "penalty=" in cli("report", "cut")[1]
    assert "add network=residual:Residual" in python("-m", "jaxpg", "export", "cut")[2]
    assert cli("export", "cut", "network=residual:Residual")[0] == 0
    assert "returns 0.88" in cli("eval", "cut", "env=corridor:Corridor", "network=residual:Residual")[1]

    network = tmp_path / "residual.py"
    network.write_text(network.read_text().replace("nn.relu", "nn.elu"))
    del sys.modules["residual"]
    assert "before their code changed" in cli(*COMMAND, "cut")[2]


def test_the_box_example_is_solved_and_an_own_algorithm_lists_its_settings(cli):
    results = jaxpg.train("ddpg", "glider:Glider", total_timesteps=20_000, quiet=True)
    assert results.runs["eval_return"].item() > -2  # doing nothing gives -20, and the best policy about -1
    assert "penalty" in cli("list", "spo:SPO")[1]
