"""Numerical helpers for the built-in environments."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces

from rollick.types import Array


def create_symmetric_box(*upper_bounds: float) -> spaces.Box:
    """Return a float32 Box from `-bound` to `bound` for each of `upper_bounds`."""
    high = np.array(upper_bounds, np.float32)
    return spaces.Box(-high, high)


def draw_symmetric_uniform(key: Any, *upper_bounds: float) -> Array:
    """Draw one number from `-bound` to `bound` for each of `upper_bounds`."""
    unit_sample = jax.random.uniform(key, (len(upper_bounds),), np.float32, -1, 1)
    return np.array(upper_bounds, np.float32) * unit_sample


def wrap_angle(angle: Array) -> Array:
    """Return the equivalent angle in [-pi, pi)."""
    return (angle + jnp.pi) % (2 * jnp.pi) - jnp.pi


def integrate_rk4(compute_derivative: Callable[[Array], Array], state: Array, dt: float) -> Array:
    """Advance `state` by `dt` with one step of the classical fourth-order Runge-Kutta method.

    The four stages form a loop, so that `compute_derivative` is compiled once.
    """

    def compute_stage(previous_derivative: Array, time_offset: Array) -> tuple[Array, Array]:
        derivative = compute_derivative(state + time_offset * previous_derivative)
        return derivative, derivative

    time_offsets = dt * np.array([0, 0.5, 0.5, 1], np.float32)
    _, (k1, k2, k3, k4) = jax.lax.scan(compute_stage, jnp.zeros_like(state), time_offsets)
    return state + dt / 6 * (k1 + 2 * (k2 + k3) + k4)
