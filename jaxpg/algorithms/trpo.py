"""Trust region policy optimisation (Schulman et al. 2015).

maximise E[r A]  subject to  E[KL(pi_old || pi)] <= max_kl,  with r = pi(a|s) / pi_old(a|s)
"""

from typing import Any

import jax.numpy as jnp
from jax import Array
from optax import tree

from jaxpg.algorithms.advantage import AdvantageActorCritic
from jaxpg.algorithms.base import Metrics, State
from jaxpg.algorithms.learner import Learner, fit, mean_gradient
from jaxpg.algorithms.on_policy import Batch, Epochs
from jaxpg.core import blocks
from jaxpg.core.distributions import Distribution
from jaxpg.core.trust_region import conjugate_gradient, fisher_product, line_search
from jaxpg.envs.protocol import Env
from jaxpg.envs.vector import Rollout
from jaxpg.settings import setting


class TRPO(Epochs, AdvantageActorCritic):
    """One natural-gradient step a rollout, inside a KL trust region."""

    num_envs: int = 32
    lr: float = setting(1e-3, "The critic's learning rate, unless critic_lr is set. The actor has none.", at_least=0)
    max_kl: float = setting(0.01, "The trust region: the largest mean KL of one update.", above=0)
    cg_iters: int = setting(10, "Conjugate-gradient iterations.", at_least=1)
    cg_damping: float = setting(0.1, "Added to the Fisher matrix's diagonal.", at_least=0)
    line_search_steps: int = setting(10, "Step sizes to try before an update is rejected.", at_least=1)
    line_search_decay: float = setting(0.7, "Each try's step over the last one's.", above=0, below=1)

    @property
    def gradient_rows(self) -> int:
        return self.steps_per_update

    def init_actor(self, env: Env, key: Array, obs: Array) -> Learner:
        return super().init_actor(env, key, obs)._replace(opt_state=None)

    def learn(self, env: Env, state: State, steps: Rollout, key: Array) -> tuple[State, Metrics]:
        batch, health = self.estimate(state, steps)
        params, actor_metrics = self.trust_region_step(env, state.actor.params, batch)
        _, lr = self.learning_rates(state)
        critic, losses = fit(
            "critic", state.critic, self.critic_loss(env), batch, self.schedule(key), lr, self.max_grad_norm
        )
        return state._replace(actor=Learner(params, None), critic=critic), health | actor_metrics | losses

    def policy_loss(self, policy: Distribution, batch: Batch) -> tuple[Array, Metrics]:
        """The surrogate, negated."""
        return -(jnp.exp(policy.log_prob(batch.action) - batch.log_prob) * batch.advantage).mean(), {}

    def trust_region_step(self, env: Env, params: Any, batch: Batch) -> tuple[Any, Metrics]:
        actor = self.actor(env)
        gradient, before = mean_gradient(self.actor_loss(env, self.policy_loss), params, batch)

        def damped_fisher(v: Any) -> Any:
            product = blocks.mean_rows(lambda obs: fisher_product(lambda p: actor.apply(p, obs), params, v), batch.obs)
            return tree.add_scale(product, self.cg_damping, v)

        # The natural gradient x solves F x = g. To second order, a step s x has a KL of s^2 x'Fx / 2.
        direction, residual = conjugate_gradient(damped_fisher, gradient, self.cg_iters)
        curvature = tree.vdot(direction, tree.sub(gradient, residual))
        step = tree.scale(jnp.where(curvature > 0, -jnp.sqrt(2 * self.max_kl / curvature), 0.0), direction)

        def improvement_and_kl(candidate: Any) -> tuple[Array, Array]:
            def measure(rows: Batch) -> tuple[Array, Array]:
                policy = actor.apply(candidate, rows.obs)
                old, new = (self.with_entropy(self.policy_loss, p, rows)[0] for p in (rows.policy, policy))
                return old - new, rows.policy.kl(policy).mean()

            return blocks.mean_rows(measure, batch)

        params, search = line_search(
            improvement_and_kl, params, step, self.max_kl, self.line_search_decay, self.line_search_steps
        )
        norm = tree.norm(gradient)
        return params, before | search | {"actor_grad_norm": norm, "cg_residual": tree.norm(residual) / norm}
