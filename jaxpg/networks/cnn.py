"""Convolutions for the images in an observation."""

import math

import flax.linen as nn
import jax.numpy as jnp
from jax import Array, lax

from jaxpg.core.tuning import tuning
from jaxpg.networks.activations import activate
from jaxpg.networks.dense import orthogonal

# Each layer's channels, kernel size and stride.
_SMALL = ((16, 3, 1),)  # Young and Tian 2019
_LARGE = ((32, 8, 4), (64, 4, 2), (64, 3, 1))  # Mnih et al. 2015
_LEAST_LARGE = 36
"""The shortest side that the large stack leaves a pixel of."""


def is_image(shape: tuple[int, ...]) -> bool:
    """[height, width] or [height, width, channels]."""
    return len(shape) in (2, 3)


def convolve(part: Array, activation: str) -> Array:
    """A batch of one part of an observation as [features, batch]. What is no image is only flattened."""
    batch, *shape = part.shape
    if is_image(tuple(shape)):
        x = part.reshape(batch, *shape[:2], math.prod(shape[2:])).transpose(1, 2, 3, 0)
        for layer in _LARGE if min(shape[:2]) >= _LEAST_LARGE else _SMALL:
            x = activate(activation, Conv(*layer)(x))
        return x.reshape(math.prod(x.shape[:3]), batch)
    return part.reshape(batch, math.prod(shape)).T


class Conv(nn.Module):
    """On [height, width, channels, batch], with no padding."""

    channels: int
    size: int
    stride: int

    @nn.compact
    def __call__(self, x: Array) -> Array:
        window = min(self.size, x.shape[0]), min(self.size, x.shape[1])
        initial = orthogonal(math.sqrt(2), column_axis=0)
        kernel = self.param("kernel", initial, (self.channels, *window, x.shape[2]))
        bias = self.param("bias", nn.initializers.zeros, (self.channels,))
        return (_by_patches if tuning().patch_products else _native)(kernel, x, self.stride) + bias[:, None]


def _native(kernel: Array, x: Array, stride: int) -> Array:
    x, kernel, layouts = x.transpose(3, 0, 1, 2), kernel.transpose(1, 2, 3, 0), ("NHWC", "HWIO", "NHWC")
    y = lax.conv_general_dilated(x, kernel, (stride, stride), "VALID", dimension_numbers=layouts)
    return y.transpose(1, 2, 3, 0)


def _by_patches(kernel: Array, x: Array, stride: int) -> Array:
    """A matrix product at each position. The barriers keep XLA to this layout and to small products."""
    channels, rows, columns, _ = kernel.shape
    x = lax.optimization_barrier(x.ravel()).reshape(x.shape)
    height, width = x.shape[0] - rows + 1, x.shape[1] - columns + 1
    shifted = [x[i : i + height : stride, j : j + width : stride] for i in range(rows) for j in range(columns)]
    patches = jnp.concatenate(shifted, axis=2)
    kernels = jnp.broadcast_to(kernel.reshape(channels, -1), (*patches.shape[:2], channels, patches.shape[2]))
    return lax.optimization_barrier(kernels) @ patches
