"""A gated recurrent unit (Cho et al. 2014), for one step or for whole sequences."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxpg.core.tuning import tuning
from jaxpg.networks.dense import Dense, fixed_product, orthogonal, product

Memory = dict[str, Array]
"""[environment, width] for each network that has a GRU, by its role. An episode starts from zeros."""


class Recall(NamedTuple):
    """What a recurrent network takes: observations of [environment, feature] or [environment, time, feature]."""

    obs: Array
    memory: Memory
    """As it was before the first of them."""
    done: Array | None = None
    """For sequences, [environment, time]: the steps after which the memory is wiped."""

    @property
    def rows(self) -> Array:
        """The observations, one time after another."""
        return self.obs if self.done is None else self.obs.swapaxes(0, 1).reshape(-1, self.obs.shape[-1])

    def arrange(self, rows: Array) -> Array:
        """The inverse of `rows`, for a result on each of them."""
        return rows if self.done is None else rows.reshape(*self.done.shape[::-1], -1).swapaxes(0, 1)


def recalled(obs: Array, memory: Memory | None) -> Any:
    """A network's input, with or without a memory."""
    return obs if memory is None else Recall(obs, memory)


def remembering(network: nn.Module, params: Any, obs: Array, memory: Memory) -> tuple[Any, Memory]:
    """A network's output for one step, and the memory with that network's own part moved on."""
    output, sown = network.apply(params, Recall(obs, memory), mutable="intermediates")
    return output, memory | sown["intermediates"]["torso"]["GRU_0"]["memory"][0]


class GRU(nn.Module):
    """r, z = sigmoid(W x + U h);  n = tanh(W x + r U h);  h' = z h + (1 - z) n, with other weights in each."""

    width: int
    role: str

    @nn.compact
    def __call__(self, x: Array, recall: Recall) -> Array:
        """From and to [features, rows]."""
        driven = Dense(3 * self.width, 1.0)(x)
        kernel = self.param("kernel", orthogonal(), (3 * self.width, self.width))
        h = recall.memory[self.role].T
        if recall.done is not None:
            return (_sequence if tuning().own_derivatives else _sequence.fun)(kernel, h, driven, recall.done.T)
        h = _gates(h, product(kernel, h), driven)
        self.sow("intermediates", "memory", {self.role: h.T})
        return h


def _gates(h: Array, recurrent: Array, driven: Array) -> Array:
    """The next memory from `h`, `U h` and `W x`, entry by entry."""
    (r, z, n), (hr, hz, hn) = jnp.split(driven, 3), jnp.split(recurrent, 3)
    keep = jax.nn.sigmoid(z + hz + 1)  # the 1 makes a new network slow to forget
    return keep * h + (1 - keep) * jnp.tanh(n + jax.nn.sigmoid(r + hr) * hn)


def _scan(advance: Callable[..., Array], h: Array, done: Array, *series: Array) -> Array:
    """`h = advance(h, *series[t])` at each time, wiped after `done`. The series and the result are [features, rows]."""

    def step(h: Array, inputs: Any) -> tuple[Array, Array]:
        h = advance(h, *inputs[1:])
        return jnp.where(inputs[0], 0.0, h), h

    by_time = (x.reshape(len(x), *done.shape).swapaxes(0, 1) for x in series)
    return lax.scan(step, h, (done, *by_time))[1].swapaxes(0, 1).reshape(len(h), -1)


@jax.custom_jvp
def _sequence(kernel: Array, first: Array, driven: Array, done: Array) -> Array:
    return _scan(lambda h, driven: _gates(h, product(kernel, h), driven), first, done, driven)


@_sequence.defjvp
def _sequence_tangent(primals: Any, tangents: Any) -> tuple[Array, Array]:
    """Only the memory's effect on itself needs a loop. All else is done for every step at once."""
    (kernel, first, driven, done), after = primals, _sequence(*primals)
    before = jnp.concatenate([first, jnp.where(done.ravel(), 0.0, after)[:, : -first.shape[1]]], axis=1)
    recurrent, by_kernel = jax.jvp(lambda kernel: kernel @ before, (kernel,), (tangents[0],))
    _, direct = jax.jvp(functools.partial(_gates, before), (recurrent, driven), (by_kernel, tangents[2]))
    slopes = jax.grad(lambda h, u: _gates(h, u, driven).sum(), (0, 1))(before, recurrent)
    times_kernel = fixed_product(kernel)

    def advance(change: Array, direct: Array, by_h: Array, by_recurrent: Array) -> Array:
        return direct + by_h * change + sum(jnp.split(by_recurrent * times_kernel(change), 3))

    return after, _scan(advance, tangents[1], done, direct, *slopes)
