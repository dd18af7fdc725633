"""A resumed run resets the episodes that it cannot reproduce from its action log."""

import random

import numpy as np
import pytest
from support.envs import CueRecallEnv, NonTerminatingEnv
from support.training import read_run_summary

import rollick
from rollick.envs import action_log


@pytest.mark.extra
@pytest.mark.parametrize("field_index", [0, 1], ids=["observation", "reward"])
def test_resume_truncates_episodes_of_nondeterministic_env(recording_agent, field_index):
    class NondeterministicEnv(NonTerminatingEnv):
        def step(self, action):
            fields = list(super().step(action))
            fields[field_index] = fields[field_index] * np.float32(random.random())
            return tuple(fields)

    agent, rollouts = recording_agent
    rollick.train(NondeterministicEnv, agent, steps=1500, out="run")
    assert not rollouts[-1].truncated.any()
    rollouts.clear()
    run = rollick.resume("run", NondeterministicEnv, agent=agent, steps=3000)
    assert "new episodes: the same seeds and actions led" in run.notes[0]
    assert rollouts[0].truncated[-1].all()
    assert (rollouts[1].obs[0] == -1).all()  # the observation from reset()
    assert run.notes[0] in read_run_summary("run")["notes"]


def test_resume_does_not_replay_action_that_is_now_masked():
    def create_env(mask_offset):
        env = CueRecallEnv(delay=50)
        env.action_masks = lambda: np.arange(4) != (env.t + mask_offset) % 4
        return env

    agent = rollick.A2C(width=4, rollout_steps=32)
    rollick.train(lambda: create_env(mask_offset=0), agent, steps=32, envs=2, out="run")
    run = rollick.resume("run", lambda: create_env(mask_offset=1), steps=64)
    assert "new episodes" in run.notes[0]


def test_resume_resets_episode_longer_than_max_logged_steps(monkeypatch):
    monkeypatch.setattr(action_log, "MAX_LOGGED_STEPS", 100)
    rollick.train(NonTerminatingEnv, steps=3000, out="run")
    assert "too long to replay" in rollick.resume("run", NonTerminatingEnv, steps=4000).notes[0]
