import time

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from numpy.testing import assert_allclose

from jaxpg.algorithms.learner import Learner
from jaxpg.envs import vector
from jaxpg.envs.spaces import Discrete
from jaxpg.results.parts import Outcome, Part
from jaxpg.results.store import Memory
from jaxpg.results.tables import Results
from jaxpg.sweeps.search import Search
from jaxpg.sweeps.spec import grid_spec
from jaxpg.sweeps.trials import runs_of

KEY = jax.random.key(0)
RAW = {"normalize_obs": False, "normalize_reward": False}
SMALL = {"num_envs": 4, "num_steps": 8, "hidden": [8], "total_timesteps": 320, "eval_episodes": 4, "preset": None}
LEARNING_RATES = {"distribution": "log_uniform_values", "min": 1e-4, "max": 1e-1}


def grid_runs(algo, env, **grid):
    return runs_of(Search(grid_spec(algo, env, list(grid.items()))).batches[0])


def small_spec(parameters=None, **keys):
    """A sweep of tiny PPO runs, with ten updates and ten evaluations. All of them share one compiled program."""
    fixed = {"algo": "ppo", "env": "Pendulum-v1", "tile_width": 2} | SMALL
    swept = {"lr": LEARNING_RATES} if parameters is None else parameters
    return keys | {"parameters": {name: {"value": value} for name, value in fixed.items()} | swept}


def wait_until(condition, *processes, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert all(process.poll() is None for process in processes), [process.communicate() for process in processes]
        assert time.monotonic() < deadline
        time.sleep(0.02)


def checkpoints(folder):
    return set(folder.glob("checkpoints/[!.]*"))


def assert_same_results(a, b):
    runs = (results.runs.drop(columns=["checkpoint_seconds", "worker"]) for results in (a, b))
    pd.testing.assert_frame_equal(*runs, check_exact=True)
    pd.testing.assert_frame_equal(a.curves, b.curves, check_exact=True)


def run(algo, env, updates, key=KEY):
    """The last state, and every update's metrics."""

    def loop(algo, env, key):
        return jax.lax.scan(lambda state, _: algo.update(env, state), algo.init(env, key), length=updates)

    return jax.jit(loop)(algo, env, key)


def roll(env, steps, num_envs=1, action=0):
    shape = (steps, num_envs) if isinstance(env.actions, Discrete) else (steps, num_envs, env.actions.size)
    actions = jnp.full(shape, action, int if isinstance(env.actions, Discrete) else float)
    return jax.jit(
        lambda env: vector.rollout(env, vector.start(env, KEY, num_envs), lambda o, m, a: (a, m, None), actions, KEY)
    )(env)


def linear(learner, slopes, intercept):
    """A network with no hidden layer and one output, set by hand."""

    def set_output(params):
        layer = {"kernel": jnp.array([slopes], float), "bias": jnp.full(1, float(intercept))}
        return {"params": params["params"] | {"output": layer}}

    several = isinstance(learner.params, list)
    return Learner.of([set_output(one) for one in learner.params] if several else set_output(learner.params))


def assert_close(first, second):
    """Two pairs of a state and metrics agree up to rounding."""
    leaves = (jax.tree.leaves_with_path((state._replace(key=None), metrics)) for state, metrics in (first, second))
    for (path, a), (_, b) in zip(*leaves, strict=True):
        assert_allclose(a, b, atol=3e-4, rtol=3e-3, err_msg=jax.tree_util.keystr(path))


def made_up(returns, start=0):
    """Results in which each (env, lr) has these returns for its seeds, and every curve has this `start`."""
    configs, outcomes = {}, []
    for id, ((env, lr), values) in enumerate(returns.items()):
        seeds = {"seeds": list(range(len(values))), "test_seeds": [], "tile_width": 1, "actions": {"discrete": 2}}
        configs[str(id)] = {"settings": {"algo": "ppo", "env": env, "lr": lr}, "options": {}, "steps": 2} | seeds
        for seed, value in enumerate(values):
            curve = {name: np.array([start, value]) for name in ("eval_return", "train_return", "seconds")}
            status, policy = ("diverged", None) if np.isnan(value) else ("finished", ({}, {}))
            outcomes.append(Outcome(f"{id}-{seed}", status, 2, curve | {"step": np.array([1, 2])}, policy))
    store = Memory({"configs": configs, "search": {"metric": {}, "complete": True}})
    store.add(Part.of(outcomes, {"worker": "here", "device": "none", "matmul_precision": "default", "versions": {}}))
    return Results(store)
