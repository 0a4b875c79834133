import dataclasses
import os
import re
import signal

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from helpers import SMALL, grid_runs
from numpy.testing import assert_allclose

import jaxpg
from jaxpg.core import tuning
from jaxpg.core.tuning import untuned
from jaxpg.engine import backend, lane, plan
from jaxpg.engine.tally import Tally
from jaxpg.engine.trainer import Trainer


@pytest.fixture(autouse=True)
def two_cores(monkeypatch):
    monkeypatch.setattr(backend, "cores", lambda: 2)


def train(env="Pendulum-v1", algo="ppo", **settings):
    return jaxpg.train(algo, env, quiet=True, **SMALL | settings)


def curve(results, row=0):
    return results.curves[results.curves["run_id"] == results.runs["run_id"][row]].drop(columns="run_id")


@pytest.mark.quick
def test_a_run_in_a_batch_is_the_user_s_own_loop():
    results = train(seeds=2, seed=5, grid={"lr": [1e-3, 1e-2], "env.g": [10, 3]})
    run = results.runs.query("seed == 6 and lr == 1e-2 and `env.g` == 3").iloc[0]
    algo, env = jaxpg.PPO(num_envs=4, num_steps=8, hidden=[8], lr=1e-2), jaxpg.make_env("Pendulum-v1", g=3)
    state, update = jax.jit(algo.init)(env, jax.random.key(6)), jax.jit(algo.update)
    for _ in range(10):
        state, _ = update(env, state)
    obs = np.random.default_rng(0).normal(size=(5, 3))
    assert_allclose(results.policy(run["run_id"])(obs), algo.policy(env, state)(obs), atol=1e-3)
    assert results.runs["eval_return"].nunique() == 8


def test_float_settings_and_seeds_share_one_trace_across_chunks_and_jobs(tmp_path):
    traces = []

    class Counted(jaxpg.PPO):
        def update(self, env, state):
            traces.append(None)
            return super().update(env, state)

    train(algo=Counted, grid={"lr": [1e-3, 1e-2], "env.g": [10, 3]})
    before = len(traces)
    train(algo=Counted, seeds=4, lr=0.5, total_timesteps=640, **{"env.g": 1})
    assert before == 2  # the program, and the fingerprint of a user's code
    assert len(traces) == before + 1


def test_chunks_and_evaluations_change_no_bit(monkeypatch):
    whole = train(evals=1, seeds=3)
    often = train(evals=7, seeds=3)
    monkeypatch.setattr(lane, "_CHUNK_SECONDS", 0)
    pd.testing.assert_frame_equal(train(evals=1, seeds=3).curves, whole.curves, check_exact=True)
    assert often.runs["eval_return"].tolist() == whole.runs["eval_return"].tolist()


def test_a_run_s_place_in_its_tile_changes_no_bit():
    first, second = (train(seed=seed, seeds=8 - seed, tile_width=5).curves for seed in (0, 3))
    pd.testing.assert_frame_equal(first[30:].reset_index(drop=True), second, check_exact=True)


def test_budgets_round_up_and_evaluations_fire_though_steps_jump_over_them():
    results = train(total_timesteps=321, evals=3)
    assert results.curves["step"].tolist() == [96, 224, 352]
    assert results.runs["steps_done"].item() == results.timing.steps == 352
    assert train(total_timesteps=40, evals=50).curves["step"].tolist() == [32, 64]


def test_noise_differs_across_updates_seeds_and_lanes():
    results = train("toys:Echo", lr=0, seeds=2, **{"env.box": True, "env.max_steps_in_episode": 8})
    assert results.curves["train_return"].nunique() == 20


def test_a_diverged_run_is_recorded_and_leaves_its_neighbours_alone():
    mixed, clean = train(seeds=2, grid={"lr": [1e-3, 1e38]}, seed=0), train(seeds=4)
    assert mixed.runs["status"].tolist() == ["finished"] * 2 + ["diverged"] * 2
    assert mixed.runs["eval_return"][:2].tolist() == clean.runs["eval_return"][:2].tolist()
    assert mixed.runs["eval_return"][2:].isna().all()
    assert mixed.scores["diverged"].tolist() == [0, 2]


