"""A goal-conditioned environment's `compute_reward` and `compute_terminated`, for hindsight."""

import collections
from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv, VectorEnv

from rollick.envs.spec import MAX_REWARD
from rollick.envs.user_code import close_env, wrap_user_exceptions
from rollick.errors import Error
from rollick.spaces.goals import GOAL_KEYS, GoalFunctions, GoalIndices
from rollick.spaces.layout import SpaceLeaf
from rollick.spaces.observations import ObservationCodec

VERIFIED_ROW_COUNT = 7  # of a batch, besides its extremes


def find_goal_indices(env: Any, obs_codec: ObservationCodec) -> GoalIndices | None:
    """Return the columns of the goals, if there are goals and `env` has `compute_reward`."""
    goals = GoalIndices.from_codec(obs_codec)
    return goals if goals and _find_method(env, "compute_reward") else None


def create_goal_functions(env: Any, obs_codec: ObservationCodec) -> GoalFunctions:
    """Return `env`'s goal methods as functions of batches of encoded goals."""
    leaf_and_columns = obs_codec.find_leaf(GOAL_KEYS[:1])
    assert leaf_and_columns
    leaf, offset = leaf_and_columns[0], obs_codec.get_column_offsets(leaf_and_columns[1])
    compute_reward, compute_terminated = (
        (method := _find_method(env, name)) and BatchedGoalMethod(name, method, leaf, offset)
        for name in ("compute_reward", "compute_terminated")
    )
    return GoalFunctions(compute_reward, compute_terminated)


def _find_method(env: Any, name: str) -> Any:
    if isinstance(env, gym.Env):
        return env.get_wrapper_attr(name) if env.has_wrapper_attr(name) else None
    base_env = env.unwrapped if isinstance(env, VectorEnv) else env
    if isinstance(base_env, SyncVectorEnv):
        return _find_method(base_env.envs[0], name)
    if isinstance(base_env, AsyncVectorEnv):  # its instances are busy in other processes
        instance = base_env.env_fns[0]()
        close_env(instance)  # these methods need no simulator
        return _find_method(instance, name)
    return getattr(base_env, name, None)


class BatchedGoalMethod:
    """Calls a goal method on a whole batch if it supports that, and otherwise row by row.

    A method that is written for one goal may misread a batch without raising. So a batched result
    is used only if it agrees with single calls at its extremes and at the first few rows.
    """

    def __init__(self, name: str, method: Callable[..., Any], leaf: SpaceLeaf, offset: np.ndarray):
        """`offset` is what encoding subtracts from both goals."""
        self.name, self.method, self.leaf, self.offset = name, method, leaf, offset

    def __call__(self, achieved: np.ndarray, desired: np.ndarray) -> np.ndarray:
        """Map encoded goals, each [batch, goal size], to float32 [batch]."""
        achieved, desired = (
            (rows.astype(self.offset.dtype) + self.offset)
            .astype(self.leaf.space.dtype)
            .reshape(-1, *self.leaf.shape)
            for rows in (achieved, desired)
        )
        results = self._call_on_batch(achieved, desired)
        if results is None:
            results = self._call_on_rows(achieved, desired)
        if not (abs(results) < MAX_REWARD).all():
            raise Error(
                f"The environment's {self.name}() returned a number that is not finite, or not "
                f"within ±{MAX_REWARD:g}."
            )
        return results

    def _call_on_batch(self, achieved: np.ndarray, desired: np.ndarray) -> np.ndarray | None:
        try:
            result = self.method(achieved, desired, np.full(len(achieved), _create_zero_info()))
            results = np.broadcast_to(np.asarray(result, np.float32), len(achieved))
        except Exception:
            return None
        # A scalar result is valid for all rows only if even reaching the goal does not change it.
        if np.size(result) == 1 and self._call_on_rows(desired[:1], desired[:1]) != results[0]:
            return None
        mismatch_counts = (achieved != desired).reshape(len(achieved), -1).sum(1)
        indices = [
            *(results.argmin(), results.argmax()),
            *(mismatch_counts.argmin(), mismatch_counts.argmax()),
            *range(min(VERIFIED_ROW_COUNT, len(results))),
        ]
        expected = self._call_on_rows(achieved[indices], desired[indices])
        return results if np.allclose(results[indices], expected, atol=1e-6) else None

    def _call_on_rows(self, achieved: np.ndarray, desired: np.ndarray) -> np.ndarray:
        info = _create_zero_info()
        with wrap_user_exceptions(f"The environment's {self.name}()"):
            results = [self.method(*goals, info) for goals in zip(achieved, desired, strict=True)]
            return np.array(results, np.float32).reshape(len(achieved))


def _create_zero_info() -> dict[str, float]:
    """Every key reads as 0, which cancels: only differences between two goals are used."""
    return collections.defaultdict(float)
