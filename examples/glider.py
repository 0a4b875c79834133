"""An environment of your own with box actions: jaxpg train ddpg glider:Glider total_timesteps=20000"""

import jax
import jax.numpy as jnp
from flax import struct
from gymnax.environments import environment, spaces


@struct.dataclass
class State(environment.EnvState):
    position: jax.Array


@struct.dataclass
class Params(environment.EnvParams):
    max_steps_in_episode: int = 20
    top_speed: float = 0.25


class Glider(environment.Environment):
    """Steer from a random point of a square to its middle. Each step costs the distance along both axes."""

    @property
    def default_params(self):
        return Params()

    def action_space(self, params):
        return spaces.Box(-params.top_speed, params.top_speed, (2,))

    def observation_space(self, params):
        return spaces.Box(-jnp.inf, jnp.inf, (2,))

    def reset_env(self, key, params):
        position = jax.random.uniform(key, (2,), minval=-1, maxval=1)
        return position, State(time=0, position=position)

    def step_env(self, key, state, action, params):
        position = state.position + action
        return position, State(time=state.time + 1, position=position), -jnp.abs(position).sum(), False, {}
