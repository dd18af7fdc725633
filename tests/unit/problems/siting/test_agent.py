"""The pretrained siting agent."""

import numpy as np
from support.siting import create_game

from rollick.problems import siting
from rollick.problems.siting import agent
from rollick.problems.siting.agent import SitingAgent
from rollick.problems.siting.game import SitingGame
from rollick.problems.siting.greedy import select_greedy_action


def test_pretrained_agent_reaches_98_percent_of_greedy_profit():
    rng = np.random.default_rng(5)
    games = [create_game(siting.Rules().sample_map((12, 12), rng)) for _ in range(10)]
    agent_profit, greedy_profit = (
        sum(game.roll_out(select_action).profit for game in games)
        for select_action in (SitingAgent((12, 12)).select_action, select_greedy_action)
    )
    assert agent_profit > 0.98 * greedy_profit


def test_lookahead_does_not_depend_on_future_demand():
    demand = siting.Rules().sample_map((12, 12), np.random.default_rng(5))
    game, player = create_game(demand, shift=1, turns=3), SitingAgent((12, 12))
    modified = SitingGame(game.rules, game.scenario * np.array([1, 0, 5])[:, None, None])
    assert player.select_lookahead_action(game) == player.select_lookahead_action(modified)


def test_tiled_q_values_match_untiled_up_to_offset(monkeypatch):
    game = create_game(siting.Rules().sample_map((30, 12), np.random.default_rng(0)))
    untiled = SitingAgent(game.shape).compute_q_values(game)
    monkeypatch.setattr(agent, "TILE_SIZE", 20)
    difference = SitingAgent(game.shape).compute_q_values(game) - untiled
    assert np.nanstd(difference) < 0.01 < np.nanstd(untiled)


def test_policy_for_largest_map_has_tile_size():
    assert SitingAgent((256, 256)).policy.observation_space.shape[0] == agent.TILE_SIZE
