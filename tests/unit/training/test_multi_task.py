"""Batches, budgets, files and argument validation in runs with several tasks."""

from pathlib import Path

import gymnasium as gym
import jax
import pytest
from support.envs import AllFeaturesEnv, ContinuousControlEnv, CounterEnv, FailingEnv
from support.helpers import are_weights_equal, edit_json

import rollick
from rollick.storage import tensor_file


def create_image_env():
    return AllFeaturesEnv(masks="info", goals=True, pixels=True)


def test_tasks_have_equal_batch_sizes_and_separate_obs_statistics():
    obs_shapes = []

    class RecordingDQN(rollick.DQN):
        def update(self, model, weights, learner, data):
            obs_shapes.append([batch.steps.obs.shape for batch in data.batches])
            return super().update(model, weights, learner, data)

    run = rollick.train([CounterEnv, "CartPole-v1"], RecordingDQN(batch_size=50), steps=2001)
    assert obs_shapes == [[(32, 25, 2), (32, 25, 4)]]
    assert run.steps == 2001
    counter_normalizer, cartpole_normalizer = (
        policy.data.weights.obs_scaling[0] for policy in run.last.tasks.values()
    )
    assert counter_normalizer.mean[0] > 300
    assert abs(cartpole_normalizer.mean).max() < 1


def test_tasks_with_different_env_counts_collect_equal_steps():
    tasks = [gym.make_vec("CartPole-v1", 48, "sync"), CounterEnv]
    run = rollick.train(tasks, rollick.A2C(), steps=576)
    assert [task_run.steps for task_run in run.tasks.values()] == [288, 288]


@pytest.mark.extra
def test_task_policy_is_saved_without_features_of_other_tasks():
    run = rollick.train([create_image_env, CounterEnv], steps=1200, out="run")
    assert isinstance(run.agent, rollick.DQN)
    run.policy.save("multi_task")
    run.policy.task("CounterEnv").save("single_task")
    header, _ = tensor_file.read_tensor_file(Path("single_task"), latest_version=3, max_bytes=2**30)
    assert header["architecture"]["trunk"]["vision_width"] == 0
    for load_arguments in ["single_task"], ["multi_task", 1], ["run/task-1"]:
        policy = rollick.load(*load_arguments)
        assert are_weights_equal(policy, run.tasks["CounterEnv"].policy)
        assert not policy.needs_mask
    assert rollick.evaluate(rollick.load("run", "create_image_env"), create_image_env, 2).returns

    # Without a valid task, each error lists the tasks.
    for use_policy in (
        lambda policy: policy.act([1, 1]),
        lambda policy: rollick.export(policy, "policy.onnx"),
        lambda policy: policy.task(2),
    ):
        with pytest.raises(rollick.Error, match="0 'create_image_env', 1 'CounterEnv'"):
            use_policy(rollick.load("run"))


def test_multi_task_run_resumes_exactly_and_only_with_same_tasks():
    tasks, targets = [CounterEnv, "compiled/CartPole", CounterEnv()], [5, 10_000, 5]
    initial_run = rollick.train(tasks, steps=15_000, target=targets, out="run", tensorboard=True)
    assert list(initial_run.tasks) == ["CounterEnv #0", "compiled/CartPole", "CounterEnv #2"]
    stop_reasons = [task_run.reason for task_run in initial_run.tasks.values()]
    assert stop_reasons == ["target", "steps", "target"]

    resumed_run = rollick.resume("run", tasks, steps=24_000, target=targets)
    uninterrupted_run = rollick.train(tasks, steps=24_000, target=targets)
    task_run_pairs = zip(resumed_run.tasks.values(), uninterrupted_run.tasks.values(), strict=True)
    for actual, expected in task_run_pairs:
        assert are_weights_equal(actual.last, expected.last)
        expected_returns = [row["eval_return"] for row in expected.history]
        assert [row["eval_return"] for row in actual.history] == expected_returns
    # Task 0 keeps the policy that reached its target in the first invocation.
    assert are_weights_equal(rollick.load("run", 0), initial_run.policy.task(0))
    assert {row["task"] for row in resumed_run.history} == set(initial_run.tasks)
    assert len(list(Path("run/task-2").glob("events.*"))) == 2

    for run_directory, envs, message in [
        ("run", None, "other tasks too"),
        ("run", tasks[:2], "in that order"),
        ("run", [tasks[1], tasks[0], tasks[2]], "in that order"),
        ("run/task-0", None, "one task of a run"),
    ]:
        with pytest.raises(rollick.Error, match=message):
            rollick.resume(run_directory, envs)
    edit_json("run/run.json", others=[{"env": "x", "env_id": None, "copies": "8", "parts": []}])
    with pytest.raises(rollick.Error, match="copies cannot be"):
        rollick.resume("run", tasks)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (dict(agent=rollick.PPO(gamma=[0.9] * 3)), "gamma has 3 values, for 2 tasks"),
        (dict(target=[1]), "target has 1 values"),
        (dict(target=[1, "a"]), "target must be"),
        (dict(env=[CounterEnv, "Unknown-v0"]), "Task Unknown-v0: Cannot make"),
        (
            dict(env=[CounterEnv, lambda: FailingEnv(1, lambda *_: 1 / 0)]),
            "Task <lambda>: .*ZeroDivisionError",
        ),
        (dict(env=[gym.make("CartPole-v1")] * 2), "cannot be two tasks"),
        (dict(env=[CounterEnv, "a.csv"]), "each of the 2 tasks"),
        (dict(env=[CounterEnv] * 129), "from 1 to 128"),
        (
            dict(env=[CounterEnv, ContinuousControlEnv], agent=rollick.DQN()),
            "cannot learn continuous actions",
        ),
        (dict(agent=rollick.PPO(torso=lambda input_size, key: jax.nn.relu)), "different sizes"),
    ],
)
def test_invalid_arguments_raise_error_and_leave_no_directory(arguments, message):
    default_arguments = dict(env=[CounterEnv, "CartPole-v1"], steps=5000, out="run")
    with pytest.raises(rollick.Error, match=message):
        rollick.train(**default_arguments | arguments)
    assert not Path("run").exists()
