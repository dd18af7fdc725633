"""The options of `train` together: from Python and the command line, and through a resumption."""

import csv
import json
import pickle
import tomllib
from pathlib import Path

import numpy as np
import pytest
from support import option_envs
from support.compilation import record_compilations
from support.helpers import are_weights_equal, mark_extra, run_command
from support.option_envs import CompiledPumpEnv, ContinuousPumpEnv, PumpEnv, apply_curriculum
from support.training import use_single_seed_batch

import rollick
from rollick.training.agent_selection import AgentOverrides

SCHEDULE = {0: 1e-3, 2048: 1e-4}
AGENT = rollick.PPO(rollout_steps=128, learning_rate=SCHEDULE)
CONSTANT_AGENT = rollick.PPO(rollout_steps=128, learning_rate=1e-3)
OPTIONS = {
    "env_kwargs": {"price": 2.0},
    "eval_env_kwargs": {"price": 3.0},
    "metrics": {"price": "last", "load": "max"},
    "constraints": {"cost": 3},
    "on_progress": apply_curriculum,
}
ENV_FILE = f"{option_envs.__file__}:PumpEnv"


def assert_same_training(actual_run, expected_run):
    assert are_weights_equal(actual_run.last, expected_run.last)
    actual, expected = (
        [row | {"seconds": 0} for row in run.history] for run in (actual_run, expected_run)
    )
    assert actual == expected
    assert not any("Resumed" in note for note in actual_run.notes)


@pytest.fixture(scope="module")
def reference_run(tmp_path_factory):
    out = tmp_path_factory.mktemp("options") / "run"
    return rollick.train(PumpEnv, AGENT, steps=1024, out=out, **OPTIONS)


def test_options_reach_environments_score_and_history(reference_run):
    assert reference_run.score.metrics["price"] == 3  # of the evaluation environment
    assert reference_run.score.metrics["load"] == 0  # which takes no attributes
    with (reference_run.out / "history.csv").open() as file:
        last_row = list(csv.DictReader(file))[-1]
    assert float(last_row["train_price"]) == 2
    assert 0 < float(last_row["train_load"]) < 1
    assert float(last_row["level"]) == 4
    assert reference_run.is_feasible == (reference_run.score.metrics["cost"] <= 3)


def test_run_directory_has_resolved_settings_versions_and_name(reference_run):
    stored = json.loads((reference_run.out / "run.json").read_text())
    values = tomllib.loads((reference_run.out / "run.toml").read_text())
    assert stored["name"] == values["name"] == reference_run.name == "PumpEnv-ppo-seed0"
    assert stored["versions"]["numpy"] == np.__version__
    for settings in stored["settings"], values["settings"]:
        assert settings["gamma"] is not None
        assert settings["epochs"] == 6
        assert settings["learning_rate"] == {"0": 1e-3, "2048": 1e-4}
    assert values["unsaved"] == ["env"]


@pytest.mark.parametrize("execution", [{}, mark_extra({"processes": 2})], ids=str)
def test_resume_restores_every_option(reference_run, execution):
    rollick.train(PumpEnv, AGENT, steps=600, out="run", **OPTIONS, **execution)
    run = rollick.resume("run", PumpEnv, steps=1024, on_progress=apply_curriculum, **execution)
    assert_same_training(run, reference_run)


@pytest.mark.parametrize(
    ("env", "agent"),
    [
        mark_extra(PumpEnv, rollick.DQN(epsilon={0: 0.5, 900: 0}, warmup_steps=200)),
        mark_extra(ContinuousPumpEnv, rollick.SAC(tau={0: 0.1, 900: 0.01}, warmup_steps=200)),
        mark_extra(ContinuousPumpEnv, rollick.TD3(noise={0: 0.5, 900: 0}, warmup_steps=200)),
        mark_extra(CompiledPumpEnv, AGENT),
    ],
    ids=lambda value: getattr(value, "__name__", type(value).__name__),
)
def test_resume_is_exact_for_other_agents_and_envs(env, agent):
    expected = rollick.train(env, agent, steps=1024, **OPTIONS)
    rollick.train(env, agent, steps=600, out="run", **OPTIONS)
    run = rollick.resume("run", env, steps=1024, on_progress=apply_curriculum)
    assert_same_training(run, expected)


