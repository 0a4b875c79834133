"""Advantage actor-critic (Mnih et al. 2016), synchronous."""

from jax import Array

from jaxpg.algorithms.base import Metrics, State
from jaxpg.algorithms.first_order import FirstOrderActorCritic
from jaxpg.envs.protocol import Env
from jaxpg.envs.vector import Rollout


class A2C(FirstOrderActorCritic):
    """One gradient step a rollout, with the score weighted by an advantage.

    grad J = E[A(s, a) grad log pi(a|s)]
    """

    num_envs: int = 32
    num_steps: int = 16
    lr: float = 2e-3

    def learn(self, env: Env, state: State, steps: Rollout, key: Array) -> tuple[State, Metrics]:
        batch, health = self.estimate(state, steps)
        state, losses = self.fit_networks(env, state, batch, self.policy_loss)
        return state, health | losses