def test_divergence_within_a_tile_is_dated_to_its_update():
    results = train("toys:Poisoned", grid={"env.reward": [20, 500, 50, 500.5]}, **{"env.max_steps_in_episode": 100})
    assert results.runs["steps_done"].tolist() == [64, 320, 192, 320]
    assert results.runs["status"].tolist() == ["diverged", "finished"] * 2
    assert [len(curve(results, row)) for row in range(4)] == [2, 10, 6, 10]


def test_tally_weights_returns_by_episodes_and_skips_missing_values():
    tally = Tally.empty(4)
    for episodes, train_return, x in [(0, np.nan, -4), (1, 10, -2), (3, 2, -6)]:
        tally = tally.add({"episodes": episodes, "loss": x, "train_return": train_return, "x_max": x})
    assert_allclose(tally.read(), [4, -4, 4, -2])


@pytest.mark.parametrize(("seeds", "num_envs", "width"), [(1, 4, 1), (3, 4, 2), (64, 4, 8), (17, 4, 5), (16, 64, 1)])
def test_tiles_keep_both_cores_busy(seeds, num_envs, width):
    runs = grid_runs("ppo", "CartPole-v1", seeds=[seeds], num_envs=[num_envs], preset=[None])
    if jax.default_backend() == "cpu":
        assert plan.Plan(runs).shapes[runs[0].config.program_key].width == width
    assert [
        run for tile in plan.Plan(runs).cut(runs, {runs[0].config.id: width}, lambda run: 0) for run in tile.runs
    ] == runs


def test_on_an_accelerator_the_survivors_of_a_wide_tile_get_a_narrow_one(monkeypatch):
    monkeypatch.setattr(backend, "cores", lambda: 1)
    runs = grid_runs("ppo", "CartPole-v1", seeds=[512])
    with untuned():
        planned = plan.Plan(runs)
        planned.lanes = planned.lanes[:1]
        cuts = [planned.cut(runs[:n], {runs[0].config.id: 512}, lambda run: 0) for n in (512, 172, 60, 8)]
    assert [[tile.width for tile in tiles] for tiles in cuts] == [[512], [512], [128], [8]]


def test_one_program_for_each_shape():
    grid = {"lr": [1e-3, 1e-2, 1e-3], "num_envs": [16, 64], "env.gravity": [1, 2], "seeds": [3]}
    assert [len(group) for group in plan.group(grid_runs("ppo", "CartPole-v1", **grid))] == [12, 12]


def test_the_compile_cache_is_private_or_unused(tmp_path, monkeypatch):
    monkeypatch.setattr(backend.platformdirs, "user_cache_path", lambda name: tmp_path / name)
    folder = backend.private_cache()
    assert {os.stat(path).st_mode & 0o777 for path in (folder, folder.parent)} == {0o700}
    folder.parent.chmod(0o777)
    assert backend.private_cache() is None


def test_an_algorithm_object_takes_no_preset_and_given_settings_win():
    def settings(algo, **grid):
        return grid_runs(algo, "Pendulum-v1", **grid)[0].config.settings

    assert settings("ppo")["gamma"] != 0.99
    assert settings("ppo", preset=["none"])["gamma"] == settings(jaxpg.PPO())["gamma"] == 0.99
    assert settings("ppo", GAMMA=[0.5]) == settings("ppo") | {"gamma": 0.5}
    assert settings(jaxpg.PPO(lr=jnp.float32(0.5)), gamma=[0.25]).items() >= {"lr": 0.5, "gamma": 0.25}.items()


