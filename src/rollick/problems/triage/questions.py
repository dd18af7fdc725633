"""The questions with their prices, and the supervised discretization of their answers."""

import heapq
from typing import NamedTuple

import numpy as np
from scipy.special import xlogy

from rollick.tables.labeled import FeatureColumn, LabeledData

MAX_BINS = 8
MIN_BIN_ROWS = 8
MAX_CANDIDATE_THRESHOLDS = 64
BUDGET_TOLERANCE = 1e-9  # relative, so that prices of 0.1 and 0.2 fit a budget of 0.3


class QuestionSet(NamedTuple):
    """The features that can be acquired, their prices, and the budget of one interview."""

    columns: tuple[FeatureColumn, ...]
    prices: np.ndarray  # [question]
    budget: float

    @property
    def relative_prices(self) -> np.ndarray:
        """The prices divided by their mean, and clipped to be positive."""
        return (self.prices / (self.prices.mean() or 1)).clip(1e-3)

    def compute_remaining_budget(self, is_asked: np.ndarray) -> np.ndarray:
        """Map a mask of [..., question] to the unspent budget, [...]."""
        return self.budget * (1 + BUDGET_TOLERANCE) - is_asked @ self.prices

    def compute_affordable_mask(self, is_asked: np.ndarray) -> np.ndarray:
        """Return the unasked questions that fit the remaining budget, [..., question]."""
        return ~is_asked & (self.prices <= self.compute_remaining_budget(is_asked)[..., None])


class AnswerDiscretizer(NamedTuple):
    """Maps feature values to answer indices, which are numbered across all questions.

    A question has one answer for each category or bin, and a last one for a missing value.
    """

    bin_edges: tuple[np.ndarray, ...]

    @classmethod
    def from_data(cls, data: LabeledData) -> "AnswerDiscretizer":
        """Fit bins to each numeric column of `data`, by information gain about the label."""
        labels = data.labels.astype(int)
        bin_edges = (
            _fit_bin_edges(values, labels)
            if column.categories is None
            else np.arange(len(column.categories) - 1) + 0.5
            for column, values in zip(data.columns, data.values.T, strict=True)
        )
        return cls(tuple(bin_edges))

    @property
    def answer_counts(self) -> np.ndarray:
        """The number of answers of each question."""
        return np.array([len(edges) + 2 for edges in self.bin_edges])

    @property
    def answer_offsets(self) -> np.ndarray:
        """The index of the first answer of each question."""
        return self.answer_counts.cumsum() - self.answer_counts

    def encode_values(self, values: np.ndarray) -> np.ndarray:
        """Map `values`, in which NaN is missing, to answer indices. Both are [row, question]."""
        bins = [
            np.where(np.isnan(column), len(edges) + 1, edges.searchsorted(column))
            for edges, column in zip(self.bin_edges, values.T, strict=True)
        ]
        return np.stack(bins, 1) + self.answer_offsets

    def decode_answers(self, answers: np.ndarray) -> np.ndarray:
        """Return values, [row, question], that `encode_values` maps to `answers`."""
        columns = [
            np.r_[edges, np.inf, np.nan][bins]
            for edges, bins in zip(self.bin_edges, (answers - self.answer_offsets).T, strict=True)
        ]
        return np.stack(columns, 1)


def compute_total_entropy(class_counts: np.ndarray) -> np.ndarray:
    """Map counts of [..., class] to their entropy in nats times their total, [...]."""
    total = class_counts.sum(-1)
    return xlogy(total, total) - xlogy(class_counts, class_counts).sum(-1)


def find_best_threshold(
    values: np.ndarray, labels: np.ndarray, min_rows: int
) -> tuple[float, float]:
    """Find the binary split of `values` with the highest information gain.

    Args:
        values: [row], without NaN.
        labels: Class indices, [row].
        min_rows: The minimum number of rows on each side.

    Returns:
        The reduction in total entropy and the threshold, or (0, NaN) if no split is valid.
    """
    unique_values, ranks = np.unique(values, return_inverse=True)
    candidates = np.arange(len(unique_values) - 1)  # a threshold follows each of these ranks
    if len(candidates) > MAX_CANDIDATE_THRESHOLDS:
        quantile_rows = np.linspace(0, len(values) - 1, MAX_CANDIDATE_THRESHOLDS).astype(int)
        evenly_spaced = candidates[:: len(candidates) // 16]
        candidates = np.unique(np.r_[np.sort(ranks)[quantile_rows], evenly_spaced])[:-1]
    class_count = labels.max(initial=0) + 1
    histogram = np.bincount(
        candidates.searchsorted(ranks) * class_count + labels,
        minlength=(len(candidates) + 1) * class_count,
    )
    cumulative_counts = histogram.reshape(-1, class_count).cumsum(0)
    left_counts, total_counts = cumulative_counts[:-1], cumulative_counts[-1]
    right_counts = total_counts - left_counts
    is_valid = np.minimum(left_counts.sum(1), right_counts.sum(1)) >= min_rows
    if not is_valid.any():
        return 0, np.nan
    gains = (
        compute_total_entropy(total_counts)
        - compute_total_entropy(left_counts)
        - compute_total_entropy(right_counts)
    )
    gains = np.where(is_valid, gains, -1)
    rank = candidates[gains.argmax()]
    return gains.max(), unique_values[rank] / 2 + unique_values[rank + 1] / 2


def _fit_bin_edges(values: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Split bins best-first by information gain, or at the median where no gain is significant."""
    is_present = ~np.isnan(values)
    values, labels = values[is_present], labels[is_present]
    unique_values = np.unique(values)
    if len(unique_values) <= MAX_BINS:
        return unique_values[:-1] / 2 + unique_values[1:] / 2
    split_heap: list[tuple[float, float, float, float]] = []

    def push_best_split(low: float, high: float) -> None:
        is_inside = (low < values) & (values <= high)
        bin_values = values[is_inside]
        gain, threshold = find_best_threshold(bin_values, labels[is_inside], MIN_BIN_ROWS)
        if gain < np.log(len(bin_values)):  # insignificant, but it may matter with other features
            is_upper_half = (bin_values > np.median(bin_values)).astype(int)
            min_rows = max(MIN_BIN_ROWS, len(values) // 10)
            _, threshold = find_best_threshold(bin_values, is_upper_half, min_rows)
            gain = is_inside.mean()
        if not np.isnan(threshold):
            heapq.heappush(split_heap, (-gain, threshold, low, high))

    edges: list[float] = []
    push_best_split(-np.inf, np.inf)
    while split_heap and len(edges) < MAX_BINS - 1:
        _, threshold, low, high = heapq.heappop(split_heap)
        edges.append(threshold)
        push_best_split(low, threshold)
        push_best_split(threshold, high)
    return np.sort(edges)
