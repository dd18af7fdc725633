"""A run says when its policy is no better than random actions, or than a constant one."""

import numpy as np
import pytest
from gymnasium import spaces
from support.envs import UNIT_BOX, BanditEnv
from support.helpers import mark_extra
from support.objective_envs import ScriptedAgent, TableEnv

import rollick
from rollick.evaluation.baselines import iterate_baselines


@pytest.mark.parametrize(
    ("action", "expected_text"), [(0, "than random actions. On"), (2, "than a constant action. On")]
)
def test_note_names_baseline_that_is_not_beaten(action, expected_text):
    run = rollick.train(TableEnv, ScriptedAgent(actions=(action,)), steps=2048, processes=1)
    assert expected_text in run.notes[-1]
    assert f"mean return is {5 * action}, against" in run.notes[-1]


def test_run_that_reached_target_has_no_note():
    run = rollick.train(TableEnv, ScriptedAgent(actions=(3,)), target=10, processes=1)
    assert not run.notes


@pytest.mark.extra
def test_run_that_learned_has_no_note():
    def create_env():
        return BanditEnv(
            spaces.Discrete(2), np.equal, spaces.Discrete(2), observe=lambda rng: rng.integers(2)
        )

    assert not rollick.train(create_env, steps=4096, processes=1).notes


@pytest.mark.parametrize("agent_name", ["PPO", mark_extra("SAC"), mark_extra("TD3")])
def test_continuous_baselines_take_center_and_bounds(agent_name):
    def create_env():
        return BanditEnv(UNIT_BOX, lambda _, action: action[0])

    policy = rollick.train(create_env, getattr(rollick, agent_name)(), steps=1).last
    random, *constants = (
        rollick.evaluate(each, create_env()) for each in iterate_baselines(policy)
    )
    assert random.std > 0.3
    assert [score.mean for score in constants] == pytest.approx([0, -1, 1], abs=1e-3)
