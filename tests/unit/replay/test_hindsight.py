"""Goal relabeling, against values worked by hand."""

import jax
import numpy as np
import pytest
from support.helpers import create_rollout
from support.replay import create_random_source, fill_buffer

from rollick.replay.buffer import ReplayConfig, SampleSpec
from rollick.spaces.goals import GoalFunctions, GoalIndices
from rollick.spaces.task_spec import TaskSpec

TASK = TaskSpec(2, (), (True,), (), goals=GoalIndices(range(1), range(1, 2)))


def compute_success(achieved, desired):
    return np.float32(achieved == desired)[:, 0]


@pytest.fixture(params=[compute_success, None], ids=["compute_terminated", "inferred termination"])
def transitions(request):
    """Step t achieves t + 1. Steps 0 to 2 end in success, 3 to 5 in a crash; 6 and 7 continue."""
    goal_functions = GoalFunctions(lambda *goals: compute_success(*goals) - 1, request.param)
    rollout = create_rollout([-1, -1, 0, -1, -1, -6, -1, -1], terminated=[2, 5])
    desired = np.float32([3, 3, 3, 50, 50, 50, 60, 60])[:, None, None]
    rollout = rollout._replace(
        obs=np.dstack([rollout.obs, desired]), next_obs=np.dstack([rollout.obs + 1, desired])
    )
    halves = [jax.tree.map(lambda x: x[:4], rollout), jax.tree.map(lambda x: x[4:], rollout)]
    buffer = fill_buffer(halves, ReplayConfig(8, has_hindsight=True), TASK, goal_functions)
    spec = SampleSpec(TASK, (8000,), 0.5, hindsight_goal_count=4, goal_functions=goal_functions)
    return buffer.sample_batch(create_random_source(), spec).transitions


def test_four_of_five_transitions_are_relabeled(transitions):
    step, goal = transitions.obs.T
    assert np.mean(goal[step >= 3] < 50) == pytest.approx(0.8, abs=0.02)


def test_obs_and_next_obs_get_same_goal(transitions):
    assert np.array_equal(transitions.obs[:, 1], transitions.next_obs[:, 1])


def test_future_goals_determine_reward_and_termination(transitions):
    actual = set(zip(*transitions.obs.T, transitions.reward, transitions.discount, strict=True))
    assert actual == {
        (0, 1, 0, 0), (0, 2, -1, 0.5), (0, 3, -1, 0.5), (1, 2, 0, 0), (1, 3, -1, 0.5), (2, 3, 0, 0),
        (3, 4, 0, 0), (3, 5, -1, 0.5), (3, 6, -1, 0.5), (3, 50, -1, 0.5),
        (4, 5, 0, 0), (4, 6, -1, 0.5), (4, 50, -1, 0.5), (5, 6, -5, 0), (5, 50, -6, 0),
        (6, 7, 0, 0), (6, 8, -1, 0.5), (6, 60, -1, 0.5), (7, 8, 0, 0), (7, 60, -1, 0.5),
    }  # fmt: skip
