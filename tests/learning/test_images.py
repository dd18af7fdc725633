"""Agents learn from images in any axis layout."""

import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete
from support.envs import BanditEnv

import rollick


def create_bright_line_env(shape, axis):
    """A noisy image with one bright line. The reward is 1 for selecting the half that has it."""

    def sample_obs(rng):
        image = np.moveaxis(rng.integers(60, size=shape, dtype=np.uint8), axis, 0)
        half_size = len(image) // 2
        image[half_size * rng.integers(2) + rng.integers(2)] = 255
        return np.moveaxis(image, 0, axis)

    def compute_reward(obs, action):
        return action == (np.moveaxis(obs, axis, 0)[shape[axis] // 2 :].max() == 255)

    return BanditEnv(Discrete(2), compute_reward, Box(0, 255, shape, np.uint8), sample_obs)


@pytest.mark.parametrize(
    ("agent", "shape", "axis"),
    [
        (rollick.PPO(rollout_steps=256), (3, 36, 36), 1),
        (rollick.A2C(), (36, 36, 4), 1),
        (rollick.DQN(gamma=0), (10, 10, 3), 0),
        (rollick.PPO(rollout_steps=256), (4, 4), 0),
    ],
)
def test_agent_learns_from_image_in_any_layout(agent, shape, axis):
    env = create_bright_line_env(shape, axis)
    policy = rollick.train(
        lambda: create_bright_line_env(shape, axis), agent, steps=2560 if len(shape) > 2 else 5000
    ).last
    assert rollick.evaluate(policy, env, 50).mean > 0.95
    assert bool(policy.data.weights.trunk.image_encoders) == (len(shape) == 3)
    obs, _ = env.reset(seed=0)
    assert policy.act(obs.tolist()) == policy.act(obs) == policy.act(np.stack([obs] * 3))[2]
    if len(shape) == 3:
        with pytest.raises(rollick.Error, match="integers from 0 to 255"):
            policy.act(obs / 255)


@pytest.mark.extra
def test_accumulated_gradient_matches_full_batch_gradient(monkeypatch):
    def train_and_compute_value(gamma):
        # A new gamma forces a recompilation, and has no other effect on one-step episodes.
        agent = rollick.A2C(memory=True, gamma=gamma, width=8)
        policy = rollick.train(lambda: create_bright_line_env((8, 8), 0), agent, steps=256).last
        return policy.value(np.eye(8, dtype=np.uint8) * 255)

    full_batch_value = train_and_compute_value(0.5)
    monkeypatch.setattr("rollick.agents.ppo.MAX_BLOCK_OBS_ELEMENTS", 2048)
    assert train_and_compute_value(0.6) == pytest.approx(full_batch_value, abs=1e-3)
