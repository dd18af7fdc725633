"""Network-guided search: sequential halving with Gumbel noise at the root, and PUCT below it.

See Danihelka et al., "Policy improvement by planning with Gumbel", 2022.
"""

import functools
import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from rollick.games.game import Game, State, reshape_to_planes
from rollick.games.network import PolicyValueNetwork
from rollick.games.tree import (
    MASKED,
    Edges,
    LeafEvaluation,
    LeafEvaluator,
    SearchTree,
    run_simulation,
)
from rollick.types import Array

PUCT_CONSTANT = 1.5
FIRST_PLAY_URGENCY_REDUCTION = 0.25  # scaled by the square root of the visited moves' prior mass
VISIT_OFFSET = 50  # c_visit in the paper
VALUE_SCALE = 0.15  # c_scale in the paper, for values in [-1, 1]
MIN_PRIOR = 1e-12
ELIMINATION_PENALTY = 5e3  # above any logit, and below the limit of `Edges.apply_proofs`


class MaskedPrediction(NamedTuple):
    """The network's output for a batch of states, combined with `Game.insight`."""

    logits: Array  # [batch, move], masked
    raw_value: Array  # [batch], before tanh
    move_mask: Array  # [batch, move]
    result: Array  # [batch]: the proven result, or UNKNOWN


class GumbelSearchOutput(NamedTuple):
    """The result of `run_gumbel_search` for a batch of roots."""

    move: Array  # [batch]
    policy: Array  # [batch, move]: the improved policy, which is the training target
    value: Array  # [batch]: the expected completed Q-value under `policy`
    prior: Array  # [batch, move]: the network's policy; 0 for masked moves


def apply_network(game: Game, network: PolicyValueNetwork, states: State) -> MaskedPrediction:
    """Apply `network` to `states`, [batch, ...], and mask its logits by `game.insight`."""
    move_mask, result = jax.vmap(game.insight)(states)
    planes = jax.vmap(lambda state: reshape_to_planes(game.observe(state)))(states)
    logits, raw_value = network(planes)
    return MaskedPrediction(jnp.where(move_mask, logits, -1e9), raw_value, move_mask, result)


def evaluate_by_network(
    game: Game, network: PolicyValueNetwork, states: State, seed: Array
) -> LeafEvaluation:
    """Evaluate `states`, [batch, ...]. `seed` is unused, and is part of `LeafEvaluator`."""
    prediction = apply_network(game, network, states)
    return LeafEvaluation(
        prior=jnp.maximum(jax.nn.softmax(prediction.logits), MIN_PRIOR),
        value=jnp.tanh(prediction.raw_value),
        move_mask=prediction.move_mask,
        result=prediction.result,
    )


def compute_puct_scores(edges: Edges, node_values: Array) -> Array:
    """Return Q + c P sqrt(N) / (1 + n) for each move, [node, move].

    The Q-value of an unvisited move is the node's mean value, less a first-play urgency reduction.

    Args:
        edges: [node, move].
        node_values: The leaf evaluation of each node, [node].
    """
    node_visits = 1 + edges.visit_count.sum(-1, keepdims=True)
    is_visited = edges.visit_count > 0
    mean_value = (node_values[:, None] + edges.value_sum.sum(-1, keepdims=True)) / node_visits
    visited_prior = (edges.prior * is_visited).sum(-1, keepdims=True)
    unvisited_q_value = mean_value - FIRST_PLAY_URGENCY_REDUCTION * visited_prior**0.5
    bonus = PUCT_CONSTANT * edges.prior * node_visits**0.5 / (1 + edges.visit_count)
    return jnp.where(is_visited, edges.q_value, unvisited_q_value) + bonus


