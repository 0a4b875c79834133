"""Tiny gymnax environments with known values and best policies."""

import jax
import jax.numpy as jnp
from flax import struct
from gymnax.environments import environment, spaces


@struct.dataclass
class ToyState:
    time: int
    x: jax.Array


@struct.dataclass
class ToyParams:
    max_steps_in_episode: int = 5
    reward: float = 1.0
    obs_scale: float = 1.0
    action_scale: float = 1


class Constant(environment.Environment):
    """Always the same reward and observation, and only the time limit ends an episode."""

    def __init__(self, box=False):
        self.box = box

    @property
    def default_params(self):
        return ToyParams()

    def action_space(self, params):
        return spaces.Box(-2.0, 2.0, (1,)) if self.box else spaces.Discrete(2)

    def observation_space(self, params):
        return spaces.Box(-jnp.inf, jnp.inf, (1,))

    def observe_state(self, state, params):
        return jnp.ones(1)

    def transition(self, state, action, params):
        return params.reward, False

    def reset_env(self, key, params):
        state = ToyState(0, jax.random.uniform(key, minval=-1, maxval=1))
        return self.observe_state(state, params), state

    def step_env(self, key, state, action, params):
        reward, terminated = self.transition(state, action, params)
        state = state.replace(time=state.time + 1)
        return self.observe_state(state, params), state, reward, terminated, {}


class Clock(Constant):
    """Observes the time."""

    def observe_state(self, state, params):
        return jnp.full(1, state.time, float)


class Echo(Constant):
    """Pays the action that it received."""

    def transition(self, state, action, params):
        return jnp.sum(action), False


class Match(Constant):
    """One step: observe x in [-1, 1] and answer with its sign, or in a box with (0.3 + 0.2 x, 150 - 25 x).

    The best return is `reward`. The box's bounds differ in each dimension and exclude zero.
    """

    def action_space(self, params):
        low, high = jnp.array([0.0, 100.0]), jnp.array([1.0, 200.0])
        return (
            spaces.Box(low * params.action_scale, high * params.action_scale, (2,)) if self.box else spaces.Discrete(2)
        )

    def observe_state(self, state, params):
        return (state.x[None] + 3) * params.obs_scale

    def transition(self, state, action, params):
        if not self.box:
            return params.reward * (action == (state.x > 0)), True
        miss = (action / params.action_scale - jnp.array([0.3 + 0.2 * state.x, 150 - 25 * state.x])) / jnp.array(
            [1, 100]
        )
        return params.reward * (1 - 10 * jnp.sum(miss**2)), True


class Delayed(Constant):
    """Two steps. Going right first costs 0.5 at once and pays 2 a step later, so the best return is 1.5."""

    def observe_state(self, state, params):
        return jnp.array([state.time, state.time * state.x], float)

    def step_env(self, key, state, action, params):
        right = jnp.clip(action[0], 0, 1) if self.box else action.astype(float)
        reward = jnp.where(state.time == 0, -0.5 * right, 2 * state.x)
        state = ToyState(state.time + 1, right)
        return self.observe_state(state, params), state, reward, state.time == 2, {}


class Lottery(Constant):
    """Half of the episodes last 1 step and half last 5, so the mean return is 3."""

    def transition(self, state, action, params):
        return 1.0, state.x > 0


class Poisoned(Constant):
    """Pays NaN from step `reward` of an episode on."""

    def transition(self, state, action, params):
        return jnp.where(state.time >= params.reward, jnp.nan, 1.0), False


class Structured(Constant):
    """A dictionary observation with an index in it."""

    def observation_space(self, params):
        return spaces.Dict({"where": spaces.Box(-1, 1, (2,)), "clock": spaces.Discrete(6)})

    def observe_state(self, state, params):
        return {"where": jnp.full(2, state.x), "clock": jnp.asarray(state.time)}


class Patience(Constant):
    """Going left first pays 1 and ends the episode. Going right pays 3, but only after 40 steps."""

    @property
    def default_params(self):
        return ToyParams(max_steps_in_episode=100)

    def observe_state(self, state, params):
        return jnp.full(1, state.time > 0, float)

    def transition(self, state, action, params):
        left, arrived = (state.time == 0) & (action == 0), state.time == 39
        return left + 3.0 * arrived, left | arrived


class Unbounded(Constant):
    def action_space(self, params):
        return spaces.Box(-jnp.inf, jnp.inf, (1,))


class FiveValues(Constant):
    def step(self, key, state, action, params):
        return self.step_env(key, state, action, params)


class Drawn(Constant):
    def render(self, state, params):
        return jnp.full((8, 8, 3), 40 * state.time)


class Late(Patience):
    """Pays 3 at the 40th step, which ends the episode."""

    def transition(self, state, action, params):
        return 3.0 * (state.time == 39), state.time == 39


class Spot(Constant):
    """One step: a pixel of 255 lies left or right of the image's middle. Say which, and the other if `flip` is 1."""

    def __init__(self, box=False, side=6):
        self.box, self.side = box, side

    def observe_state(self, state, params):
        column = ((state.x + 1) / 2 * self.side).astype(int)
        return {"image": jnp.zeros((self.side, self.side, 2), jnp.uint8).at[2, column, 1].set(255), "flip": flip(state)}

    def transition(self, state, action, params):
        right = (state.x > 0) != flip(state)
        return (1 - (action[0] / 2 - right + 0.5) ** 2 * 4 if self.box else action == right), True


def flip(state):
    return jnp.floor(state.x * 1000) % 2 == 1
