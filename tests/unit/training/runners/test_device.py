"""`DeviceRunner` gives each seed the same results, however seeds and iterations are grouped."""

import shutil

import jax.numpy as jnp
import numpy as np
import pytest
from support.compiled_envs import FaultInjectionEnv, ImageGoalEnv
from support.helpers import are_weights_equal, mark_extra
from support.training import (
    assert_weights_close,
    create_interrupt_callback,
    read_run_summary,
    use_single_seed_batch,
)

import rollick
from rollick import compiled
from rollick.evaluation import selection
from rollick.training.agent_run import AgentRun
from rollick.training.runners import device
from rollick.training.task_sources import read_env_specs

STEPS_PER_ITERATION = 128  # with A2C's defaults
SEEDS = [5, 6, 7]
# From iteration 16, a call runs two iterations.
TOTAL_STEPS = 22 * STEPS_PER_ITERATION


@pytest.fixture(scope="module")
def cartpole_handle():
    """The handle caches compiled functions, so the tests that share it compile the loop once."""
    (env_handle,), _ = read_env_specs([compiled.CartPole()])
    return env_handle


@pytest.fixture(scope="module")
def uninterrupted_runs(cartpole_handle):
    with pytest.MonkeyPatch.context() as monkeypatch:
        use_single_seed_batch(monkeypatch)
        return train_seed_batch(cartpole_handle).runs


@pytest.fixture
def loop_calls(monkeypatch):
    """Selects a single seed batch, and lists the seeds in each call of the compiled loop."""
    use_single_seed_batch(monkeypatch)
    seeds_by_call, call_loop = [], device.DeviceRunner._call_loop

    def record_call(runner, runs, plan):
        seeds_by_call.append([run.config.seed for run in runs])
        return call_loop(runner, runs, plan)

    monkeypatch.setattr(device.DeviceRunner, "_call_loop", record_call)
    return seeds_by_call


def train_seed_batch(env, steps=TOTAL_STEPS, **options):
    return rollick.train_seeds(
        env, rollick.A2C(), seeds=len(SEEDS), seed=SEEDS[0], steps=steps, **options
    )


def train_until_interrupted(env, iteration_count, output_directory):
    step_count = iteration_count * STEPS_PER_ITERATION
    interrupt = create_interrupt_callback(lambda progress: progress.steps >= step_count)
    with pytest.raises(KeyboardInterrupt):
        train_seed_batch(env, out=output_directory, on_progress=interrupt)


@pytest.mark.xdist_group("device_runner")
def test_batched_seed_matches_single_seed_run(cartpole_handle, loop_calls):
    runs = train_seed_batch(cartpole_handle, steps=640).runs
    assert loop_calls == [SEEDS] * 5
    assert [run.seed for run in runs] == SEEDS
    assert not are_weights_equal(runs[0].last, runs[1].last)
    single_seed_run = rollick.train(cartpole_handle, rollick.A2C(), seed=SEEDS[1], steps=640)
    assert_weights_close(runs[1].last, single_seed_run.last, atol=1e-4)


@pytest.mark.xdist_group("device_runner")
def test_seeds_resumed_at_different_iterations_match_uninterrupted_runs(
    cartpole_handle, uninterrupted_runs, loop_calls
):
    # A batch advances in step, so seed 6 is taken from a batch that was interrupted later.
    train_until_interrupted(cartpole_handle, 3, "all")
    train_until_interrupted(cartpole_handle, 18, "later")
    shutil.rmtree("all/seed-6")
    shutil.move("later/seed-6", "all/seed-6")
    saved_steps = [read_run_summary(f"all/seed-{seed}")["steps"] for seed in SEEDS]
    assert saved_steps == [count * STEPS_PER_ITERATION for count in (3, 18, 3)]

    loop_calls.clear()
    resumed_runs = rollick.resume_seeds("all", cartpole_handle).runs
    assert (loop_calls[0], loop_calls[-1]) == ([5, 7], SEEDS)
    for resumed_run, uninterrupted_run in zip(resumed_runs, uninterrupted_runs, strict=True):
        assert resumed_run.steps == TOTAL_STEPS
        assert are_weights_equal(resumed_run.last, uninterrupted_run.last)


