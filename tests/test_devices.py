"""Many devices, and several processes on loopback."""

import ipaddress
import signal
import socket
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from helpers import SMALL, assert_close, assert_same_results, checkpoints, run, wait_until

import jaxpg
from jaxpg.core import team
from jaxpg.engine import backend, trainer

TINY = {"num_envs": 8, "num_steps": 20, "hidden": [8]}
REPLAY = {"learning_starts": 0, "batch_size": 16, "buffer_size": 64, "hidden": [8]}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("algo", "shape"),
    [
        (jaxpg.PPO(**TINY), (2, 2)),
        (jaxpg.PPOKL(shared_trunk=True, **TINY), (1, 4)),
        (jaxpg.TRPO(cg_iters=3, **TINY), (1, 4)),
        (jaxpg.QActorCritic(**TINY), (1, 4)),
        (jaxpg.Reinforce(**TINY), (1, 4)),
        (jaxpg.TD3(policy_delay=1, **REPLAY), (1, 4)),
        (jaxpg.SAC(**REPLAY), (1, 4)),
    ],
    ids=lambda value: type(value).__name__,
)
def test_four_devices_make_the_same_update_as_one(algo, shape):
    env = jaxpg.make_env("Pendulum-v1", max_steps_in_episode=20)
    state = jax.jit(algo.init)(env, jax.random.key(0))
    mesh = jax.sharding.Mesh(np.array(jax.devices("cpu")[:4]).reshape(shape), (team.NETWORKS, team.ROWS))
    shared = jax.shard_map(algo.update, mesh=mesh, in_specs=jax.P(), out_specs=jax.P(), check_vma=False)
    assert_close(*(jax.jit(update)(env, state) for update in (algo.update, shared)))


@pytest.fixture
def used(monkeypatch):
    """The ids of the devices behind each tile."""
    found, compile = [], trainer.program_for

    def program_for(runs, devices):
        found.append(tuple(device.id for device in devices.flat))
        return compile(runs, devices)

    if jax.local_device_count() != 4:
        pytest.skip("needs the four CPU devices of conftest.py")
    monkeypatch.setattr(trainer, "program_for", program_for)
    return found


def test_devices_divides_a_run_without_changing_it(used):
    one, four = (jaxpg.train("a2c", "Pendulum-v1", devices=n, quiet=True, **SMALL) for n in (1, 4))
    assert used == [(0,), (0, 1, 2, 3)]
    pd.testing.assert_frame_equal(one.curves, four.curves, rtol=1e-2, atol=1e-3)
    with pytest.raises(jaxpg.JaxpgError, match="3 devices must divide num_envs evenly; got 4"):
        jaxpg.train("a2c", "Pendulum-v1", devices=3, **SMALL)


@pytest.mark.slow
def test_a_sweep_uses_every_accelerator_though_the_runs_do_not_divide_evenly(used, monkeypatch):
    monkeypatch.setattr(backend, "on_cpu", lambda: False)
    results = jaxpg.train("a2c", "toys:Constant", seeds=7, quiet=True, **SMALL)
    assert sorted(used) == [(0,), (1,), (2,), (3,)]
    assert results.runs["eval_return"].tolist() == [5] * 7


def listening(port):
    """The addresses on which this machine listens at a port."""
    found = set()
    for table in filter(Path.exists, map(Path, ["/proc/net/tcp", "/proc/net/tcp6"])):
        for _, local, _, state, *_ in map(str.split, table.read_text().splitlines()[1:]):
            if state == "0A" and int(local[-4:], 16) == port:
                address = ipaddress.ip_address(np.frombuffer(bytes.fromhex(local[:-5]), ">u4").astype("=u4").tobytes())
                found.add(str(getattr(address, "ipv4_mapped", None) or address))
    return found


@pytest.mark.slow
def test_two_processes_train_stop_fail_and_resume_as_one(tmp_path, spawn):
    settings = SMALL | {"total_timesteps": 40_000, "num_steps": 32}
    command = ["-m", "jaxpg", "train", "a2c", "Pendulum-v1", *(f"{name}={x}" for name, x in settings.items())]

    def start():
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        job = [*command, "checkpoint_seconds=0", "--coordinator", f"127.0.0.1:{port}", "--processes", "2"]
        env = {"JAX_NUM_CPU_DEVICES": "1", "JAX_PLATFORMS": "cpu"}
        return port, [spawn(*job, "--process-id", str(i), "--out", f"out{i}", env=env) for i in range(2)]

    for number, statuses, message in [(signal.SIGTERM, [143, 143], "Progress is saved"), (9, [2, -9], "go on from")]:
        before, (port, processes) = checkpoints(tmp_path / "out0"), start()
        wait_until(lambda before=before: checkpoints(tmp_path / "out0") - before, *processes)
        assert listening(port) == {"127.0.0.1"}
        processes[1].send_signal(number)
        assert message in processes[0].communicate(timeout=90)[1]
        assert [process.wait(timeout=90) for process in processes] == statuses

    saved = jaxpg.load(tmp_path / "out0").runs["steps_done"].item()
    processes = start()[1]
    (first, _), (second, progress) = (process.communicate(timeout=180) for process in processes)
    assert [process.returncode for process in processes] == [0, 0]
    assert f"Trained {40_064 - saved:,} steps" in first
    assert "Pendulum" not in second + progress
    assert not (tmp_path / "out1").exists()
    if jax.default_backend() == "cpu":
        whole = jaxpg.train("a2c", "Pendulum-v1", devices=2, quiet=True, **settings)
        assert_same_results(jaxpg.load(tmp_path / "out0"), whole)


@pytest.mark.slow
@pytest.mark.parametrize("runs", [1, 11])
def test_a_user_s_loop_on_all_devices_agrees_with_vmap(runs):
    algo = jaxpg.PPO(num_envs=8, num_steps=256 if runs == 1 else 4, hidden=[8], network="gru")
    env = jaxpg.make_env("Pendulum-v1", max_steps_in_episode=10)

    def loop(lr, key):
        return run(algo.replace(lr=lr), env, 2, key)

    inputs = jnp.linspace(1e-3, 2e-3, runs), jax.random.split(jax.random.key(0), runs)
    assert_close(jaxpg.parallel(loop, algo)(*inputs), jax.vmap(loop)(*inputs))
    with pytest.raises(jaxpg.JaxpgError, match="first axis with an entry for each run"):
        jaxpg.parallel(loop, algo)(1e-3, inputs[1])
