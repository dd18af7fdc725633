"""A residual convolutional network that maps an observation to move logits and a value."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp

from rollick.games.game import GameSpec
from rollick.networks.layers import Initializer, Linear
from rollick.types import Array

MAX_WIDTH = 512
MAX_DEPTH = 64
MIN_HEAD_CHANNELS = 8


class NetworkLayout(NamedTuple):
    """The sizes that determine the shapes of a `PolicyValueNetwork`."""

    width: int  # channels of each convolution
    depth: int  # number of convolutions
    plane_count: int
    # Rows, columns and moves. None if each cell is a move: such weights fit any board size.
    board_shape: tuple[int, int, int] | None

    @classmethod
    def from_spec(cls, spec: GameSpec, width: int, depth: int) -> "NetworkLayout":
        """Return the layout of a network of `width` and `depth` for the game with `spec`."""
        row_count, column_count, plane_count = spec.observation_shape
        if spec.move_count == row_count * column_count:
            return cls(width, depth, plane_count, None)
        return cls(width, depth, plane_count, (row_count, column_count, spec.move_count))


class Convolution(NamedTuple):
    """A 2-D convolution with stride 1 and same padding, over [batch, row, column, channel]."""

    kernel: Array
    bias: Array

    def __call__(self, inputs: Array) -> Array:
        outputs = jax.lax.conv_general_dilated(
            inputs, self.kernel, (1, 1), "SAME", dimension_numbers=("NHWC", "HWIO", "NHWC")
        )
        return outputs + self.bias


class PolicyValueNetwork(NamedTuple):
    """The weights of a residual tower with a policy head and a value head."""

    convolutions: tuple[Convolution, ...]
    cell_projection: Linear
    board_projection: Linear
    policy_head: Linear
    value_head: Linear

    @classmethod
    def from_layout(cls, layout: NetworkLayout, initializer: Initializer) -> "PolicyValueNetwork":
        """Create a network with the shapes of `layout`, and weights from `initializer`."""
        width, board_shape = layout.width, layout.board_shape
        hidden_size = 4 * width
        kernel_shape = [3 if side > 1 else 1 for side in (board_shape or (3, 3))[:2]]

        def create_linear(input_size: int, output_size: int, gain: float) -> Linear:
            return Linear.init(initializer, input_size, output_size, gain * input_size**-0.5)

        def create_convolution(channel_count: int) -> Convolution:
            std = (math.prod(kernel_shape) * channel_count) ** -0.5
            kernel = initializer((*kernel_shape, channel_count, width), std)
            return Convolution(kernel, initializer((width,), 0))

        input_channels = [layout.plane_count, *[width] * (layout.depth - 1)]
        convolutions = tuple(map(create_convolution, input_channels))
        if board_shape:
            row_count, column_count, move_count = board_shape
            cell_count = row_count * column_count
            head_channels = max(MIN_HEAD_CHANNELS, hidden_size // cell_count)
            board_projection = create_linear(cell_count * head_channels, hidden_size, 1)
            policy_head = create_linear(hidden_size, move_count, 0.1)
        else:
            head_channels = width
            board_projection = create_linear(2 * width, hidden_size, 1)
            policy_head = create_linear(width, 1, 0.1)
        return cls(
            convolutions=convolutions,
            cell_projection=create_linear(width, head_channels, 1),
            board_projection=board_projection,
            policy_head=policy_head,
            value_head=create_linear(hidden_size, 1, 0.1),
        )

    @classmethod
    def create_template(cls, layout: NetworkLayout) -> "PolicyValueNetwork":
        """Create a network whose leaves are `jax.ShapeDtypeStruct`, without allocating weights."""
        return cls.from_layout(layout, lambda shape, _: jax.ShapeDtypeStruct(shape, jnp.float32))

    @property
    def width(self) -> int:
        """The number of channels of each convolution."""
        return len(self.convolutions[0].bias)

    @property
    def depth(self) -> int:
        """The number of convolutions."""
        return len(self.convolutions)

    def __call__(self, planes: Array) -> tuple[Array, Array]:
        """Map [batch, row, column, plane] to logits [batch, move] and pre-tanh values [batch]."""
        batch_size = len(planes)
        input_layer, *residual_layers = self.convolutions
        features = input_layer(planes)
        for layer in residual_layers:
            features += layer(jax.nn.relu(features))
        features = jax.nn.relu(features).reshape(-1, features.shape[-1])
        cell_features = jax.nn.relu(self.cell_projection(features))
        cell_features = cell_features.reshape(batch_size, -1, len(self.cell_projection.bias))
        has_move_per_cell = len(self.policy_head.bias) == 1
        if has_move_per_cell:  # global pooling makes the weights independent of the board size
            cell_features = jnp.stack([cell_features.mean(1), cell_features.max(1)], 1)
        board_features = jax.nn.relu(self.board_projection(cell_features.reshape(batch_size, -1)))
        logits = self.policy_head(features if has_move_per_cell else board_features)
        return logits.reshape(batch_size, -1), self.value_head(board_features)[:, 0]
