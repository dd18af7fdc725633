"""DQN, FQI, TD3 and DDPG, on probe environments whose true values are known."""

import gymnasium as gym
import pytest
from gymnasium.spaces import Box, Discrete, MultiDiscrete
from support.envs import UNIT_BOX, ZERO, BanditEnv, ChainEnv, NonTerminatingEnv
from support.helpers import are_weights_equal, mark_extra

import rollick
from rollick.networks.model import Model


@pytest.mark.parametrize(
    "agent_class", [rollick.DQN, rollick.FQI, mark_extra(rollick.TD3), mark_extra(rollick.DDPG)]
)
def test_values_are_discounted_and_bootstrap_at_time_limit(agent_class):
    agent = agent_class(gamma=0.5, **{"iterations": 50} if agent_class is rollick.FQI else {})

    def set_action_space(env):
        env.action_space = UNIT_BOX if isinstance(agent, rollick.TD3) else Discrete(2)
        return env

    run = rollick.train(lambda: set_action_space(ChainEnv(1000)), agent, steps=3000)
    assert run.last.value([0, 1, 2]) == pytest.approx([250, 500, 1000], abs=40)
    run = rollick.train(
        lambda: gym.wrappers.TimeLimit(set_action_space(NonTerminatingEnv()), 5), agent, steps=3000
    )
    assert run.last.value([[-1], [1]]) == pytest.approx([1, 2], abs=0.08)


@pytest.mark.parametrize("disabled_setting", ["double", "dueling"])
def test_dqn_variant_learns_action_dimensions_of_unequal_size(disabled_setting):
    space = MultiDiscrete([2, 4], start=[-1, 3])
    env = BanditEnv(space, lambda obs, action: -5 + (action[0] == -1) + 2 * (action[1] == 5))
    policy = rollick.train(env, rollick.DQN(**{disabled_setting: False}), steps=2000).last
    assert policy.act(ZERO).tolist() == [-1, 5]
    assert policy.value(ZERO) == pytest.approx(-2, abs=0.15)


@pytest.mark.parametrize("agent_class", [rollick.DQN, rollick.TD3])
def test_zero_gamma_does_not_encode_next_obs(agent_class, monkeypatch):
    class TrackingEnv(NonTerminatingEnv):
        action_space = Discrete(3, start=-1) if agent_class is rollick.DQN else Box(-2, 2, ())

        def step(self, action):
            reward = 3 - abs(action - self.setpoint)
            self.setpoint = self.np_random.choice([-1, 1])
            return ZERO + self.setpoint, float(reward), False, False, {}

        def reset(self, *, seed=None, options=None):
            gym.Env.reset(self, seed=seed)
            self.setpoint = 1
            return ZERO + 1, {}

    batch_sizes, encode = [], Model.see

    def record_and_encode(*arguments):
        batch_sizes.append(len(arguments[-1]))
        return encode(*arguments)

    monkeypatch.setattr(Model, "see", record_and_encode)
    policy = rollick.train(TrackingEnv, agent_class(gamma=0, batch_size=100), steps=4000).last
    assert policy.act([[-1], [1]]) == pytest.approx([-1, 1], abs=0.15)
    assert policy.value([1]) == pytest.approx(3, abs=0.25)
    assert batch_sizes.count(100) == 1


def test_ddpg_equals_td3_with_same_settings():
    agents = rollick.TD3(critics=1, delay=1, smoothing=0), rollick.DDPG()
    td3, ddpg = (rollick.train("Pendulum-v1", agent, steps=2000).last for agent in agents)
    assert len(td3.data.weights.critics) == 1
    assert are_weights_equal(td3, ddpg)
