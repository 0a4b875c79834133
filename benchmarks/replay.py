"""Time for a vmapped TD3 update as the buffer grows a hundredfold. Exits 1 if it grows by more than half."""

import sys
import time

import jax
from harness import table

import jaxpg

RUNS, UPDATES = 4, 500


def microseconds(capacity):
    algo, env = jaxpg.TD3(buffer_size=capacity, learning_starts=0), jaxpg.make_env("Pendulum-v1")

    def full(key):
        state = algo.init(env, key)
        buffer = state.extra.buffer
        return state._replace(extra=state.extra._replace(buffer=buffer._replace(size=buffer.size + capacity)))

    def advance(state):
        return jax.lax.fori_loop(0, UPDATES, lambda _, state: algo.update(env, state)[0], state)

    state = jax.jit(jax.vmap(full))(jax.random.split(jax.random.key(0), RUNS))
    chunk, timings = jax.jit(jax.vmap(advance), donate_argnums=0), []
    for _ in range(4):
        began = time.perf_counter()
        state = jax.block_until_ready(chunk(state))
        timings.append(time.perf_counter() - began)
    return min(timings) / (RUNS * UPDATES) * 1e6


if __name__ == "__main__":
    measured = {capacity: microseconds(capacity) for capacity in (10_000, 100_000, 1_000_000)}
    print(table(["Capacity", "Microseconds an update"], [[f"{n:,}", f"{t:.0f}"] for n, t in measured.items()]))
    sys.exit(max(measured.values()) > 1.5 * min(measured.values()))
