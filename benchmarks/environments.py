"""Creates the benchmark environments, identically for every library."""

import enum
import importlib
from collections.abc import Callable

import gymnasium as gym
import numpy as np

PACKAGE_BY_ID_PREFIX = {
    "popgym-": "popgym",
    "parking-": "highway_env",
    "Fetch": "gymnasium_robotics",
}


def get_env_source(env_id: str) -> str | Callable[[], gym.Env]:
    """Return `env_id` if Gymnasium has registered it, or else an environment factory."""
    return env_id if env_id in gym.registry else lambda: create_env(env_id)


def create_env(env_id: str) -> gym.Env:
    """Create an environment, after importing the package that registers it."""
    if env_id == "CartPoleNoVel-v1":
        env, position_mask = gym.make("CartPole-v1"), np.float32([1, 0, 1, 0])
        return gym.wrappers.TransformObservation(
            env, lambda obs: obs * position_mask, env.observation_space
        )
    if env_id.startswith("MinAtar/") and env_id not in gym.registry:
        importlib.import_module("minatar.gym").register_envs()
    if env_id.startswith("Fetch"):
        _patch_joint_types()
    for prefix, package in PACKAGE_BY_ID_PREFIX.items():
        if env_id.startswith(prefix):
            importlib.import_module(package)
    return gym.make(env_id)


def _patch_joint_types() -> None:
    """Make MuJoCo 4.2's joint types equal NumPy integers, as Gymnasium-Robotics 1.4.2 expects."""
    import mujoco

    members = {name: int(value) for name, value in mujoco.mjtJoint.__members__.items()}
    mujoco.mjtJoint = enum.IntEnum("mjtJoint", members)
