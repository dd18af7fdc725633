"""PPO and A2C maximize the expected return under extreme rewards, and explore tabular tasks."""

import functools

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete
from support.helpers import mark_extra

import rollick

TARGETS = np.linspace(-0.49, 0.49, 50, dtype=np.float32)


class TargetEnv(gym.Env):
    """The reward is at most 1, for the action that matches the observation, plus `offset`.

    With a `penalty`, the largest action terminates the episode with that reward. Each of
    `outliers` is the reward of one step in the run.
    """

    observation_space = Box(-1, 1, (1,))

    def __init__(self, is_discrete, penalty=0, outliers=(), offset=0, terminates=False):
        self.action_space = Discrete(5) if is_discrete else Box(-1, 1, (1,))
        self.is_discrete, self.penalty, self.outliers = is_discrete, penalty, outliers
        self.offset, self.terminates, self.total_step_count = offset, terminates, 0

    def compute_reward(self, target, action):
        if self.is_discrete:
            return float(action == int(4 * target + 2))
        return 1 - abs(action[0] - target)

    def draw_obs(self):
        self.target = self.np_random.uniform(-0.5, 0.5)
        return np.float32([self.target])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.step_count = 0
        return self.draw_obs(), {}

    def step(self, action):
        self.step_count += 1
        self.total_step_count += 1
        is_failure = bool(self.penalty and (action == 4 if self.is_discrete else action[0] > 0.9))
        reward = self.penalty if is_failure else self.compute_reward(self.target, action)
        if self.outliers and self.total_step_count == 100:
            reward = self.outliers.pop()  # the list is shared by all instances
        is_last = self.step_count == 50
        terminated = is_failure or (is_last and self.terminates)
        return self.draw_obs(), reward + self.offset, terminated, is_last, {}


class LotteryEnv(TargetEnv):
    """Actions 0 and 1 have the reward `base`, plus `prize` with `probability`. Others have 0."""

    def __init__(self, base, probability, prize):
        super().__init__(is_discrete=True)
        self.base, self.probability, self.prize = base, probability, prize

    def step(self, action):
        reward = self.base + self.prize * (self.np_random.random() < self.probability)
        return self.draw_obs(), reward * (action < 2), True, False, {}


REWARD_CASES = {
    "penalty": {"penalty": -1e4},
    "outlier": {"outliers": [-1e6]},
    "offset": {"offset": 100},
    "terminating_offset": {"offset": -100, "terminates": True},
}


def train_and_score(agent, is_discrete, case):
    """Return the last policy's mean reward without the offset. The optimum is 1."""
    arguments = REWARD_CASES[case]
    create_env = functools.partial(
        TargetEnv, is_discrete, **arguments | {"outliers": [*arguments.get("outliers", ())]}
    )
    policy = rollick.train(create_env, agent, steps=20_000, processes=1).last
    assert not create_env.keywords["outliers"]
    return np.mean([*map(create_env().compute_reward, TARGETS, policy.act(TARGETS[:, None]))])


@pytest.mark.parametrize("case", REWARD_CASES)
def test_discrete_ppo_reaches_optimum(case):
    assert train_and_score(rollick.PPO(), True, case) > 0.9


@pytest.mark.extra
@pytest.mark.parametrize("case", REWARD_CASES)
@pytest.mark.parametrize(
    ("agent_class", "is_discrete"),
    [(rollick.PPO, False), (rollick.A2C, False), (rollick.A2C, True)],
)
def test_other_agents_reach_optimum(agent_class, is_discrete, case):
    assert train_and_score(agent_class(), is_discrete, case) > 0.9


@pytest.mark.parametrize(("base", "prize"), [(-1, 300), (1, -1e4)])
def test_ppo_prefers_higher_mean_to_higher_median(base, prize):
    policy = rollick.train(lambda: LotteryEnv(base, 0.01, prize), steps=20_000).last
    assert np.mean((policy.act(TARGETS[:, None]) < 2) == (prize > 0)) > 0.9


@pytest.mark.parametrize("seed", [1, mark_extra(2), mark_extra(3)])
def test_default_agent_finds_shortest_path_in_cliff_walking(seed):
    assert rollick.train("CliffWalking-v1", target=-13, steps=60_000, seed=seed).reason == "target"
