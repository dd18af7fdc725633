"""Games for two players: tree search, self-play and matches."""

from rollick.games.alphazero import AlphaZero
from rollick.games.api import resume, train
from rollick.games.game import UNKNOWN, Game
from rollick.games.matches import Match, match
from rollick.games.player import Player
from rollick.games.search import Thought

__all__ = ["UNKNOWN", "AlphaZero", "Game", "Match", "Player", "Thought", "match", "resume", "train"]
