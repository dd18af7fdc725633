"""A target policy's action probabilities and predicted rewards on the rows of a log."""

import copy
from typing import NamedTuple

import numpy as np

from rollick.bandits.curves import find_first_rows
from rollick.bandits.feature_map import iterate_chunks
from rollick.bandits.learners import EpsilonGreedy
from rollick.bandits.linear import RidgePosterior
from rollick.bandits.log import Log
from rollick.bandits.recommender import Recommender, create_untrained, find_top_k

FOLD_COUNT = 3
# Limits on the Monte Carlo estimate of a sampling policy's probabilities.
MAX_SAMPLES_PER_ROW = 256
MAX_SCORES_PER_ROW = 2**23  # samples times items
MAX_TOTAL_SCORES = 2 * 10**8  # rows times samples times items


class CrossFittedRewardModel:
    """Ridge regressions that predict each row without having been fitted to its visit.

    Args:
        log: The rows to fit.
        seed: Seed of the assignment of visits to folds.
    """

    def __init__(self, log: Log, seed: int):
        untrained = create_untrained(log, EpsilonGreedy(), seed)
        visit_folds = np.random.default_rng([seed, 1]).integers(FOLD_COUNT, size=log.visit_count)
        self.row_folds = visit_folds.astype(np.int8)[log.visits]
        self.encode_contexts = untrained.create_context_encoder(log)
        fold_weights = []
        for fold in range(FOLD_COUNT):
            posterior = copy.deepcopy(untrained.posterior)
            assert isinstance(posterior, RidgePosterior)
            rows = np.flatnonzero(self.row_folds != fold).astype(np.int32)
            if len(rows):
                posterior.add_batch(self.encode_contexts, rows, log.items, log.rewards)
            weights = posterior.feature_map.compute_item_weights(posterior.compute_weights())
            fold_weights.append(np.vstack([weights, weights.mean(0)]))
        # [fold, item + 1, feature]; the last item stands for those that the log lacks.
        self.weights = np.stack(fold_weights)


class TargetPolicyOutput(NamedTuple):
    """The inputs of the off-policy estimators."""

    probabilities: np.ndarray  # [row]: that the policy puts the logged item in the logged slot
    target_predictions: np.ndarray  # [row]: the predicted reward of the policy's choice
    logged_predictions: np.ndarray  # [row]: the predicted reward of the logged item
    first_rows: np.ndarray  # [policy item]: the first row that selects it, or infinity


def apply_target_policy(
    policy: Recommender,
    log: Log,
    rows: np.ndarray,
    k: int,
    reward_model: CrossFittedRewardModel,
    seed: int,
) -> TargetPolicyOutput:
    """Run a policy on the contexts of a log, without updating it.

    Args:
        policy: The target policy.
        log: The logged data. Without slots, each row counts as a uniformly random slot of `k`.
        rows: Indices of the rows to use, in chronological order.
        k: The slate length.
        reward_model: Fitted to `log`.
        seed: Seed of posterior sampling.

    Returns:
        Probabilities and predictions in the order of `rows`.
    """
    learner, feature_map = policy.learner, policy.posterior.feature_map
    item_count, epsilon, k = len(policy.items), learner.epsilon, min(k, len(policy.items))
    encode_contexts, rng = policy.create_context_encoder(log), np.random.default_rng([seed, 2])
    log_to_policy, policy_to_log = policy.map_catalog(log), np.full(item_count, -1)
    policy_to_log[log_to_policy[log_to_policy >= 0]] = np.flatnonzero(log_to_policy >= 0)
    item_weights = reward_model.weights[:, policy_to_log]
    uniform_weights = item_weights.mean(1)

    def rank_items(log_rows: np.ndarray) -> np.ndarray:
        scores = learner.score_items(policy.posterior, encode_contexts(log_rows), rng, sample_count)
        return find_top_k(scores, k)

    sample_count = 1
    if learner.is_sampling:
        sample_count = min(MAX_SAMPLES_PER_ROW, MAX_SCORES_PER_ROW // item_count)
    is_contextual = learner.is_contextual and feature_map.context_size > 1
    if is_contextual:
        sample_count = int(np.clip(MAX_TOTAL_SCORES // (len(rows) * item_count), 1, sample_count))
        entries_per_row = max(
            item_count * (sample_count + feature_map.context_size + feature_map.item_size),
            feature_map.block_size * feature_map.item_size,
        )
    else:
        entries_per_row, rankings = 1, rank_items(rows[:1])
    entries_per_row = max(entries_per_row, sample_count * k * item_weights.shape[2], 16)

    probabilities, target_predictions, logged_predictions = np.zeros((3, len(rows)), np.float32)
    first_rows = np.full(item_count, np.inf if epsilon < 1 else 0.0)
    for indices in iterate_chunks(np.arange(len(rows)), entries_per_row):
        chunk = rows[indices]
        if is_contextual:
            rankings = rank_items(chunk)
        selected = np.broadcast_to(rankings, (len(chunk), *rankings.shape[1:]))  # [row, sample, k]
        slates = selected[np.arange(len(chunk)), indices % selected.shape[1]]
        np.minimum(first_rows, indices[0] + find_first_rows(slates, item_count), out=first_rows)
        if log.slots is not None:
            selected = np.take_along_axis(selected, log.slots[chunk, None, None].clip(max=k - 1), 2)
        selected, logged_items = selected.reshape(len(chunk), -1), log_to_policy[log.items[chunk]]
        match_rates = (selected == logged_items[:, None]).mean(1)
        exploration_term = epsilon / item_count * (logged_items >= 0)
        probabilities[indices] = (1 - epsilon) * match_rates + exploration_term

        contexts, folds = reward_model.encode_contexts(chunk), reward_model.row_folds[chunk]
        greedy_weights = item_weights[folds[:, None], selected].mean(1)
        target_weights = (1 - epsilon) * greedy_weights + epsilon * uniform_weights[folds]
        target_predictions[indices] = np.vecdot(contexts, target_weights)
        logged_weights = reward_model.weights[folds, log.items[chunk]]
        logged_predictions[indices] = np.vecdot(contexts, logged_weights)
    return TargetPolicyOutput(probabilities, target_predictions, logged_predictions, first_rows)
