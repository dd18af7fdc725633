"""Padding and validation of the action encoder that the `scorer` setting selects."""

import numpy as np
import pytest
from support.action_encoder_envs import AdjacentCellEnv, LinkedActionEnv
from support.helpers import TESTS_DIRECTORY

import rollick


def test_graph_padding_leaves_action_values_unchanged():
    policy = rollick.load(TESTS_DIRECTORY / "fixtures/format-6-graph.safetensors")
    small_env, large_env = LinkedActionEnv(), LinkedActionEnv(3)
    obs, _ = small_env.reset(seed=0)
    padded = {key: np.pad(value, ((0, 2), (0, int(key == "links")))) for key, value in obs.items()}
    values = policy.resized(large_env.observation_space, large_env.action_space).action_values(
        padded
    )
    np.testing.assert_allclose(values[:4], policy.action_values(obs), atol=1e-5)
    np.testing.assert_allclose(values[:4], np.arange(4) == small_env.correct_action, atol=0.2)


@pytest.mark.parametrize(
    ("env", "agent", "message"),
    [
        ("CartPole-v1", rollick.DQN(scorer="grid"), "row, column, feature"),
        (AdjacentCellEnv, rollick.PPO(scorer="graph"), "'links'"),
        (AdjacentCellEnv, rollick.PPO(scorer="grid", memory=True), "torso.*memory"),
        (AdjacentCellEnv, rollick.SAC(scorer="grid"), "SAC cannot use.*scorer.*DQN"),
    ],
)
def test_scorer_rejects_incompatible_env_or_agent(env, agent, message):
    with pytest.raises(rollick.Error, match=message):
        rollick.train(env, agent, steps=10)
