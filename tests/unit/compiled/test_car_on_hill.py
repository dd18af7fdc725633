"""`CarOnHill` matches trajectories recorded from MushroomRL."""

import json

import jax
import numpy as np
import pytest
from support.helpers import TESTS_DIRECTORY

from rollick import compiled


def test_trajectories_match_mushroom_rl():
    episodes = json.loads((TESTS_DIRECTORY / "fixtures/car-on-hill.json").read_text())["episodes"]
    final_rewards = {episode["steps"][-1][-1] for episode in episodes}
    assert final_rewards == {-1, 0, 1}
    for episode in episodes:
        step_env = jax.jit(compiled.CarOnHill(mass=episode["mass"], force=episode["force"]).step)
        state = np.float32(episode["start"])
        for action, position, velocity, expected_reward in episode["steps"]:
            state, obs, reward, terminated = step_env(state, action, None)
            assert obs.tolist() == pytest.approx([position, velocity], abs=0.003)
            assert reward == expected_reward
            assert terminated == (expected_reward != 0)
