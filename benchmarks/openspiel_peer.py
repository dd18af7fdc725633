"""OpenSpiel's C++ MCTS as a Gomocup engine.

Usage: openspiel_peer.py SIMULATIONS [SIZE]. With SIZE, it prints simulations per second instead.
"""

import json
import sys
import time

import pyspiel


def create_bot(size: int, simulations: int) -> tuple:
    """Return the game and a bot as in OpenSpiel's example: one rollout per leaf, solver enabled."""
    game = pyspiel.load_game("gomoku", {"size": size})
    evaluator = pyspiel.RandomRolloutEvaluator(1, 0)
    return game, pyspiel.MCTSBot(game, evaluator, 2**0.5, simulations, 1000, True, 0, False)


def run_engine(simulations: int) -> None:
    for line in sys.stdin:
        command, _, argument = line.strip().partition(" ")
        if command == "START":
            game, bot = create_bot(size := int(argument), simulations)
            print("OK", flush=True)
        elif command == "BOARD":
            state = game.new_initial_state()
        elif command == "DONE":
            print("{1},{0}".format(*divmod(bot.step(state), size)), flush=True)
        elif command[0].isdigit():  # the stones arrive in a valid move order
            x, y, _ = map(int, command.split(","))
            state.apply_action(y * size + x)


def print_search_speed(simulations: int, size: int) -> None:
    game, bot = create_bot(size, simulations)
    start_time = time.monotonic()
    simulation_count = bot.mcts_search(game.new_initial_state()).explore_count
    print(json.dumps(simulation_count / (time.monotonic() - start_time)))


if __name__ == "__main__":
    (run_engine if len(sys.argv) == 2 else print_search_speed)(*map(int, sys.argv[1:]))
