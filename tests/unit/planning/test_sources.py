"""Creating an MDP from tables, arrays and toy-text environments."""

import gymnasium as gym
import numpy as np
import pytest
from support.planning import create_mdp

import rollick
from rollick import MDP, tables
from rollick.planning.sources import read_policy_table


def test_state_and_action_names_stay_text():
    assert create_mdp(("NA", "007", "end", 1, 2)).solve(0.5).actions == {"NA": "007"}


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([("a", "go", "b", 0.5, 0), ("a", "go", "a", 0.4, 0)], "'a' with action 'go' .* to 0.9,"),
        ([("a", "go", "b", 1.5, 0), ("a", "go", "a", -0.5, 0)], "'go' has a probability below 0"),
        ([("a", "go", "b", 1, 0), ("b", "", "a", 1, 0)], "action on row 2 is empty"),
        ([("a", "go", "B", 1, 0), ("b", "go", "c", 1, 1)], "'B' has no rows.*but 'b' has"),
    ],
)
def test_invalid_transition_table_raises_with_the_cause(rows, message):
    with pytest.raises(rollick.Error, match=message):
        create_mdp(*rows)


def test_reward_and_cost_columns_are_mutually_exclusive():
    with pytest.raises(rollick.Error, match="or else cost"):
        MDP.from_table("pump.csv", cost="Cost", reward="Cost")


@pytest.mark.parametrize("title", ["cost", "Reward (EUR)"])
def test_second_reward_column_raises_until_one_is_selected(title):
    columns = dict(state=["a"], action=["go"], next_state=["b"], probability=[1], reward=[2])
    with pytest.raises(rollick.Error, match=title[:6]):
        MDP.from_table(columns | {title: [3]})
    assert MDP.from_table(columns | {title: [3]}, reward="reward").solve().values["a"] == 2


def test_near_match_to_the_probability_of_a_policy_table_raises():
    columns = {"state": ["a"], "action": ["go"], "action_probability": [0.5]}
    with pytest.raises(rollick.Error, match="action_probability"):
        read_policy_table(columns, ["a"], ["go"])


def test_policy_table_preserves_names_that_look_like_formulas():
    tables.write("policy.csv", {"state": ["=a"], "action": ["-go"]})
    assert read_policy_table("policy.csv", ["=a"], ["-go"]) == {"=a": {"-go": 1}}


def test_arrays_with_mismatched_shapes_raise():
    with pytest.raises(rollick.Error, match="do not match"):
        MDP.from_arrays(np.ones((3, 2, 2)), np.ones((2, 3)))


def test_cliff_walking_instance_has_the_known_optimal_value():
    assert MDP.from_gymnasium(gym.make("CliffWalking-v1")).solve().values[36] == pytest.approx(-13)


def test_env_without_a_transition_table_raises():
    with pytest.raises(rollick.Error, match="no table"):
        MDP.from_gymnasium("CartPole-v1")