@pytest.mark.parametrize("stop_step", [256, 512])
def test_commands_survive_a_stop_without_the_callback(stop_step):
    def change_once(progress):
        if progress.steps == 256:
            progress.set_env_attributes(load=2.0)
            progress.set_hyperparameters(learning_rate=np.float32(0.01))
            progress.record_metric("level", 1)

    def stop(progress):
        if progress.steps == stop_step:
            progress.request_stop()

    expected = rollick.train(PumpEnv, AGENT, steps=1024, on_progress=change_once)
    run = rollick.train(PumpEnv, AGENT, steps=1024, out="run", on_progress=[change_once, stop])
    assert (run.reason, run.steps) == ("callback", stop_step)
    assert str(run).startswith("Stopped by a callback")
    assert_same_training(rollick.resume("run", PumpEnv), expected)


def test_schedule_equals_interpolated_values_from_a_callback_without_compiling():
    def set_next_rate(progress):
        rate = np.interp(progress.steps + 128, [128, 384], [2**-8, 2**-10])
        progress.set_hyperparameters(learning_rate=rate)

    agent = rollick.PPO(rollout_steps=128, learning_rate=2**-8)
    constant = rollick.train(PumpEnv, agent, steps=640)
    with record_compilations() as compilations:
        expected = rollick.train(PumpEnv, agent, steps=640, on_progress=set_next_rate)
    assert not compilations
    agent = rollick.PPO(rollout_steps=128, learning_rate={128: 2**-8, 384: 2**-10})
    run = rollick.train(PumpEnv, agent, steps=640)
    assert are_weights_equal(run.last, expected.last)
    assert not are_weights_equal(run.last, constant.last)


def test_setting_changed_on_resume_replaces_a_callbacks_value():
    def freeze(progress):
        progress.set_hyperparameters(learning_rate=0)

    rollick.train(PumpEnv, CONSTANT_AGENT, steps=256, out="run", on_progress=freeze)
    actors = [
        rollick.resume("run", PumpEnv, steps=steps, agent=agent).last.data.weights.actor
        for steps, agent in [(384, None), (512, None), (640, AGENT)]
    ]
    first, second, third = (actor.heads[0].weight for actor in actors)
    assert np.array_equal(first, second)
    assert not np.array_equal(second, third)


@pytest.mark.parametrize(
    ("method", "arguments", "message"),
    [
        ("set_hyperparameters", {"width": 8}, "'width' cannot change.*learning_rate"),
        ("set_hyperparameters", {"clip": -1}, "clip must be a finite number from 0 to 10"),
        ("set_hyperparameters", {"gamma": None}, "not None"),
        ("set_env_attributes", {"laod": 1}, "Did you mean 'load'"),
        ("record_metric", {"name": "steps", "value": 1}, "already has a column"),
    ],
)
def test_invalid_command_raises_error(method, arguments, message):
    with pytest.raises(rollick.Error, match=message):
        rollick.train(
            PumpEnv, AGENT, steps=128, on_progress=lambda p: getattr(p, method)(**arguments)
        )


def test_progress_cannot_change_a_run_after_its_callback():
    reports = []
    rollick.train(PumpEnv, AGENT, steps=128, on_progress=reports.append)
    for progress in reports[0], pickle.loads(pickle.dumps(reports[0])):
        with pytest.raises(rollick.Error, match="only during the call"):
            progress.request_stop()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"select_by": "price"}, "ranks its policies by 'return'"),
        ({"constraints": {"price": 1}}, "no constraint on 'price'"),
        ({"effort": "high"}, "effort is 'normal'"),
    ],
)
def test_resume_rejects_another_objective(reference_run, options, message):
    with pytest.raises(rollick.Error, match=message):
        rollick.resume(reference_run.out, PumpEnv, **options)


