"""The optimizer, its learning-rate schedule, gradient clipping and Polyak averaging.

These equal Optax's, which is not imported because that would delay the start of every run.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from rollick.types import Array

BETA1, BETA2, EPSILON = 0.9, 0.99, 1e-8


class AdamState(NamedTuple):
    step_count: Array
    first_moment: Any
    second_moment: Any


class Adam(NamedTuple):
    """Adam (Kingma and Ba, arXiv 1412.6980), with beta2 = 0.99 and a variable learning rate."""

    flat: bool  # concatenate all parameters: faster to compile, and slightly slower to run

    def init(self, params: Any) -> AdamState:
        """Return the initial optimizer state for `params`, a tree of arrays."""
        if self.flat:
            leaves = jax.tree.leaves(params)
            dtype = np.result_type(*{leaf.dtype for leaf in leaves})
            params = jax.ShapeDtypeStruct((sum(leaf.size for leaf in leaves),), dtype)

        def create_zeros(param: Array) -> np.ndarray:
            return np.zeros(param.shape, jax.dtypes.canonicalize_dtype(param.dtype))

        moments = (jax.tree.map(create_zeros, params) for _ in range(2))
        return AdamState(np.zeros((), np.int32), *moments)

    def step(
        self, params: Any, grads: Any, state: Any, rate: Array, max_grad_norm: Array | None = None
    ) -> tuple[Any, AdamState]:
        """Take one gradient-descent step.

        Args:
            params: A tree of arrays.
            grads: The gradient of the loss, with the structure of `params`.
            state: The optimizer state, from `init` or the previous step.
            rate: The learning rate.
            max_grad_norm: If given, `grads` is scaled down to at most this global L2 norm.

        Returns:
            The new parameters and the new optimizer state.
        """
        if self.flat:
            grads = jnp.concatenate([leaf.ravel() for leaf in jax.tree.leaves(grads)])
        if max_grad_norm is not None:
            grads = clip_global_norm(grads, max_grad_norm)
        step_count = jnp.minimum(state.step_count, np.iinfo(np.int32).max - 1) + 1
        first_moment = jax.tree.map(
            lambda grad, moment: (1 - BETA1) * grad + BETA1 * moment, grads, state.first_moment
        )
        second_moment = jax.tree.map(
            lambda grad, moment: (1 - BETA2) * grad**2 + BETA2 * moment, grads, state.second_moment
        )
        exponent = step_count.astype(np.float32)  # an integer would give float64 with x64 enabled
        first_bias, second_bias = 1 - BETA1**exponent, 1 - BETA2**exponent
        updates = jax.tree.map(
            lambda first, second: first / first_bias / (jnp.sqrt(second / second_bias) + EPSILON),
            first_moment,
            second_moment,
        )
        if self.flat:
            updates = _split_like(updates, params)
        params = jax.tree.map(lambda param, update: param - rate * update, params, updates)
        return params, AdamState(step_count, first_moment, second_moment)


def _split_like(vector: Array, template: Any) -> Any:
    leaves, structure = jax.tree.flatten(template)
    parts = jax.lax.split(vector, [leaf.size for leaf in leaves])
    return jax.tree.unflatten(
        structure, [part.reshape(leaf.shape) for part, leaf in zip(parts, leaves, strict=True)]
    )


def clip_global_norm(tree: Any, max_norm: Array) -> Any:
    """Scale `tree` down so that the L2 norm of all its leaves together is at most `max_norm`."""
    norm = jnp.sqrt(sum(jnp.sum(leaf * leaf) for leaf in jax.tree.leaves(tree)))
    scale = jnp.where(norm > max_norm, max_norm / norm, 1)
    return jax.tree.map(lambda leaf: scale * leaf, tree)


def update_moving_average(new_tree: Any, old_tree: Any, rate: Array) -> Any:
    """Return the Polyak average `rate * new + (1 - rate) * old` of each pair of leaves."""
    return jax.tree.map(lambda new, old: rate * new + (1 - rate) * old, new_tree, old_tree)


def compute_learning_rate(initial_rate: Array, step: Array, decay_steps: float) -> Array:
    """Return `initial_rate / sqrt(1 + step / decay_steps)` as float32.

    The schedule is independent of the run's budget, so a longer run begins as a shorter one does.
    """
    return (initial_rate / (np.float64(1) + step / decay_steps) ** 0.5).astype(np.float32)
