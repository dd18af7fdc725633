"""Goal-conditioned training with hindsight experience replay."""

import pytest
from gymnasium.vector import SyncVectorEnv
from support.envs import AllFeaturesEnv, BitFlippingEnv

import rollick


def test_hindsight_solves_bit_flipping_where_plain_dqn_fails():
    run = rollick.train(lambda: BitFlippingEnv(12), target=-7, steps=40_000)
    assert (type(run.agent), run.reason) == (rollick.DQN, "target")
    baseline = rollick.train(lambda: BitFlippingEnv(12), rollick.DQN(hindsight=0), steps=run.steps)
    assert baseline.score.mean < -15


@pytest.mark.parametrize("is_vector", [False, True])
def test_goals_with_continuous_actions_select_sac(is_vector):
    def create_env():
        return AllFeaturesEnv(reals=True, goals=True)

    run = rollick.train(SyncVectorEnv([create_env] * 8) if is_vector else create_env, steps=1)
    assert type(run.agent) is rollick.SAC and run.last.data.model.tasks[0].goals


def test_exception_in_goal_method_names_the_method():
    class BrokenGoalEnv(BitFlippingEnv):
        def compute_terminated(self, achieved, desired, info):
            raise ValueError("no such goal")

    with pytest.raises(rollick.Error, match=r"compute_terminated\(\) raised ValueError: no such"):
        rollick.train(lambda: BrokenGoalEnv(3), steps=1000)


def test_goals_without_compute_reward_select_ppo_with_note():
    env = AllFeaturesEnv(goals=True)
    del env.compute_reward
    run = rollick.train(env, steps=1)
    assert type(run.agent) is rollick.PPO and "no compute_reward" in run.notes[0]
