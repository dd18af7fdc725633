"""Calling an environment's goal methods on batches."""

import numpy as np
from gymnasium.spaces import Box, Dict
from support.envs import AllFeaturesEnv, BitFlippingEnv

from rollick.envs.goals import create_goal_functions
from rollick.spaces.encoding import ObservationEncoding
from rollick.spaces.observations import ObservationCodec


def test_unbatched_goal_methods_are_called_once_per_goal():
    env = BitFlippingEnv(2)
    env.compute_terminated = lambda achieved, desired, info: np.array_equal(achieved, desired)
    functions = create_goal_functions(env, ObservationCodec(env.observation_space))
    achieved, desired = np.zeros((50, 2), np.float32), np.ones((50, 2))
    achieved[40] = 1
    assert np.flatnonzero(functions.compute_terminated(achieved, desired)).tolist() == [40]
    assert np.flatnonzero(functions.compute_reward(achieved, desired) == 0).tolist() == [40]


def test_single_success_among_continuous_goals_is_found():
    env = AllFeaturesEnv(goals=True)
    env.compute_terminated = lambda achieved, desired, info: bool(
        np.linalg.norm(achieved - desired) < 0.02
    )
    achieved, desired = np.random.default_rng(0).normal(size=(2, 128, 2))
    achieved[50] = desired[50] + 0.01
    functions = create_goal_functions(env, ObservationCodec(env.observation_space))
    assert np.flatnonzero(functions.compute_terminated(achieved, desired)).tolist() == [50]


def test_goal_methods_receive_goals_with_their_offset():
    env, timestamp = AllFeaturesEnv(goals=True), 1.75e9
    space = Box(-np.inf, np.inf, (1,), np.float64)
    encoding = ObservationEncoding(offsets=((0, timestamp), (1, timestamp)))
    codec = ObservationCodec(Dict(achieved_goal=space, desired_goal=space), encoding=encoding)
    env.compute_reward = lambda achieved, desired, info: achieved[..., 0] - timestamp
    goals = np.float32([[0.25], [-3]])
    assert create_goal_functions(env, codec).compute_reward(goals, goals).tolist() == [0.25, -3]
