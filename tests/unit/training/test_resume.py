"""A resumed run is identical to an uninterrupted run."""

from pathlib import Path

import gymnasium as gym
import pytest
from gymnasium.vector import AutoresetMode, SyncVectorEnv, VectorWrapper
from support.compiled_envs import MaskedCueRecallEnv
from support.envs import CounterEnv, FailingEnv
from support.helpers import are_weights_equal, mark_extra, read_files
from support.training import assert_runs_match

import rollick
from rollick import compiled
from rollick.storage import checkpoint
from rollick.training.runners import device
from rollick.training.task_sources import read_env_specs


def create_cartpole():
    return gym.make("CartPole-v1")


def create_vector_cartpole(**options):
    return SyncVectorEnv([create_cartpole] * 3, **options)


@pytest.mark.parametrize("env_id", ["CartPole-v1", "Pendulum-v1"])
def test_resumed_run_matches_uninterrupted_run(agent_class, env_id):
    initial_run = rollick.train(env_id, agent_class(), steps=3301, seed=3, out="run")
    resumed_run = rollick.resume("run", steps=6602)
    assert_runs_match(resumed_run, rollick.train(env_id, agent_class(), steps=6602, seed=3))
    assert are_weights_equal(rollick.load("run"), resumed_run.policy)
    assert resumed_run.seconds > initial_run.history[0]["seconds"]


@pytest.mark.parametrize(
    "create_env",
    [
        pytest.param(create_cartpole, id="instance"),
        pytest.param(create_vector_cartpole, id="next_step_autoreset"),
        mark_extra(
            lambda: create_vector_cartpole(autoreset_mode=AutoresetMode.SAME_STEP),
            id="same_step_autoreset",
        ),
        mark_extra(lambda: VectorWrapper(create_vector_cartpole()), id="vector_wrapper"),
        mark_extra(lambda: gym.make_vec("CartPole-v1", 3), id="native_vector"),
    ],
)
def test_resume_is_exact_at_any_step_for_each_env_source(create_env):
    agent = rollick.PPO(rollout_steps=240)
    rollick.train(create_env(), agent, steps=5, out="run")
    for steps in 240, 1000, 2160, 2200, 4321, 6000:
        resumed_run = rollick.resume("run", create_env(), steps=steps)
    assert_runs_match(resumed_run, rollick.train(create_env(), agent, steps=6000))


def test_resume_is_exact_with_different_process_count():
    rollick.train("CartPole-v1", steps=3000, processes=1, out="run")
    resumed_run = rollick.resume("run", steps=6000, processes=3)
    assert are_weights_equal(resumed_run.last, rollick.train("CartPole-v1", steps=6000).last)


@pytest.mark.extra
def test_resume_rewrites_only_changed_blocks_of_wrapped_replay_buffer(monkeypatch):
    monkeypatch.setattr(checkpoint, "BLOCK_BYTES", 8000)
    agent = rollick.SAC(replay_size=1500)
    rollick.train("Pendulum-v1", agent, steps=1000, out="run")
    for steps in 1700, 2000, 5000, 5300:
        previous_blocks = set(Path("run/replay").iterdir())
        resumed_run = rollick.resume("run", steps=steps)
    assert_runs_match(resumed_run, rollick.train("Pendulum-v1", agent, steps=5300))
    current_blocks = set(Path("run/replay").iterdir())
    assert len(current_blocks) == len(previous_blocks) == 8
    assert 0 < len(current_blocks - previous_blocks) <= 3


def test_resumed_off_policy_run_skips_warmup():
    initial_run = rollick.train("Pendulum-v1", steps=8000, out="run")
    progress_reports = []
    rollick.resume("run", steps=12_000, on_progress=progress_reports.append)
    assert not are_weights_equal(progress_reports[1].policy, progress_reports[2].policy)
    returns = [progress.train_return for progress in progress_reports if progress.steps >= 8000]
    assert min(returns) > initial_run.history[-1]["train_return"] - 50

    # The checkpoint does not depend on the device that wrote it.
    contents = Path("run/checkpoint.safetensors").read_bytes()
    header_length = int.from_bytes(contents[:8], "little")
    header = contents[8 : 8 + header_length].decode().lower()
    assert not any(word in header for word in ("cpu", "cuda", "gpu", "device"))


def test_resume_uses_stored_target_unless_overridden():
    assert rollick.train("CartPole-v1", target=50, out="run").reason == "target"
    assert rollick.resume("run").target == 50
    assert_runs_match(rollick.resume("run", target=300), rollick.train("CartPole-v1", target=300))
    assert rollick.resume("run").target == 300


