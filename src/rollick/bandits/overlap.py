"""Detection of training rows in another log, regardless of row order.

Equal rows alone prove nothing: in a log without ids or times, every later row equals some training
row. Rows therefore count as training rows only if one of two tests rejects chance agreement:

- Containment: one multiset of rows contains the other. This finds a shuffled, filtered or extended
  log, even if its rows take few distinct values.
- Partial overlap: rows that were unique in the training log recur with the same rewards. This
  finds overlapping time windows, if times, visit ids or user features identify the rows.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from rollick.bandits.feature_map import ContextEncoder, iterate_chunks
from rollick.bandits.log import Log, hash_texts

# A uint32 hash of each row, by component. "item" and "reward" are always present. The component
# names and the hash functions are part of the file format.
RowHashes = dict[str, np.ndarray]

IDENTITY_COMPONENTS = "context", "time", "visit"
FALSE_MATCH_PROBABILITY = 1e-3  # upper bound for one log, divided among all of its tests
MIN_FILTERED_ROWS = 50
MIN_CONCLUSIVE_REWARDS = 20
MIN_AGREEMENT = 0.9  # of items and of rewards, among rows with the same identity
HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


class _Multiset(NamedTuple):
    keys: np.ndarray  # sorted and distinct
    counts: np.ndarray

    @classmethod
    def from_keys(cls, keys: np.ndarray) -> "_Multiset":
        return cls(*np.unique(keys, return_counts=True))

    def count_keys(self, keys: np.ndarray) -> np.ndarray:
        indices = self.keys.searchsorted(keys).clip(max=len(self.keys) - 1)
        return np.where(self.keys[indices] == keys, self.counts[indices], 0)

    def count_common_keys(self, other: "_Multiset") -> int:
        return int(np.minimum(self.counts, other.count_keys(self.keys)).sum())


class _KeyedRows:
    """The rows of a log, identified by the item and some of the IDENTITY_COMPONENTS."""

    def __init__(self, hashes: RowHashes, components: Sequence[str]):
        self.hashes, self.row_count = hashes, len(hashes["item"])
        self.identities = np.zeros(self.row_count, np.uint64)
        for component in components:
            self.identities = _mix_hashes(self.identities, hashes[component])
        self.impressions = _mix_hashes(self.identities, hashes["item"])
        self.outcomes = _mix_hashes(self.impressions, hashes["reward"])
        self.impression_set = _Multiset.from_keys(self.impressions)
        self.outcome_set = _Multiset.from_keys(self.outcomes)


def hash_rows(log: Log, encode_contexts: ContextEncoder, context_size: int) -> RowHashes:
    """Hash each component that `log` has.

    Args:
        log: The rows to hash.
        encode_contexts: The recommender's encoder, so that equivalent spellings hash equally.
        context_size: The length of a context vector, including its constant.
    """
    hashes = {
        "item": hash_texts(log.catalogue)[log.items],
        "reward": _hash_numbers(log.rewards[:, None]),
    }
    if context_size > 1:
        chunks = iterate_chunks(np.arange(len(log)), context_size)
        hashes["context"] = np.concatenate(
            [_hash_numbers(encode_contexts(rows).astype(np.float32)) for rows in chunks]
        )
    if log.times is not None:
        hashes["time"] = _hash_numbers(log.times[:, None])
    if (visit_hashes := log.get_visit_hashes()) is not None:
        hashes["visit"] = visit_hashes
    return hashes


def find_overlap(
    hashes: RowHashes, training_logs: Sequence[RowHashes], is_preferred: np.ndarray
) -> np.ndarray:
    """Return a mask of the rows in `hashes` that come from one of `training_logs`.

    Args:
        hashes: The log to test.
        training_logs: The rows that were learned from each earlier log.
        is_preferred: Which of several identical rows to select first, shape [row].
    """
    is_matched = np.zeros(len(is_preferred), bool)
    subsets = list(_iterate_subsets([name for name in IDENTITY_COMPONENTS if name in hashes]))
    min_evidence = math.log(max(len(training_logs), 1) * len(subsets) / FALSE_MATCH_PROBABILITY)
    unmatched_logs = dict(enumerate(training_logs))
    # Smaller subsets cover renumbered visits, rewritten times and updated user features.
    for components in subsets:
        indices = [index for index, log in unmatched_logs.items() if log.keys() >= set(components)]
        if not indices:
            continue
        rows = _KeyedRows(hashes, components)
        for index in indices:
            training = _KeyedRows(unmatched_logs[index], components)
            is_contained = _measure_containment(training, rows) > min_evidence
            if not (is_contained or _measure_partial_overlap(training, rows) > min_evidence):
                continue
            is_selected = _select_rows(training, rows, priority=2 * is_matched - is_preferred)
            # Two short logs whose ids restart can be identical by chance.
            if _measure_surprisal(hashes, is_selected) > min_evidence:
                is_matched |= is_selected
                del unmatched_logs[index]
    return is_matched


def _iterate_subsets(names: list[str]) -> Iterator[tuple[str, ...]]:
    for size in reversed(range(len(names) + 1)):
        yield from itertools.combinations(names, size)


def _measure_containment(training: _KeyedRows, rows: _KeyedRows) -> float:
    """Return the log likelihood ratio of "one log is a subset of the other" to "independent"."""
    smaller, larger = sorted((training, rows), key=lambda log: log.row_count)
    subset_counts = smaller.outcome_set.counts
    superset_counts = larger.outcome_set.count_keys(smaller.outcome_set.keys)
    if (subset_counts > superset_counts).any():
        return 0.0

    def compute_log_ratio(population: np.ndarray, sample: np.ndarray) -> float:
        """Ordered samples without replacement, over those from a Pólya urn."""
        from scipy.special import gammaln

        falling_factorial = gammaln(population + 1) - gammaln(population - sample + 1)
        rising_factorial = gammaln(population + sample) - gammaln(population)
        return float((falling_factorial - rising_factorial).sum())

    # A filter on a column keeps all rows of some keys, so the other keys are not its population.
    is_filterable = smaller.row_count >= MIN_FILTERED_ROWS
    population_size = superset_counts.sum() if is_filterable else larger.row_count
    evidence = compute_log_ratio(superset_counts, subset_counts)
    evidence -= compute_log_ratio(np.array(population_size), np.array(smaller.row_count))
    # The Good-Turing probability that an independent row equals any row of the larger log.
    coverage = 1 - np.count_nonzero(larger.outcome_set.counts == 1) / (larger.row_count + 1)
    return evidence - smaller.row_count * math.log(coverage)


def _measure_partial_overlap(training: _KeyedRows, rows: _KeyedRows) -> float:
    """Return minus the log probability that so many unique training rows recur by chance."""
    keys, counts = training.impression_set
    unique_keys = keys[counts == 1]
    recurring_keys = unique_keys[rows.impression_set.count_keys(unique_keys) > 0]
    match_count = len(recurring_keys)
    # The Good-Turing expectation for independent rows, such as those of returning users.
    expected_count = 2 * (np.count_nonzero(counts == 2) + 1) * rows.row_count / training.row_count
    if 2 * len(unique_keys) < training.row_count or match_count <= 2 * expected_count:
        return 0.0
    evidence = match_count * (math.log(match_count / expected_count) - 1) + expected_count

    # Ids that restart in every log also recur, but then items and rewards agree only by chance.
    min_agreement = MIN_AGREEMENT * (1 - expected_count / match_count)
    identity_count = _Multiset.from_keys(training.identities).count_common_keys(
        _Multiset.from_keys(rows.identities)
    )
    item_agreement = training.impression_set.count_common_keys(rows.impression_set) / identity_count
    reward_set = _Multiset.from_keys(training.hashes["reward"])
    modal_reward = reward_set.keys[reward_set.counts.argmax()]
    is_informative = training.hashes["reward"] != modal_reward
    is_informative &= np.isin(training.impressions, recurring_keys)
    # Many equal rewards are conclusive. Few are not, unless the items agree too.
    informative_count = np.count_nonzero(is_informative)
    if informative_count < MIN_CONCLUSIVE_REWARDS and item_agreement < min_agreement:
        return 0.0
    if informative_count:
        has_same_reward = rows.outcome_set.count_keys(training.outcomes[is_informative]) > 0
        return evidence if has_same_reward.mean() >= min_agreement else 0.0
    is_recurring = np.isin(rows.impressions, recurring_keys)
    has_new_rewards = (rows.hashes["reward"][is_recurring] != modal_reward).any()
    return evidence if item_agreement == 1 and not has_new_rewards else 0.0


def _measure_surprisal(hashes: RowHashes, is_selected: np.ndarray) -> float:
    """Return minus the log probability of the selected items and rewards, at their frequencies."""
    keys = _mix_hashes(hashes["item"].astype(np.uint64) << 32, hashes["reward"])
    frequencies = _Multiset.from_keys(keys).count_keys(keys[is_selected]) / len(keys)
    return float(-np.log(frequencies).sum())


def _select_rows(training: _KeyedRows, rows: _KeyedRows, priority: np.ndarray) -> np.ndarray:
    """Select one row for each training row: first with its reward, and then with a later one."""
    is_selected = _select_occurrences(rows.outcomes, training.outcome_set, priority)
    keys, counts = training.impression_set
    if is_selected.any():
        counts = counts - _Multiset.from_keys(rows.impressions[is_selected]).count_keys(keys)
    # Only an impression that its key identifies can be paired with a row of another reward.
    counts = np.where(training.impression_set.counts == 1, counts, 0)
    return is_selected | _select_occurrences(rows.impressions, _Multiset(keys, counts), priority)


def _select_occurrences(keys: np.ndarray, limits: _Multiset, priority: np.ndarray) -> np.ndarray:
    """Select each key as many times as `limits` contains it, in ascending `priority`."""
    order = np.lexsort((priority, keys))
    sorted_keys = keys[order]
    ranks = np.arange(len(keys)) - sorted_keys.searchsorted(sorted_keys)
    is_selected = np.empty(len(keys), bool)
    is_selected[order] = ranks < limits.count_keys(sorted_keys)
    return is_selected


def _hash_numbers(values: np.ndarray) -> np.ndarray:
    """Hash each row of `values` [row, column] to uint32. Adding 0.0 turns -0.0 into 0.0."""
    hashes = np.zeros(len(values), np.uint64)
    for column in (values.astype(float) + 0.0).view(np.uint64).T:
        hashes = _mix_hashes(hashes, column)
    return hashes.astype(np.uint32)


def _mix_hashes(hashes: np.ndarray, values: np.ndarray) -> np.ndarray:
    hashes = (hashes ^ values) * HASH_MULTIPLIER
    hashes = (hashes ^ hashes >> 32) * HASH_MULTIPLIER
    return hashes ^ hashes >> 32
