"""Multi-task MLPs: an input layer and a head for each task, with shared hidden layers.

Weights are initialized with NumPy, since every eager JAX operation would add a compilation.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from rollick.types import Array

# Returns a random array, given its shape and standard deviation.
Initializer = Callable[[tuple[int, ...], float], Array]

# Each embedding row is updated rarely. Rows are stored divided by this factor, which multiplies
# their effective learning rate, so that learned differences soon outweigh the initialization.
EMBEDDING_GAIN = 16.0

_MAX_CACHED_ELEMENTS = 2**17  # a larger matrix does not fit in the CPU cache


def create_normal_initializer(rng: np.random.Generator) -> Initializer:
    """Return an `Initializer` that draws zero-mean normal float32 values from `rng`."""
    return lambda shape, std: np.float32(std) * rng.standard_normal(shape, np.float32)


@jax.custom_vjp
def apply_normed_relu(inputs: Array) -> Array:
    """Apply RMS normalization over the last axis, then ReLU.

    Normalized hidden layers keep a small network stable at a high learning rate.
    """
    return _compute_normed_relu_forward(inputs)[0]


def _compute_normed_relu_forward(inputs: Array) -> tuple[Array, tuple[Array, Array, Array]]:
    scale = jax.lax.rsqrt(jnp.mean(inputs * inputs, -1, keepdims=True) + 1e-5)
    outputs = jnp.maximum(inputs * scale, 0)
    return outputs, (inputs, scale, outputs)


def _compute_normed_relu_backward(
    residuals: tuple[Array, Array, Array], gradient: Array
) -> tuple[Array]:
    """Makes fewer passes over the batch than automatic differentiation."""
    inputs, scale, outputs = residuals
    projection = scale * jnp.mean(gradient * outputs, -1, keepdims=True)
    return (scale * (jnp.where(outputs > 0, gradient, 0) - projection * inputs),)


apply_normed_relu.defvjp(_compute_normed_relu_forward, _compute_normed_relu_backward)


ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "tanh": jax.lax.tanh,
    "relu": jax.nn.relu,
    "normed_relu": apply_normed_relu,
}


def _compute_dot(left: Array, right: Array) -> Array:
    # A GPU's default precision would round the products, and so change the policy's actions.
    return jax.lax.dot(left, right, precision="highest")


@jax.custom_vjp
def multiply_matrices(inputs: Array, weight: Array) -> Array:
    """Return `inputs @ weight` in full float32 precision, with a backward pass tuned for CPUs."""
    return _compute_dot(inputs, weight)


def _compute_matmul_forward(inputs: Array, weight: Array) -> tuple[Array, tuple[Array, Array]]:
    return _compute_dot(inputs, weight), (inputs, weight)


def _compute_matmul_backward(
    residuals: tuple[Array, Array], gradient: Array
) -> tuple[Array, Array]:
    inputs, weight = residuals
    input_gradient = _compute_dot(gradient, weight.T)
    # Without the barrier, XLA folds the transpose into the product, which is much slower.
    # If `inputs` does not fit in the cache, transpose the smaller operand.
    if inputs.size > _MAX_CACHED_ELEMENTS and gradient.size < inputs.size:
        return input_gradient, _compute_dot(jax.lax.optimization_barrier(gradient.T), inputs).T
    return input_gradient, _compute_dot(jax.lax.optimization_barrier(inputs.T), gradient)


multiply_matrices.defvjp(_compute_matmul_forward, _compute_matmul_backward)


class Linear(NamedTuple):
    """An affine layer from [batch, input_size] to [batch, output_size]."""

    weight: Array  # [input_size, output_size]
    bias: Array  # [output_size]

    @classmethod
    def init(
        cls,
        initializer: Initializer,
        input_size: int,
        output_size: int,
        std: float,
        bias_std: float = 0,
    ) -> "Linear":
        """Return a layer whose weight and bias have standard deviations `std` and `bias_std`."""
        weight = initializer((input_size, output_size), std)
        return cls(weight, initializer((output_size,), bias_std))

    def __call__(self, inputs: Array) -> Array:
        return multiply_matrices(inputs, self.weight) + self.bias


class Features(NamedTuple):
    """A batch of network inputs."""

    continuous: Array  # [batch, feature]
    embedding_indices: Array  # [batch, discrete dimension]: row indices into the embedding


class InputLayer(NamedTuple):
    """A linear layer on the continuous features, plus the embeddings of the discrete ones."""

    linear: Linear
    embedding: Array | None  # one row for each value of each discrete dimension

    @classmethod
    def init(
        cls,
        initializer: Initializer,
        continuous_size: int,
        discrete_sizes: Sequence[int],
        width: int,
        embedding_scale: float = 0.1,
    ) -> "InputLayer":
        """Return a randomly initialized layer.

        Args:
            initializer: Draws the weights.
            continuous_size: The number of continuous features.
            discrete_sizes: The number of values of each discrete dimension.
            width: The output size.
            embedding_scale: The std of the embeddings, relative to that of the linear weights.
        """
        std = (continuous_size + len(discrete_sizes)) ** -0.5
        embedding = None
        if discrete_sizes:
            embedding_std = embedding_scale * std / EMBEDDING_GAIN
            embedding = initializer((sum(discrete_sizes), width), embedding_std)
        return cls(Linear.init(initializer, continuous_size, width, std, bias_std=0.3), embedding)

    def __call__(self, continuous: Array, embedding_indices: Array) -> Array:
        outputs = self.linear(continuous)
        if self.embedding is None:
            return outputs
        return outputs + EMBEDDING_GAIN * jnp.asarray(self.embedding)[embedding_indices].sum(1)


class TaskLayerSizes(NamedTuple):
    """The sizes of one task's input layer and head."""

    continuous_input_size: int
    discrete_input_sizes: tuple[int, ...]
    output_size: int


