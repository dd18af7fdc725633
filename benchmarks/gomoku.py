"""Tree search and gomoku against OpenSpiel and other engines. See docs/benchmarks.md."""

import argparse
import json
import shlex
import subprocess
import sys
import time
from statistics import median

from launch import (
    BENCHMARKS_DIRECTORY,
    PEER_PYTHON,
    TableRows,
    append_result,
    delete_results,
    load_results,
)

SIMULATIONS, REPEAT_COUNT = 10_000, 5
OPENSPIEL_COMMAND = [
    str(PEER_PYTHON),
    str(BENCHMARKS_DIRECTORY / "openspiel_peer.py"),
    str(SIMULATIONS),
]
GOMOKU_COMMAND = [sys.executable, "-m", "rollick", "gomoku"]


def measure_rollick_speed(size: int, use_network: bool) -> float:
    """Return the median simulations per second from the empty board."""
    from rollick.games import Player
    from rollick.problems.gomoku import Gomoku, trained

    game = Gomoku(size)
    player = trained(game) if use_network else Player(game)
    player.prepare()
    simulations = SIMULATIONS // 5 if use_network else SIMULATIONS
    speeds = []
    for seed in range(REPEAT_COUNT):
        start_time = time.monotonic()
        search_result = player.think(game.start(), simulations=simulations, seed=seed)
        speeds.append(search_result.simulations / (time.monotonic() - start_time))
    return median(speeds)


def measure_search_speed(_: argparse.Namespace) -> None:
    delete_results("search")
    for size in 9, 15:
        row = dict(
            size=size,
            uct=measure_rollick_speed(size, use_network=False),
            guided=measure_rollick_speed(size, use_network=True),
        )
        runs = (
            subprocess.check_output([*OPENSPIEL_COMMAND, str(size)]) for _ in range(REPEAT_COUNT)
        )
        row["openspiel"] = median(map(json.loads, runs))
        append_result("search", {name: round(value) for name, value in row.items()})


def run_match(arguments: argparse.Namespace) -> None:
    case = dict(size=arguments.size, opponent=arguments.name, weights=arguments.label)
    options = dict(
        size=arguments.size,
        games=arguments.games,
        seconds=arguments.seconds,
        engine=arguments.engine,
    )
    options |= {"weights": arguments.weights} if arguments.weights else {}
    flags = [f"--{name}={value}" for name, value in options.items()]
    result = json.loads(subprocess.check_output([*GOMOKU_COMMAND, "match", "--json", *flags]))
    delete_results("gomoku", **case)
    append_result(
        "gomoku", case | {"allowed": arguments.seconds} | result | {"moves": None, "results": None}
    )


def build_search_table() -> TableRows:
    yield "Board", "Plain UCT", "OpenSpiel", "Ratio", "With the pretrained network"
    for row in load_results("search"):
        uct, peer, guided = (f"{row[key]:,}" for key in ("uct", "openspiel", "guided"))
        ratio = f"{row['uct'] / row['openspiel']:.1f}x"
        yield f"{row['size']}x{row['size']}", uct, peer, ratio, guided


def build_gomoku_table() -> TableRows:
    yield (
        "Board",
        "Weights",
        "Opponent",
        "Won",
        "Drawn",
        "Lost",
        "Seconds per move",
        "Opponent, seconds per move",
    )
    for row in sorted(load_results("gomoku"), key=lambda row: (row["opponent"], row["size"])):
        move_times = (
            f"{mean:.2f} ({maximum:.2f})"
            for mean, maximum in zip(row["seconds"], row["longest"], strict=True)
        )
        names = f"{row['size']}x{row['size']}", row["weights"], row["opponent"]
        yield *names, row["wins"], row["draws"], row["losses"], *move_times


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=("speed", "match"))
    parser.add_argument("--size", type=int, default=9)
    parser.add_argument("--games", type=int, default=100)
    parser.add_argument("--seconds", type=float, default=0.2, help="time limit per move")
    parser.add_argument(
        "--engine", default=shlex.join(OPENSPIEL_COMMAND), help="the command of a Gomocup engine"
    )
    parser.add_argument("--name", default="OpenSpiel", help="the engine's name in the results")
    parser.add_argument("--weights", help="a training run; the default is pretrained")
    parser.add_argument("--label", default="shipped", help="the weights' name in the results")
    arguments = parser.parse_args()
    {"speed": measure_search_speed, "match": run_match}[arguments.part](arguments)
