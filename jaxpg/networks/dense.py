"""Linear layers.

Between layers, activations are [features, batch]. In that layout every product of the backward pass is one that XLA
does quickly; in the usual one, weight gradients take a slow path on the CPU or need a transposed copy.
"""

import functools
from collections.abc import Callable

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.custom_batching import sequential_vmap

from jaxpg.core.tuning import tuning


def orthogonal(scale: float = 1.0, column_axis: int = -1) -> Callable[[Array, tuple[int, ...]], Array]:
    """The initialiser, with one QR factorisation at a time under vmap where a batch of them could hang."""

    def initial(key: Array, shape: tuple[int, ...]) -> Array:
        draw = functools.partial(nn.initializers.orthogonal(scale, column_axis), shape=shape)
        return sequential_vmap(lambda key: draw(key))(key) if tuning().lapack_blocks else draw(key)

    return initial


class Dense(nn.Module):
    """A linear layer to [features, batch], from inputs whose features lie on `axis`. `scale` is the initial gain."""

    features: int
    scale: float
    axis: int = 0

    @nn.compact
    def __call__(self, x: Array) -> Array:
        kernel = self.param("kernel", orthogonal(self.scale), (self.features, x.shape[self.axis]))
        bias = self.param("bias", nn.initializers.zeros, (self.features,))
        y = product(kernel, x.T if self.axis else x, transposed=bool(self.axis))
        return _add_bias(y, bias) if tuning().own_derivatives else y + bias[:, None]


def product(kernel: Array, x: Array, transposed: bool = False) -> Array:
    """`kernel @ x`, in the form that is quickest for its shape. `x` may lie `transposed` in memory."""
    if not tuning().own_derivatives:
        return kernel @ x
    (features, rows), few = x.shape, tuning().vector_rows
    if rows <= few and features <= few:
        return functools.reduce(jnp.add, (kernel[:, i, None] * x[i] for i in range(features)))
    if rows <= few < len(kernel):
        return jnp.stack([kernel @ row for row in x.T], axis=1)
    if transposed and features <= tuning().narrow_inputs < rows:
        x = lax.optimization_barrier(x)
    return _product(kernel, x)


@jax.custom_jvp
def _product(kernel: Array, x: Array) -> Array:
    return kernel @ x


def _by_kernel(tangent: Array, _: Array, kernel: Array, x: Array) -> Array:
    return _row_by_row(tangent, x) if len(kernel) <= tuning().vector_rows else tangent @ x


def _row_by_row(kernel: Array, x: Array) -> Array:
    return jnp.stack([row @ x for row in kernel])


def fixed_product(kernel: Array) -> Callable[[Array], Array]:
    """`kernel @ x` as a function of `x`, for reverse mode to transpose.

    XLA's quick CPU kernel cannot read a transposed matrix on the left, so a transposed copy is made here, once.
    """
    if len(kernel) <= tuning().vector_rows:
        return functools.partial(_row_by_row, kernel)
    stored = lax.optimization_barrier(kernel.T.ravel()).reshape(kernel.T.shape)
    return lambda x: lax.dot_general(stored, x, (((0,), (0,)), ((), ())))


_product.defjvps(_by_kernel, lambda tangent, _, kernel, x: fixed_product(kernel)(tangent))


@jax.custom_jvp
def _add_bias(y: Array, bias: Array) -> Array:
    return y + bias[:, None]


def _by_bias(tangent: Array, _: Array, y: Array, bias: Array) -> Array:
    """In reverse, a product with ones, which takes a quarter of the time of a sum."""
    return tangent[:, None] @ lax.optimization_barrier(jnp.ones((1, y.shape[1])))


_add_bias.defjvps(lambda tangent, *_: tangent, _by_bias)