def test_resume_asks_for_code_and_objects_again():
    options = {"env_kwargs": {"tag": object()}, "eval_env": lambda: PumpEnv(price=5)}
    rollick.train(PumpEnv, AGENT, steps=128, out="run", **options)
    for name in options:
        with pytest.raises(rollick.Error, match=f"{name}.*Pass it again"):
            rollick.resume("run", PumpEnv, **options | {name: None})
    assert rollick.resume("run", PumpEnv, steps=256, **options).steps == 256


def test_high_effort_selects_dqn_for_discrete_actions_and_is_stored():
    run = rollick.train(PumpEnv, steps=16, effort="high", out="run")
    assert isinstance(run.agent, rollick.DQN)
    assert rollick.resume("run", PumpEnv, steps=32).agent == run.agent


@pytest.mark.extra
def test_task_progress_changes_only_that_task():
    def change_second_task(progress):
        list(progress.tasks.values())[1].set_env_attributes(load=1.0)

    options = {"metrics": {"load": "max"}, "on_progress": change_second_task}
    run = rollick.train([PumpEnv, PumpEnv], AGENT, steps=1024, **options)
    assert [task.history[-1]["eval_load"] for task in run.tasks.values()] == [0, 1]


def test_seeds_are_ranked_by_select_by_on_eval_env():
    options = OPTIONS | {"select_by": "-price", "constraints": {"cost": -1}}
    result = rollick.train_seeds(PumpEnv, AGENT, seeds=2, steps=256, out="runs", **options)
    assert result.iqm == 3
    assert result.is_feasible is result.as_dict()["is_feasible"] is False
    assert "Infeasible" in str(result)
    assert tomllib.loads(Path("runs/run.toml").read_text())["seeds"] == 2
    assert rollick.resume_seeds("runs", PumpEnv, steps=384).iqm == 3


@pytest.mark.extra
def test_compiled_seeds_resume_exactly_from_inside_a_call(monkeypatch):
    use_single_seed_batch(monkeypatch)
    agent = rollick.PPO(rollout_steps=128, learning_rate={0: 1e-3, 4096: 1e-4})
    expected = rollick.train_seeds(CompiledPumpEnv, agent, seeds=2, steps=128 * 24, **OPTIONS)
    rollick.train_seeds(CompiledPumpEnv, agent, seeds=2, steps=128 * 19, out="runs", **OPTIONS)
    result = rollick.resume_seeds(
        "runs", CompiledPumpEnv, steps=128 * 24, on_progress=apply_curriculum
    )
    for run, expected_run in zip(result.runs, expected.runs, strict=True):
        assert_same_training(run, expected_run)


@pytest.mark.extra
def test_ray_workers_resume_exactly():
    expected = rollick.train(PumpEnv, AGENT, steps=1024, workers=1, **OPTIONS)
    assert expected.score.metrics["price"] == 3
    assert expected.history[-1]["train_load"] > 0
    rollick.train(PumpEnv, AGENT, steps=600, out="run", workers=1, **OPTIONS)
    run = rollick.resume("run", PumpEnv, steps=1024, workers=1, on_progress=apply_curriculum)
    assert_same_training(run, expected)


@pytest.mark.extra
def test_seeds_on_ray_workers_run_their_callbacks(reference_run):
    result = rollick.train_seeds(PumpEnv, AGENT, seeds=2, steps=1024, workers=1, **OPTIONS)
    assert_same_training(result.runs[0], reference_run)


