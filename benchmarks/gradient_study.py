"""The variance and bias of each algorithm's gradient estimate, on one fixed CartPole policy.

The estimates are the algorithms' own. With the actor's learning rate at 0, each critic is first trained on the policy,
and each gradient is then read out of Adam's first moment. Adam ignores a gradient's length, so estimates are compared
by direction, against the mean of a separate sample of Monte-Carlo gradients.
"""

import argparse

import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
import optax
from harness import table
from jax.flatten_util import ravel_pytree

import jaxpg

SHARED = {"num_envs": 32, "num_steps": 64, "normalize_obs": False, "ent_coef": 0, "max_grad_norm": None}
FROZEN = SHARED | {"lr": 0, "critic_lr": 3e-3}
ESTIMATORS = {
    "REINFORCE": jaxpg.Reinforce(baseline=None, **FROZEN),
    "REINFORCE\nwith a baseline": jaxpg.Reinforce(**FROZEN),
    "Q actor-critic": jaxpg.QActorCritic(**FROZEN),
    "A2C": jaxpg.A2C(**FROZEN),
    "A2C\ngae_lambda=0": jaxpg.A2C(gae_lambda=0, **FROZEN),
}
CRITIC_UPDATES = 1500
ENV = jaxpg.make_env("CartPole-v1")


def advance(algo, state, updates):
    return jax.lax.scan(lambda state, _: algo.update(ENV, state), state, length=updates)


def gradients(algo, params, seed, updates):
    """[estimate, parameter], and the environment steps that one estimate takes."""

    def estimate(state, _):
        blank = state.actor._replace(opt_state=optax.tree.zeros_like(state.actor.opt_state))
        state, _ = algo.replace(critic_lr=0).update(ENV, state._replace(actor=blank))
        return state, (ravel_pytree(state.actor.opt_state.mu)[0], state.actor.opt_state.count == 1)

    @jax.jit
    def measure():
        state = algo.init(ENV, jax.random.key(seed))
        state = state._replace(actor=state.actor._replace(params=params))
        annealed = algo.replace(anneal_lr=True, total_timesteps=CRITIC_UPDATES * algo.steps_per_update)
        return jax.lax.scan(estimate, advance(annealed, state, CRITIC_UPDATES)[0], length=updates)[1]

    estimates, made = jax.device_get(measure())
    return estimates[made], updates * algo.steps_per_update / made.sum()


def variance_and_bias(estimates, steps, reference):
    """Variance over the squared mean for 1,000 steps of data, and the angle from the reference in degrees.

    Squared lengths are products of the means of two halves, which noise does not inflate.
    """

    def mean_and_square(sample):
        first, second = (half.mean(0, dtype=float) for half in np.array_split(sample, 2))
        return (first + second) / 2, first @ second

    (mean, square), (true, true_square) = mean_and_square(estimates), mean_and_square(reference)
    cosine = min(1, mean @ true / np.sqrt(square * true_square))
    return estimates.var(0, dtype=float).sum() / square * steps / 1000, np.degrees(np.arccos(cosine))


def draw(measured, path):
    figure, axes = plt.subplots(1, 2, figsize=(9, 3), sharey=True, layout="constrained")
    titles = "Variance over squared mean, for 1,000 steps", "Bias: degrees from the true direction"
    for axis, title, values in zip(axes, titles, np.transpose(list(measured.values())), strict=True):
        axis.bar_label(axis.barh(list(measured), values), fmt="%.2f", padding=3)
        axis.set_title(title, fontsize=10)
        axis.margins(x=0.15)
        axis.spines[["top", "right"]].set_visible(False)
    axes[0].invert_yaxis()
    figure.savefig(path, dpi=100)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--updates", type=int, default=8000, help="rollouts of 2,048 steps for each estimator")
    parser.add_argument("--figure", help="where to draw the result")
    args = parser.parse_args()
    teacher = jaxpg.A2C(lr=1e-3, **SHARED)
    params = jax.jit(lambda: advance(teacher, teacher.init(ENV, jax.random.key(0)), 15)[0].actor.params)()
    still = teacher.replace(lr=0)
    state = still.init(ENV, jax.random.key(1))
    metrics = advance(still, state._replace(actor=state.actor._replace(params=params)), 100)[1]
    print(f"The policy's return is {jnp.average(metrics['train_return'], weights=metrics['episodes']):.0f}.")

    reference, _ = gradients(jaxpg.Reinforce(**FROZEN), params, 100, 2 * args.updates)
    measured = {
        name: variance_and_bias(*gradients(algo, params, seed, args.updates), reference)
        for seed, (name, algo) in enumerate(ESTIMATORS.items())
    }
    rows = [[name.replace("\n", " "), f"{variance:.2f}", f"{bias:.1f}"] for name, (variance, bias) in measured.items()]
    print(table(["Estimator", "Variance", "Bias, degrees"], rows))
    if args.figure:
        draw(measured, args.figure)


if __name__ == "__main__":
    main()
