"""Saved policies: scoring, drawing and export."""

import jax
import numpy as np
import pytest
from helpers import SMALL
from PIL import Image

import jaxpg

RNG = np.random.default_rng(0)
CASES = {
    "box": ("ppo", "toys:Match", {"env.box": True}, lambda n: [RNG.normal(3, 2, (n, 1))]),
    "squashed": ("sac", "Pendulum-v1", {"learning_starts": 0}, lambda n: [RNG.normal(size=(n, 3))]),
    "dictionary": ("ppo", "toys:Structured", {}, lambda n: [RNG.integers(6, size=n), RNG.normal(size=(n, 2))]),
    "cnn": ("a2c", "Catch-bsuite", {"network": "cnn"}, lambda n: [RNG.normal(size=(n, 10, 5))]),
    "gru": ("a2c", "Pendulum-v1", {"network": "gru"}, lambda n: [RNG.normal(size=(n, 3))]),
}


def train(algo="ppo", env="Pendulum-v1", **settings):
    return jaxpg.train(algo, env, quiet=True, **SMALL | settings)


def check_export(case, path, load):
    algo, env, settings, sample = CASES[case]
    policy = train(algo, env, lr=0.02, **settings).policy()
    policy.export(path)
    act = load()
    for n in (1, 3, 1000):
        obs = [x.astype(np.float32 if x.dtype == float else np.int32) for x in sample(n)]
        memory, done = RNG.normal(size=policy.initial_state(n).shape).astype(np.float32), RNG.random(n) < 0.5
        expected = policy.step(memory, tuple(obs), done)
        got = act(memory, *obs, done) if policy.recurrent else (memory, act(*obs))
        for a, b in zip(got, expected, strict=True):
            np.testing.assert_allclose(a, b, rtol=1e-4, atol=1e-4)
    assert len(np.unique(got[1])) > 1


@pytest.mark.parametrize("case", CASES)
def test_a_jax_export_gives_the_same_actions_for_any_batch_size(tmp_path, case):
    check_export(case, tmp_path / "p.jax", lambda: jax.export.deserialize((tmp_path / "p.jax").read_bytes()).call)


@pytest.mark.quick
@pytest.mark.parametrize("case", CASES)
def test_onnxruntime_gives_the_same_actions_for_any_batch_size(tmp_path, case):
    pytest.importorskip("jax2onnx", reason="needs the onnx extra, which .ci/run installs for the quick tests")
    import onnxruntime

    def load():
        runtime = onnxruntime.InferenceSession(tmp_path / "p.onnx")

        def act(*inputs):
            named = {x.name: y for x, y in zip(runtime.get_inputs(), inputs, strict=True)}
            return (
                runtime.run(["next_memory", "action"], named) if "done" in named else runtime.run(["action"], named)[0]
            )

        return act

    check_export(case, tmp_path / "p.onnx", load)


def test_eval_scores_a_policy_under_other_parameters_and_imports_only_what_it_is_told_to(tmp_path, cli):
    train(env="toys:Constant", out=tmp_path / "a", grid={"env.reward": [2, 3]}, **{"env.max_steps_in_episode": 4})
    assert "add env=toys:Constant" in cli("eval", "a", "env.reward=3")[2]
    assert "returns 12 over 128 episodes" in cli("eval", "a", "env=toys:Constant", "env.reward=3")[1]
    assert "returns 20 over" in cli("eval", "a", "env=toys:Constant", "env.reward=2", "env.max_steps_in_episode=10")[1]
    assert "no longer fits" in cli("eval", "a", "env=toys:Constant", "env.reward=2", "env.box=true")[2]
    assert "cannot be drawn" in cli("eval", "a", "env=toys:Constant", "env.reward=2", "--gif", "a.gif")[2]
    assert "Choose one, as in env.reward=2" in cli("export", "a")[2]
    assert "It takes: obs float32[batch, 1]" in cli("export", "a", "env.reward=3")[1]
    assert (tmp_path / "a" / "policy.jax").exists()


def test_a_policy_keeps_its_own_action_bounds_in_a_changed_environment():
    results = train(env="toys:Match", total_timesteps=20_000, **{"env.box": True})
    assert results.evaluate().mean() > 0.8
    assert results.evaluate(**{"env.action_scale": 2}).mean() < -3  # it would adapt if it were stretched


@pytest.mark.parametrize(("env", "frames"), [("Pendulum-v1", 6), ("toys:Drawn", 5), ("Breakout-MinAtar", 3)])
def test_a_gif_has_a_frame_for_each_step(tmp_path, capfd, env, frames):
    changes = {"env": env, "env.max_steps_in_episode": frames}
    train(env=env).evaluate(episodes=1, gif=tmp_path / "a.gif", **changes)
    assert Image.open(tmp_path / "a.gif").n_frames == frames
    assert "ALSA" not in capfd.readouterr().err


def test_an_environment_object_is_never_rebuilt_from_its_class(tmp_path):
    import toys

    env = toys.Echo(box=True)
    results = train(env=env, out=tmp_path)
    assert results.evaluate().mean() == pytest.approx(results.runs["eval_return"].item())
    assert jaxpg.load(tmp_path).evaluate(env=env).mean() == pytest.approx(results.runs["eval_return"].item())
    with pytest.raises(jaxpg.JaxpgError, match="trained on an object of toys:Echo"):
        jaxpg.load(tmp_path).evaluate()
    with pytest.raises(jaxpg.JaxpgError, match="trained on an object of toys:Echo"):
        results.evaluate(env=toys.Echo)
    longer = jaxpg.make_env(env, max_steps_in_episode=10)
    assert results.evaluate(env=longer).mean() == pytest.approx(2 * results.runs["eval_return"].item())
    with pytest.raises(jaxpg.JaxpgError, match="names no env"):
        jaxpg.sweep(tmp_path / "winner.yaml")
    with pytest.raises(jaxpg.JaxpgError, match="objects differ, yet have one name"):
        train(env=[env, toys.Echo(box=False)])
