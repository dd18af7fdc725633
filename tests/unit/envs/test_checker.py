"""`check` reports each injected fault, and nothing in correct environments."""

import random
import time

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete
from support.dependent_envs import SharedSimulatorEnv
from support.envs import (
    UNIT_BOX,
    ZERO,
    BanditEnv,
    ContinuousControlEnv,
    CounterEnv,
    FailingEnv,
    NonTerminatingEnv,
)

import rollick
from rollick.envs import checker


def sum_action(obs, action):
    return np.sum(action)


def draw_rarely_invalid_gear(rng):
    return {"gear": int(rng.random() < 0.001) * 3}


class ReusedListEnv(CounterEnv):
    def __init__(self):
        super().__init__(reuses_array=True)
        self.array = [0.0, 0.0]


class UnseededRewardEnv(CounterEnv):
    def step(self, action):
        obs, reward, *rest = super().step(action)
        return obs, reward + random.random() * (self.t == 6), *rest


@pytest.mark.parametrize(
    ("env", "kind", "expected_text"),
    [
        (
            lambda: FailingEnv(900, lambda obs, *rest: (obs - 2000, *rest)),
            "outside the space",
            "[0] is -1",
        ),
        (
            lambda: BanditEnv(
                UNIT_BOX, sum_action, Dict(gear=Discrete(3)), draw_rarely_invalid_gear
            ),
            "outside the space",
            "observation['gear'] is 3",
        ),
        (
            lambda: FailingEnv(900, lambda obs, *rest: (obs * np.nan, *rest)),
            "not finite",
            "NaN at step 700",
        ),
        (
            lambda: FailingEnv(900, lambda obs, _, *rest: (obs, np.inf, *rest)),
            "not finite",
            "reward is inf",
        ),
        (UnseededRewardEnv, "unseeded", "self.np_random"),
        (lambda: CounterEnv(reuses_array=True), "aliased", "Return a copy"),
        (lambda: BanditEnv(UNIT_BOX, lambda *_: 0), "constant reward", "was 0"),
        ("MountainCar-v0", "constant reward", "was -1"),
        (ContinuousControlEnv, "endless", "TimeLimit"),
        (ReusedListEnv, "aliased", "Return a copy"),
        (
            lambda: BanditEnv(Box(-1e9, 1e9, (2,)), sum_action),
            "absurd bounds",
            "action[0] ranges from -1e+09",
        ),
        (lambda: BanditEnv(Box(0, np.inf, (1,)), sum_action), "absurd bounds", "to inf"),
        (
            lambda: BanditEnv(UNIT_BOX, sum_action, Box(-1e20, 1e20, (1,))),
            "absurd bounds",
            "observation[0]",
        ),
        (lambda: FailingEnv(900, lambda *_: 1 / 0), "error", "test_checker.py"),
        (lambda: FailingEnv(1, lambda _, *rest: (ZERO, *rest)), "error", "shape (1,)"),
        (lambda: FailingEnv(1, lambda *result: result[:4]), "error", "step() must return"),
    ],
)
def test_check_reports_only_the_injected_fault(env, kind, expected_text):
    (finding,) = rollick.check(env, steps=10_000, seconds=100).findings
    assert finding.kind == kind and expected_text in finding.text


@pytest.mark.parametrize(
    "env", ["CartPole-v1", "Pendulum-v1", "Blackjack-v1", "Taxi-v4", "LunarLander-v3", "Hopper-v5"]
)
def test_check_passes_correct_environments(env):
    checkup = rollick.check(env, steps=1000, seconds=100)
    assert (checkup.findings, checkup.remarks) == ((), ())


def test_check_accepts_unbounded_integer_observation():
    env = BanditEnv(
        UNIT_BOX, sum_action, Box(0, np.inf, (1,), np.int64), lambda rng: rng.integers(9, size=1)
    )
    assert not rollick.check(env, steps=100).findings


def test_check_does_not_report_constant_reward_before_an_episode_ends():
    checkup = rollick.check(lambda: gym.make("FrozenLake-v1", desc=["SFFFFFFFFG"]), steps=5)
    assert not checkup.findings and "No episode ended" in checkup.remarks[0]


def test_check_measures_step_speed():
    class SleepingEnv(CounterEnv):
        def step(self, action):
            time.sleep(0.01)
            return super().step(action)

    assert rollick.check(SleepingEnv, seconds=0.3).steps_per_second <= 100


def test_check_measures_random_policy_return():
    assert rollick.check(CounterEnv).random_score == pytest.approx(5 * 1.5, abs=0.2)


def test_check_includes_gymnasium_warnings():
    env = gym.wrappers.TimeLimit(NonTerminatingEnv(), 5)  # it never calls super().reset
    assert "super().reset(seed=seed)" in rollick.check(env, steps=50).remarks[0]


class FixedHorizonEnv(gym.Wrapper):
    """Reports its time limit as a termination."""

    def __init__(self, env_id, horizon):
        super().__init__(gym.wrappers.TimeLimit(gym.make(env_id), horizon))

    def step(self, action):
        obs, reward, terminated, truncated, info = self.env.step(action)
        return obs, reward, terminated or truncated, False, info


@pytest.mark.parametrize(("env_id", "horizon"), [("Pendulum-v1", 60), ("CartPole-v1", 20)])
def test_check_reports_termination_at_fixed_step_as_time_limit(env_id, horizon):
    (finding,) = rollick.check(FixedHorizonEnv(env_id, horizon), steps=2000, seconds=100).findings
    assert finding.kind == "time limit" and f"at step {horizon}," in finding.text


def test_check_only_remarks_on_fixed_horizon_if_time_is_observed():
    env = gym.wrappers.TimeAwareObservation(FixedHorizonEnv("Pendulum-v1", 60))
    checkup = rollick.check(env, steps=300, seconds=100)
    assert not checkup.findings and "probably a time limit" in checkup.remarks[0]


def test_check_interrupts_hung_step(monkeypatch):
    monkeypatch.setattr(checker, "MIN_GRACE_SECONDS", 0)
    env = FailingEnv(1, lambda *_: time.sleep(1000))
    (finding,) = rollick.check(env, seconds=0.5).findings
    assert finding.kind == "timeout" and "time.sleep(1000)" in finding.text


def test_check_remarks_on_shared_simulator():
    assert "share state" in rollick.check(SharedSimulatorEnv, steps=100).remarks[-1]
