"""The car on the hill (Ernst, Geurts and Wehenkel, JMLR 6, appendix C.2)."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces

from rollick.compiled.physics import create_symmetric_box, integrate_rk4
from rollick.envs.protocol import CompiledEnv
from rollick.errors import validate_number
from rollick.types import Array

GRAVITY = 9.81
STEP_SECONDS = 0.1
SUBSTEP_COUNT = 5
MAX_POSITION = 1
MAX_SPEED = 3


@dataclasses.dataclass(frozen=True, kw_only=True)
class CarOnHill(CompiledEnv):
    """Ernst et al. (2005). The state is [position, velocity].

    The reward is 1 for passing the summit, and -1 for leaving on the left or exceeding the speed
    limit. Both terminate the episode.

    Attributes:
        mass: The mass of the car.
        force: The magnitude of the force that each action applies, to the left or to the right.
        episode_limit: The step at which an episode is truncated, or None.
    """

    mass: float = 1.0
    force: float = 4.0
    episode_limit: int | None = 100

    # A terminal state lies beyond the limits.
    observation_space = create_symmetric_box(MAX_POSITION + 1, 2 * MAX_SPEED)
    action_space = spaces.Discrete(2)

    def __post_init__(self) -> None:
        validate_number("mass", self.mass, 1e-6)
        validate_number("force", self.force, 0)

    def reset(self, key: Any) -> tuple[Array, Array]:
        state = jnp.array([-0.5, 0], np.float32)
        return state, state

    def step(self, state: Array, action: Array, key: Any) -> tuple[Array, Array, Array, Array]:
        acceleration = (2 * action - 1) * self.force / self.mass

        # The paper's equation, in terms of the velocity along the surface. That eliminates the
        # hill's curvature, whose discontinuity at 0 would require far shorter substeps.
        def compute_derivative(state: Array) -> Array:
            position, surface_velocity = state
            net_acceleration = acceleration - GRAVITY * _compute_slope(position)
            return jnp.stack([surface_velocity, net_acceleration]) / _compute_arc_ratio(position)

        position, surface_velocity = jax.lax.fori_loop(
            0,
            SUBSTEP_COUNT,
            lambda _, state: integrate_rk4(compute_derivative, state, STEP_SECONDS / SUBSTEP_COUNT),
            jnp.stack([state[0], state[1] * _compute_arc_ratio(state[0])]),
        )
        state = jnp.stack([position, surface_velocity / _compute_arc_ratio(position)])
        has_failed = (state[0] < -MAX_POSITION) | (abs(state[1]) > MAX_SPEED)
        reward = jnp.where(has_failed, -1.0, state[0] > MAX_POSITION)
        return state, state, reward, reward != 0

    def render(self, state: Array) -> Array:
        y, x = np.meshgrid(np.linspace(0.7, -0.5, 240), np.linspace(-1.2, 1.2, 480), indexing="ij")
        image = np.full((*x.shape, 3), 255, np.uint8)
        image[y < _compute_height(x)] = 150, 190, 130
        image[np.hypot(x - state[0], y - _compute_height(state[0]) - 0.05) < 0.05] = 200, 50, 40
        return image


def _compute_height(position: Array) -> Array:
    return np.where(position < 0, position**2 + position, position / np.sqrt(1 + 5 * position**2))


def _compute_slope(position: Array) -> Array:
    return jnp.where(position < 0, 2 * position + 1, jax.lax.rsqrt(1 + 5 * position**2) ** 3)


def _compute_arc_ratio(position: Array) -> Array:
    """The length of the surface per unit of horizontal position."""
    return jnp.sqrt(1 + _compute_slope(position) ** 2)
