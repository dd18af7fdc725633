"""Search of a single state on the CPU, limited by a simulation count or a deadline."""

import functools
import math
import threading
import time
from typing import Any, NamedTuple

import jax
import numpy as np

from rollick.backend import compile_function, compile_single_kernel
from rollick.games import gumbel_search, uct
from rollick.games.game import UNKNOWN, Game, GameSpec, State
from rollick.games.network import PolicyValueNetwork
from rollick.games.tree import MASKED, Edges, SearchTree, run_simulation
from rollick.types import Array

MAX_EDGE_COUNT = 2**23  # 170 MB
MAX_NODE_COUNT = 2**18
MAX_SIMULATIONS = 10**7  # visit counts are float32
MAX_CALL_SECONDS = 0.02  # signals are handled only between compiled calls


class Thought(NamedTuple):
    """The result of searching one state."""

    move: int
    value: float  # the expected result for the player to move, from -1 to 1
    is_proven: bool  # whether `value` is the exact result under optimal play
    simulations: int
    visits: np.ndarray  # the visit count of each move


class CompiledSearch:
    """A search that is compiled once, and runs with any weights of the same shapes.

    Args:
        game: The rules.
        spec: The shapes of `game`.
        network: Example weights for PUCT, or None for UCT.
        use_insight: Whether UCT uses `game.insight`. PUCT always does.
    """

    def __init__(
        self, game: Game, spec: GameSpec, network: PolicyValueNetwork | None, use_insight: bool
    ):
        self._game = game
        self._use_insight = use_insight
        self._lock = threading.Lock()
        self._tree: SearchTree | None = None
        capacity = min(MAX_EDGE_COUNT // spec.move_count, MAX_NODE_COUNT)
        self._create_tree = compile_function(
            functools.partial(SearchTree.create_empty, capacity, spec.move_count)
        )
        with jax.default_device(_get_cpu_device()):
            examples = jax.eval_shape(self._create_tree), network, spec.state, np.uint32(0), 0, 0
            if network:
                function = compile_function(self._run_simulations, donate_first_argument=True)
                self._advance_search = function.lower(*examples).compile()
            else:
                self._advance_search = compile_single_kernel(self._run_simulations, *examples)

    def search_state(
        self,
        network: PolicyValueNetwork | None,
        state: State,
        seed: int,
        deadline: float,
        max_simulations: float,
    ) -> Thought | None:
        """Search until a limit is reached, the result is proven or the move cannot change.

        Args:
            network: Weights with the shapes that were compiled, or None for UCT.
            state: The root state, with the dtypes of the game's spec.
            seed: A 32-bit seed for playouts.
            deadline: A `time.monotonic` value, or infinity.
            max_simulations: A count, or infinity.

        Returns:
            The result, or None if `state` is terminal.
        """
        max_simulations = min(max_simulations, MAX_SIMULATIONS)
        with self._lock, jax.default_device(_get_cpu_device()):
            # The tree is donated, so an interrupted search must not leave a reference to it.
            tree, self._tree = self._tree or self._create_tree(), None
            network, state = jax.device_put((network, state))
            completed_count, batch_size, start_time = 0, 0, time.monotonic()
            while True:
                tree, root_row, completed_count = self._advance_search(
                    tree, network, state, np.uint32(seed), completed_count, batch_size
                )
                root, completed_count = Edges(*np.asarray(root_row, float)), int(completed_count)
                now = time.monotonic()
                rate = max(completed_count, 1) / max(now - start_time, 1e-6)
                count_by_deadline = rate * (deadline - now)
                remaining_count = min(count_by_deadline, max_simulations - completed_count)
                if remaining_count < 1 or root.node_result != UNKNOWN:
                    break
                # Batch boundaries depend on timing, so without a deadline this early exit would
                # make the search nondeterministic.
                if deadline < math.inf and _is_move_decided(root, remaining_count):
                    break
                batch_limit = min(rate * MAX_CALL_SECONDS, count_by_deadline / 4, remaining_count)
                batch_size = int(max(1, batch_limit))
            self._tree = tree
        return _summarize_root(root, completed_count)

    def _run_simulations(
        self,
        tree: SearchTree,
        network: PolicyValueNetwork | None,
        state: State,
        seed: Array,
        completed_count: Any,
        batch_size: Any,
    ) -> tuple[SearchTree, Array, Array]:
        """Run up to `batch_size` simulations. A `batch_size` of 0 initializes the root."""
        game = self._game
        root_states = jax.tree.map(lambda leaf: leaf[None], state)
        if network:
            score_moves = gumbel_search.compute_puct_scores
            evaluate_leaves = functools.partial(gumbel_search.evaluate_by_network, game, network)
        else:
            score_moves = uct.compute_ucb1_scores
            evaluate_leaves = functools.partial(uct.evaluate_by_playout, game, self._use_insight)

        def initialize_root(_: Array, tree: SearchTree) -> SearchTree:
            return tree.initialize_roots(evaluate_leaves(root_states, seed))

        def should_continue(carry: tuple[SearchTree, Array]) -> Array:
            tree, count = carry
            is_unproven = tree.get_edges(slice(1)).node_result[0] == UNKNOWN
            return (count < completed_count + batch_size) & is_unproven

        def run_step(carry: tuple[SearchTree, Array]) -> tuple[SearchTree, Array]:
            tree, count = carry
            edges = tree.get_edges(slice(1))
            root_moves = edges.select_unproven_move(score_moves(edges, tree.node_values[:1]))
            step_seed = seed + 1 + count.astype(np.uint32)
            tree = run_simulation(
                game, tree, root_states, root_moves, evaluate_leaves, score_moves, step_seed
            )
            return tree, count + 1

        # A loop of 0 or 1 iterations, since `lax.cond` would copy the node table.
        tree = jax.lax.fori_loop(batch_size, 1, initialize_root, tree)
        tree, count = jax.lax.while_loop(should_continue, run_step, (tree, completed_count))
        return tree, tree.edge_table[0], count


def _is_move_decided(root: Edges, remaining_count: float) -> bool:
    """Return whether `remaining_count` simulations cannot change the most visited move."""
    visit_counts = np.sort(root.visit_count[root.proven_result == UNKNOWN])
    has_margin = len(visit_counts) == 1 or visit_counts[-1] - visit_counts[-2] > remaining_count
    return bool(has_margin and root.visit_count.any() and root.lower_bound == -1)


def _summarize_root(root: Edges, simulation_count: int) -> Thought | None:
    """Select the most visited move, unless a proven move is better."""
    if (root.proven_result == MASKED).all():
        return None
    tie_breaker = np.where(root.visit_count > 0, root.q_value / 4, root.prior / 4)
    scores = root.apply_proofs((root.visit_count + tie_breaker) / (1 + simulation_count))
    is_proven = bool(root.node_result != UNKNOWN)
    move = int(np.where(root.is_proven == is_proven, scores, -np.inf).argmax())
    if root.q_value[move] < root.lower_bound:
        move = int(np.where(root.is_proven, scores, -np.inf).argmax())
    return Thought(
        move=move,
        value=float(root.q_value[move]),
        is_proven=is_proven,
        simulations=simulation_count,
        visits=root.visit_count.astype(int),
    )


def _get_cpu_device() -> Any:
    """Return the CPU, since a batch of one state is too small for an accelerator."""
    return jax.devices("cpu")[0]
