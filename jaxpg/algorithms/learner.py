"""A network's parameters with their optimiser, and gradient descent on them."""

from collections.abc import Callable
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import optax
from jax import Array, lax
from jax.typing import ArrayLike

from jaxpg.core import blocks
from jaxpg.core.shuffle import permutation

Loss = Callable[[Any, Any], tuple[Array, dict[str, Array]]]
"""From parameters and rows of data to a mean loss and metrics."""

_ADAM = optax.scale_by_adam(eps=1e-5)


class Learner(NamedTuple):
    params: Any
    opt_state: Any

    @classmethod
    def of(cls, params: Any) -> Self:
        return cls(params, _ADAM.init(params))

    def step(self, grads: Any, lr: ArrayLike, max_grad_norm: ArrayLike | None) -> tuple["Learner", Array]:
        """One clipped Adam step, and the gradient's norm before clipping."""
        norm = optax.tree.norm(grads)
        if max_grad_norm is not None:
            grads = optax.tree.scale(max_grad_norm / jnp.maximum(norm, max_grad_norm), grads)
        direction, opt_state = _ADAM.update(grads, self.opt_state)
        return Learner(optax.tree.add_scale(self.params, jnp.negative(lr), direction), opt_state), norm


def minibatches(key: Array, rows: int, epochs: int, count: int) -> Array:
    """Row numbers for each gradient step. Every epoch uses every row once."""
    return jax.vmap(lambda key: permutation(key, rows))(jax.random.split(key, epochs)).reshape(epochs * count, -1)


def fit(
    name: str,
    learner: Learner,
    loss: Loss,
    data: Any,
    schedule: Array,
    lr: ArrayLike,
    max_grad_norm: ArrayLike | None,
    stop: Callable[[dict[str, Array]], Array] | None = None,
) -> tuple[Learner, dict[str, Array]]:
    """One gradient step for each row of `schedule`. The first minibatch whose metrics meet `stop` ends the fit."""

    def gradient(params: Any, index: Array) -> Any:
        rows = jax.tree.map(lambda x: x.at[index].get(mode="promise_in_bounds", wrap_negative_indices=False), data)
        return jax.grad(loss, has_aux=True)(params, rows)

    def descend(learner: Learner, index: Array) -> tuple[Learner, dict[str, Array]]:
        grads, metrics = blocks.mean_rows(lambda block: gradient(learner.params, block), index)
        learner, norm = learner.step(grads, lr, max_grad_norm)
        return learner, metrics | {f"{name}_grad_norm": norm}

    if stop is None:
        learner, metrics = lax.scan(descend, learner, schedule)
        return learner, blocks.merge(metrics)
    return _fit_until(jax.jit(descend), stop, learner, schedule)


def _fit_until(descend: Any, stop: Any, learner: Learner, schedule: Array) -> tuple[Learner, dict[str, Array]]:
    def attempt(carry: Any) -> Any:
        learner, history, tried, _ = carry
        stepped, metrics = descend(learner, schedule[tried])
        stopped = stop(metrics)
        history = {name: history[name].at[tried].set(value) for name, value in metrics.items()}
        return optax.tree.where(stopped, learner, stepped), history, tried + 1, stopped

    steps = len(schedule)
    history = {name: jnp.full(steps, jnp.nan) for name in jax.eval_shape(descend, learner, schedule[0])[1]}
    learner, history, tried, stopped = lax.while_loop(
        lambda carry: (carry[2] < steps) & ~carry[3], attempt, (learner, history, 0, False)
    )
    metrics = {name: jnp.nanmax(x) if blocks.is_maximum(name) else jnp.nanmean(x) for name, x in history.items()}
    return learner, metrics | {"steps_taken_share": jnp.divide(tried - stopped, steps)}
