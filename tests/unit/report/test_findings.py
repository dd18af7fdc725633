"""The report's diagnoses of real runs."""

import time

import pytest
from gymnasium.spaces import Discrete
from support.envs import BanditEnv, CounterEnv
from support.helpers import edit_json

import rollick


class SlowStepEnv(CounterEnv):
    def step(self, action):
        time.sleep(0.001)
        return super().step(action)


def create_random_reward_env():
    env = BanditEnv(Discrete(2), lambda *_: env.np_random.normal())
    return env


def create_zero_reward_env():
    return BanditEnv(Discrete(2), lambda *_: 0)


def get_findings(run_directory, **options):
    (findings,) = rollick.write_report(run_directory, "page.html", **options).values()
    return findings


@pytest.mark.parametrize(
    ("env", "agent", "steps", "expected_text"),
    [
        (CounterEnv, rollick.PPO(entropy=0, barrier=0), 30_000, "Entropy collapsed"),
        (create_random_reward_env, rollick.PPO(), 8000, "explained variance"),
        (create_random_reward_env, rollick.SAC(), 3000, "explained variance"),
        (SlowStepEnv, rollick.PPO(epochs=1), 2048, "simulator is the bottleneck"),
        (create_zero_reward_env, rollick.PPO(), 14_000, "never moved"),
    ],
)
def test_report_diagnoses_training_problem(env, agent, steps, expected_text):
    rollick.train(env, agent, steps=steps, out="run", processes=1)
    findings = get_findings("run")
    assert any(expected_text in finding for finding in findings), findings


def test_entropy_collapse_is_reported_only_if_early():
    rollick.train(CounterEnv, steps=10, out="run")
    late_losses = [{"steps": 10**6, "entropy": 0.01}] * 3
    for early_entropy, expected_count in (0.5, 0), (0.01, 1):
        early_loss = {"steps": 100_000, "entropy": early_entropy}
        edit_json("run/record.json", losses=[early_loss, *late_losses])
        findings = get_findings("run", video=False)
        assert sum("Entropy collapsed" in finding for finding in findings) == expected_count


@pytest.mark.extra
def test_normal_run_has_no_entropy_or_value_findings(agent_class):
    rollick.train("Pendulum-v1", agent_class(gamma=0.9), steps=10_000, out="run")
    for finding in get_findings("run", video=False):
        assert "Entropy collapsed" not in finding
        assert "explained variance" not in finding
