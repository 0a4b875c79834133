"""A gymnax environment of your own: jaxpg train ppo corridor:Corridor env.length=12"""

import jax
import jax.numpy as jnp
from flax import struct
from gymnax.environments import environment, spaces


@struct.dataclass
class State(environment.EnvState):
    position: jax.Array


@struct.dataclass
class Params(environment.EnvParams):
    max_steps_in_episode: int = 100
    step_cost: float = 0.01


class Corridor(environment.Environment):
    """Walk left or right from the left end. The right end pays 1."""

    def __init__(self, length=8):
        self.length = length

    @property
    def default_params(self):
        return Params()

    def action_space(self, params):
        return spaces.Discrete(2)

    def observation_space(self, params):
        return spaces.Discrete(self.length + 1)

    def reset_env(self, key, params):
        state = State(time=0, position=jnp.array(0))
        return state.position, state

    def step_env(self, key, state, action, params):
        position = jnp.clip(state.position + 2 * action - 1, 0, self.length)
        arrived = position == self.length
        return position, State(time=state.time + 1, position=position), arrived - params.step_cost, arrived, {}
