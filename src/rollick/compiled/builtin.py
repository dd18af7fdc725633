"""The environments in the namespace `compiled/`."""

from typing import Any

from rollick.compiled.car_on_hill import CarOnHill
from rollick.compiled.classic import Acrobot, CartPole, MountainCar, Pendulum
from rollick.envs.protocol import CompiledEnv
from rollick.envs.user_code import validate_argument_names
from rollick.errors import Error

BUILTIN_ENVS = {cls.__name__: cls for cls in (CartPole, Acrobot, MountainCar, Pendulum, CarOnHill)}


def create_builtin_env(name: str, /, **env_kwargs: Any) -> CompiledEnv:
    """Create the environment `compiled/<name>`.

    Raises:
        Error: If there is no such environment, or it does not take one of `env_kwargs`.
    """
    if name not in BUILTIN_ENVS:
        known_ids = ", ".join(f"compiled/{known_name}" for known_name in BUILTIN_ENVS)
        raise Error(f"There is no {f'compiled/{name}'!r:.100}. Choose from {known_ids}.")
    validate_argument_names(f"compiled/{name}", BUILTIN_ENVS[name], env_kwargs)
    return BUILTIN_ENVS[name](**env_kwargs)
