"""The interface of a two-player game, as pure JAX functions, and its validation."""

import abc
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from rollick.envs.source import format_instance_name
from rollick.envs.user_code import wrap_user_exception
from rollick.errors import Error, validate_number
from rollick.types import Array

State = Any  # a pytree of arrays

UNKNOWN = 2.0  # sentinel for a game-theoretic result that is not proven
MAX_MOVE_COUNT = 2**13
MAX_OBSERVATION_SIZE = 2**20


class Game(abc.ABC):
    """A deterministic, zero-sum game of perfect information, for two alternating players.

    Moves are integers from 0. To let a player move twice, give the opponent a forced pass.
    Every method must be traceable by JAX, and handles one unbatched state.
    """

    move_limit: int = 1000  # a game that reaches this many moves is a draw

    @property
    def name(self) -> str:
        """The name stored in files. A run resumes only with a game of the same name."""
        return format_instance_name(self)

    @abc.abstractmethod
    def start(self) -> State:
        """Return the initial state, which may be any pytree of arrays."""

    @abc.abstractmethod
    def legal(self, state: State) -> Array:
        """Return the boolean mask of legal moves, [move]. It is all false in a terminal state."""

    @abc.abstractmethod
    def play(self, state: State, move: Array) -> State:
        """Return the state after the legal `move`, with the shapes and dtypes of `state`."""

    @abc.abstractmethod
    def score(self, state: State) -> Array:
        """Return the result of a terminal `state` for the player to move: 1, 0 (draw) or -1."""

    @abc.abstractmethod
    def observe(self, state: State) -> Array:
        """Return the observation of the player to move: [row, column, plane] or [feature]."""

    def symmetries(self, state: State, by_move: Array) -> list[tuple[State, Array]]:
        """Return the states that are equivalent to `state`, for data augmentation.

        Args:
            state: The state to transform.
            by_move: One value for each move, [move].

        Returns:
            A pair for each symmetry: the transformed state, and `by_move` permuted to match.
        """
        return [(state, by_move)]

    def insight(self, state: State) -> tuple[Array, Array]:
        """Return domain knowledge that prunes the search, which treats it as proven.

        Args:
            state: The state to analyze.

        Returns:
            A mask of the legal moves to search, [move], which must include an optimal move, and
            the result under optimal play for the player to move, or `UNKNOWN`.
        """
        return compute_default_insight(self, state)


def compute_default_insight(game: Game, state: State) -> tuple[Array, Array]:
    """Return the legal move mask, and the score if `state` is terminal or else `UNKNOWN`."""
    legal_mask = game.legal(state)
    return legal_mask, jnp.where(legal_mask.any(), UNKNOWN, compute_clipped_score(game, state))


def compute_clipped_score(game: Game, state: State) -> Array:
    """Return `game.score(state)` as float32, clipped to [-1, 1]."""
    return jnp.clip(jnp.float32(game.score(state)), -1, 1)


class GameSpec(NamedTuple):
    """The static shapes of a game."""

    state: State  # a pytree of `jax.ShapeDtypeStruct`
    move_count: int
    observation_shape: tuple[int, int, int]  # rows, columns and planes


def read_game_spec(game: Game) -> GameSpec:
    """Trace each method of `game` once, so that errors are reported before any compilation.

    Raises:
        Error: If `game` is not a `Game`, or a method cannot be traced or returns a wrong shape.
    """
    if not isinstance(game, Game):
        raise Error(f"{game!r:.100} is not a game. Pass an instance of rollick.games.Game.")
    validate_number("move_limit", game.move_limit, 1, 10**6, integer=True)
    # Drop weak types: in a search, Python scalars become arrays of a fixed dtype.
    state = jax.tree.map(
        lambda leaf: jax.ShapeDtypeStruct(leaf.shape, leaf.dtype), _trace_method(game, "start")
    )

    legal_mask = _trace_method(game, "legal", state)
    is_mask = getattr(legal_mask, "dtype", None) == np.bool_ and legal_mask.ndim == 1
    _validate_output(is_mask, "legal", "a 1-dimensional bool array", legal_mask)
    validate_number("The number of moves", legal_mask.size, 2, MAX_MOVE_COUNT, integer=True)

    next_state = _trace_method(game, "play", state, np.int32(0))
    expected = f"a state with the types of start(), {_format_types(state)}"
    _validate_output(_have_same_types(next_state, state), "play", expected, next_state)

    score = _trace_method(game, "score", state)
    _validate_output(getattr(score, "shape", None) == (), "score", "a scalar", score)

    obs = _trace_method(game, "observe", state)
    is_valid_obs = getattr(obs, "ndim", 0) in (1, 2, 3) and 0 < obs.size <= MAX_OBSERVATION_SIZE
    expected = f"an array of 1 to 3 axes and at most {MAX_OBSERVATION_SIZE:,} elements"
    _validate_output(is_valid_obs, "observe", expected, obs)

    by_move = jax.ShapeDtypeStruct(legal_mask.shape, np.float32)
    symmetries = _trace_method(game, "symmetries", state, by_move)
    is_pair_list = (
        isinstance(symmetries, list)
        and len(symmetries) > 0
        and all(_have_same_types(pair, (state, by_move)) for pair in symmetries)
    )
    _validate_output(is_pair_list, "symmetries", "a list of (state, by_move)", symmetries)

    insight = _trace_method(game, "insight", state)
    is_valid_insight = _have_same_types(insight, (legal_mask, jax.ShapeDtypeStruct((), np.float32)))
    expected = "a mask with the type of legal(), and a float32 scalar"
    _validate_output(is_valid_insight, "insight", expected, insight)
    return GameSpec(state, legal_mask.size, jax.eval_shape(reshape_to_planes, obs).shape)


def reshape_to_planes(obs: Array) -> Array:
    """Convert an observation of 1 to 3 axes to float32 [row, column, plane]."""
    shape = (1, 1, -1) if obs.ndim == 1 else (*obs.shape[:2], -1)
    return obs.reshape(shape).astype(np.float32)


def cast_state(state: State, spec: GameSpec) -> State:
    """Cast `state` to the exact dtypes of `spec.state`, which avoids recompilation.

    Raises:
        Error: If the structure or the shapes of `state` differ from `spec.state`.
    """
    try:
        state = jax.tree.map(
            lambda template, leaf: np.asarray(leaf, template.dtype), spec.state, state
        )
        if _have_same_types(state, spec.state):
            return state
    except (TypeError, ValueError):
        pass
    raise Error(f"state must have the types {_format_types(spec.state)}, not {state!r:.100}.")


def _trace_method(game: Game, method_name: str, *arguments: Any) -> Any:
    try:
        return jax.eval_shape(lambda *tracers: getattr(game, method_name)(*tracers), *arguments)
    except Exception as error:
        raise wrap_user_exception(f"Tracing the game's {method_name}() with JAX", error) from error


def _have_same_types(tree: Any, other_tree: Any) -> bool:
    has_same_structure = jax.tree.structure(tree) == jax.tree.structure(other_tree)  # type: ignore[operator]
    return has_same_structure and _format_types(tree) == _format_types(other_tree)


def _format_types(tree: Any) -> str:
    if isinstance(tree, list):  # often returned by mistake instead of an array
        return f"a list of {_format_types(tuple(tree))}"
    return ", ".join(f"{leaf.dtype}{list(leaf.shape)}" for leaf in jax.tree.leaves(tree))


def _validate_output(is_valid: bool, method_name: str, expected: str, output: Any) -> None:
    if not is_valid:
        actual = _format_types(output) or output
        raise Error(f"The game's {method_name}() must return {expected}, not {actual!s:.200}.")
