"""The parts of a natural-gradient step, on pytrees of parameters."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike
from optax import tree


def fisher_product(policy_of: Callable[[Any], Any], params: Any, vector: Any) -> Any:
    """`F v`, where F is the Hessian of the mean KL from `policy_of(params)`, without forming a matrix.

    At that point F = J' M J, with J the network's Jacobian and M the Hessian of the KL in the distribution's own
    parameters. That needs no second derivative of the network.
    """
    policy, through_network = jax.linearize(policy_of, params)
    kl_gradient = jax.grad(lambda other: policy.kl(other).mean())
    _, curved = jax.jvp(kl_gradient, (policy,), (through_network(vector),))
    return jax.linear_transpose(through_network, params)(curved)[0]


def conjugate_gradient(product: Callable[[Any], Any], b: Any, iterations: int) -> tuple[Any, Any]:
    """An approximate solution x of `product(x) = b`, and its residual `b - product(x)`. Once solved, x stays put."""
    solved = 1e-12 * tree.vdot(b, b)

    def iterate(_: Array, carry: Any) -> Any:
        x, residual, direction, size = carry
        image = product(direction)
        curvature = tree.vdot(direction, image)
        active = (size > solved) & (curvature > 0)
        length = jnp.where(active, size / curvature, 0.0)
        x, residual = tree.add_scale(x, length, direction), tree.add_scale(residual, -length, image)
        new_size = tree.vdot(residual, residual)
        return x, residual, tree.add_scale(residual, jnp.where(active, new_size / size, 0.0), direction), new_size

    return lax.fori_loop(0, iterations, iterate, (tree.zeros_like(b), b, b, tree.vdot(b, b)))[:2]


def line_search(
    measure: Callable[[Any], tuple[Array, Array]],
    params: Any,
    step: Any,
    max_kl: ArrayLike,
    decay: ArrayLike,
    tries: int,
) -> tuple[Any, dict[str, Array]]:
    """The first of `params + decay^k step` whose `measure` shows an improvement and a KL within `max_kl`.

    If there is none, `params` comes back bit for bit. A NaN fails both checks.
    """

    def attempt(carry: Any) -> Any:
        tried, _, _, _ = carry
        candidate = tree.add_scale(params, jnp.power(decay, tried), step)
        improvement, kl = measure(candidate)
        return tried + 1, (improvement > 0) & jnp.isfinite(improvement) & (kl <= max_kl), candidate, kl

    start = jnp.zeros(()), False, params, jnp.zeros(())
    tried, accepted, candidate, kl = lax.while_loop(lambda carry: (carry[0] < tries) & ~carry[1], attempt, start)
    return tree.where(accepted, candidate, params), {
        "kl": jnp.where(accepted, kl, 0.0),
        "line_search_backtracks": tried - accepted,
        "line_search_rejected": jnp.where(accepted, 0.0, 1.0),
    }
