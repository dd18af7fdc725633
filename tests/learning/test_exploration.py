"""Epsilon-greedy actions, scaled noise, and the exploration bonus."""

import itertools
import json
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete
from support.envs import UNIT_BOX, ZERO, BanditEnv

import rollick
from rollick.agents import sac


def test_epsilon_is_probability_of_random_action():
    actions, action_counts = [], []

    def record_and_reward(obs, action):
        actions.append(action)
        return action == 2

    rollick.train(
        lambda: BanditEnv(Discrete(4), record_and_reward),
        rollick.DQN(epsilon=0.4, exploring_steps=1),
        steps=6000,
        on_progress=lambda _: action_counts.append(len(actions)),
    )
    intervals = itertools.pairwise(action_counts[8:])
    # Longer intervals include evaluation episodes.
    rollouts = [actions[start:stop] for start, stop in intervals if stop - start == 128]
    frequencies = np.bincount(np.ravel(rollouts)) / np.size(rollouts)
    assert frequencies == pytest.approx([0.1, 0.1, 0.7, 0.1], abs=0.04)


@pytest.mark.parametrize(
    ("env_id", "target", "steps"),
    [("MountainCar-v0", -110, 300_000), ("MountainCarContinuous-v0", 90, 40_000)],
)
def test_default_agent_reaches_target_with_sparse_rewards(env_id, target, steps):
    assert rollick.train(env_id, target=target, steps=steps).reason == "target"


@pytest.mark.parametrize(
    ("action_size", "bound", "expected_scales"),
    [
        (3, 1, [1, 1, 2, 2, 4, 3, 1, 3]),
        (4, 1, np.array([1, 8, 1, 16, 1, 4, 1, 2]) ** -0.5),
        (3, np.inf, [1] * 8),
    ],
)
def test_sac_scales_noise_by_dimensions_and_bounds(action_size, bound, expected_scales):
    episodes = []

    class ActionRecordingEnv(gym.Env):
        observation_space, action_space = UNIT_BOX, Box(-bound, bound, (action_size,))

        def reset(self, *, seed=None, options=None):
            self.actions = []
            episodes.append(self.actions)
            return ZERO, {}

        def step(self, action):
            self.actions.append(action)
            return ZERO, 0.0, False, False, {}

    rollick.train(ActionRecordingEnv, rollick.SAC(warmup_steps=10**6), steps=7680, processes=1)
    training_episodes = [actions for actions in episodes if len(actions) == 960][:8]
    magnitudes = np.median(np.abs(training_episodes), (1, 2))
    magnitudes = np.arctanh(magnitudes) if bound == 1 else magnitudes
    np.testing.assert_allclose(magnitudes / magnitudes[0], expected_scales, rtol=0.2)


@pytest.mark.parametrize("env", ["Pendulum-v1", "compiled/Pendulum"])
def test_training_return_excludes_environments_with_scaled_noise(env, monkeypatch):
    monkeypatch.setattr(sac, "NOISE_SCALES", (1, 3))
    agent, reports = rollick.SAC(warmup_steps=10**6), []
    rollick.train(env, agent, steps=1664, envs=2, out="run", on_progress=reports.append)
    assert reports[-1].episodes == 8
    assert len(json.loads(Path("run/record.json").read_text())["episodes"]) == 4


@pytest.mark.parametrize(("agent", "expected"), [(rollick.PPO(), -200), (rollick.DQN(), -100)])
def test_policy_value_excludes_exploration_bonus(agent, expected):
    """Every reward is -1, and the default gamma is 0.995 for PPO and 0.99 for DQN."""
    run = rollick.train("MountainCar-v0", agent, steps=2048, out="run")
    for policy in run.policy, run.last, rollick.load("run"):
        assert policy.value([[-0.5, 0], [-1.1, -0.04]]) == pytest.approx([expected] * 2)
