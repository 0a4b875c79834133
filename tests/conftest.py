import os
import subprocess
import sys
from pathlib import Path

import jax
import pytest
from hypothesis import settings

import jaxpg
from jaxpg.cli.main import main

os.environ.setdefault("XLA_FLAGS", "--xla_backend_optimization_level=1")  # most of the tests' time is compiling
jax.config.update("jax_num_cpu_devices", 4)
jaxpg.configure()

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


@pytest.fixture
def spawn(tmp_path):
    """Start Python in a scratch folder, with the tests' toy environments importable."""
    started = []

    def start(*args, **options):
        env = (
            os.environ | {"PYTHONPATH": os.pathsep.join(map(str, Path(__file__).parents[:2]))} | options.pop("env", {})
        )
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        started.append(subprocess.Popen([sys.executable, *args], cwd=tmp_path, env=env, **pipes | options))
        return started[-1]

    yield start
    for process in started:
        process.kill()


@pytest.fixture
def python(spawn):
    """Run Python to its end, for its exit status, output and errors."""

    def run(*args, **options):
        process = spawn(*args, **options)
        out, err = process.communicate(timeout=240)
        return process.returncode, out, err

    return run


@pytest.fixture
def cli(monkeypatch, capsys, tmp_path):
    def run(*args):
        monkeypatch.chdir(tmp_path)
        monkeypatch.setattr(sys, "argv", ["jaxpg", *args])
        with pytest.raises(SystemExit) as exit:
            main()
        return exit.value.code, *capsys.readouterr()

    return run
