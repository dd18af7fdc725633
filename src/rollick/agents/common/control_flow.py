"""Control flow that runs as plain Python on the host, and can also be traced by JAX."""

from collections.abc import Callable

import jax
import jax.numpy as jnp

from rollick.agents.base import Metrics, State
from rollick.types import Array


def is_host_zero(value: Array) -> bool:
    """Return whether `value` is a zero on the host, so that a term scaled by it can be skipped."""
    return not isinstance(value, jax.Array) and not value


def compute_maximum(first: Array, second: Array) -> Array:
    """Return the larger of two scalars. On the host, `max` is faster than a NumPy call."""
    if isinstance(first, jax.Array) or isinstance(second, jax.Array):
        return jnp.maximum(first, second)
    return max(first, second)


def run_loop(
    start: Array, stop: Array, body: Callable[[Array, State], tuple[State, Metrics]], state: State
) -> tuple[State, Metrics]:
    """Apply `body(index, state)` for each index in [start, stop).

    Returns:
        The final state, and the last metrics. If the range is empty, the metrics are empty on the
        host, and zeros in JAX, where their structure is static.
    """
    metrics: Metrics = {}
    if not isinstance(stop, jax.Array):
        for index in range(start, stop):
            state, metrics = body(index, state)
        return state, metrics
    body = jax.jit(body)  # so that the two uses share one trace
    _, metric_shapes = jax.eval_shape(body, start, state)
    metrics = jax.tree.map(jnp.zeros_like, metric_shapes)
    return jax.lax.fori_loop(
        start, stop, lambda index, carry: body(index, carry[0]), (state, metrics)
    )
