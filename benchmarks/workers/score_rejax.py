"""Rejax's PPO with its own tuned settings on eight seeds, and one closing evaluation of 128 episodes.

The first line of output ends the timed part. Rejax samples its actions there, so a second line has the greedy score.
"""

import sys

import jax
import jax.numpy as jnp
import rejax
from rejax.evaluate import evaluate

NAMES = "total_timesteps num_envs num_steps num_epochs num_minibatches learning_rate gamma ent_coef max_grad_norm"
TUNED = {
    "CartPole-v1": ((100_000, 5, 100, 5, 5, 7.5e-4, 0.99, 0.01, 0.5), "tanh", False),
    "Acrobot-v1": ((100_000, 5, 100, 5, 5, 7.5e-4, 0.99, 0.01, 0.5), "tanh", True),
    "Pendulum-v1": ((150_000, 100, 100, 10, 10, 1e-3, 0.995, 0.0, 10.0), "swish", True),
    "Breakout-MinAtar": ((1_000_000, 32, 32, 4, 4, 2.57e-4, 0.995, 0.01, 1.0), "tanh", False),
}
values, activation, normalize = TUNED[sys.argv[1]]
algo = rejax.PPO.create(
    env=sys.argv[1],
    agent_kwargs={"activation": activation},
    normalize_observations=normalize,
    eval_freq=values[0],
    skip_initial_evaluation=True,
    **dict(zip(NAMES.split(), values, strict=True)),
)
keys = jax.random.split(jax.random.PRNGKey(0), 8)


@jax.jit
@jax.vmap
def train(key):
    state, (_, returns) = algo.train(key)
    return state.actor_ts.params, state.obs_rms_state, returns.mean()


def greedy(params, moments, key):
    def act(obs, _):
        obs = algo.normalize_obs(moments, obs) if normalize else obs
        return algo.actor.apply(params, obs[None], method="_action_dist").mode().squeeze()

    return evaluate(act, key, algo.env, algo.env_params, 128, algo.env_params.max_steps_in_episode)[1].mean()


params, moments, sampled = train(keys)
print(jnp.median(sampled), flush=True)
print(jnp.median(jax.vmap(greedy)(params, moments, keys)))
