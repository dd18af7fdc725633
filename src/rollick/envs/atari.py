"""Atari games, preprocessed as in Machado et al. (arXiv 1709.06009).

An observation is the last 4 frames, in grayscale, at 84 by 84. An action is repeated for 4 frames,
and the last two are max-pooled. An episode is a whole game. The id determines sticky actions.
"""

import importlib
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv

from rollick.envs.spec import EnvSpec
from rollick.errors import require_extra
from rollick.spaces.actions import ActionCodec
from rollick.spaces.observations import ObservationCodec

NAMESPACE = "ALE"
FRAME_SKIP = 4
STACK_SIZE = 4
SCREEN_SIZE = 84
DEFAULT_MAX_FRAMES = 108_000
_VECTOR_ENV_KWARGS = (
    "game",
    "repeat_action_probability",
    "full_action_space",
    "continuous",
    "continuous_action_threshold",
    "max_num_frames_per_episode",
)


def register_games() -> None:
    """Add the Atari ids to Gymnasium's registry."""
    with require_extra("atari"):
        importlib.import_module("ale_py")


def needs_preprocessing(source: Any, env: Any) -> bool:
    """Return whether `source` is the id of a game with images, and not the user's own code."""
    return (
        isinstance(source, str)
        and ".py:" not in source
        and getattr(getattr(env, "spec", None), "entry_point", None) == "ale_py.env:AtariEnv"
        and env.spec.kwargs.get("obs_type", "rgb") != "ram"
    )


def read_game_spec(game: Any) -> EnvSpec:
    """Return the spec that `game` has after preprocessing."""
    space = gym.spaces.Box(0, 255, (STACK_SIZE, SCREEN_SIZE, SCREEN_SIZE), np.uint8)
    max_frames = game.spec.kwargs.get("max_num_frames_per_episode", DEFAULT_MAX_FRAMES)
    return EnvSpec(
        obs_codec=ObservationCodec(space, True),
        action_codec=ActionCodec(game.action_space),
        episode_limit=max_frames // FRAME_SKIP,
        reward_threshold=None,
        clips_rewards=True,
    )


def supports_vector_env(game: Any) -> bool:
    """Return whether `create_vector_env` can honor all of `game`'s arguments."""
    return not any(game.spec.kwargs.get(name) is not None for name in ("mode", "difficulty"))


def create_vector_env(game: Any, env_count: int, thread_count: int | None) -> VectorEnv:
    """Create the emulator's vector environment, which preprocesses in native threads."""
    return importlib.import_module("ale_py.vector_env").AtariVectorEnv(
        num_envs=env_count,
        num_threads=thread_count or 0,
        reward_clipping=False,
        autoreset_mode=AutoresetMode.SAME_STEP,
        **{name: value for name, value in game.spec.kwargs.items() if name in _VECTOR_ENV_KWARGS},
    )


def create_single_env(registry_spec: Any) -> gym.Env:
    """Create one instance with Gymnasium's wrappers, which are slower but accept all arguments."""
    with require_extra("atari"):
        importlib.import_module("cv2")
    env: gym.Env = FireOnReset(gym.make(registry_spec, frameskip=1, disable_env_checker=True))
    env = gym.wrappers.AtariPreprocessing(env, frame_skip=FRAME_SKIP, screen_size=SCREEN_SIZE)
    return gym.wrappers.FrameStackObservation(env, STACK_SIZE, padding_type="zero")


class FireOnReset(gym.Wrapper):
    """Presses FIRE for one frame after each reset, as the emulator's vector environment does."""

    def reset(self, **arguments: Any) -> Any:
        result = self.env.reset(**arguments)
        game: Any = self.unwrapped
        if "FIRE" in game.get_action_meanings():
            game.ale.act(importlib.import_module("ale_py").Action.FIRE)
        return result
