"""Gomoku: its rules, trained players, and the Gomocup protocol."""

from rollick.problems.gomoku.players import openings, trained
from rollick.problems.gomoku.rules import Board, Gomoku

__all__ = ["Board", "Gomoku", "openings", "trained"]
