"""Worker processes, and results that do not depend on the process."""

import os
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import gymnasium as gym
import pytest
from jupyter_client.manager import start_new_kernel
from support.envs import CounterEnv, FailsInWorkerEnv, SlowEnv
from support.helpers import TESTS_DIRECTORY, are_weights_equal, run_python

import rollick

SCRIPT = """
import gymnasium as gym
import rollick

print("the script ran")

class CustomEnv(gym.Wrapper):
    def __init__(self):
        super().__init__(gym.make("CartPole-v1"))

gym.register("CustomEnv-v0", lambda: CustomEnv())
for env in CustomEnv, "CustomEnv-v0":
    run = rollick.train(env, steps=1100, processes=2)
    assert run.steps == 1100 and run.notes[0] == "Stepping in 2 processes."
"""


def is_running(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, text=True)
    return state.stdout.strip()[:1] not in ("", "Z")


def test_results_do_not_depend_on_process_count(agent_class):
    runs = [
        rollick.train(CounterEnv, agent_class(), steps=3001, processes=count) for count in (1, 3)
    ]
    assert are_weights_equal(runs[0].last, runs[1].last)
    assert runs[0].score == runs[1].score


@pytest.mark.extra
def test_same_seed_writes_same_policy_file_in_another_process(agent_class):
    agent = f"rollick.{agent_class.__name__}()"
    call = f"rollick.train('Pendulum-v1', {agent}, steps=2500, seed=5, out='b')"
    run_python("-c", f"import rollick; {call}")
    for directory, seed in ("a", 5), ("c", 6):
        rollick.train("Pendulum-v1", agent_class(), steps=2500, seed=seed, out=directory)
    a, b, c = (Path(directory, "policy.safetensors").read_bytes() for directory in "abc")
    assert a == b != c


def test_slow_env_that_prints_runs_in_worker_processes():
    assert "Stepping in" in rollick.train(SlowEnv, steps=100).notes[0]


def test_unpicklable_factory_runs_only_in_main_process():
    lock = threading.Lock()

    def create_env():
        with lock:
            return SlowEnv()

    assert "this process only" in rollick.train(create_env, steps=16).notes[0]
    with pytest.raises(rollick.Error, match="cannot be sent"):
        rollick.train(create_env, steps=16, processes=2)


@pytest.mark.parametrize(
    ("failure", "message"),
    [("raises", "(?s)simulated failure.*envs.py"), ("dies", "exit status 7")],
)
def test_worker_failure_raises_and_stops_all_workers(agent_class, tmp_path, failure, message):
    parent_pid = os.getpid()
    with pytest.raises(rollick.Error, match=message):
        rollick.train(
            lambda: FailsInWorkerEnv(parent_pid, tmp_path, failure),
            agent_class(),
            steps=9999,
            processes=3,
        )
    pids = [int(path.name) for path in tmp_path.iterdir()]
    assert len(pids) == 2 and not any(map(is_running, pids))


def test_worker_death_is_detected_while_its_forked_child_lives(tmp_path):
    parent_pid, keep_alive_file = os.getpid(), tmp_path / "keep-alive"
    keep_alive_file.touch()  # the forked child lives while this exists
    timer = threading.Timer(60, keep_alive_file.unlink)
    timer.start()
    with pytest.raises(rollick.Error, match="exit status 7"):
        rollick.train(
            lambda: FailsInWorkerEnv(parent_pid, tmp_path, "forks"), steps=9999, processes=2
        )
    timer.cancel()
    assert keep_alive_file.exists()
    keep_alive_file.unlink()


def test_worker_exits_when_parent_is_killed(tmp_path):
    code = (
        "import os, pathlib, rollick, support.envs; pid, cwd = os.getpid(), pathlib.Path.cwd()\n"
        "create = lambda: support.envs.FailsInWorkerEnv(pid, cwd, 'raises')\n"
        "kill = lambda _: os.kill(pid, 9)\n"
        "rollick.train(create, rollick.A2C(), processes=2, on_progress=kill)"
    )
    run_python(
        "-c", code, env=os.environ | {"PYTHONPATH": str(TESTS_DIRECTORY)}, status=-signal.SIGKILL
    )
    (worker,) = tmp_path.iterdir()
    for _ in range(300):
        if not is_running(worker.name):
            break
        time.sleep(0.1)
    assert not is_running(worker.name)


def test_script_needs_no_main_guard():
    Path("script.py").write_text(SCRIPT)
    assert run_python("script.py").stdout == "the script ran\n"


@pytest.mark.extra
def test_workers_start_from_notebook(tmp_path, monkeypatch):
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    kernel, client = start_new_kernel()
    try:
        reply = client.execute_interactive(SCRIPT, timeout=200)["content"]
    finally:
        client.stop_channels()
        kernel.shutdown_kernel(now=True)
    assert reply["status"] == "ok", reply


def test_host_run_imports_no_optional_packages():
    code = "import sys, rollick; rollick.train('CartPole-v1', steps=16); print(*sys.modules)"
    unused = {"rollick.distributed", "rollick.tables", "rollick.compiled", "duckdb", "rich"}
    assert unused & {*run_python("-c", code).stdout.split()} == set()


def test_train_preserves_user_jax_configuration():
    code = (
        "import jax, rollick\n"
        "for env in 'CartPole-v1', 'Pendulum-v1': rollick.train(env, steps=2100).policy.save('p')\n"
        "assert rollick.load('p').act([1, 0, 0]).dtype == 'float32'\n"
        "assert jax.config.values['jax_cpu_enable_async_dispatch']\n"
        "assert jax.config.values['jax_compilation_cache_dir'] is None"
    )
    run_python(
        "-c", code, env=os.environ | dict(JAX_ENABLE_X64="1", JAX_CPU_ENABLE_ASYNC_DISPATCH="1")
    )
    assert rollick.load("p").action_space == gym.make("Pendulum-v1").action_space
