"""The step rate of jaxpg's adapter, with its fresh resets, against each suite's own training wrappers.

Both sides take the same random actions and keep each step's observation and reward. Exits 1 below 90%.
"""

import statistics
import sys
import time

import jax
import jax.numpy as jnp
from harness import table

import jaxpg
from jaxpg.envs import vector
from jaxpg.envs.source import build

CASES = [
    ("brax/hopper", {}, 128, 100),
    ("brax/hopper", {"backend": "spring"}, 512, 200),
    ("playground/CartpoleBalance", {}, 256, 1000),
]
"""The environment, its settings, how many of it, and the steps in one timing."""
ROLLOUT, ROUNDS = 20, 7


def ours(env, num_envs):
    def rollout(envs, actions):
        envs, steps, _ = vector.rollout(env, envs, lambda obs, memory, a: (a, memory, None), actions, jax.random.key(1))
        return envs, (steps.obs, steps.next_obs, steps.reward, steps.done)

    return jax.jit(vector.start, static_argnums=2)(env, jax.random.key(0), num_envs), jax.jit(rollout)


def theirs(env, num_envs):
    if env.name.startswith("brax/"):
        from brax.envs.wrappers.training import wrap
    else:
        from mujoco_playground._src.wrapper import wrap_for_brax_training as wrap
    wrapped = wrap(build(env.source), env.time_limit)

    def step(state, action):
        state = wrapped.step(state, action)
        return state, (state.obs, state.reward, state.done)

    start = jax.jit(wrapped.reset)(jax.random.split(jax.random.PRNGKey(0), num_envs))
    return jax.tree.map(lambda x: x.astype(x.dtype), start), jax.jit(lambda *both: jax.lax.scan(step, *both))


def measure(env, num_envs, steps):
    """Each side's steps a second in each round, and our episodes' mean length."""
    shape = steps // ROLLOUT, ROLLOUT, num_envs, env.actions.size
    actions = list(jax.random.uniform(jax.random.key(2), shape, minval=-1))
    sides, rates, ends = [list(side(env, num_envs)) for side in (ours, theirs)], ([], []), []
    for turn in range(ROUNDS + 1):
        for i in (0, 1) if turn % 2 else (1, 0):
            began = time.perf_counter()
            for chunk in actions:
                sides[i][0], kept = jax.block_until_ready(sides[i][1](sides[i][0], chunk))
                ends += [kept[-1]] * (i == 0)
            rates[i].append(steps * num_envs / (time.perf_counter() - began))
    return rates[0][1:], rates[1][1:], 1 / jnp.array(ends).mean()


def main():
    rows, worst = [], 1.0
    for name, settings, num_envs, steps in CASES:
        own, peer, length = measure(jaxpg.make_env(name, **settings), num_envs, steps)
        ratios = [a / b for a, b in zip(own, peer, strict=True)]
        worst = min(worst, statistics.median(ratios))
        label = " ".join([name, *(f"env.{key}={value}" for key, value in settings.items())])
        rates = " / ".join(f"{statistics.median(side) / 1e3:,.1f}k" for side in (own, peer))
        spread = f"{statistics.median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})"
        rows.append([label, num_envs, f"{length:,.0f}", rates, spread])
    print(table(["Environment", "Number", "Episode length", "Steps/s, ours / theirs", "Ratio (range)"], rows))
    sys.exit(worst < 0.9)


if __name__ == "__main__":
    main()
