"""A convolutional image encoder: a patch embedding, one convolution and a dense layer."""

import itertools
import operator
from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp

from rollick.networks.layers import Initializer, Linear, apply_normed_relu
from rollick.spaces.images import ImageLayout
from rollick.types import Array

MAX_PATCHES_PER_SIDE = 24
MAX_UNSTRIDED_SIDE = 12  # with more patches per side, the convolution has stride 2
KERNEL_SIZE = 3
CHANNEL_COUNTS = 16, 32  # the output channels of the first and second layers


def extract_patches(
    inputs: Array,
    kernel_shape: Sequence[int],
    strides: Sequence[int],
    padding: Sequence[tuple[int, int]],
) -> Array:
    """Gather each kernel window (im2col), so that a convolution becomes a matrix product.

    Inside a loop on a CPU, this is ten times faster than XLA's convolution.

    Args:
        inputs: Shape [batch, *spatial, channel].
        kernel_shape: The window size on each spatial axis.
        strides: The stride on each spatial axis.
        padding: The number of zeros before and after each spatial axis.

    Returns:
        Shape [batch, *output_spatial, prod(kernel_shape) * channel].
    """
    if any(map(any, padding)):
        inputs = jnp.pad(inputs, ((0, 0), *padding, (0, 0)))
    window_counts = [
        side - size + 1 for side, size in zip(inputs.shape[1:-1], kernel_shape, strict=True)
    ]
    slices = []
    for offset in itertools.product(*map(range, kernel_shape)):
        stops = (inputs.shape[0], *map(operator.add, offset, window_counts), inputs.shape[-1])
        slices.append(jax.lax.slice(inputs, (0, *offset, 0), stops, (1, *strides, 1)))
    return jnp.concatenate(slices, -1)


class ImageEncoder(NamedTuple):
    """Non-overlapping patches need one matrix product: on a CPU, much faster than a convolution."""

    patches: Linear | None  # None if the image is too small to need downsampling
    convolution: Linear
    dense: Linear

    @classmethod
    def init(cls, initializer: Initializer, image: ImageLayout, width: int) -> "ImageEncoder":
        """Return a randomly initialized encoder from `image` to `width` features."""

        def create_layer(input_size: int, output_size: int) -> Linear:
            return Linear.init(initializer, input_size, output_size, input_size**-0.5)

        grid = _compute_patch_grid(image)
        patch_layer, input_channels, output_channels = None, image.channel_count, CHANNEL_COUNTS[0]
        if grid.patch_size > 1:
            patch_layer = create_layer(image.channel_count * grid.patch_size**2, CHANNEL_COUNTS[0])
            input_channels, output_channels = CHANNEL_COUNTS
        output_height, output_width = (
            _divide_rounding_up(side - KERNEL_SIZE, grid.stride) + 1
            for side in (grid.row_count, grid.column_count)
        )
        return cls(
            patches=patch_layer,
            convolution=create_layer(input_channels * KERNEL_SIZE**2, output_channels),
            dense=create_layer(output_height * output_width * output_channels, width),
        )

    def __call__(self, image: ImageLayout, pixels: Array) -> Array:
        """Encode flattened, normalized `pixels` [batch, prod(image.shape)] as [batch, width]."""
        patch_size, row_count, column_count, stride = _compute_patch_grid(image)
        batch_size = pixels.shape[0]
        hidden = pixels.reshape(batch_size, *image.shape)
        bottom_padding = row_count * patch_size - image.height
        right_padding = column_count * patch_size - image.width
        if bottom_padding or right_padding:
            hidden = jnp.pad(
                hidden, ((0, 0), (0, 0), (0, bottom_padding), (0, right_padding), (0, 0))
            )
        hidden = hidden.reshape(
            batch_size,
            image.leading_channels,
            row_count,
            patch_size,
            column_count,
            patch_size * image.trailing_channels,
        )
        hidden = hidden.transpose(0, 2, 4, 1, 3, 5)
        hidden = hidden.reshape(batch_size * row_count * column_count, -1)
        if self.patches:
            hidden = jax.nn.relu(self.patches(hidden))
        hidden = hidden.reshape(batch_size, row_count, column_count, hidden.shape[1])
        # Pad so that the strided windows cover the last row and column.
        padding = [(0, (KERNEL_SIZE - side) % stride) for side in (row_count, column_count)]
        hidden = extract_patches(hidden, [KERNEL_SIZE] * 2, [stride] * 2, padding)
        hidden = jax.nn.relu(self.convolution(hidden.reshape(-1, hidden.shape[3])))
        hidden = hidden.reshape(batch_size, self.dense.weight.shape[0])
        return apply_normed_relu(self.dense(hidden))


class _PatchGrid(NamedTuple):
    patch_size: int
    row_count: int
    column_count: int
    stride: int  # of the convolution over the patches


def _compute_patch_grid(image: ImageLayout) -> _PatchGrid:
    short_side, long_side = sorted((image.height, image.width))
    patch_size = min(_divide_rounding_up(long_side, MAX_PATCHES_PER_SIDE), short_side // 4)
    return _PatchGrid(
        patch_size,
        row_count=_divide_rounding_up(image.height, patch_size),
        column_count=_divide_rounding_up(image.width, patch_size),
        stride=2 if long_side // patch_size > MAX_UNSTRIDED_SIDE else 1,
    )


def _divide_rounding_up(dividend: int, divisor: int) -> int:
    return -(-dividend // divisor)
