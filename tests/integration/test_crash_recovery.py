"""A run directory stays resumable after signals, write errors and concurrent access."""

import os
import resource
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from support.envs import CounterEnv
from support.helpers import TESTS_DIRECTORY, are_weights_equal, mark_extra, run_python
from support.training import read_run_summary

import rollick
from rollick.training import run_writer

# A checkpoint follows every iteration, so that most signals arrive during a write. Each invocation
# is a fork of one process that has imported JAX but not initialized its backend.
SIGKILL_SCRIPT = """
import os, random, signal, sys, time
import rollick
from rollick.storage import checkpoint
from rollick.training import api, run_writer

run_writer.MIN_CHECKPOINT_INTERVAL_SECONDS = run_writer.CHECKPOINT_INTERVAL_RATIO = 0
checkpoint.BLOCK_BYTES = 20_000
random.seed(0)
for invocation in range(int(sys.argv[1])):
    read_fd, write_fd = os.pipe()
    if not (child_pid := os.fork()):
        options = dict(steps=10**6, on_progress=lambda _: os.write(write_fd, b"."))
        if invocation:
            rollick.resume("run", **options)
        rollick.train("Pendulum-v1", rollick.SAC(replay_size=3000, width=16), out="run", **options)
    os.close(write_fd)
    assert os.read(read_fd, 1) and os.read(read_fd, 1), f"invocation {invocation} exited early"
    time.sleep(random.uniform(0, 0.05))
    os.kill(child_pid, signal.SIGKILL)
    assert os.waitpid(child_pid, 0)[1] == signal.SIGKILL
    os.close(read_fd)
"""

SIGTERM_SCRIPT = """
import os, signal, sys
import rollick
from support.envs import CounterEnv

class SigtermEnv(CounterEnv):
    def step(self, action):
        if self.steps == 200:
            try:
                os.kill(os.getpid(), signal.SIGTERM)
                while True:
                    pass
            except BaseException:
                if sys.argv[1] == "propagate":
                    raise
        return super().step(action)

rollick.train(SigtermEnv, steps=10**7, out="run", processes=1)
"""


@pytest.mark.parametrize("kill_count", [8, mark_extra(50)])
def test_run_resumes_exactly_after_repeated_sigkill(kill_count, tmp_path):
    cache_variables = {
        "JAX_COMPILATION_CACHE_DIR": "cache",
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
    }
    run_python("-c", SIGKILL_SCRIPT, kill_count, env=os.environ | cache_variables)
    steps = read_run_summary("run")["steps"] + 1000
    assert steps > 1000 + 60 * kill_count
    resumed_run = rollick.resume("run", steps=steps)
    uninterrupted_run = rollick.train("Pendulum-v1", resumed_run.agent, steps=steps)
    assert are_weights_equal(resumed_run.last, uninterrupted_run.last)
    assert not list(tmp_path.rglob("*.partial"))


@pytest.mark.parametrize(
    "max_file_bytes",
    [
        pytest.param(0, marks=pytest.mark.extra),
        pytest.param(3000, marks=pytest.mark.extra),
        100_000,
    ],
)
def test_run_resumes_exactly_after_write_error(max_file_bytes, monkeypatch):
    """From step 3,000, RLIMIT_FSIZE simulates a full disk."""
    monkeypatch.setattr(run_writer, "MIN_CHECKPOINT_INTERVAL_SECONDS", 0)
    monkeypatch.setattr(run_writer, "CHECKPOINT_INTERVAL_RATIO", 0)
    soft_limit, hard_limit = resource.getrlimit(resource.RLIMIT_FSIZE)

    def limit_file_size(progress):
        if progress.steps > 3000:
            resource.setrlimit(resource.RLIMIT_FSIZE, (max_file_bytes, hard_limit))

    try:
        with pytest.raises(rollick.Error, match=r"Cannot write run/.*disk space") as error_info:
            rollick.train("Pendulum-v1", steps=6000, out="run", on_progress=limit_file_size)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, (soft_limit, hard_limit))
    assert error_info.value.run.steps > 3000
    assert not list(Path().rglob("*.partial"))
    assert rollick.load("run").act([1, 0, 0]).shape == (1,)

    progress_reports = []
    resumed_run = rollick.resume("run", on_progress=progress_reports.append)
    assert progress_reports[0].steps > 3000
    assert are_weights_equal(resumed_run.last, rollick.train("Pendulum-v1", steps=6000).last)


@pytest.mark.parametrize("exception_handling", ["propagate", "suppress"])
@pytest.mark.extra
def test_sigterm_in_python_program_saves_run(exception_handling):
    environ = os.environ | {"PYTHONPATH": os.pathsep.join([str(TESTS_DIRECTORY), *sys.path])}
    process = run_python("-c", SIGTERM_SCRIPT, exception_handling, status=143, env=environ)
    assert "Traceback" not in process.stderr
    assert read_run_summary("run")["reason"] == "interrupted"
    resumed_run = rollick.resume("run", CounterEnv, steps=6000)
    assert are_weights_equal(resumed_run.last, rollick.train(CounterEnv, steps=6000).last)
    assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL


def test_concurrent_processes_lock_separate_run_directories():
    command = [sys.executable, "-m", "rollick", "train", "CartPole-v1", "--steps", "1e8"]
    with subprocess.Popen(command) as first_process, subprocess.Popen(command) as second_process:
        try:
            while len(list(Path("runs").glob("*/record.json"))) < 2:
                assert first_process.poll() is None
                assert second_process.poll() is None
                time.sleep(0.1)
            with pytest.raises(rollick.Error, match="Another process is writing"):
                rollick.resume("runs/CartPole-v1-1")
        finally:
            first_process.kill()
            second_process.kill()