def run_gumbel_search(
    game: Game,
    evaluate_leaves: LeafEvaluator,
    root_states: State,
    gumbel_noise: Array,
    simulation_count: int,
    max_considered_moves: int,
) -> GumbelSearchOutput:
    """Search a batch of states by sequential halving with Gumbel.

    Args:
        game: The rules.
        evaluate_leaves: Supplies priors and values.
        root_states: [batch, ...].
        gumbel_noise: Standard Gumbel samples, [batch, move].
        simulation_count: The simulations for each root, n in the paper.
        max_considered_moves: The moves sampled without replacement at each root, m in the paper.

    Returns:
        The selected move, improved policy and value of each root.
    """
    batch_size, move_count = gumbel_noise.shape
    root = evaluate_leaves(root_states, np.uint32(0))
    schedule_table = [
        compute_halving_schedule(considered_count, simulation_count)
        for considered_count in range(min(move_count, max_considered_moves) + 1)
    ]
    considered_counts = jnp.minimum(root.move_mask.sum(-1), max_considered_moves)
    schedules = jnp.array(schedule_table)[considered_counts]  # [batch, simulation]

    def run_step(tree: SearchTree, required_visits: Array) -> tuple[SearchTree, None]:
        edges = tree.get_edges(slice(batch_size))
        is_eligible = edges.visit_count == required_visits[:, None]
        is_eligible &= edges.proven_result != MASKED
        scores = gumbel_noise + _compute_improved_logits(edges, root.value)
        root_moves = jnp.where(is_eligible, scores, -np.inf).argmax(-1)
        tree = run_simulation(
            game, tree, root_states, root_moves, evaluate_leaves, compute_puct_scores, np.uint32(0)
        )
        return tree, None

    tree = SearchTree.create_empty(batch_size * (simulation_count + 2), move_count)
    tree, _ = jax.lax.scan(run_step, tree.initialize_roots(root), schedules.T)
    edges = tree.get_edges(slice(batch_size))
    logits = _compute_improved_logits(edges, root.value)
    is_most_visited = edges.visit_count == edges.visit_count.max(-1, keepdims=True)
    move_scores = edges.apply_proofs(gumbel_noise + logits - ELIMINATION_PENALTY * ~is_most_visited)
    policy = jax.nn.softmax(edges.apply_proofs(logits))
    return GumbelSearchOutput(
        move=move_scores.argmax(-1),
        policy=policy,
        value=(policy * _compute_completed_q_values(edges, root.value)).sum(-1),
        prior=root.prior * root.move_mask,
    )


def _compute_improved_logits(edges: Edges, node_values: Array) -> Array:
    """Return logits + sigma(completed Q), with sigma(q) = (c_visit + max n) c_scale q."""
    scale = VALUE_SCALE * (VISIT_OFFSET + edges.visit_count.max(-1, keepdims=True))
    return jnp.log(edges.prior) + scale * _compute_completed_q_values(edges, node_values)


def _compute_completed_q_values(edges: Edges, node_values: Array) -> Array:
    """Give unvisited moves v_mix, which interpolates the node's value and the visited Q-values."""
    is_visited = edges.visit_count > 0
    visited_prior = edges.prior * is_visited
    total_visits = edges.visit_count.sum(-1)
    prior_mass = jnp.maximum(visited_prior.sum(-1), MIN_PRIOR)
    mean_q_value = (visited_prior * edges.q_value).sum(-1) / prior_mass
    mixed_value = (node_values + total_visits * mean_q_value) / (1 + total_visits)
    return jnp.where(is_visited, edges.q_value, mixed_value[:, None])


@functools.cache
def compute_halving_schedule(move_count: int, simulation_count: int) -> tuple[int, ...]:
    """Return, for each simulation of sequential halving, the visit count of eligible root moves."""
    if move_count <= 1:
        return tuple(range(simulation_count))
    phase_count = math.ceil(math.log2(move_count))
    visit_count = 0
    schedule: list[int] = []
    while len(schedule) < simulation_count:
        for _ in range(max(1, simulation_count // (phase_count * move_count))):
            schedule += [visit_count] * move_count
            visit_count += 1
        move_count = max(2, move_count // 2)
    return tuple(schedule[:simulation_count])
