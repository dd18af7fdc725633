from support.games import generate_mutated_lines, list_empty_cells

from rollick.problems.gomoku import Gomoku, terminal


def test_terminal_game_stays_legal_for_mutated_input():
    def select_first_move(board):
        return list_empty_cells(board.stones)[0]

    input_lines = generate_mutated_lines(["a{}", "B {}", "{}c", "undo"], 10_000)
    for _ in range(3):
        result, moves = terminal.play_game(Gomoku(3, 3), select_first_move, True, input_lines)
        assert result != "unfinished"
        assert 5 <= len(moves) == len(set(moves))
