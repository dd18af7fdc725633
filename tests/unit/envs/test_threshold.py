"""A reward threshold applies only to the task that it was set for."""

import dataclasses

import gymnasium as gym
import pytest
from gymnasium import wrappers

from rollick import compiled
from rollick.envs.inspection import read_env_spec


def create_mountain_car(**attributes):
    env = gym.make("MountainCar-v0")
    vars(env.unwrapped).update(attributes)
    return env


def create_used_env(env_id):
    env = gym.make(env_id)
    env.reset(seed=0)
    env.step(env.action_space.sample())
    return env


@dataclasses.dataclass(frozen=True)
class ModifiedMountainCar(compiled.MountainCar):
    def step(self, state, action, key):
        return state, state, 0.0, False


@pytest.mark.parametrize(
    ("create_env", "expected"),
    [
        (create_mountain_car, -110),
        (lambda: gym.make("MountainCar-v0", max_episode_steps=200, render_mode="rgb_array"), -110),
        (lambda: wrappers.RecordEpisodeStatistics(create_mountain_car()), -110),
        (lambda: wrappers.FrameStackObservation(create_mountain_car(), 2), -110),
        (lambda: gym.make("FrozenLake-v1"), 0.7),
        (lambda: gym.make("Hopper-v5"), 3800),
        (lambda: create_used_env("LunarLander-v3"), 200),
        (lambda: gym.make_vec("CartPole-v1", 2), 475),
        (lambda: gym.make_vec("CartPole-v1", 2, "sync"), 475),
        (compiled.MountainCar, -110),
        (lambda: compiled.MountainCar(episode_limit=100, reward_threshold=-90), -90),
    ],
)
def test_threshold_is_kept_for_unmodified_task(create_env, expected):
    assert read_env_spec(create_env(), create_env).reward_threshold == expected


@pytest.mark.parametrize(
    "create_env",
    [
        lambda: gym.make("MountainCar-v0", max_episode_steps=100),
        lambda: gym.make("MountainCar-v0", goal_velocity=0.05),
        lambda: gym.make("FrozenLake-v1", is_slippery=False),
        lambda: wrappers.TimeLimit(create_mountain_car(), 100),
        lambda: wrappers.MaxAndSkipObservation(create_mountain_car()),
        lambda: wrappers.StickyAction(create_mountain_car(), 0.5),
        lambda: create_mountain_car(goal_position=0.0),
        lambda: gym.make_vec("CartPole-v1", 2, max_episode_steps=100),
        lambda: compiled.MountainCar(episode_limit=100),
        ModifiedMountainCar,
    ],
)
def test_threshold_is_dropped_for_modified_task(create_env):
    assert read_env_spec(create_env(), create_env).reward_threshold is None