def test_seconds_limit_counts_all_invocations():
    initial_run = rollick.train(CounterEnv, steps=2048, out="run")
    total_seconds = initial_run.seconds + 3
    resumed_run = rollick.resume("run", CounterEnv, seconds=total_seconds)
    assert resumed_run.steps > initial_run.steps
    assert resumed_run.seconds > total_seconds
    assert rollick.resume("run", CounterEnv).steps <= resumed_run.steps


def test_run_resumes_exactly_after_env_exception(agent_class):
    with pytest.raises(
        rollick.Error, match=r"(?s)ZeroDivisionError.*test_resume\.py"
    ) as error_info:
        rollick.train(lambda: FailingEnv(300, lambda *_: 1 / 0), agent_class(), envs=8, out="run")
    assert error_info.value.run.out == Path("run")
    resumed_run = rollick.resume("run", CounterEnv, steps=5000)
    assert_runs_match(resumed_run, rollick.train(CounterEnv, agent_class(), envs=8, steps=5000))


def test_failed_resume_leaves_results_unchanged():
    rollick.train(CounterEnv, steps=5000, out="run")
    original_files = read_files("run")
    for arguments, message in [
        (dict(), "Name the environment again"),
        (dict(env=CounterEnv, steps=100), "steps is the new total"),
        (dict(env="CartPole-v1"), "observation space is"),
        (dict(env=lambda: gym.wrappers.TimeLimit(CounterEnv(), 9)), "episode limit is None"),
        (dict(env=CounterEnv()), "16 parallel environments"),
        (dict(env=CounterEnv, agent=rollick.SAC()), "agent is ppo"),
        (dict(env=CounterEnv, agent=rollick.PPO(width=8)), "shape of checkpoint array"),
        (dict(env=CounterEnv, agent=rollick.PPO(depth=3)), "shape of checkpoint array"),
        (dict(env=CounterEnv, seconds=0), "seconds is the new total"),
    ]:
        with pytest.raises(rollick.Error, match=message):
            rollick.resume("run", **arguments)
        assert read_files("run") == original_files

    with pytest.raises(rollick.Error, match="ZeroDivisionError"):
        rollick.resume("run", lambda: FailingEnv(10, lambda *_: 1 / 0))
    changed_file_names = [
        path.name
        for path, contents in read_files("run").items()
        if contents != original_files[path]
    ]
    assert sorted(changed_file_names) == ["run.json", "run.toml"]


def test_resume_rejects_smaller_depth():
    rollick.train("Pendulum-v1", steps=300, out="run")
    with pytest.raises(rollick.Error, match="shape of checkpoint array"):
        rollick.resume("run", agent=rollick.SAC(depth=1))


def test_off_policy_run_resumes_exactly_and_only_on_compiled_env():
    rollick.train("compiled/Pendulum", steps=2000, out="run")
    resumed_run = rollick.resume("run", steps=4000)
    assert are_weights_equal(resumed_run.last, rollick.train(compiled.Pendulum, steps=4000).last)
    with pytest.raises(rollick.Error, match="compiled or not"):
        rollick.resume("run", "Pendulum-v1", steps=5000)


@pytest.mark.extra
def test_fused_recurrent_run_with_masks_and_nested_env_state_resumes_exactly(monkeypatch):
    monkeypatch.setattr(device, "UNFUSED_ITERATION_COUNT", 0)
    agent = rollick.PPO(memory=True, sequence_steps=6)
    (env_handle,), _ = read_env_specs([MaskedCueRecallEnv])  # compiled once for all three runs
    rollick.train(env_handle, agent, steps=17 * 1152, out="run")
    resumed_run = rollick.resume("run", env_handle, steps=30_000)
    uninterrupted_run = rollick.train(env_handle, agent, steps=30_000)
    assert are_weights_equal(resumed_run.last, uninterrupted_run.last)
    expected_steps = [row["steps"] for row in uninterrupted_run.history]
    assert [row["steps"] for row in resumed_run.history] == expected_steps

    best_policy = resumed_run.policy
    assert best_policy.needs_mask
    assert max(row["train_return"] for row in resumed_run.history) <= 1  # no masked action
    for policy in best_policy, rollick.ensemble([best_policy, resumed_run.last]):
        assert rollick.evaluate(policy, MaskedCueRecallEnv).mean == 1
    assert rollick.evaluate(best_policy, compiled.to_gymnasium(MaskedCueRecallEnv())).mean == 1
