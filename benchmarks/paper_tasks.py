"""The tasks of D'Eramo et al. (ICLR 2020), with their discount factors, and optimal Q for FQI."""

import dataclasses
import importlib

import gymnasium as gym
import jax
import jax.numpy as jnp
import numpy as np

from rollick import compiled
from rollick.compiled.physics import create_symmetric_box, draw_symmetric_uniform, integrate_rk4

HILL_GAMMA = 0.95
HILL_LIMITS = np.array([1, 3], np.float32)


@dataclasses.dataclass(frozen=True)
class InvertedPendulum(compiled.Env):
    """Lagoudakis and Parr (2003), with the constants of MushroomRL's `CartPole`."""

    observation_space, action_space = create_symmetric_box(np.inf, np.inf), gym.spaces.Discrete(3)
    episode_limit = 3000

    def reset(self, key):
        state = draw_symmetric_uniform(key, np.pi / 8, 0)
        return state, state

    def step(self, state, action, key):
        force = 50 * (action - 1) + draw_symmetric_uniform(key, 10)[0]

        def compute_derivative(state):
            angle, angular_velocity = state
            torque = 9.8 * jnp.sin(angle) - 0.025 * angular_velocity**2 * jnp.sin(2 * angle)
            inertia = 1 / 3 - 0.05 * jnp.cos(angle) ** 2
            return jnp.stack([angular_velocity, (torque - 0.1 * jnp.cos(angle) * force) / inertia])

        state = integrate_rk4(compute_derivative, state, 0.1)
        has_fallen = abs(state[0]) > np.pi / 2
        return state, state, -1.0 * has_fallen, has_fallen


@dataclasses.dataclass(frozen=True, kw_only=True)
class GridStartCarOnHill(compiled.CarOnHill):
    """Starts episodes on a grid of 17 by 17 states, as in the authors' code."""

    def reset(self, key):
        state = jax.random.choice(key, create_state_grid(17))
        return state, state


def create_bullet_factory(name: str):
    def create_env():
        importlib.import_module("pybullet_envs_gymnasium")
        return gym.make(f"{name}BulletEnv-v0")

    create_env.__name__ = name
    return create_env


# Each task maps a name to an environment and its discount factor.
HILL_TASKS = {
    f"Mass {mass}, force {force}": (GridStartCarOnHill(mass=mass, force=force), HILL_GAMMA)
    for mass, force in ((1, 4), (0.8, 4), (1, 4.5), (1.2, 4.5))
}
CLASSIC_CONTROL_TASKS = {
    "Cart-pole": (compiled.CartPole(), 0.99),
    "Acrobot": (compiled.Acrobot(episode_limit=1000), 0.99),
    "Mountain car": (compiled.MountainCar(episode_limit=1000), 0.99),
    "Car on the hill": (compiled.CarOnHill(), HILL_GAMMA),
    "Inverted pendulum": (InvertedPendulum(), 0.95),
}
PENDULUM_TASKS = {
    "Single pendulum": (create_bullet_factory("InvertedPendulum"), 0.99),
    "Double pendulum": (create_bullet_factory("InvertedDoublePendulum"), 0.99),
    "Swing-up": (create_bullet_factory("InvertedPendulumSwingup"), 0.99),
}


def create_state_grid(points_per_axis: int) -> np.ndarray:
    """Return evenly spaced car-on-the-hill states, with shape [points_per_axis**2, 2]."""
    axis = np.linspace(-1, 1, points_per_axis, dtype=np.float32)
    return np.stack(np.meshgrid(axis, axis, indexing="ij"), -1).reshape(-1, 2) * HILL_LIMITS


def compute_optimal_q(
    env: compiled.CarOnHill, states: np.ndarray, points_per_axis: int = 701, depth: int = 10
):
    """Return Q as [state, action]: exhaustive search to `depth`, then value iteration on a grid."""
    step_both_actions = jax.vmap(
        lambda state, action: env.step(state, action, None)[1:3], (None, 0)
    )
    step_states = jax.jit(jax.vmap(lambda state: step_both_actions(state, np.arange(2))))

    def find_nearest_indices(states):
        unit_states = ((states / HILL_LIMITS + 1) / 2).clip(0, 1)
        rows, columns = np.moveaxis(unit_states, -1, 0) * (points_per_axis - 1)
        return rows.round().astype(int) * points_per_axis + columns.round().astype(int)

    def apply_bellman_backup(reward, next_value):
        return np.where(reward, reward, HILL_GAMMA * next_value)

    next_states, reward = jax.device_get(step_states(create_state_grid(points_per_axis)))
    value, next_indices = (
        np.zeros(points_per_axis**2, np.float32),
        find_nearest_indices(next_states),
    )
    for _ in range(200):
        value = apply_bellman_backup(reward, value[next_indices]).max(1)

    def search_q_values(states, depth):
        next_states, reward = jax.device_get(step_states(states))
        nonterminal_states = np.where(reward[..., None], 0, next_states).reshape(-1, 2)
        if depth > 1:
            next_value = search_q_values(nonterminal_states, depth - 1).max(1).reshape(-1, 2)
        else:
            next_value = value[find_nearest_indices(next_states)]
        return apply_bellman_backup(reward, next_value)

    return search_q_values(states, depth)
