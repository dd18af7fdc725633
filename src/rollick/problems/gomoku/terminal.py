"""An interactive game in the terminal."""

import re
import string
from collections.abc import Iterator

import numpy as np

from rollick.games.matches import GamePosition, GameStepper, MoveFunction
from rollick.problems.gomoku.rules import Gomoku

STONE_SYMBOLS = "XO"


def play_game(
    game: Gomoku, select_move: MoveFunction, is_human_first: bool, input_lines: Iterator[str]
) -> tuple[str, list[str]]:
    """Play one game against a human, printing the board and the prompts.

    Args:
        game: The rules.
        select_move: The engine.
        is_human_first: Whether the human moves first.
        input_lines: The human's commands. Their end is the same as `quit`.

    Returns:
        The human's result ("won", "lost", "drawn" or "unfinished"), and the names of the moves.
    """
    stepper = GameStepper(game)
    human_index = int(not is_human_first)
    position = initial_position = stepper.create_initial_position()
    symbol = STONE_SYMBOLS[human_index]
    print(f"You are {symbol}, and {game.line} in a row wins. Type a cell, undo or quit.")
    while not position.is_terminal:
        if len(position.moves) % 2 != human_index:
            position = stepper.play_moves(position, select_move(position.state))
            print(f"rollick plays {_format_cell(game, position.moves[-1])}.")
            continue
        print(_format_board(game, position))
        command = _read_command(game, position, input_lines)
        if command == "quit":
            break
        if command == "undo":
            position = stepper.play_moves(initial_position, *position.moves[:-2])
        else:
            position = stepper.play_moves(position, command)
    move_names = [_format_cell(game, move) for move in position.moves]
    if not position.is_terminal:
        return "unfinished", move_names
    print(_format_board(game, position))
    score = position.score * (-1) ** (len(position.moves) + human_index)
    return "won" if score > 0 else "lost" if score < 0 else "drawn", move_names


def _read_command(game: Gomoku, position: GamePosition, input_lines: Iterator[str]) -> int | str:
    """Prompt until the input is a legal move, "undo" or "quit"."""
    cell_by_name = {_format_cell(game, cell): cell for cell in range(game.size**2)}
    while True:
        print("Your move: ", end="", flush=True)
        text = re.sub(r"[\s,]", "", next(input_lines, "quit").lower())
        text = re.sub(r"^(\d+)([a-z])$", r"\2\1", text)
        if text in ("quit", "q", "exit"):
            return "quit"
        if text == "undo":
            if len(position.moves) >= 2:
                return text
            print("You have no move to undo.")
        elif text not in cell_by_name:
            print(f"Type a column and a row, from a1 to {_format_cell(game, game.size - 1)}.")
        elif not position.legal_mask[cell_by_name[text]]:
            print(f"{text} is occupied.")
        else:
            return cell_by_name[text]


def _format_cell(game: Gomoku, cell: int) -> str:
    """Use algebraic notation, in which rows count from the bottom."""
    row, column = divmod(cell, game.size)
    return f"{string.ascii_lowercase[column]}{game.size - row}"


def _format_board(game: Gomoku, position: GamePosition) -> str:
    cells = np.full(game.size**2, " . ")
    for ply, move in enumerate(position.moves):
        symbol = STONE_SYMBOLS[ply % 2]
        cells[move] = f"[{symbol}]" if move == position.moves[-1] else f" {symbol} "
    rows = [
        f"{game.size - index:2} {''.join(row)}".rstrip()
        for index, row in enumerate(cells.reshape(game.size, -1))
    ]
    column_labels = "    " + "  ".join(string.ascii_lowercase[: game.size])
    return "\n".join(["", *rows, column_labels])
