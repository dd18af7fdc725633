"""Lets the evaluator run a user's function, which takes raw observations and returns raw actions.

The function is placed inside a wrapper of the environment, so that episodes are seeded, limited
and measured by the same code as a policy's.
"""

import contextlib
import inspect
from collections.abc import Callable, Iterator
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import VectorEnv, utils

from rollick.envs.factory import EnvHandle, open_env
from rollick.envs.info import InfoSpec
from rollick.envs.protocol import CompiledEnvHandle
from rollick.envs.source import create_env_factory, open_single_env
from rollick.envs.user_code import USER_EXCEPTIONS, wrap_user_exception
from rollick.errors import Error

Controller = Callable[[Any], Any]


class ControllerError(Error):
    """The user's function failed, which a pool would otherwise attribute to the environment."""


class PlaceholderPolicy:
    """Takes the only action of a `ControlledEnv`."""

    stochastic = False

    def act_on_encoded(self, rows: np.ndarray, *arguments: Any) -> tuple[np.ndarray, None]:
        return np.zeros((len(rows), 1), np.float32), None


@contextlib.contextmanager
def open_controlled_env(
    controller: Controller, source: Any, info_spec: InfoSpec
) -> Iterator[tuple[Any, EnvHandle]]:
    """Yield a placeholder policy, and one instance of `source` in which `controller` acts.

    Raises:
        Error: If the environment cannot be created, or `controller` fails in the block.
    """
    if inspect.isclass(controller):
        controller = _call_user_function(f"{controller.__name__}()", controller)
        if not callable(controller):
            raise Error(f"{type(controller).__name__} needs a method __call__(self, observation).")
    with (
        open_single_env(_to_single_source(source), "A controller") as env,
        open_env(
            ControlledEnv(env, controller), None, lambda _: 1, None, (), info_spec=info_spec
        ) as handle,
    ):
        try:
            yield PlaceholderPolicy(), handle
        except Error as error:
            if isinstance(error.__cause__, ControllerError):
                raise Error(str(error.__cause__)) from error.__cause__.__cause__
            raise


class ControlledEnv(gym.Wrapper):
    """Ignores the actions that it is given, and applies those of `controller`."""

    def __init__(self, env: gym.Env, controller: Controller):
        super().__init__(env)
        self.observation_space = self.action_space = gym.spaces.Discrete(1)
        self._controller = controller
        owner = controller.__self__ if inspect.ismethod(controller) else controller
        self._reset_controller = getattr(owner, "reset", None)

    def reset(self, **arguments: Any) -> Any:
        if callable(self._reset_controller):
            _call_user_function("The controller's reset()", self._reset_controller)
        self._obs, info = self.env.reset(**arguments)
        return 0, info

    def step(self, action: Any) -> Any:
        action = _call_user_function("The controller", self._controller, self._obs)
        self._obs, *results = self.env.step(_convert_action(self.env.action_space, action))
        return 0, *results


class FirstInstanceEnv(gym.Env):
    """The first instance of a vector environment. The others receive the same actions."""

    def __init__(self, vector_env: Any):
        self._vector_env = vector_env
        self.observation_space = vector_env.single_observation_space
        self.action_space = vector_env.single_action_space

    def reset(self, *, seed: Any = None, options: Any = None) -> Any:
        obs, _ = self._vector_env.reset(seed=seed // 2)  # as `GymnasiumVectorPool` seeds it
        return self._select_first_obs(obs), {}

    def step(self, action: Any) -> Any:
        space, count = self.action_space, self._vector_env.num_envs
        buffer: Any = utils.create_empty_array(space, count)
        actions = utils.concatenate(space, [action] * count, buffer)
        obs, reward, terminated, truncated, info = self._vector_env.step(actions)
        if terminated[0] or truncated[0]:
            info = info.get("final_info", info)
        first_info = {
            key: values[0]
            for key, values in info.items()
            if np.ndim(values) and not key.startswith("_") and info.get(f"_{key}", [True])[0]
        }
        return self._select_first_obs(obs), reward[0], terminated[0], truncated[0], first_info

    def _select_first_obs(self, obs: Any) -> Any:
        return next(utils.iterate(self._vector_env.observation_space, obs))


class _OwnedFirstInstanceEnv(FirstInstanceEnv):
    def close(self) -> None:
        self._vector_env.close()


def _to_single_source(source: Any) -> Any:
    if isinstance(source, CompiledEnvHandle):
        return source.env
    if isinstance(source, VectorEnv):
        return FirstInstanceEnv(source)
    if not (callable(source) or (isinstance(source, str) and ".py:" in source)):
        return source

    def create_env() -> Any:
        env = create_env_factory(source)()
        return _OwnedFirstInstanceEnv(env) if isinstance(env, VectorEnv) else env

    return create_env


def _call_user_function(operation: str, function: Callable[..., Any], *arguments: Any) -> Any:
    try:
        return function(*arguments)
    except USER_EXCEPTIONS as error:
        raise ControllerError(str(wrap_user_exception(operation, error))) from error


def _convert_action(space: gym.Space, action: Any) -> Any:
    """Return `action` as a member of `space`. Continuous values are clipped, as a policy's are."""
    with contextlib.suppress(TypeError, ValueError, KeyError, IndexError):
        if isinstance(space, gym.spaces.Dict):
            return {key: _convert_action(space[key], action[key]) for key in space}
        if isinstance(space, gym.spaces.Tuple):
            return tuple(_convert_action(*pair) for pair in zip(space, action, strict=True))
        if space.shape is None:
            return action
        values = np.asarray(action, float).reshape(space.shape)
        if isinstance(space, gym.spaces.Box):
            is_integer = np.dtype(space.dtype).kind != "f"
            values = (values.round() if is_integer else values).clip(space.low, space.high)
            if np.isfinite(values).all():
                return np.asarray(values, space.dtype)
        elif (abs(values) < 2**31).all():
            integers = values.astype(space.dtype)
            if (integers == values).all() and space.contains(integers):
                return int(integers) if isinstance(space, gym.spaces.Discrete) else integers
    raise ControllerError(
        f"The controller returned {action!r:.100}, which is not an action of {space}."
    )
