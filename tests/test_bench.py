"""What `jaxpg bench` reports. No test here depends on how quick the machine is."""

import json

import pytest
from PIL import Image

import jaxpg
from jaxpg.results.speeds import Size, Speeds


def test_the_command_reports_each_size_and_says_why_it_skipped_one(cli, tmp_path):
    sizes = ["NUM_ENVS=4,2000", "runs=2", "buffer_size=1000", "batch_size=8", "hidden=[8]"]
    status, out, _ = cli("bench", "ddpg", "Pendulum-v1", *sizes, "--seconds", "0.05", "--repeats", "2", "--out", "b")
    assert status == 0
    assert "Not timed, num_envs=2000 runs=2: buffer_size must be at least" in out
    stored = json.loads((tmp_path / "b" / "bench.json").read_text())
    timed, skipped = stored["sizes"]
    assert (stored["best"], skipped["steps_per_second"], stored["settings"]["hidden"]) == (timed, None, [8])
    assert 0 < timed["slowest"] <= timed["steps_per_second"] <= timed["fastest"]
    assert 0 < timed["rollout_share"] <= 1
    assert 1 < timed["peak_bytes"] / (1000 * 9 * 4) < 6  # one or two replay buffers, of 9 floats a row
    assert Image.open(tmp_path / "b" / "bench.png").size == (960, 540)


def test_the_best_size_goes_by_the_median_and_a_smaller_one_is_offered():
    rates = {8: [10, 20, 500], 64: [91, 92, 93], 512: [99, 100, 101]}
    speeds = Speeds({"algo": "a", "env": "e"}, {"device": "d"}, [Size(n, 1, x, 1, 1, 0.25) for n, x in rates.items()])
    assert speeds.table["steps_per_second"].tolist() == [20, 92, 100]
    assert str(speeds).endswith("75%\nBest: num_envs=512 runs=1. Smallest within 10% of it: num_envs=64 runs=1.")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"runs": 0}, "runs must be a whole number, at least 1"),
        ({"num_envs": []}, "num_envs has no values"),
        ({"total_timesteps": 5}, "sets total_timesteps itself"),
        ({"hiden": 5}, "Did you mean 'hidden'"),
        ({"algo": "ppo,a2c"}, "one algorithm on one environment"),
        ({"algo": "td3"}, "needs bounded box actions"),
    ],
)
def test_mistakes_are_named(arguments, message):
    with pytest.raises(jaxpg.JaxpgError, match=message):
        jaxpg.bench(**arguments)
