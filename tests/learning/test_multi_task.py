"""One agent learns several tasks that differ in spaces, discount factors and reward scales."""

import numpy as np
import pytest
from gymnasium import spaces
from support.compiled_envs import ConstantRewardEnv, Match
from support.envs import UNIT_BOX, BanditEnv
from support.helpers import are_trees_equal, mark_extra

import rollick


def create_regression_env():
    """Return a bandit whose optimal action is half of the observation."""
    return BanditEnv(
        spaces.Box(-2, 2, (2,)),
        lambda obs, action: -((action - obs / 2) ** 2).sum(),
        spaces.Box(-1, 1, (2,)),
        lambda rng: rng.choice([-1, 1], 2).astype(np.float32),
    )


def get_steps_per_task(agent_name):
    return 20_480 if agent_name == "PPO" else 4096


@pytest.mark.parametrize("agent_name", ["PPO", *map(mark_extra, ["SAC", "DQN", "FQI"])])
@pytest.mark.extra
def test_agent_learns_conflicting_discrete_tasks(agent_name):
    """The first two tasks have opposite optimal actions. The third has 1,000 times the reward."""
    tasks = [Match(3), Match(3, mirror=True), ConstantRewardEnv(1000.0)]
    settings = {"iterations": 60} if agent_name == "FQI" else {}
    agent = getattr(rollick, agent_name)(gamma=[0.9, 0.99, 0.5], **settings)
    run = rollick.train(tasks, agent, steps=3 * get_steps_per_task(agent_name))
    match_policy, mirrored_policy, constant_reward_policy = run.last.tasks.values()
    assert match_policy.act([3, 4, 5]).tolist() == [3, 4, 5]
    assert mirrored_policy.act([3, 4, 5]).tolist() == [5, 4, 3]
    assert constant_reward_policy.value([1]) == pytest.approx(2000, rel=0.1)
    assert [task_run.steps for task_run in run.tasks.values()] == [run.steps / 3] * 3
    assert are_trees_equal(
        match_policy.data.weights.actor.hidden_layers,
        constant_reward_policy.data.weights.actor.hidden_layers,
    )


@pytest.mark.extra
@pytest.mark.parametrize("agent_name", ["PPO", "SAC", "TD3", "DDPG"])
def test_agent_learns_continuous_python_and_compiled_tasks_together(agent_name):
    tasks = [create_regression_env, ConstantRewardEnv(action_space=UNIT_BOX)]
    agent = getattr(rollick, agent_name)(gamma=(0, 0.8))
    policy = rollick.train(tasks, agent, steps=2 * get_steps_per_task(agent_name)).last
    assert policy.task("create_regression_env").act([1, -1]) == pytest.approx([0.5, -0.5], abs=0.2)
    assert policy.task(1).value([1]) == pytest.approx(5, rel=0.15)
