"""The `train`, `resume`, `eval` and `ensemble` commands, each in a subprocess."""

import json
import os
import pty
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from support.helpers import TESTS_DIRECTORY, are_trees_equal, are_weights_equal, run_command
from support.training import get_shared_layers, read_run_summary

import rollick

PRINTING_ENV_SOURCE = """
import ctypes
from sibling_module import CounterEnv

class PrintingEnv(CounterEnv):
    def __init__(self):
        super().__init__()
        print("from Python")
        ctypes.CDLL(None).puts(b"from C")
"""


def run_json_command(*arguments):
    return json.loads(run_command(*arguments, "--json").stdout)


def test_train_creates_numbered_run_directories_that_eval_loads():
    process = run_command("train", "CartPole-v1")
    assert "Reached the target of 475" in process.stdout
    assert " steps" in process.stderr

    score = run_json_command("eval", "runs/CartPole-v1-1", "--episodes", 7)
    assert len(score["returns"]) == 7
    assert score["mean"] > 450
    assert not score["stochastic"]

    process = run_command("train", "CartPole-v1", "--steps", "1e1", "--json")
    assert json.loads(process.stdout)["policy"] == "runs/CartPole-v1-2/policy.safetensors"
    assert "Warning" not in process.stderr


def test_env_file_that_prints_does_not_corrupt_json_output():
    Path("my envs").mkdir()
    shutil.copy(TESTS_DIRECTORY / "support/envs.py", "my envs/sibling_module.py")
    Path("my envs/printing.py").write_text(PRINTING_ENV_SOURCE)
    env_name = "my envs/printing.py:PrintingEnv"
    options = "--agent", "A2C", "--set", "gamma=0.9", "--set", "width=8", "--processes", 2
    process = run_command("train", env_name, *options, "--steps", 300, "--out", "run", "--json")
    result = json.loads(process.stdout)
    assert (result["agent"], result["steps"], result["reason"]) == ("a2c", 300, "steps")
    assert "from C" in process.stderr
    assert "from Python" in process.stderr
    assert rollick.load("run").data.model.architecture.actor_width == 8
    assert "Name the environment" in run_command("eval", "run", status=2).stderr
    assert run_json_command("eval", "run", env_name)["mean"] >= 3


def test_policy_trained_on_compiled_env_evaluates_and_renders():
    assert run_json_command("train", "compiled/CartPole", "--out", "run")["reason"] == "target"
    assert rollick.evaluate(rollick.load("run"), "CartPole-v1").mean > 450
    process = run_command("eval", "run", "--max-steps", 5, "--video", "episode.mp4")
    assert "compiled/CartPole" in process.stdout
    assert Path("episode.mp4").stat().st_size > 1000


@pytest.mark.extra
def test_train_and_eval_report_each_of_several_tasks():
    env_ids = ["CartPole-v1", "compiled/Acrobot"]
    options = "--target", 100, "--target", -200, "--set", "gamma=0.98,0.99"
    process = run_command("train", *env_ids, *options, "--json")
    result = json.loads(process.stdout)
    assert result["reason"] == "target"
    assert "scores " in process.stderr
    assert [task["target"] for task in result["tasks"].values()] == [100, -200]

    run_directory = result["out"]
    scores = run_json_command("eval", run_directory)["tasks"]
    assert list(scores) == env_ids
    assert scores["compiled/Acrobot"]["mean"] > -300
    cartpole_score = rollick.evaluate(rollick.load(run_directory), "CartPole-v1")
    assert cartpole_score.mean == scores["CartPole-v1"]["mean"]

    findings_by_directory = rollick.write_report(run_directory, "page.html", video=False)
    assert list(findings_by_directory) == ["runs/2-tasks-1/task-0", "runs/2-tasks-1/task-1"]
    assert "<h3>compiled/Acrobot</h3>" in Path("page.html").read_text()


