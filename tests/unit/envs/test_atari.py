"""An Atari id names the same game in every form of environment."""

import gymnasium as gym
import numpy as np
import pytest

from rollick.envs import atari
from rollick.envs.factory import open_env
from rollick.envs.source import open_single_env

BALL_Y_ADDRESS = 101  # in Breakout's RAM; 0 until the ball is served


@pytest.fixture
def register_game(monkeypatch):
    atari.register_games()

    def register(game, **kwargs):
        kwargs = gym.spec(game).kwargs | {"repeat_action_probability": 0.0} | kwargs
        spec = gym.envs.registration.EnvSpec("Custom-v0", "ale_py.env:AtariEnv", kwargs=kwargs)
        monkeypatch.setitem(gym.registry, spec.id, spec)
        return spec.id

    return register


def test_single_env_serves_the_ball_on_reset(register_game):
    with open_single_env(register_game("ALE/Breakout-v5"), "The test") as env:
        env.reset(seed=0)
        env.step(0)
        assert env.unwrapped.ale.getRAM()[BALL_Y_ADDRESS] > 0


def test_training_pool_applies_difficulty(register_game):
    paddle_widths = []
    for kwargs in {}, {"difficulty": 1}:  # which narrows the paddle
        with open_env(register_game("ALE/Breakout-v5", **kwargs), 1, None, None) as handle:
            screen = handle.pool.reset_envs([0], [0]).rows.reshape(4, 84, 84)[-1]
        paddle_widths.append(np.count_nonzero(screen[76, 5:-5] > 50))
    assert paddle_widths[0] > paddle_widths[1] > 0
