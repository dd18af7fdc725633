"""`evaluate` on plain functions, and paired comparisons."""

import json
import logging
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.vector import SyncVectorEnv
from scipy import stats
from support.helpers import mark_extra, run_command
from support.objective_envs import ScriptedAgent, TableEnv

import rollick
from rollick.report.progress import forward_evaluation_progress

ENV_KWARGS = {"noise": 1, "waste": (4, 1, 2, 3)}


class CountingController:
    """Takes the actions 0, 1, 2, 3, 0 after each reset."""

    def reset(self):
        self.step_count = -1

    def __call__(self, obs):
        self.step_count += 1
        return self.step_count % 4


@pytest.fixture(scope="module")
def constant_policy():
    """Always takes action 2."""
    return rollick.train(TableEnv, ScriptedAgent(actions=(2,)), steps=1024, processes=1).last


@pytest.mark.parametrize(
    "controller", [CountingController(), CountingController, CountingController().__call__]
)
@pytest.mark.parametrize(("reduction", "expected"), [("sum", 14), ("mean", 2.8), ("max", 4)])
def test_stateful_controller_is_reset_and_metrics_are_reduced(controller, reduction, expected):
    score = rollick.evaluate(
        controller, TableEnv, 3, metrics={"waste": reduction}, env_kwargs={"waste": (4, 1, 2, 3)}
    )
    assert (score.returns, score.metrics) == ((6, 6, 6), {"waste": pytest.approx(expected)})
    assert rollick.Score.from_dict(json.loads(json.dumps(score.as_dict()))) == score


def test_metric_is_summed_over_long_episode(constant_policy):
    env = TableEnv(episode_length=700, cost=(0, 0, 0.5, 0), is_success=(0, 0, 1, 0))
    assert rollick.evaluate(constant_policy, env, 1).metrics == {"is_success": 1, "cost": 350}


def test_function_receives_raw_observations():
    timestamp = np.array([1.7e9 + 0.25])
    space = gym.spaces.Box(0, 2e9, (1,), np.float64)
    env, observations = (
        gym.wrappers.TransformObservation(TableEnv(), lambda _: timestamp, space),
        [],
    )
    rollick.evaluate(lambda obs: observations.append(obs) or 0, env, 1)
    assert len(observations) == 5 and observations[0] is timestamp


def test_scalar_action_is_reshaped_and_clipped():
    scores = [rollick.evaluate(lambda _, x=x: x, "Pendulum-v1", 1) for x in (np.float32([2]), 50)]
    assert scores[0] == scores[1]


@pytest.mark.parametrize(
    ("controller", "message"),
    [
        (lambda obs: 4, r"^The controller returned 4, which is not an action of Discrete\(4\)"),
        (lambda obs: None, "^The controller returned None"),
        (lambda obs: 1 / 0, r"(?s)^The controller raised ZeroDivisionError.*test_comparison\.py"),
        ("policy", "evaluate takes a Policy"),
    ],
)
def test_invalid_controller_raises(controller, message):
    with pytest.raises(rollick.Error, match=message):
        rollick.evaluate(controller, TableEnv)


@pytest.mark.parametrize(
    "create_env",
    [lambda: TableEnv(**ENV_KWARGS), lambda: SyncVectorEnv([lambda: TableEnv(**ENV_KWARGS)] * 3)],
)
def test_function_and_policy_run_same_episodes(constant_policy, create_env):
    policies = {"policy": constant_policy, "function": lambda obs: 2}
    scores = rollick.compare(policies, create_env, 5, metrics={"waste": "last"}).scores
    assert scores["policy"] == scores["function"] and scores["policy"].std > 0


def test_paired_interval_matches_scipy():
    policies = [lambda obs: int(obs[2] > 0), lambda obs: int(obs[3] > 0)]
    comparison = rollick.compare(policies, "CartPole-v1", 8)
    baseline, other = comparison.scores.values()
    expected = stats.ttest_rel(other.returns, baseline.returns).confidence_interval()
    difference = comparison.differences["<lambda> #1"]["return"]
    assert difference.interval == pytest.approx(tuple(expected))
    assert difference.mean == pytest.approx(other.mean - baseline.mean)


def test_evaluation_reports_progress():
    messages = []
    with forward_evaluation_progress(messages.append):
        rollick.evaluate(lambda obs: 0, TableEnv, 1)
    assert messages[0] == "evaluating episode 1, step 1"
    assert logging.getLogger("rollick.evaluation").level == logging.NOTSET


@pytest.mark.parametrize(
    "env_arguments", [["plant.py:create_env"], mark_extra(["--env", "plant.py:create_env"])]
)
def test_command_compares_policy_with_controllers(constant_policy, env_arguments):
    constant_policy.save("policy")
    Path("plant.py").write_text(
        "import gymnasium as gym\n"
        "class Plant(gym.Env):\n"
        "    observation_space, action_space = gym.spaces.Box(-1, 1), gym.spaces.Discrete(4)\n"
        "    def __init__(self, gain): self.gain = gain\n"
        "    def reset(self, seed=None, options=None): return [0.0], {}\n"
        "    def step(self, u): return [0.0], self.gain * u, True, False, {'waste': u}\n"
        "class Rule:\n"
        "    def __call__(self, obs): return 0\n"
        "def create_env(gain): return Plant(gain)\n"
        "def take_last(obs): return 3\n"
    )
    policies = "policy", "plant.py:Rule", "plant.py:take_last"
    options = "--env-arg", "gain=10", "--metric", "waste:max", "--json"
    output = json.loads(run_command("eval", *policies, *env_arguments, *options).stdout)
    assert [output["scores"][name]["mean"] for name in policies] == [20, 0, 30]
    assert output["differences"]["plant.py:Rule"]["waste"] == {"mean": -2, "interval": [-2, -2]}
