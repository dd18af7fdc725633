"""The multipliers' controller, against simulated policies whose equilibrium is known."""

import jax
import numpy as np
import pytest
from gymnasium.vector import SyncVectorEnv
from support.collection import ClockEnv, CompiledClockEnv, open_collector
from support.helpers import mark_extra
from support.replay import fill_buffer, gather_transitions

from rollick.agents.lagrangian import Lagrangian
from rollick.networks.normalization import RunningMeanVariance
from rollick.replay.buffer import ReplayConfig
from rollick.replay.device import DeviceReplayBuffer
from rollick.replay.host import HostReplayBuffer
from rollick.types import Transition

SHAPE = 64, 16
IS_DETERMINISTIC = np.tile(np.arange(16) % 4 == 1, (64, 1))
UNIT_REWARDS = RunningMeanVariance(np.zeros(()), np.zeros(()), np.ones(()))


def create_rollout(costs, is_episode_end=True):
    """Return transitions with `costs`, [time, env, cost]. By default each is a whole episode."""
    shape, costs = costs.shape[:2], np.float32(costs)
    rows, flags = np.zeros((*shape, 1), np.float32), np.zeros(shape, bool)
    return Transition(
        *(rows, rows, rows[..., 0], np.ones(shape, np.float32), rows, flags, flags, flags),
        costs=costs,
        episode_costs=costs,
        is_episode_end=np.full(shape, is_episode_end),
        is_deterministic=IS_DETERMINISTIC[: shape[0], : shape[1]],
    )


def run_controller(limits, draw_costs, iteration_count=300, rewards=UNIT_REWARDS):
    """Return the multipliers, [iteration, cost], for a policy with `draw_costs(multipliers)`."""
    lagrangian, history = Lagrangian.from_limits(limits), []
    for iteration in range(1, iteration_count + 1):
        rollout = create_rollout(draw_costs(lagrangian.multipliers))
        rewards = rewards._replace(sample_count=np.float64(iteration * rollout.reward.size))
        lagrangian = lagrangian.add_rollout(rollout, rewards)
        history.append(lagrangian.multipliers)
    return np.array(history)


def create_smooth_policy(reward_scale=1, cost_scale=1):
    """With unit scales, each mean cost is `10 / (1 + multiplier)`."""
    rng = np.random.default_rng(0)

    def draw_costs(multipliers):
        mean = 10 / (1 + multipliers * cost_scale / reward_scale)
        return cost_scale * (mean + rng.normal(0, 0.1, (*SHAPE, len(multipliers))))

    return draw_costs


def test_each_mean_cost_settles_just_below_its_limit():
    limits = {"tight": 0.5, "loose": 5, "inactive": 20}
    tight, loose, inactive = run_controller(limits, create_smooth_policy())[-1]
    assert 0.95 * 0.5 < 10 / (1 + tight) < 0.5
    assert 0.95 * 5 < 10 / (1 + loose) < 5
    assert inactive == 0


@pytest.mark.parametrize(("reward_scale", "cost_scale"), [(1e6, 1e-5), (1e-4, 1e7)])
def test_multipliers_are_invariant_to_scales(reward_scale, cost_scale):
    expected = run_controller({"cost": 2}, create_smooth_policy(), 50)
    policy = create_smooth_policy(reward_scale, cost_scale)
    rewards = UNIT_REWARDS._replace(variance=np.float64(reward_scale**2))
    actual = run_controller({"cost": 2 * cost_scale}, policy, 50, rewards)
    np.testing.assert_allclose(actual * cost_scale / reward_scale, expected, rtol=1e-4)


def test_limit_on_probability_of_rare_event_holds_on_average():
    rng = np.random.default_rng(0)
    multipliers = run_controller(
        {"crash": 0.005}, lambda multiplier: rng.random((*SHAPE, 1)) < 0.1 / (1 + multiplier)
    )
    assert 0.004 < np.mean(0.1 / (1 + multipliers[100:])) < 0.005


def test_limit_of_zero_is_met_with_bounded_multiplier():
    multipliers = run_controller({"cost": 0}, lambda value: np.full((*SHAPE, 1), value < 3))[50:]
    assert np.mean(multipliers >= 3) > 0.8
    assert multipliers.max() < 30


def test_infeasible_limit_gives_finite_multiplier():
    multipliers = run_controller({"cost": -1}, lambda _: np.zeros((*SHAPE, 1)))
    assert 100 < multipliers[-1] == multipliers[-50] < 1000


@pytest.mark.parametrize(("env_count", "is_penalized"), [(16, False), (1, True)])
def test_exploration_costs_count_only_with_single_environment(env_count, is_penalized):
    costs = 100 * ~IS_DETERMINISTIC[:, :env_count, None]
    assert run_controller({"cost": 1}, lambda _: costs, 5).any() == is_penalized


@pytest.mark.parametrize(("cost", "is_penalized"), [(0.5, False), (2, True)])
def test_unfinished_first_episodes_count_once_above_limit(cost, is_penalized):
    rollout = create_rollout(np.full((*SHAPE, 1), cost), is_episode_end=False)
    lagrangian = Lagrangian.from_limits({"cost": 1}).add_rollout(rollout, UNIT_REWARDS)
    assert lagrangian.multipliers.any() == is_penalized


def test_traced_controller_matches_host():
    host = traced = Lagrangian.from_limits({"first": 2, "second": 0})
    draw_costs, add_rollout = create_smooth_policy(), jax.jit(Lagrangian.add_rollout)
    for _ in range(5):
        rollout = create_rollout(draw_costs(host.multipliers))
        host = host.add_rollout(rollout, UNIT_REWARDS)
        traced = add_rollout(traced, rollout, UNIT_REWARDS)
    np.testing.assert_allclose(traced.multipliers, host.multipliers, rtol=1e-4)


@pytest.mark.parametrize("buffer_class", [HostReplayBuffer, mark_extra(DeviceReplayBuffer)])
def test_replay_applies_current_multipliers_to_each_step(buffer_class):
    rollout = create_rollout(np.array([[[1, 0]], [[2, 4]]]))
    buffer = fill_buffer([rollout], ReplayConfig(2), buffer_class=buffer_class)
    options = dict(n_steps=2, max_n_steps=2, multipliers=np.float32([3, 0.5]))
    rewards = gather_transitions(buffer, np.arange(2), **options).reward
    np.testing.assert_array_equal(rewards, [(1 - 3) + 0.5 * (1 - 6 - 2), 1 - 6 - 2])
    np.testing.assert_array_equal(gather_transitions(buffer, np.arange(2)).reward, [1, 1])


def create_vector_env():
    """Its autoreset steps are removed, so a rollout's columns are not its instances."""
    return SyncVectorEnv([ClockEnv] * 4)


@pytest.mark.parametrize("source", [ClockEnv, create_vector_env, mark_extra(CompiledClockEnv)])
def test_flagged_steps_take_most_probable_action(source):
    with open_collector(source, cost_keys=["load"], rollout_steps=128) as driver:
        rollout = driver.collect_rollout()
    is_most_probable = rollout.log_prob > np.log(0.5) - 1e-6
    assert rollout.is_deterministic.mean() == 0.25
    assert is_most_probable[rollout.is_deterministic].all()
    assert not is_most_probable[~rollout.is_deterministic].all()
