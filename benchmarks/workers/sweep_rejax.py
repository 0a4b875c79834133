"""A whole sweep in Rejax: every configuration on every seed, each with one closing evaluation.

`vmapped` compiles one program for all of them. `each` compiles one for each configuration, in one process.
"""

import json
import sys
import time

import jax
import jax.numpy as jnp
from rejax.evaluate import evaluate
from rejax_algos import create

JOB = json.loads(sys.argv[1])
KEYS = jax.random.split(jax.random.PRNGKey(0), JOB["seeds"])


def returns(floats):
    algo = create("ppo", JOB["env"], JOB["steps"], JOB["settings"])
    algo = algo.replace(**{"learning_rate" if name == "lr" else name: x for name, x in floats.items()})

    def run(key):
        state, _ = algo.train(key)
        limit = algo.env_params.max_steps_in_episode
        return evaluate(algo.make_act(state), key, algo.env, algo.env_params, JOB["episodes"], limit)[1].mean()

    return jax.vmap(run)(KEYS)


began = time.perf_counter()
if JOB["variant"] == "vmapped":
    stacked = {name: jnp.array([floats[name] for floats in JOB["floats"]]) for name in JOB["floats"][0]}
    scores = jax.jit(jax.vmap(returns))(stacked).mean(1).tolist()
else:
    scores = [jax.jit(lambda floats=floats: returns(floats))().mean().item() for floats in JOB["floats"]]
print(json.dumps({"seconds": time.perf_counter() - began, "best": max(scores)}))
