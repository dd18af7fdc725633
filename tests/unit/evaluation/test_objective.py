"""Runs keep the policy that is best by the user's objective, on the user's environment."""

import csv
import functools
from pathlib import Path

import pytest
from support.envs import CounterEnv
from support.helpers import mark_extra
from support.objective_envs import ZERO, ScriptedAgent, TableEnv
from support.training import assert_runs_match

import rollick
from rollick.report.progress import display_progress

STEPS = 13_000  # the agent takes each of its four actions for about 3,000 steps
create_costly_env = functools.partial(TableEnv, cost=(0, 1, 2, 3), waste=(4, 1, 2, 3))
create_validation_env = functools.partial(create_costly_env, rewards=(0, 9, 4, 0))
train = functools.partial(rollick.train, agent=ScriptedAgent(), steps=STEPS, processes=1)


def test_eval_env_selects_policy_and_report_shows_divergence():
    run = train(create_costly_env, eval_env=create_validation_env, out="run")
    assert (run.policy.act(ZERO), run.last.act(ZERO), run.score.mean) == (1, 3, 45)
    assert (run.history[-1]["train_return"], run.history[-1]["eval_return"]) == (15, 0)
    (findings,) = rollick.write_report("run", "page.html", video=False).values()
    assert findings[0].startswith("Training and validation part at step 6,144")
    assert "Metrics, by steps" in Path("page.html").read_text()


@pytest.mark.extra
def test_target_applies_to_eval_env():
    run = train(TableEnv, eval_env=create_validation_env(), target=40)
    assert (run.reason, run.policy.act(ZERO)) == ("target", 1)
    assert train(create_validation_env, eval_env=TableEnv, target=40).reason == "steps"


def test_eval_env_with_other_spaces_raises_before_training():
    with pytest.raises(
        rollick.Error, match=r"training environment, but Box.* for eval_env"
    ) as caught:
        train(TableEnv, eval_env=CounterEnv)
    assert caught.value.run is None


def test_select_by_minimizes_metric_and_history_contains_it():
    run = train(create_costly_env, select_by="-waste", out="run")
    assert (run.policy.act(ZERO), run.score.metrics) == (1, {"waste": 5, "cost": 5})
    with Path("run/history.csv").open() as file:
        *_, row = csv.DictReader(file)
    assert (float(row["eval_waste"]), float(row["train_waste"])) == (15, 15)


def test_target_is_upper_limit_for_minimized_metric(capsys):
    reports, options = [], {"metrics": {"waste": "max"}, "select_by": "-waste", "target": 1.5}
    run = train(create_costly_env, on_progress=reports.append, **options)
    with display_progress("run", STEPS, None) as on_progress:
        on_progress(reports[-1])
    assert "score 5, waste 1 of 1.5, cost 5" in capsys.readouterr().err
    assert (run.reason, run.score.metrics["waste"]) == ("target", 1)


def test_missing_metric_raises_at_first_evaluation():
    with pytest.raises(rollick.Error, match=r"'wast'.*'cost', 'waste'") as caught:
        train(create_costly_env, metrics={"wast": "sum"})
    assert caught.value.run.steps < 3000


@pytest.mark.parametrize("seed", [0, mark_extra(1), mark_extra(2)])
def test_kept_policy_is_best_that_is_surely_feasible(seed):
    """Action 2 has a true mean cost just above the limit, and often measures below it."""
    create_env = functools.partial(create_costly_env, noise=1)
    run = train(create_env, constraints={"cost": 9.9}, seed=seed)
    assert run.is_feasible and run.policy.act(ZERO) == 1


def test_least_violating_policy_is_kept_if_none_is_feasible():
    run = train(create_costly_env, constraints={"waste": 2}, target=0)
    assert (run.reason, run.is_feasible, run.policy.act(ZERO)) == ("steps", False, 1)
    assert "a mean waste of 5, above the limit of 2" in run.notes[-1]


def test_resume_restores_objective_state():
    create_env = functools.partial(create_costly_env, noise=1)
    options = {"constraints": {"cost": 12}, "select_by": "-waste", "target": 0}
    expected = train(create_env, eval_env=create_validation_env, **options)
    train(create_env, eval_env=create_validation_env, steps=7000, out="run", **options)
    resumed = rollick.resume(
        "run",
        create_env,
        eval_env=create_validation_env,
        agent=ScriptedAgent(),
        steps=STEPS,
        target=0,
    )
    assert_runs_match(resumed, expected)


@pytest.mark.extra
def test_each_task_has_its_own_eval_env():
    run = train([TableEnv, TableEnv], eval_env=[create_validation_env, None], steps=2 * STEPS)
    assert [task.policy.act(ZERO) for task in run.tasks.values()] == [1, 3]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"select_by": "-"}, "select_by must be"),
        ({"metrics": {"return": "sum"}}, "cannot use the key 'return'"),
        ({"constraints": {"cost": "25"}}, r"constraints\['cost'\] must be a finite number"),
        ({"constraints": 25}, "constraints must map"),
        ({"eval_env": [TableEnv, TableEnv]}, "eval_env has 2 environments, for 1 task"),
    ],
)
def test_invalid_objective_raises(arguments, message):
    with pytest.raises(rollick.Error, match=message):
        train(TableEnv, **arguments)
