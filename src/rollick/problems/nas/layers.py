"""The layers that candidate networks are built from."""

import math
from typing import NamedTuple

import jax

from rollick.networks.encoders.image import extract_patches
from rollick.networks.layers import ACTIVATIONS, Initializer, Linear
from rollick.types import Array


class LayerSpec(NamedTuple):
    """A convolution, a residual block or a dense head. It is hashable, and has no weights."""

    input_width: int
    output_width: int
    kernel_size: int = 1
    stride: int = 1
    hidden_width: int = 0  # if positive, a residual block that is initialized to the identity
    is_gated: bool = False  # a gated linear unit replaces the block's ReLU
    has_preactivation: bool = True  # normalization and ReLU on the input; not in the first layer
    is_head: bool = False

    @property
    def weight_shapes(self) -> list[tuple[int, int]]:
        """The fan-in and fan-out of each linear map."""
        fan_in = self.input_width * self.kernel_size**2
        if not self.hidden_width:
            return [(fan_in, self.output_width)]
        fan_out = 2 * self.hidden_width if self.is_gated else self.hidden_width
        return [(fan_in, fan_out), (self.hidden_width, self.output_width)]

    @property
    def parameter_count(self) -> int:
        """The number of weights and biases."""
        return sum((fan_in + 1) * fan_out for fan_in, fan_out in self.weight_shapes)

    def initialize_weights(self, initializer: Initializer) -> tuple[Linear, ...]:
        """Return one linear map for each of `weight_shapes`."""
        gains = (1, 0) if self.hidden_width else (0.1 if self.is_head else 1,)
        return tuple(
            Linear.init(initializer, fan_in, fan_out, gain * fan_in**-0.5, 0.1 * gain)
            for (fan_in, fan_out), gain in zip(self.weight_shapes, gains, strict=True)
        )

    def __call__(self, weights: tuple[Linear, ...], x: Array) -> Array:
        """Apply the layer to [example, row, column, channel]. A head returns [example, output]."""
        features = ACTIVATIONS["normed_relu"](x) if self.has_preactivation else x
        if self.is_head:
            return weights[0](features.reshape(x.shape[0], self.input_width))
        if self.kernel_size > 1:
            totals = (self.kernel_size - 1 - (side - 1) % self.stride for side in x.shape[1:3])
            same_padding = [(total // 2, total - total // 2) for total in totals]
            features = extract_patches(
                features, [self.kernel_size] * 2, [self.stride] * 2, same_padding
            )
        hidden = weights[0](features.reshape(math.prod(features.shape[:3]), features.shape[3]))
        if not self.hidden_width:
            return hidden.reshape(*features.shape[:3], self.output_width)
        if self.is_gated:
            hidden = hidden[:, : self.hidden_width] * jax.nn.sigmoid(hidden[:, self.hidden_width :])
        else:
            hidden = jax.nn.relu(hidden)
        return x + weights[1](hidden).reshape(x.shape)
