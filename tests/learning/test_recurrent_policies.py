"""Recurrent policies: what they learn, and when their state is reset."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.vector import SyncVectorEnv, VectorWrapper
from support.envs import CueRecallEnv

import rollick

CUE_OBS = np.eye(5, dtype=np.float32)[:4]
DELAY_OBS = np.zeros((4, 5))
QUERY_OBS = DELAY_OBS + np.eye(5)[4]
ALL_LEGAL = [True] * 4

uses_recurrent_run = pytest.mark.xdist_group("recurrent_run")


@pytest.fixture(scope="module")
def recurrent_run():
    """Episodes last 5 steps, so they cross the boundaries of sequences and rollouts."""
    return rollick.train(CueRecallEnv, rollick.PPO(memory=True), target=0.98, steps=60_000)


@pytest.fixture
def policy(recurrent_run):
    return rollick.Policy(recurrent_run.policy.data)


def recall_cues(policy, before_query=lambda: None):
    """Run one episode for each of the four cues, and return the final actions."""
    policy.act(CUE_OBS, ALL_LEGAL)
    for _ in range(3):
        policy.act(DELAY_OBS, ALL_LEGAL)
    before_query()
    return policy.act(QUERY_OBS, ALL_LEGAL).tolist()


@uses_recurrent_run
def test_recurrent_ppo_reaches_target_on_cue_recall_env(recurrent_run):
    assert recurrent_run.reason == "target"


def test_feedforward_ppo_stays_below_target_on_cue_recall_env():
    assert rollick.train(CueRecallEnv, rollick.PPO(), steps=10_000).score.mean < 0.6


def test_lstm_a2c_reaches_target_on_cue_recall_env():
    run = rollick.train(CueRecallEnv, rollick.A2C(memory="lstm"), target=0.98, steps=60_000)
    assert run.reason == "target"


@uses_recurrent_run
def test_act_keeps_recurrent_state_between_calls(policy):
    assert recall_cues(policy) == [0, 1, 2, 3]


@uses_recurrent_run
def test_act_with_different_batch_size_requires_reset(policy):
    policy.act(CUE_OBS, ALL_LEGAL)
    with pytest.raises(rollick.Error, match="recurrent state for 4 episodes"):
        policy.act(CUE_OBS[0], ALL_LEGAL)


@uses_recurrent_run
def test_reset_clears_recurrent_state(policy):
    assert len(set(recall_cues(policy, policy.reset))) == 1


@uses_recurrent_run
def test_reset_with_ended_clears_only_those_rows(policy):
    first, second, *others = recall_cues(policy, lambda: policy.reset(ended=np.arange(4) < 2))
    assert first == second and others == [2, 3]


@uses_recurrent_run
def test_ensemble_keeps_recurrent_state(policy):
    assert recall_cues(rollick.ensemble([policy, policy])) == [0, 1, 2, 3]


@uses_recurrent_run
def test_step_rejects_recurrent_state_of_wrong_size(policy):
    with pytest.raises(rollick.Error, match="64 numbers"):
        policy.step([CUE_OBS[0]], ALL_LEGAL, [[0, 1]])


@pytest.mark.parametrize(
    "env",
    [CueRecallEnv, CueRecallEnv(), VectorWrapper(SyncVectorEnv([CueRecallEnv] * 3))],
    ids=["parallel environments", "shared with evaluation", "with autoreset steps"],
)
def test_recurrent_log_probs_before_update_equal_collected_ones(env):
    """With one gradient step per iteration, the reported divergence is from before that step."""
    agent = rollick.PPO(memory=True, epochs=1, minibatches=1, rollout_steps=192, learning_rate=0.01)
    history = rollick.train(env, agent, steps=5000).history
    assert len(history) > 1 and history[-1]["entropy"] < 1.3
    assert max(row["divergence"] for row in history) < 1e-10


def test_feedforward_log_probs_equal_collected_ones_while_statistics_change():
    run = rollick.train(gym.make("Pendulum-v1"), rollick.A2C(), steps=1000)
    assert run.history[-1]["divergence"] < 1e-10
