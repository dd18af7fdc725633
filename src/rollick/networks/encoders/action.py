"""An encoder whose weights are shared by all discrete actions, and so fit any number of them.

On a grid it is a residual convolutional network. On a graph it passes messages between actions and
the nodes that they link to. The `scorer` setting selects it.
"""

import math
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from rollick.errors import Error
from rollick.networks.encoders.image import extract_patches
from rollick.networks.layers import Initializer, Linear, apply_normed_relu
from rollick.spaces.task_spec import TaskSpec
from rollick.types import Array

LAYER_COUNTS = {"grid": 3, "graph": 2}
ACTION_ENCODER_WIDTH = 32
_REQUIRED_SPACES = {
    "grid": "a Box observation of shape [row, column, feature], and one discrete action per cell, "
    "optionally followed by a pass action",
    "graph": "a Dict observation of two Boxes, 'links' of shape [action, node] and 'options' of "
    "shape [action, feature], and one discrete action per row of those",
}


class ActionEncoder(NamedTuple):
    """The static description of the encoder. Its weights are a tuple of `Linear` layers."""

    kind: str  # "grid" or "graph"
    width: int
    layer_count: int  # convolutions, or rounds of message passing

    def get_feature_count(self, task: TaskSpec) -> int:
        """Return the number of input features per action.

        Raises:
            Error: If the spaces of `task` do not have the layout that `kind` requires.
        """
        match self.kind, task.box_shapes, task.discrete_action_sizes:
            case "grid", [(row_count, column_count, feature_count)], [action_count]:
                has_valid_shapes = action_count - row_count * column_count in (0, 1)
            case "graph", [(link_row_count, _), (row_count, feature_count)], [action_count]:
                has_valid_shapes = link_row_count == row_count == action_count
            case _:
                has_valid_shapes = False
        has_only_boxes = task.obs_size == sum(map(math.prod, task.box_shapes))
        if not (has_valid_shapes and has_only_boxes) or task.is_action_bounded:
            raise Error(f"scorer={self.kind!r} needs {_REQUIRED_SPACES[self.kind]}.")
        return feature_count

    def init(self, initializer: Initializer, tasks: tuple[TaskSpec, ...]) -> tuple[Linear, ...]:
        """Return randomly initialized layers.

        Raises:
            Error: If `tasks` differ in their number of features per action.
        """
        feature_counts = sorted({self.get_feature_count(task) for task in tasks})
        if len(feature_counts) > 1:
            raise Error(
                "Tasks that share a scorer must have the same number of features per action, "
                f"not {feature_counts}."
            )
        # A 3 x 3 kernel; or a node update and an action update, which concatenates three inputs.
        input_multiples = ([9] if self.kind == "grid" else [1, 3]) * self.layer_count
        input_sizes = feature_counts[0], *(multiple * self.width for multiple in input_multiples)
        return tuple(
            Linear.init(initializer, size, self.width, size**-0.5, bias_std=0.3)
            for size in input_sizes
        )

    def __call__(self, layers: tuple[Linear, ...], task: TaskSpec, obs: Array) -> Array:
        """Encode `obs` as [batch, action + 1, width]: each action's features, then their mean."""
        encode = _encode_grid if self.kind == "grid" else _encode_graph
        features, is_present = encode(layers, task.box_shapes, obs)
        return jnp.concatenate([features, _compute_masked_mean(features, is_present)], 1)


def _apply_layer(layer: Linear, inputs: Array) -> Array:
    """Apply `layer` and the activation to the last axis."""
    outputs = layer(inputs.reshape(math.prod(inputs.shape[:-1]), inputs.shape[-1]))
    return apply_normed_relu(outputs).reshape(*inputs.shape[:-1], outputs.shape[1])


def _compute_masked_mean(features: Array, is_present: Array) -> Array:
    feature_sum = (features * is_present).sum(1, keepdims=True)
    return feature_sum / jnp.maximum(is_present.sum(1, keepdims=True), 1)


def _encode_grid(layers: tuple[Linear, ...], box_shapes: tuple, obs: Array) -> tuple[Array, Array]:
    (grid_shape,), batch_size = box_shapes, obs.shape[0]
    hidden = _apply_layer(layers[0], obs.reshape(batch_size, *grid_shape))
    for layer in layers[1:]:
        hidden += _apply_layer(layer, extract_patches(hidden, (3, 3), (1, 1), [(1, 1)] * 2))
    cell_count = grid_shape[0] * grid_shape[1]
    is_present = np.ones((1, cell_count, 1), np.float32)
    return hidden.reshape(batch_size, cell_count, hidden.shape[3]), is_present


def _encode_graph(layers: tuple[Linear, ...], box_shapes: tuple, obs: Array) -> tuple[Array, Array]:
    """Actions with all-zero features, and nodes without links, are padding."""
    links_shape, features_shape = box_shapes
    batch_size, links_size = obs.shape[0], math.prod(links_shape)
    links = obs[:, :links_size].reshape(batch_size, *links_shape)
    action_features = obs[:, links_size:].reshape(batch_size, *features_shape)
    is_present = (abs(action_features).max(2, keepdims=True) > 0).astype(np.float32)
    links *= is_present
    node_count = jnp.maximum(abs(links).max(1).sum(1), 1)[:, None, None]
    hidden = _apply_layer(layers[0], action_features)
    for node_layer, action_layer in zip(layers[1::2], layers[2::2], strict=True):
        # b: batch, a: action, n: node, f: feature
        node_messages = jnp.einsum("ban,baf->bnf", links, hidden, precision="highest")
        node_features = _apply_layer(node_layer, node_messages)
        action_messages = jnp.einsum("ban,bnf->baf", links, node_features, precision="highest")
        global_features = jnp.broadcast_to(_compute_masked_mean(hidden, is_present), hidden.shape)
        inputs = jnp.concatenate([hidden, action_messages / node_count, global_features], 2)
        hidden += _apply_layer(action_layer, inputs)
    return hidden, is_present
