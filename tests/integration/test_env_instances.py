"""The instances and processes that rollick creates on its own do not change what is learned."""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import gymnasium as gym
import numpy as np
import psutil
import pytest
from support import dependent_envs
from support.dependent_envs import (
    GlobalCursorEnv,
    OffsetRewardEnv,
    RecordedDaysEnv,
    SharedSimulatorEnv,
)
from support.envs import CounterEnv
from support.helpers import are_weights_equal, run_command

import rollick
from rollick.envs.factory import open_env

AGENT = rollick.A2C(width=8)
HANGING_SCRIPT = """
import os, pathlib, numpy as np, gymnasium as gym
from rollick.envs.factory import open_env

class HangingEnv(gym.Wrapper):
    def __init__(self, parent_pid=os.getpid()):
        super().__init__(gym.make("CartPole-v1"))
        self.is_in_worker = os.getpid() != parent_pid

    def step(self, action):
        if self.is_in_worker:
            print(os.getpid(), flush=True)
            sum(range(10**15))  # native code that holds the GIL
        return super().step(action)

with open_env(HangingEnv, 2, None, 2) as handle:
    handle.pool.reset_envs([0, 1], [0, 1])
    handle.pool.step_envs([0, 1], np.zeros((2, 1), np.float32))
"""


def test_shared_simulator_trains_like_one_instance():
    run = rollick.train(SharedSimulatorEnv, AGENT, steps=1000)
    expected = rollick.train(SharedSimulatorEnv, AGENT, steps=1000, envs=1)
    assert are_weights_equal(run.last, expected.last) and "share state" in run.notes[0]
    score = rollick.evaluate(run.last, SharedSimulatorEnv)
    assert score.returns == rollick.evaluate(run.last, "CartPole-v1", max_steps=200).returns


def test_shared_simulator_with_explicit_envs_gets_one_process_per_instance():
    actions, results = np.float32([[0], [1]]), []
    for source in "CartPole-v1", SharedSimulatorEnv:
        with open_env(source, 2, None, None) as handle:
            handle.pool.reset_envs([0, 1], [3, 4])
            results.append(handle.pool.step_envs([0, 1], actions).next_obs.rows)
    assert np.array_equal(*results) and "its own process" in handle.notes[0]


def test_evaluate_covers_every_recorded_day():
    run = rollick.train(RecordedDaysEnv, AGENT, steps=1)
    assert "repeat one another" in run.notes[0]
    score = rollick.evaluate(run.last, RecordedDaysEnv, episodes=365)
    assert sorted(score.returns) == list(range(365))


def test_global_cursor_is_not_duplicated_by_processes():
    with open_env(GlobalCursorEnv, 4, None, 2) as handle:
        days = handle.pool.reset_envs(range(4), range(4)).rows[:, 0]
    assert len(set(days)) == 4 and "DAY_COUNTER" in handle.notes[0]


def test_normalization_wrappers_do_not_change_training_or_evaluation():
    def create_env():
        return gym.wrappers.NormalizeReward(
            gym.wrappers.NormalizeObservation(gym.make("CartPole-v1"))
        )

    run = rollick.train(create_env, AGENT, steps=1000, processes=2, out="run")
    expected = rollick.train("CartPole-v1", AGENT, steps=1000)
    assert are_weights_equal(run.last, expected.last) and "NormalizeObservation" in str(run.notes)
    policy = rollick.load("run")
    assert rollick.evaluate(policy, create_env) == rollick.evaluate(policy, "CartPole-v1")


def test_variables_set_by_the_program_reach_worker_processes(monkeypatch):
    closure_offset, offsets = 0, np.zeros(1)
    monkeypatch.setattr(dependent_envs, "REWARD_OFFSET", 0.5)  # unknown to a fresh import

    def change_variables(progress):
        nonlocal closure_offset
        monkeypatch.setattr(dependent_envs, "REWARD_OFFSET", 1)
        monkeypatch.setattr(OffsetRewardEnv, "class_offset", 10)
        monkeypatch.setitem(dependent_envs.SETTINGS, "offset", 100)
        closure_offset, offsets[0] = 1000, 10_000
        recent_returns.append(progress.train_return)

    def create_env():
        return OffsetRewardEnv(lambda: closure_offset + offsets[0])

    recent_returns = []
    run = rollick.train(create_env, AGENT, steps=500, processes=2, on_progress=change_variables)
    assert run.notes[0] == "Stepping in 2 processes."
    assert (recent_returns[0], recent_returns[-1], run.score.mean) == (0.5, 11_111, 11_111)


@pytest.mark.parametrize("hung_index", [0, 1])
def test_hung_process_times_out_and_leaves_no_worker(hung_index):
    class HangingEnv(CounterEnv):
        def reset(self, *, seed=None, options=None):
            time.sleep(1000 * (seed == 10**6))
            return super().reset(seed=seed)

    children = set(psutil.Process().children())
    seeds = [10**6 * (index == hung_index) for index in range(2)]
    with (
        open_env(HangingEnv, 2, None, 2, timeout=0.5) as handle,
        pytest.raises(rollick.Error, match=r"after 0\.5 s"),
    ):
        handle.pool.reset_envs([0, 1], seeds)
    assert set(psutil.Process().children()) <= children


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux signals the death of a parent")
def test_hung_worker_dies_with_its_parent():
    command = [sys.executable, "-c", HANGING_SCRIPT]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as parent:
        worker = psutil.Process(int(parent.stderr.readline()))
        parent.kill()
    survivors = [p for p in psutil.wait_procs([worker], 3)[1] if p.status() != "zombie"]
    for process in survivors:
        os.kill(process.pid, signal.SIGKILL)
    assert not survivors


def test_exit_in_env_is_reported_as_error_by_train_command():
    Path("my_env.py").write_text("import sys\ndef create_env():\n    sys.exit(0)")
    process = run_command("train", "my_env.py:create_env", "--json", status=2)
    assert "raised SystemExit: 0" in json.loads(process.stdout)["error"]