@pytest.mark.extra
def test_multi_seed_run_is_summarized_resumed_and_ensembled():
    result = run_json_command("train", "CartPole-v1", "--seeds", 4, "--steps", 2048, "--out", "all")
    ranking = sorted((run["score"]["mean"], run["seed"]) for run in result["runs"])
    scores, seeds = zip(*ranking, strict=True)
    lower_bound, upper_bound = result["interval"]
    assert result["iqm"] == pytest.approx((scores[1] + scores[2]) / 2)
    assert scores[0] <= lower_bound < result["iqm"] < upper_bound
    assert are_weights_equal(rollick.load("all"), rollick.load(f"all/seed-{seeds[-1]}"))
    assert "Interquartile mean of 4 seeds" in run_command("resume", "all", "--steps", 3000).stdout

    ensemble_command = "ensemble", "all", "--out", "combined"
    ensemble_result = run_json_command(*ensemble_command)
    member_paths = [member["policy"] for member in ensemble_result["members"]]
    assert member_paths == [f"all/seed-{seed}" for seed in range(4)]
    expected_score = rollick.evaluate(rollick.load("combined"), "CartPole-v1")
    assert ensemble_result["ensemble"]["mean"] == expected_score.mean
    assert "--replace" in run_command(*ensemble_command, status=2).stderr


@pytest.mark.extra
def test_transfer_option_applies_to_seed_that_resume_starts(cartpole_run):
    cartpole_run.policy.save("source")
    options = "--transfer", "source", "--freeze", "1e6", "--steps", 2048, "--seeds", 2
    run_command("train", "compiled/Acrobot", *options, "--out", "all")
    shutil.rmtree("all/seed-1")
    for run in rollick.resume_seeds("all").runs:
        assert are_trees_equal(get_shared_layers(run.last), get_shared_layers(cartpole_run.policy))


def test_resume_set_option_changes_stored_settings():
    rollick.train("CartPole-v1", steps=2048, out="run")
    result = run_json_command("resume", "run", "--steps", 2048, "--set", "learning_rate=0")
    assert result["steps"] == 2048
    assert json.loads(Path("run/run.json").read_text())["settings"]["learning_rate"] == 0
    # The checkpoint precedes the second update, which learning_rate=0 disables.
    resumed_actor = rollick.resume("run").last.data.weights.actor
    single_update_actor = rollick.train("CartPole-v1", steps=1024).last.data.weights.actor
    assert are_trees_equal(resumed_actor, single_update_actor)


def test_ensemble_replace_overwrites_output_but_not_member(cartpole_run):
    member_path = "run/policy.safetensors"
    cartpole_run.policy.save(member_path)
    Path("existing_file").touch()
    arguments = "ensemble", "run", "run", "--episodes", 1, "--replace", "--out"
    assert "source itself" in run_command(*arguments, member_path, status=2).stderr
    run_command(*arguments, "existing_file")
    assert len(rollick.load("existing_file").data.all_members) == 2


def test_eval_does_not_import_code_named_in_policy_file(cartpole_run):
    Path("untrusted.py").write_text("open('import_marker', 'w')")
    for env_id in "untrusted.py:Env", "untrusted:Env-v0":
        rollick.Policy(cartpole_run.policy.data._replace(env_id=env_id)).save("policy")
        assert "Name the environment" in run_command("eval", "policy", status=2).stderr
    assert not Path("import_marker").exists()


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM])
def test_train_in_terminal_shows_progress_bar_and_saves_on_signal(signal_number):
    controller_fd, terminal_fd = pty.openpty()
    with subprocess.Popen(
        [sys.executable, "-m", "rollick", "train", "CartPole-v1", "--steps", "1e7", "--out", "run"],
        stdout=subprocess.PIPE,
        stderr=terminal_fd,
        env=os.environ | {"TERM": "xterm", "COLUMNS": "120", "PYTHONUTF8": "1"},
    ) as process:
        os.close(terminal_fd)
        terminal_output = b""
        while b"score" not in terminal_output:
            terminal_output += os.read(controller_fd, 4096)
        process.send_signal(signal_number)
        stdout, _ = process.communicate(timeout=100)
    os.close(controller_fd)
    assert stdout.startswith(b"Interrupted: ")
    assert process.returncode == 130
    assert "━".encode() in terminal_output
    assert rollick.load("run").act([0, 0, 0, 0]) in (0, 1)
    total_steps = read_run_summary("run")["steps"] + 2000
    assert run_json_command("resume", "run", "--steps", total_steps)["steps"] == total_steps


def test_compilation_cache_is_used_only_in_private_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    cache_directory = tmp_path / "rollick"
    cache_directory.mkdir()
    for mode, is_used in (0o777, False), (0o700, True):
        cache_directory.chmod(mode)
        run_command("train", "CartPole-v1", "--steps", 1)
        assert any(cache_directory.iterdir()) == is_used