def test_the_critic_follows_a_given_lr_instead_of_the_preset():
    def rates(**grid):
        algo = grid_runs("ppo", "Pendulum-v1", **grid)[0].config.algo
        return algo.lr, algo.critic_lr

    assert rates() == (0.004, 0.0054)
    assert rates(LR=[0.1]) == (0.1, None)
    assert rates(critic_lr=[0.2]) == (0.004, 0.2)
    assert rates(lr=[0.1], critic_lr=[0.2]) == (0.1, 0.2)


def test_a_subclass_starts_from_its_parents_preset_and_keeps_what_it_declares():
    class Same(jaxpg.TD3):
        pass

    class Slow(Same):
        lr = 1e-5

    td3, same, slow = (grid_runs(algo, "Pendulum-v1")[0].config.algo.settings for algo in ("td3", Same, Slow))
    assert same == td3 != grid_runs("ddpg", "Pendulum-v1")[0].config.algo.settings
    assert slow == td3 | {"lr": 1e-5, "critic_lr": None}


def test_tiles_that_do_not_divide_among_the_cores_take_turns(monkeypatch):
    monkeypatch.setattr(backend, "cores", lambda: 2)
    runs = grid_runs("ppo", "CartPole-v1", seeds=[8])
    if jax.default_backend() == "cpu":
        assert [plan.Plan(runs).lanes_for(tiles) for tiles in range(1, 9)] == [1, 2, 3, 2, 3, 2, 3, 2]
        assert plan.Plan(runs, workers=2).lanes_for(3) == 2


def test_the_pace_of_the_warm_up_is_not_taken_for_that_of_learning(monkeypatch):
    chunks, advance = [], Trainer.advance
    monkeypatch.setattr(Trainer, "advance", lambda self, n, new: chunks.append(n) or advance(self, n, new))
    monkeypatch.setattr(lane, "_CHUNK_SECONDS", 1e6)
    train(algo="ddpg", num_steps=1, learning_starts=40, batch_size=4, buffer_size=64, evals=1)
    assert chunks == [1, 8, 1, 70]  # the tenth update, which brings step 40, is the first to learn


def test_an_interrupt_with_no_folder_keeps_the_runs_that_had_ended(monkeypatch):
    finish = lane.Lane.train
    monkeypatch.setattr(backend, "cores", lambda: 1)

    def finish_and_interrupt(self, *args):
        finish(self, *args)
        os.kill(os.getpid(), signal.SIGINT)
        self._stop.wait(60)

    monkeypatch.setattr(lane.Lane, "train", finish_and_interrupt)
    with pytest.raises(KeyboardInterrupt, match="this exception's `results`") as caught:
        train(seeds=4, tile_width=2)
    results = caught.value.results
    assert results.runs["status"].tolist() == ["finished"] * 2 + ["unfinished"] * 2
    assert results.policy()(np.ones((1, 3))).shape == (1, 1)


def test_a_setting_needs_no_annotation():
    class Own(jaxpg.PPO):
        penalty = jaxpg.setting(1.0, "A weight.")
        limit = jaxpg.setting(None, "An optional bound.")

    assert (Own().penalty, Own().limit, Own(limit="2").limit) == (1.0, None, 2.0)
    assert jax.tree.structure(Own(penalty=0.5)) == jax.tree.structure(Own())


@pytest.mark.parametrize("network", ["mlp", "cnn", "gru"])
def test_no_factorisation_is_batched_where_that_can_hang(monkeypatch, network):
    monkeypatch.setattr(tuning, "_CPU", dataclasses.replace(tuning._CPU, lapack_blocks=True))
    algo, env = jaxpg.PPO(network=network, hidden=[8]), jaxpg.make_env("Catch-bsuite")
    start = jax.jit(jax.vmap(lambda key: algo.init(env, key)))
    text = start.lower(jax.random.split(jax.random.key(0), 3)).as_text()
    if jax.default_backend() == "cpu":
        assert set(re.findall(r'geqrf.*num_batch_dims = "(\d)"', text)) == {"0"}
