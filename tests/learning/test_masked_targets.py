"""TD targets maximize over legal actions only."""

import gymnasium as gym
import pytest
from gymnasium.spaces import Discrete
from support.helpers import mark_extra

import rollick


class AliasedStateEnv(gym.Env):
    """Action 1 has reward 10 in state 0, where half the episodes start. It is illegal in state 1.

    Both states have the same observation, so only the mask excludes 10 from the value of state 2.
    """

    observation_space, action_space = Discrete(2), Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = self.np_random.choice([0, 2])
        return int(self.state == 2), {}

    def action_masks(self):
        return [True, self.state != 1]

    def step(self, action):
        if self.state == 2:
            self.state = 1
            return 0, 0.0, False, False, {}
        return 0, 10.0 if action else 1.0, True, False, {}


@pytest.mark.parametrize("agent_class", [rollick.DQN, mark_extra(rollick.FQI)])
def test_td_targets_exclude_illegal_actions(agent_class):
    policy = rollick.train(AliasedStateEnv, agent_class(gamma=0.9, n_steps=1), steps=4000).last
    values = policy.value([0, 0, 1], [[1, 1], [1, 0], [1, 1]])
    assert values == pytest.approx([10, 1, 0.9], abs=0.4)