class Network(NamedTuple):
    """An MLP with an input layer and a head for each task."""

    input_layers: tuple[InputLayer, ...]
    hidden_layers: tuple[Linear, ...]
    heads: tuple[Linear, ...]

    @classmethod
    def init(
        cls,
        initializer: Initializer,
        task_sizes: Sequence[TaskLayerSizes],
        width: int,
        depth: int,
        gain: float,
    ) -> "Network":
        """Return a randomly initialized network.

        Args:
            initializer: Draws the weights.
            task_sizes: The input and output sizes of each task.
            width: The number of units in each hidden layer.
            depth: The number of hidden layers, counting the input layer.
            gain: The std of the heads' weights, relative to that of the hidden layers.
        """
        std = width**-0.5
        return cls(
            input_layers=tuple(
                InputLayer.init(
                    initializer, sizes.continuous_input_size, sizes.discrete_input_sizes, width
                )
                for sizes in task_sizes
            ),
            hidden_layers=tuple(
                Linear.init(initializer, width, width, std) for _ in range(depth - 1)
            ),
            heads=tuple(
                Linear.init(initializer, width, sizes.output_size, gain * std)
                for sizes in task_sizes
            ),
        )

    def select_task(self, task_index: int) -> "Network":
        """Return the single-task network of `task_index`."""
        task_slice = slice(task_index, task_index + 1)
        return Network(self.input_layers[task_slice], self.hidden_layers, self.heads[task_slice])

    def __call__(self, activation: str, task_features: Sequence[Features]) -> list[Array]:
        """Return outputs of shape [batch, output_size] for each task's batch of features.

        The batches pass through the hidden layers as one matrix, which compiles and runs faster.
        """
        apply_activation = ACTIVATIONS[activation]
        task_inputs = [
            layer(features.continuous, features.embedding_indices)
            for layer, features in zip(self.input_layers, task_features, strict=True)
        ]
        hidden = apply_activation(jnp.concatenate(task_inputs))
        for hidden_layer in self.hidden_layers:
            hidden = apply_activation(hidden_layer(hidden))
        task_batches = [hidden]
        if len(task_features) > 1:
            batch_sizes = [len(features.continuous) for features in task_features]
            task_batches = jnp.split(hidden, np.cumsum(batch_sizes[:-1]))
        return [head(batch) for head, batch in zip(self.heads, task_batches, strict=True)]
