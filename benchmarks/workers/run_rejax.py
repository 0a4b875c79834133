"""Rejax with evaluation removed.

The `split` variant divides its runs over one device a core, with `pmap`. The `repaired` variant samples replay by
uniform indices, where Rejax as shipped takes time in proportion to the buffer's capacity.
"""

import os
import time

import jax
from serve import JOB, serve

SPLIT = "split" in JOB["variant"]
if SPLIT:
    jax.config.update("jax_num_cpu_devices", len(os.sched_getaffinity(0)))

import rejax  # noqa: E402  (importing gymnax starts the back end)
from rejax_algos import create  # noqa: E402


def sample_uniformly(buffer, num, key):
    index = jax.random.randint(key, (num,), 0, buffer.num_entries)
    return jax.tree.map(lambda column: column[index], buffer.data)


if "repaired" in JOB["variant"]:
    rejax.buffers.ReplayBuffer.sample = sample_uniformly
algo = create(JOB["algo"], JOB["env"], JOB["steps"], JOB["settings"])


def train(key):
    state, _ = algo.train(key)
    return state.actor_ts.params, state.critic_ts.params, state.global_step


keys = jax.random.split(jax.random.PRNGKey(0), JOB["runs"])
if SPLIT:
    program, keys = jax.pmap(jax.vmap(train)), keys.reshape(jax.local_device_count(), -1, 2)
else:
    program, keys = (jax.jit(jax.vmap(train)), keys) if JOB["runs"] > 1 else (jax.jit(train), keys[0])
began = time.perf_counter()
compiled = program.lower(keys).compile()
compile_seconds = time.perf_counter() - began


def work():
    steps = jax.block_until_ready(compiled(keys))[-1]
    assert (jax.device_get(steps) == JOB["steps"]).all()


work()
serve(compile_seconds, work)