def test_command_line_overrides_config_file_and_run_toml_repeats_the_run():
    Path("first.toml").write_text(
        f"""
        env = {json.dumps(ENV_FILE)}
        steps = 99_999
        constraints = {{cost = -1}}
        env_kwargs = {{price = 2.0}}
        settings = {{rollout_steps = 128, learning_rate = 0.5}}
        """
    )
    arguments = (
        "train --config first.toml --steps 512 --out first --json --metric price:last "
        "--set learning_rate=0:1e-3,2048:1e-4 --env-arg tag=(1,None) --eval-env-arg price=3"
    )
    first = json.loads(run_command(*arguments.split(), status=1).stdout)
    assert (first["steps"], first["is_feasible"]) == (512, False)
    assert first["score"]["metrics"]["price"] == 3
    run_command("train", "--config", "first/run.toml", "--out", "second", status=1)
    assert Path("first/run.toml").read_text() == Path("second/run.toml").read_text()
    expected = rollick.train(
        PumpEnv, AGENT, steps=512, **OPTIONS | {"on_progress": None, "constraints": {"cost": -1}}
    )
    for directory in "first", "second":
        assert are_weights_equal(rollick.load(directory), expected.policy)


@pytest.mark.extra
@pytest.mark.parametrize(("agent", "env"), [("sac", "Pendulum-v1"), ("dqn", "CartPole-v1")])
def test_run_toml_repeats_an_off_policy_run(agent, env):
    run = rollick.train(env, AgentOverrides(agent, {}), steps=1500, out="first")
    assert json.loads(Path("first/run.json").read_text())["settings"]["gamma"] > 0
    run_command("train", "--config", "first/run.toml", "--out", "second")
    assert are_weights_equal(rollick.load("second"), run.policy)


@pytest.mark.extra
def test_eval_command_uses_the_runs_env_kwargs():
    rollick.train("CartPole-v1", steps=16, env_kwargs={"max_episode_steps": 3}, out="run")
    assert json.loads(run_command("eval", "run", "--json").stdout)["mean"] == 3


def test_schedule_of_exploration_noise_reaches_the_collector():
    """Both runs draw the same random numbers, and take no update."""
    returns = []
    for epsilon in {0: 0, 255: 0, 256: 1}, 0:
        agent = rollick.DQN(epsilon=epsilon, exploring_steps=1, warmup_steps=10**6)
        returns.append([])
        rollick.train(
            PumpEnv,
            agent,
            steps=512,
            on_progress=lambda p: returns[-1].append((p.steps, p.train_return)),
        )
    for (steps, scheduled), (_, constant) in zip(*returns, strict=True):
        assert steps > 256 or scheduled == constant
    assert returns[0][-1] != returns[1][-1]


def test_mlflow_store_has_one_run_after_a_resumption(monkeypatch):
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    mlflow = pytest.importorskip("mlflow")
    rollick.train(PumpEnv, AGENT, steps=256, out="run", name="pump", mlflow="store", **OPTIONS)
    run = rollick.resume("run", PumpEnv, steps=512, mlflow="store", on_progress=apply_curriculum)
    client = mlflow.MlflowClient(f"sqlite:///{Path('store/mlflow.db').absolute()}")
    (tracked,) = client.search_runs([client.get_experiment_by_name("PumpEnv").experiment_id])
    assert (tracked.info.run_name, tracked.info.status) == ("pump", "FINISHED")
    assert tracked.data.params["env_kwargs.price"] == "2.0"
    assert tracked.data.tags["version.numpy"] == np.__version__
    assert tracked.data.metrics["score"] == run.score.mean
    levels = client.get_metric_history(tracked.info.run_id, "level")
    points = [(metric.step, metric.value) for metric in levels]
    assert {(row["steps"], row["level"]) for row in run.history} <= set(points)
    assert len(set(points)) == len(points)
    artifacts = {artifact.path for artifact in client.list_artifacts(tracked.info.run_id)}
    assert artifacts == {"policy.safetensors", "run.json", "run.toml"}
    assert not any("MLflow" in note for note in run.notes)