@pytest.mark.xdist_group("device_runner")
def test_early_stop_of_one_seed_leaves_other_seeds_unchanged(
    cartpole_handle, uninterrupted_runs, loop_calls, monkeypatch
):
    stop_step = 4 * STEPS_PER_ITERATION

    def stop_first_seed(run):
        return "plateau" if run.config.seed == SEEDS[0] and run.step_count >= stop_step else None

    monkeypatch.setattr(AgentRun, "get_score_stop_reason", stop_first_seed)
    stopped_run, *other_runs = train_seed_batch(cartpole_handle).runs
    assert (stopped_run.reason, stopped_run.steps) == ("plateau", stop_step)
    assert (loop_calls[0], loop_calls[-1]) == (SEEDS, SEEDS[1:])
    for run, uninterrupted_run in zip(other_runs, uninterrupted_runs[1:], strict=True):
        assert (run.reason, run.steps) == ("steps", TOTAL_STEPS)
        assert are_weights_equal(run.last, uninterrupted_run.last)


@pytest.mark.xdist_group("device_runner")
def test_failure_reports_failed_seed_and_saves_others_as_interrupted(
    cartpole_handle, uninterrupted_runs, loop_calls
):
    def fail_second_seed(progress):
        if progress.seed == SEEDS[1] and progress.steps >= 4 * STEPS_PER_ITERATION:
            raise rollick.Error("injected failure")

    with pytest.raises(rollick.Error, match="injected failure") as error_info:
        train_seed_batch(cartpole_handle, out="all", on_progress=fail_second_seed)
    assert loop_calls == [SEEDS] * 4
    failed_run = error_info.value.run
    assert (failed_run.seed, failed_run.reason) == (SEEDS[1], "error")
    saved_reasons = [read_run_summary(f"all/seed-{seed}")["reason"] for seed in SEEDS]
    assert saved_reasons == ["interrupted", "error", "interrupted"]

    resumed_runs = rollick.resume_seeds("all", cartpole_handle).runs
    for resumed_run, uninterrupted_run in zip(resumed_runs, uninterrupted_runs, strict=True):
        assert are_weights_equal(resumed_run.last, uninterrupted_run.last)


@pytest.mark.parametrize(
    "env",
    [compiled.MountainCar(), mark_extra(ImageGoalEnv())],
    ids=["intrinsic_reward", "image_obs"],
)
def test_fused_loop_matches_separate_calls(env, monkeypatch):
    agent, steps = rollick.A2C(width=8, learning_rate=1e-4), 40 * STEPS_PER_ITERATION
    unfused_run = rollick.train(env, agent, steps=steps)
    monkeypatch.setattr(device, "UNFUSED_ITERATION_COUNT", 0)
    progress_reports = []
    fused_run = rollick.train(env, agent, steps=steps, on_progress=progress_reports.append)
    iteration_counts = [progress.steps // STEPS_PER_ITERATION for progress in progress_reports]
    assert iteration_counts == [*range(1, 17), *range(18, 33, 2), 36, 40]
    assert fused_run.history[-1]["train_return"] == unfused_run.history[-1]["train_return"]
    assert_weights_close(fused_run.last, unfused_run.last, atol=2e-4, rtol=1e-3)


@pytest.mark.extra
def test_fused_loop_reports_step_of_nan_observation(monkeypatch):
    def inject_nan(step_count, obs, reward, terminated):
        return step_count, jnp.where(step_count == 137, np.nan, obs), reward, terminated

    monkeypatch.setattr(device, "UNFUSED_ITERATION_COUNT", 2)
    monkeypatch.setattr(selection.PolicySelector, "is_evaluation_due", lambda *_: False)
    # Step 137 of the first of 16 environments is step 136 * 16 + 1 of the run.
    with pytest.raises(rollick.Error, match="NaN at step 2177 ") as error_info:
        rollick.train(FaultInjectionEnv(inject_nan), rollick.A2C())
    assert np.isfinite(error_info.value.run.policy.value([0]))
