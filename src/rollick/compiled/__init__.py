"""JAX environments, which are written as pure functions. See docs/compiled.md."""

from rollick.compiled.car_on_hill import CarOnHill
from rollick.compiled.classic import Acrobot, CartPole, MountainCar, Pendulum
from rollick.compiled.gymnasium_adapter import to_gymnasium
from rollick.compiled.gymnax_adapter import Gymnax
from rollick.envs.protocol import CompiledEnv as Env

__all__ = [
    "Acrobot", "CarOnHill", "CartPole", "Env", "Gymnax", "MountainCar", "Pendulum", "to_gymnasium",
]  # fmt: skip
