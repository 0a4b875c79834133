"""jaxpg through a user's own loop over `update`: under jit and vmap, or as the variant `parallel`."""

import time

import jax
from serve import JOB, serve

import jaxpg
from jaxpg.algorithms.registry import ALGORITHMS

jaxpg.configure()
algo, env = ALGORITHMS[JOB["algo"]](total_timesteps=JOB["steps"], **JOB["settings"]), jaxpg.make_env(JOB["env"])


def train(key):
    state, metrics = jax.lax.scan(lambda s, _: algo.update(env, s), algo.init(env, key), length=algo.num_updates)
    return state.actor.params, state.critic.params, metrics["train_return"]


keys = jax.random.split(jax.random.key(0), JOB["runs"])
if JOB["variant"] == "parallel":
    program = jaxpg.parallel(train, algo)
else:
    program, keys = (jax.jit(jax.vmap(train)), keys) if JOB["runs"] > 1 else (jax.jit(train), keys[0])
began = time.perf_counter()
compiled = program.lower(keys).compile()
serve(time.perf_counter() - began, lambda: jax.block_until_ready(compiled(keys)))
