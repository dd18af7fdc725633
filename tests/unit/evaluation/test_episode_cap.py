"""Evaluation runs whole episodes where it can, and takes a bounded part of the run."""

import gymnasium as gym
import pytest
from support.helpers import mark_extra
from support.objective_envs import ZERO, ScriptedAgent, TableEnv

import rollick


class SeasonalEnv(TableEnv):
    """Action 0 is the best in the first 1,000 steps, and action 3 afterwards."""

    total_step_count = 0

    def step(self, action):
        SeasonalEnv.total_step_count += 1
        self.rewards = (1, 0.98, 0, 0.97) if self.step_count < 1000 else (-1, -1, -1, 0)
        return super().step(action)


def train_seasonal_env(episode_length, is_declared, **options):
    def create_env():
        env = SeasonalEnv(episode_length=episode_length)
        return gym.wrappers.TimeLimit(env, episode_length) if is_declared else env

    SeasonalEnv.total_step_count = 0
    return rollick.train(create_env, ScriptedAgent(), processes=1, **options)


@pytest.mark.parametrize("is_declared", [False, mark_extra(True)])
def test_final_score_is_on_whole_episodes_that_training_never_finished(is_declared):
    run = train_seasonal_env(4100, is_declared, steps=48_000)
    assert run.policy.act(ZERO) == 3
    assert (run.score.mean, run.score.capped) == (pytest.approx(970), 0)
    assert run.history[0]["cap"] == 1000 and "cap" not in run.history[-1]


@pytest.mark.parametrize("is_declared", [mark_extra(False), True])
def test_unaffordable_episodes_are_truncated_and_last_policy_is_kept(is_declared):
    run = train_seasonal_env(100_000, is_declared, steps=20_000 if is_declared else 30_000)
    assert SeasonalEnv.total_step_count - run.steps < 0.7 * run.steps
    assert run.policy.act(ZERO) == 3 and run.score.capped


@pytest.mark.parametrize(("length", "is_declared"), [mark_extra(4500, False), (100_000, True)])
def test_truncated_episodes_do_not_reach_target(length, is_declared):
    assert train_seasonal_env(length, is_declared, steps=3000, target=900).reason == "steps"


@pytest.mark.extra
def test_endless_episodes_reach_target_at_initial_cap():
    run = train_seasonal_env(None, False, steps=3000, target=900)
    assert (run.reason, run.score.mean, run.score.cap) == ("target", 1000, 1000)
