"""The siting game and its baselines, against values computed by hand and exhaustive search."""

import itertools

import numpy as np
import pytest
from support.siting import create_game

from rollick.problems import siting
from rollick.problems.siting.game import SitingGame
from rollick.problems.siting.greedy import select_greedy_action
from rollick.problems.siting.hindsight import solve_with_hindsight


@pytest.fixture(params=range(3))
def small_game(request):
    seed = request.param
    demand = np.random.default_rng(seed).integers(0, 22, (2, 3))
    return create_game(demand, reach=1, turns=3, growth=0.3 * seed / 2, shift=seed / 2)


def test_turn_profits_include_rerouted_demand():
    # The second plant reaches only the first town, which frees the first plant for the other.
    game = create_game([[0, 25, 0, 20]], reach=1, turns=3)
    profits = game.apply_action(2).apply_action(0).apply_action(4).compute_turn_profits()
    assert profits == pytest.approx([125 - 20 - 25 - 50, 225 - 50 - 50, 225 - 50])


def test_profit_is_exact_with_very_large_capacity():
    game = create_game(np.full((3, 3), 4), capacity=1e9, turns=3)
    profit = game.apply_action(4).apply_action(9).apply_action(9).profit
    assert profit == pytest.approx(3 * (36 * 5 - 25) - 50)


def test_hindsight_solution_matches_exhaustive_search(small_game):
    optimum = max(
        SitingGame(small_game.rules, small_game.scenario, actions).profit
        for actions in itertools.product(range(7), repeat=3)
    )
    game, bound = solve_with_hindsight(small_game, 10, small_game.roll_out(select_greedy_action))
    assert [game.profit, bound] == pytest.approx([optimum, optimum], abs=0.02)


def test_greedy_action_has_largest_gain_within_bounds(small_game):
    game = small_game
    while game.turns_left:
        action, gains = select_greedy_action(game), game.compute_gains(np.arange(6))
        lower, upper = game.gain_bounds
        assert (lower - 1e-3 <= gains).all() and (gains <= upper + 1e-3).all()
        assert action == game.wait_action or gains[action] > gains.max() - 0.01
        game = game.apply_action(action)


def test_env_return_equals_advantage_over_greedy():
    env = siting.SitingEnv(siting.Rules(shift=0.5, turns=4), side=6)
    env.reset(seed=0)
    greedy_profit = env.game.roll_out(select_greedy_action).profit
    episode_return = sum(env.step(env.action_masks().argmax())[1] for _ in range(4))
    assert episode_return != 0
    assert episode_return * 6 * 25 * 4 == pytest.approx(env.game.profit - greedy_profit)
