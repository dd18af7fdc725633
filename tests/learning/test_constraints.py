"""Learning under cost limits, against the linear program of a constrained MDP."""

import gymnasium as gym
import numpy as np
import pytest
from support.constraints import (
    CompiledConstrainedMdpEnv,
    ConstrainedMdpEnv,
    evaluate_with_model,
    solve_linear_program,
)
from support.helpers import are_weights_equal
from support.training import read_run_summary

import rollick

LIMITS = {"wear": 1.2, "fuel": 1.2}
EXTRA = pytest.mark.extra
SMALL_DQN = rollick.DQN(width=32, updates_per_step=0.1)


def assert_near_optimal(policy, limits, min_fraction=0.85):
    expected_return, costs = evaluate_with_model(policy)
    assert all(costs[key] <= 1.02 * limit for key, limit in limits.items()), costs
    assert expected_return >= min_fraction * solve_linear_program(limits)


def create_rescaled_env():
    class RescaledEnv(gym.Wrapper):
        def step(self, action):
            obs, reward, *flags, info = self.env.step(action)
            return obs, 1e4 * reward, *flags, {"wear": 1e-3 * info["wear"], "fuel": info["fuel"]}

    return RescaledEnv(ConstrainedMdpEnv())


def test_linear_program_matches_known_solutions():
    assert solve_linear_program({"wear": 0, "fuel": 0}) == pytest.approx(0)
    # A budget this small is spent entirely on the highest reward, which is 1 for each unit of wear.
    assert solve_linear_program({"wear": 0.1, "fuel": 0}) == pytest.approx(0.1)
    assert solve_linear_program(LIMITS) < 0.75 * solve_linear_program({"wear": 4})


@pytest.mark.parametrize(
    ("agent", "limits"),
    [
        pytest.param(rollick.PPO(), LIMITS, id="PPO"),
        pytest.param(SMALL_DQN, LIMITS, id="DQN"),
        pytest.param(rollick.A2C(), LIMITS, id="A2C", marks=EXTRA),
        pytest.param(rollick.SAC(updates_per_step=0.1), LIMITS, id="SAC", marks=EXTRA),
        pytest.param(rollick.PPO(), {"fuel": 1.5, "wear": 0}, id="PPO-zero", marks=EXTRA),
        pytest.param(SMALL_DQN, {"fuel": 1.5, "wear": 0}, id="DQN-zero", marks=EXTRA),
    ],
)
def test_kept_policy_is_feasible_and_near_optimum_of_linear_program(agent, limits):
    run = rollick.train(ConstrainedMdpEnv, agent, constraints=limits, steps=60_000, processes=1)
    assert run.is_feasible
    assert_near_optimal(run.policy, limits)


@EXTRA
def test_scales_of_reward_and_cost_need_no_settings():
    limits = {"wear": 1.2e-3, "fuel": 1.2}
    run = rollick.train(create_rescaled_env, constraints=limits, steps=60_000, processes=1)
    assert_near_optimal(run.policy, LIMITS)


@EXTRA
def test_seeds_in_compiled_loop_meet_limits():
    seeds = rollick.train_seeds(
        CompiledConstrainedMdpEnv(), seeds=2, constraints=LIMITS, steps=80_000
    )
    for run in seeds.runs:
        assert_near_optimal(run.policy, LIMITS)


@EXTRA
@pytest.mark.parametrize("agent", [rollick.PPO(), SMALL_DQN], ids=["PPO", "DQN"])
def test_resumed_run_matches_uninterrupted_run(agent, tmp_path):
    options = dict(agent=agent, constraints={"wear": 0.5, "fuel": 0}, processes=1)
    expected = rollick.train(ConstrainedMdpEnv, steps=8192, **options)
    rollick.train(ConstrainedMdpEnv, steps=5000, out=tmp_path / "run", **options)
    resumed = rollick.resume(tmp_path / "run", ConstrainedMdpEnv, steps=8192, processes=1)
    assert are_weights_equal(resumed.last, expected.last)
    losses = read_run_summary(tmp_path / "run")["losses"][-1]
    assert losses["wear_multiplier"] > 0
    assert losses["fuel_multiplier"] > 0


@EXTRA
def test_each_task_has_its_own_multipliers(tmp_path):
    envs = [ConstrainedMdpEnv, create_rescaled_env]
    rollick.train(envs, constraints={"fuel": 0}, steps=8192, out=tmp_path / "run", processes=1)
    summary_path = next((tmp_path / "run").rglob("record.json"))
    losses = read_run_summary(summary_path.parent)["losses"][-1]
    ratio = losses["fuel_multiplier_1"] / losses["fuel_multiplier_0"]
    assert np.log10(ratio) == pytest.approx(4, abs=0.3)


def test_agent_that_learns_after_collecting_raises_error():
    with pytest.raises(rollick.Error, match="FQI cannot learn under constraints"):
        rollick.train(ConstrainedMdpEnv, rollick.FQI(), constraints=LIMITS, processes=1)
