"""Input validation, batching and action masks of `Policy`."""

import numpy as np
import pytest
from gymnasium.spaces import (
    Box,
    Dict,
    Discrete,
)
from support.envs import UNIT_BOX, BanditEnv

import rollick


@pytest.fixture(scope="module")
def arm_policy():
    space = Dict(arm=Box(-1, 1, (2,), np.float32), gear=Discrete(3, start=1))
    env = BanditEnv(
        UNIT_BOX, lambda obs, action: action[0], space, lambda rng: {"arm": np.zeros(2), "gear": 1}
    )
    return rollick.train(env, steps=1).policy


def test_act_accepts_other_numeric_types(arm_policy):
    expected = arm_policy.act({"arm": np.float32([1, 0.5]), "gear": 2})
    for value in np.float64([1, 0.5]), [1, 0.5], [1.0000001, 0.5]:
        assert arm_policy.act({"arm": value, "gear": np.int8(2)}) == pytest.approx(
            expected, abs=1e-6
        )


@pytest.mark.parametrize(
    ("obs", "message"),
    [
        ({"arm": [1, 2, 3], "gear": 1}, r"\['arm'\] has shape \(3,\), where \(2,\)"),
        ({"arm": 0.5, "gear": 1}, r"\['arm'\] has shape \(\), where \(2,\)"),
        ({"arm": np.zeros((5, 2)), "gear": [1, 1]}, r"\['gear'\] has shape \(2,\), where \(5,\)"),
        ({"arm": [0, 0]}, r"\['gear'\] is missing"),
        ({"arm": [0, np.nan], "gear": 1}, r"\['arm'\]\[1\] is NaN"),
        ({"arm": [0, 0], "gear": 0}, r"\['gear'\] is 0, which is not in"),
        ({"arm": [0, 0], "gear": 1.5}, r"\['gear'\] is 1.5, which is not in"),
        ({"arm": ["a", "b"], "gear": 1}, "should be numbers"),
        ({"arm": [0, [1]], "gear": 1}, "should be numbers"),
        (None, "is missing"),
    ],
)
def test_act_error_names_invalid_observation(arm_policy, obs, message):
    with pytest.raises(rollick.Error, match=message):
        arm_policy.act(obs)


@pytest.mark.parametrize("batch_size", [0, 1, 3, 5000])
def test_act_on_batch_matches_single_observations(arm_policy, batch_size):
    rng = np.random.default_rng(0)
    batch = {"arm": rng.uniform(-1, 1, (batch_size, 2)), "gear": rng.integers(1, 4, batch_size)}
    rows = [{"arm": arm, "gear": gear} for arm, gear in zip(*batch.values(), strict=True)]
    actions = arm_policy.act(batch)
    assert actions.shape == (batch_size, 1) and arm_policy.value(batch).shape == (batch_size,)
    for action, row in zip(actions[-3:], rows[-3:], strict=True):
        assert action == pytest.approx(arm_policy.act(row), abs=1e-6)
    if batch_size:
        assert np.array_equal(arm_policy.act(rows), actions)


def test_act_selects_only_legal_actions(cartpole_run):
    policy = cartpole_run.policy
    assert [policy.act(np.zeros(4), mask) for mask in ([True, False], [0, 1])] == [0, 1]
    assert policy.act(np.zeros((3, 4)), [[1, 0], [0, 1], [1, 0]]).tolist() == [0, 1, 0]


@pytest.mark.parametrize(
    ("mask", "message"), [([False, False], "no legal action"), ([True], r"shape \(2,\)")]
)
def test_act_rejects_invalid_mask(cartpole_run, mask, message):
    with pytest.raises(rollick.Error, match=message):
        cartpole_run.policy.act(np.zeros(4), mask)


def test_resized_rejects_policy_without_action_encoder(cartpole_run):
    with pytest.raises(rollick.Error, match="scorer"):
        cartpole_run.policy.resized(Box(0, 1, (3, 4, 1)), Discrete(13))


def test_action_values_rejects_policy_that_is_not_greedy(cartpole_run):
    with pytest.raises(rollick.Error, match="Only DQN"):
        cartpole_run.policy.action_values([0, 0, 0, 0])
