"""The seeds of a JAX environment train together, in batches."""

import json
import os
import signal
from pathlib import Path

import numpy as np
import pytest
from gymnasium import spaces
from support.compiled_envs import ConstantRewardEnv, ImageGoalEnv, Match
from support.envs import UNIT_BOX
from support.helpers import are_weights_equal
from support.training import use_single_seed_batch

import rollick
from rollick import compiled
from rollick.training import seed_batches


@pytest.fixture(autouse=True)
def single_seed_batch(monkeypatch):
    use_single_seed_batch(monkeypatch)


class UnreachableGoalEnv(ImageGoalEnv):
    """Its rewards are noise, and its returns are at most 7."""

    observation_space = spaces.Dict(achieved_goal=UNIT_BOX, desired_goal=UNIT_BOX)

    def reset(self, key):
        return (), {"achieved_goal": np.zeros(1), "desired_goal": np.ones(1)}


@pytest.mark.extra
def test_batched_seeds_reach_target_at_different_steps():
    runs = rollick.train_seeds("compiled/CartPole", seeds=3, target=450).runs
    assert {run.reason for run in runs} == {"target"}
    assert len({run.steps for run in runs}) > 1


@pytest.mark.extra
def test_batched_seeds_below_floor_are_retried():
    result = rollick.train_seeds(
        UnreachableGoalEnv, rollick.A2C(), seeds=2, retries=1, floor=9, steps=128
    )
    assert sorted(run.seed for run in result.runs + result.discarded) == [0, 1, 2, 3]


@pytest.mark.extra
def test_multi_task_seed_batch_resumes_exactly_after_sigint():
    def send_sigint(progress):
        if progress.seed == 1 and progress.steps == 1024:
            os.kill(os.getpid(), signal.SIGINT)

    tasks, agent = [compiled.CartPole(), Match()], rollick.DQN(width=16)
    with pytest.raises(KeyboardInterrupt) as error_info:
        rollick.train_seeds(tasks, agent, seeds=2, steps=10**9, out="all", on_progress=send_sigint)
    assert error_info.value.run.reason == "interrupted"
    assert len(list(Path("all").glob("seed-*/checkpoint.safetensors"))) == 2

    result = rollick.resume_seeds("all", tasks, steps=6000)
    uninterrupted_runs = rollick.train_seeds(tasks, agent, seeds=2, steps=6000).runs
    for resumed_run, uninterrupted_run in zip(result.runs, uninterrupted_runs, strict=True):
        assert are_weights_equal(resumed_run.last.task(0), uninterrupted_run.last.task(0))

    # The statistics are reported for each task.
    assert result.tasks["Match"].iqm == 1
    assert "Match. Interquartile mean of 2" in str(result)
    assert json.loads(json.dumps(result.as_dict()))["tasks"]["Match"]["interval"] == [1, 1]
    assert rollick.load("all", "Match").act(4) == 4
    assert len(rollick.write_report("all", "page.html", video=False)) == 4
    with pytest.raises(rollick.Error, match="`tasks`"):
        _ = result.iqm


def test_error_in_one_seed_stops_other_seeds():
    class FailingA2C(rollick.A2C):
        def learn(self, model, state, rollouts):
            if state.seed == 1 and state.iteration_count == 3:
                raise rollick.Error("injected failure")
            return super().learn(model, state, rollouts)

    with pytest.raises(rollick.Error, match="injected failure") as error_info:
        rollick.train_seeds(ConstantRewardEnv, FailingA2C(), seeds=3, steps=10**9)
    assert error_info.value.run.seed == 1


@pytest.mark.extra
def test_seeds_in_several_batches_are_returned_in_order(monkeypatch):
    layout = seed_batches.BatchLayout(batch_size=2, thread_count=2)
    monkeypatch.setattr(seed_batches, "compute_batch_layout", lambda *_: layout)
    runs = rollick.train_seeds(Match, rollick.A2C(), seeds=5, steps=4000).runs
    assert [(run.seed, run.score.mean) for run in runs] == [(seed, 1) for seed in range(5)]
