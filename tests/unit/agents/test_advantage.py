"""Generalized advantage estimation, against values worked by hand."""

import jax
import numpy as np
import pytest
from support.helpers import create_rollout

from rollick.agents.common.advantage import RolloutPredictions, advantages, estimate_advantages


def test_advantages_bootstrap_at_truncation_but_not_at_termination():
    rollout = create_rollout([1, 2, 3, 4], terminated=[1], truncated=[2])
    value, next_value = np.float32([[1], [1], [1], [1]]), np.float32([[1], [9], [4], [2]])
    # The TD errors are 0.5, 1 (no bootstrap), 4 and 4. Only the first step's episode continues.
    actual = advantages(rollout, value, next_value, gamma=0.5, lam=0.5)
    assert actual[:, 0].tolist() == [0.75, 1, 4, 4]


@pytest.mark.parametrize(("lam", "expected"), [(0, [0, 1, 3]), (1, [1.25, 2.5, 3])])
def test_lambda_interpolates_between_td_errors_and_monte_carlo_returns(lam, expected):
    # The returns, bootstrapped from a final value of 2, are 3.25, 4.5 and 5.
    actual = advantages(create_rollout([1, 2, 4]), 2, 2, gamma=0.5, lam=lam)
    assert actual[:, 0].tolist() == expected


def estimate_with_zero_values(rewards, log_probs):
    """Return the estimate for gamma = 0.5 and lambda = 1, under a policy with an entropy of 0."""
    rollout = create_rollout(rewards)._replace(log_prob=np.float32(log_probs)[:, None])
    predictions = RolloutPredictions(*[0 * rollout.reward] * 3)
    return jax.device_get(jax.jit(estimate_advantages)(rollout, predictions, 0.0, 0.5, 0.5, 2.0))


def test_constant_reward_is_absorbed_by_value_correction():
    estimate = estimate_with_zero_values([100, 100, 100], [0, 0, 0])
    assert estimate.value_correction == pytest.approx(100 / (1 - 0.5))
    assert estimate.advantage == pytest.approx(0, abs=1e-4)


def test_penalty_of_rare_action_is_bounded_and_not_propagated():
    estimate = estimate_with_zero_values([1.5, -1, -1e4], [0, 0, -5])
    # The returns before the cut are 1 and -1, with a mean of 0 and a std of 1.
    assert estimate.advantage[:, 0] == pytest.approx([1, -1, -2])
    assert estimate.value_error[:, 0] == pytest.approx([1, -1, 0])


@pytest.mark.parametrize(("reward", "log_prob"), [(-1e4, 0), (1e4, -5)])
def test_typical_actions_penalty_and_rare_actions_prize_count_in_full(reward, log_prob):
    estimate = estimate_with_zero_values([0, 0, reward], [0, 0, log_prob])
    # The correction's sensitivities are 0.875, 0.75 and 0.5.
    returns = estimate.value_error[:, 0] + estimate.value_correction * np.array([0.875, 0.75, 0.5])
    assert returns == pytest.approx([reward / 4, reward / 2, reward])
    assert np.diff(estimate.advantage[:, 0]) == pytest.approx(np.diff(estimate.value_error[:, 0]))
