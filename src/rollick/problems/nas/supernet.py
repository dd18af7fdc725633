"""A supernet: shared weights for every option of every position (ENAS, arXiv 1802.03268).

Each layer is compiled separately, and Python chains the calls. A new candidate therefore needs no
compilation, and computes and updates only its own layers.
"""

import copy
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from rollick.agents.common.optimizer import Adam
from rollick.backend import compile_function
from rollick.networks.layers import Linear, create_normal_initializer
from rollick.problems.nas.candidate_space import OptionIndices
from rollick.problems.nas.layers import LayerSpec
from rollick.problems.nas.network_space import LayerKey, NetworkSearchSpace
from rollick.types import Array

OPTIMIZER = Adam(flat=False)
WEIGHT_DECAY = 0.05  # decoupled: multiplied by the learning rate
LABEL_SMOOTHING = 0.05


class LayerState(NamedTuple):
    """The trainable state of one layer."""

    weights: tuple[Linear, ...]
    optimizer_state: Any


class Supernet:
    """The weights of all layers of a search space. A candidate is one path through them.

    Args:
        space: The layers.
        rng: Draws the initial weights.
    """

    def __init__(self, space: NetworkSearchSpace, rng: np.random.Generator):
        self.space = space
        self.layer_states: dict[LayerKey, LayerState] = {}
        for position, layers in enumerate(space.positions):
            for name, layer in layers.items():
                weights = layer.initialize_weights(create_normal_initializer(rng))
                self.layer_states[position, name] = LayerState(weights, OPTIMIZER.init(weights))

    def copy_weights(self) -> "Supernet":
        """Return a supernet that starts from the same weights, and trains independently."""
        clone = copy.copy(self)
        clone.layer_states = dict(self.layer_states)
        return clone

    def compute_outputs(self, candidate: OptionIndices, x: Array) -> Array:
        """Map inputs, [example, row, column, channel], to outputs, [example, output]."""
        for key, layer in self.space.select_layers(candidate).items():
            x, _ = _compile_forward(layer)(self.layer_states[key].weights, x)
        return x

    def update_weights(
        self, candidate: OptionIndices, x: Array, targets: Array, learning_rate: float
    ) -> None:
        """Take one AdamW step on the candidate's layers, for inputs `x` and their `targets`."""
        pullbacks = {}
        for key, layer in self.space.select_layers(candidate).items():
            x, pullbacks[key] = _compile_forward(layer)(self.layer_states[key].weights, x)
        gradient = _compute_loss_gradient(x, targets)
        for key in reversed(pullbacks):
            self.layer_states[key], gradient = _update_layer(
                self.layer_states[key], pullbacks[key], gradient, np.float32(learning_rate)
            )

    def extract_network(self, candidate: OptionIndices) -> Callable[[Array], Array]:
        """Return the candidate as a traceable function, with its current weights as constants."""
        layers = [
            (layer, jax.device_get(self.layer_states[key].weights))
            for key, layer in self.space.select_layers(candidate).items()
        ]

        def apply_layers(x: Array) -> Array:
            for layer, weights in layers:
                x = layer(weights, x)
            return x

        return apply_layers


def compute_losses(
    outputs: Array, targets: Array, label_smoothing: float = 0, xp: Any = np
) -> Array:
    """Compute the squared error if there is one output, and the cross-entropy otherwise.

    Args:
        outputs: Predictions or logits, [example, output].
        targets: Regression targets or class indices, [example].
        label_smoothing: The probability mass that is spread uniformly over the classes.
        xp: `numpy` or `jax.numpy`.

    Returns:
        The losses, [example].
    """
    output_count = outputs.shape[1]
    if output_count == 1:
        return (outputs[:, 0] - targets) ** 2
    logits = outputs - outputs.max(1, keepdims=True)
    one_hot = targets[:, None] == np.arange(output_count)
    target_probabilities = (1 - label_smoothing) * one_hot + label_smoothing / output_count
    return xp.log(xp.exp(logits).sum(1)) - (target_probabilities * logits).sum(1)


@functools.lru_cache(maxsize=256)
def _compile_forward(layer: LayerSpec) -> Callable[..., Any]:
    """Compile a function from weights and inputs to the outputs and their pullback (VJP)."""

    def run_forward(weights: Any, x: Array) -> Any:
        if layer.has_preactivation:
            return jax.vjp(layer.__call__, weights, x)
        # This is the first layer, whose input needs no gradient.
        return jax.vjp(lambda layer_weights: layer(layer_weights, x), weights)

    return compile_function(run_forward, optimize_for_throughput=True)


@functools.partial(compile_function, optimize_for_throughput=True)
def _update_layer(
    state: LayerState, pullback: Any, output_gradient: Array, learning_rate: Array
) -> tuple[LayerState, Array | None]:
    """Return the new state, and the gradient of the layer's input if it needs one."""
    weight_gradients, *input_gradients = pullback(output_gradient)
    weights = jax.tree.map(lambda array: array * (1 - WEIGHT_DECAY * learning_rate), state.weights)
    updated = OPTIMIZER.step(weights, weight_gradients, state.optimizer_state, learning_rate)
    return LayerState(*updated), input_gradients[0] if input_gradients else None


@compile_function
@jax.grad
def _compute_loss_gradient(outputs: Array, targets: Array) -> Array:
    return compute_losses(outputs, targets, LABEL_SMOOTHING, jnp).mean()
