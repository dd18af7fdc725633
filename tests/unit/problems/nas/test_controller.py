"""The recurrent controller, on a reward that depends on consecutive choices."""

import numpy as np
import pytest
from support.nas import LETTER_CHOICES

from rollick.problems.nas.candidate_space import CandidateSpace
from rollick.problems.nas.controller import Controller

pytestmark = pytest.mark.xdist_group("nas_controller")


@pytest.fixture(scope="module")
def history():
    """The mean reward of each iteration, and the baseline after it."""
    space, rng = CandidateSpace.from_options(LETTER_CHOICES), np.random.default_rng(0)
    controller, history = Controller(space, batch_size=64, seed=0), {"reward": [], "baseline": []}
    for _ in range(150):
        candidates = controller.sample_candidates(space, rng)
        rewards = 5 + (np.diff(candidates) % 3 == 1).mean(1)
        controller.update_policy(rewards)
        history["reward"].append(rewards.mean())
        history["baseline"].append(controller.state.weights.value_scaling[0].mean)
    return history


def test_controller_learns_to_condition_on_previous_choice(history):
    assert history["reward"][-1] > 5.9


def test_baseline_is_moving_average_of_reward(history):
    expected = 0.95 * history["baseline"][29] + 0.05 * history["reward"][30]
    assert history["baseline"][30] == pytest.approx(expected)
