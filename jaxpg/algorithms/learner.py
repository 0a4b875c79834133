"""A network's parameters with their optimiser, and gradient descent on them."""

from collections.abc import Callable
from typing import Any, NamedTuple, Self, TypeVar

import jax
import jax.numpy as jnp
import optax
from jax import Array, lax
from jax.typing import ArrayLike

from jaxpg.core import blocks
from jaxpg.core.shuffle import permutation

T = TypeVar("T")
Loss = Callable[[Any, Any], tuple[Array, dict[str, Array]]]
"""From parameters and rows of data to a mean loss and metrics."""

_ADAM = optax.scale_by_adam(eps=1e-5)


class Learner(NamedTuple):
    params: Any
    opt_state: Any

    @classmethod
    def of(cls, params: Any) -> Self:
        return cls(params, _ADAM.init(params))

    def descend(
        self, name: str, loss: Loss, rows: Any, lr: ArrayLike, max_grad_norm: ArrayLike | None
    ) -> tuple["Learner", dict[str, Array]]:
        """One step down the gradient of `loss` on `rows`."""
        grads, metrics = mean_gradient(loss, self.params, rows)
        learner, norm = self.step(grads, lr, max_grad_norm)
        return learner, metrics | {f"{name}_grad_norm": norm}

    def step(self, grads: Any, lr: ArrayLike, max_grad_norm: ArrayLike | None) -> tuple["Learner", Array]:
        """One clipped Adam step, and the gradient's norm before clipping."""
        norm = optax.tree.norm(grads)
        if max_grad_norm is not None:
            grads = optax.tree.scale(max_grad_norm / jnp.maximum(norm, max_grad_norm), grads)
        direction, opt_state = _ADAM.update(grads, self.opt_state)
        return Learner(optax.tree.add_scale(self.params, jnp.negative(lr), direction), opt_state), norm


NO_LEARNER = Learner(None, None)


def mean_gradient(loss: Loss, params: Any, rows: Any) -> tuple[Any, dict[str, Array]]:
    return blocks.mean_rows(lambda block: jax.grad(loss, has_aux=True)(params, block), rows)


def learn_if(
    due: Array | bool, learn: Callable[[T], tuple[T, dict[str, Array]]], nets: T
) -> tuple[T, dict[str, Array]]:
    """`learn(nets)` if it is `due`, and otherwise `nets` with NaN metrics.

    Under vmap this selects between the two, which copies `nets`. Keep large state such as replay out of them.
    """
    if due is True:
        return learn(nets)
    learn = jax.jit(learn)  # one trace serves both the shapes and the branch
    idle = optax.tree.full_like(jax.eval_shape(learn, nets)[1], jnp.nan)
    return lax.cond(due, learn, lambda nets: (nets, idle), nets)


def minibatches(key: Array, rows: int, epochs: int, count: int) -> Array:
    """Row numbers for each gradient step. Every epoch uses every row once."""
    return jax.vmap(lambda key: permutation(key, rows))(jax.random.split(key, epochs)).reshape(epochs * count, -1)


def fit(
    name: str,
    learner: Learner,
    loss: Loss,
    data: Any,
    schedule: Array | None,
    lr: ArrayLike,
    max_grad_norm: ArrayLike | None,
    stop: Callable[[dict[str, Array]], Array] | None = None,
) -> tuple[Learner, dict[str, Array]]:
    """One gradient step for each row of `schedule`, or with none a single step on all of `data`.

    The first minibatch whose metrics meet `stop` ends the fit.
    """
    if schedule is None:
        return learner.descend(name, loss, data, lr, max_grad_norm)

    def loss_at(params: Any, index: Array) -> Any:
        rows = jax.tree.map(lambda x: x.at[index].get(mode="promise_in_bounds", wrap_negative_indices=False), data)
        return loss(params, rows)

    def descend(learner: Learner, index: Array) -> tuple[Learner, dict[str, Array]]:
        return learner.descend(name, loss_at, index, lr, max_grad_norm)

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
    return learner, over_steps(history) | {"steps_taken_share": jnp.divide(tried - stopped, steps)}


def over_steps(history: dict[str, Array]) -> dict[str, Array]:
    """Each metric over gradient steps, of which those that were skipped have NaN."""
    return {name: jnp.nanmax(x) if blocks.is_maximum(name) else jnp.nanmean(x) for name, x in history.items()}
