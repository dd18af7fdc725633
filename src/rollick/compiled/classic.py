"""Four classic control tasks, with the constants, rewards and limits of Gymnasium's versions."""

import dataclasses
import functools
import math
from typing import Any

import gymnasium as gym
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces
from jax.numpy import cos, sin

from rollick.compiled.physics import (
    create_symmetric_box,
    draw_symmetric_uniform,
    integrate_rk4,
    wrap_angle,
)
from rollick.envs.protocol import CompiledEnv
from rollick.types import Array

StepResult = tuple[Array, Array, Array, Array]

CART_MAX_POSITION = 2.4
POLE_MAX_ANGLE = math.radians(12)
ACROBOT_MAX_SPEEDS = np.array([4 * np.pi, 9 * np.pi], np.float32)


@dataclasses.dataclass(frozen=True, kw_only=True)
class CartPole(CompiledEnv):
    """Barto, Sutton and Anderson (1983). The state is [x, velocity, angle, angular velocity]."""

    episode_limit: int | None = 500
    reward_threshold: float | None = 475

    observation_space = create_symmetric_box(
        2 * CART_MAX_POSITION, np.inf, 2 * POLE_MAX_ANGLE, np.inf
    )
    action_space = spaces.Discrete(2)

    def reset(self, key: Any) -> tuple[Array, Array]:
        state = draw_symmetric_uniform(key, 0.05, 0.05, 0.05, 0.05)
        return state, state

    def step(self, state: Array, action: Array, key: Any) -> StepResult:
        pole_mass, total_mass, half_length, gravity = 0.1, 1.1, 0.5, 9.8
        _, velocity, angle, angular_velocity = state
        force = 20 * action - 10 + pole_mass * half_length * angular_velocity**2 * sin(angle)
        force_per_mass = force / total_mass
        effective_length = half_length * (4 / 3 - pole_mass * cos(angle) ** 2 / total_mass)
        angular_acceleration = (
            gravity * sin(angle) - cos(angle) * force_per_mass
        ) / effective_length
        reaction_force = pole_mass * half_length * angular_acceleration * cos(angle)
        acceleration = force_per_mass - reaction_force / total_mass
        state += 0.02 * jnp.stack([velocity, acceleration, angular_velocity, angular_acceleration])
        terminated = (abs(state[0]) > CART_MAX_POSITION) | (abs(state[2]) > POLE_MAX_ANGLE)
        return state, state, 1.0, terminated

    def render(self, state: Array) -> Array:
        return _render_with_gymnasium("CartPole-v1", state)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Acrobot(CompiledEnv):
    """Sutton (1996), with links of unit mass, length and inertia.

    The state is the two joint angles, and then their angular velocities.
    """

    episode_limit: int | None = 500
    reward_threshold: float | None = -100

    observation_space = create_symmetric_box(1, 1, 1, 1, *ACROBOT_MAX_SPEEDS)
    action_space = spaces.Discrete(3)

    def reset(self, key: Any) -> tuple[Array, Array]:
        state = draw_symmetric_uniform(key, 0.1, 0.1, 0.1, 0.1)
        return state, self._compute_observation(state)

    def step(self, state: Array, action: Array, key: Any) -> StepResult:
        state = integrate_rk4(functools.partial(self._compute_derivative, action - 1), state, 0.2)
        angles = wrap_angle(state[:2])
        state = jnp.concatenate([angles, state[2:].clip(-ACROBOT_MAX_SPEEDS, ACROBOT_MAX_SPEEDS)])
        terminated = -cos(state[0]) - cos(state[0] + state[1]) > 1
        return state, self._compute_observation(state), terminated - 1.0, terminated

    def render(self, state: Array) -> Array:
        return _render_with_gymnasium("Acrobot-v1", state)

    def _compute_derivative(self, torque: Array, state: Array) -> Array:
        """The symbols are those of Sutton's equations of motion."""
        theta1, theta2, velocity1, velocity2 = state
        d1, d2, coriolis_factor = 3.5 + cos(theta2), 1.25 + cos(theta2) / 2, sin(theta2) / 2
        phi2 = 4.9 * sin(theta1 + theta2)
        phi1 = phi2 + 14.7 * sin(theta1) - coriolis_factor * velocity2 * (velocity2 + 2 * velocity1)
        net_torque = torque + d2 / d1 * phi1 - coriolis_factor * velocity1**2 - phi2
        acceleration2 = net_torque / (1.25 - d2**2 / d1)
        acceleration1 = -(d2 * acceleration2 + phi1) / d1
        return jnp.stack([velocity1, velocity2, acceleration1, acceleration2])

    def _compute_observation(self, state: Array) -> Array:
        directions = jnp.stack([cos(state[:2]), sin(state[:2])], 1)
        return jnp.concatenate([directions.ravel(), state[2:]])


@dataclasses.dataclass(frozen=True, kw_only=True)
class MountainCar(CompiledEnv):
    """Moore (1990). The state is [position, velocity]."""

    episode_limit: int | None = 200
    reward_threshold: float | None = -110

    observation_space = spaces.Box(np.array([-1.2, -0.07], "f"), np.array([0.6, 0.07], "f"))
    action_space = spaces.Discrete(3)

    def reset(self, key: Any) -> tuple[Array, Array]:
        state = draw_symmetric_uniform(key, 0.1, 0) - np.array([0.5, 0], np.float32)
        return state, state

    def step(self, state: Array, action: Array, key: Any) -> StepResult:
        position, velocity = state
        velocity = (velocity + 0.001 * (action - 1) - 0.0025 * cos(3 * position)).clip(-0.07, 0.07)
        position = (position + velocity).clip(-1.2, 0.6)
        state = jnp.stack([position, jnp.where(position <= -1.2, velocity.clip(min=0), velocity)])
        return state, state, -1.0, (position >= 0.5) & (velocity >= 0)

    def render(self, state: Array) -> Array:
        return _render_with_gymnasium("MountainCar-v0", state)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Pendulum(CompiledEnv):
    """Swing-up with limited torque. The state is [angle from upright, angular velocity]."""

    episode_limit: int | None = 200

    observation_space = create_symmetric_box(1, 1, 8)
    action_space = create_symmetric_box(2)

    def reset(self, key: Any) -> tuple[Array, Array]:
        state = draw_symmetric_uniform(key, np.pi, 1)
        return state, self._compute_observation(state)

    def step(self, state: Array, action: Array, key: Any) -> StepResult:
        (angle, velocity), torque = state, action[0].clip(-2, 2)
        cost = angle**2 + 0.1 * velocity**2 + 0.001 * torque**2
        velocity = (velocity + 0.05 * (15 * sin(angle) + 3 * torque)).clip(-8, 8)
        state = jnp.stack([wrap_angle(angle + 0.05 * velocity), velocity])
        return state, self._compute_observation(state), -cost, False

    def render(self, state: Array) -> Array:
        return _render_with_gymnasium("Pendulum-v1", state)

    def _compute_observation(self, state: Array) -> Array:
        return jnp.stack([cos(state[0]), sin(state[0]), state[1]])


def _render_with_gymnasium(env_id: str, state: Array) -> Array:
    renderer = _get_renderer(env_id)
    renderer.state = np.asarray(state, np.float64)
    return renderer.render()


@functools.cache
def _get_renderer(env_id: str) -> Any:
    env = gym.make(env_id, render_mode="rgb_array").unwrapped
    env.reset(seed=0)
    return env
