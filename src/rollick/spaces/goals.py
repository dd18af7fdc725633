"""Goal-conditioned observations: the columns of the goals, and the functions that compare them."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from gymnasium import spaces

from rollick.spaces.observations import ObservationCodec

GOAL_KEYS = "achieved_goal", "desired_goal"


class GoalFunctions(NamedTuple):
    """Functions of the encoded achieved and desired goals, both of shape [batch, goal_size]."""

    compute_reward: Callable[[np.ndarray, np.ndarray], np.ndarray]
    compute_terminated: Callable[[np.ndarray, np.ndarray], np.ndarray] | None


class GoalIndices(NamedTuple):
    """The column indices of the two goals in an encoded observation."""

    achieved: range
    desired: range

    @classmethod
    def from_codec(cls, obs_codec: ObservationCodec) -> "GoalIndices | None":
        """Return None unless both goals exist, as Boxes of one shape or as equal spaces."""
        achieved, desired = (obs_codec.find_leaf((key,)) for key in GOAL_KEYS)
        if not (achieved and desired):
            return None
        (achieved_leaf, achieved_columns), (desired_leaf, desired_columns) = achieved, desired
        if all(isinstance(leaf.space, spaces.Box) for leaf in (achieved_leaf, desired_leaf)):
            are_compatible = achieved_leaf.shape == desired_leaf.shape
        else:
            are_compatible = achieved_leaf.space == desired_leaf.space
        if not (achieved_leaf.size and are_compatible):
            return None
        return cls(
            achieved=range(achieved_columns.start, achieved_columns.stop),
            desired=range(desired_columns.start, desired_columns.stop),
        )
