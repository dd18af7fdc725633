"""A cost-sensitive decision tree. Every path fits the budget, and retesting a feature is free."""

import heapq
import sys
from typing import NamedTuple

import numpy as np

from rollick.problems.triage.questions import (
    QuestionSet,
    compute_total_entropy,
    find_best_threshold,
)
from rollick.tables.labeled import LabeledData

MAX_DEPTH = 16
MAX_NODES = 2000
MIN_LEAF_ROWS = 2
MAX_ROWS = 50_000
# A fallback branch handles a missing value where the training rows had none.
MAX_FALLBACK_NODES = 150
MAX_FALLBACK_ROWS = 1000
PARENT_PSEUDOCOUNT = 1  # smooths a node's class probabilities toward its parent's


class _Split(NamedTuple):
    gain: float
    question_index: int
    threshold: float
    branch_indices: np.ndarray | None  # [row]
    branch_count: int


_NO_SPLIT = _Split(gain=0, question_index=-1, threshold=0, branch_indices=None, branch_count=0)


class _PendingNode(NamedTuple):
    """Ordered by the first two fields, so that fallback branches are grown last."""

    fallback_depth: int
    node_index: int
    rows: np.ndarray
    is_asked: np.ndarray  # [question]
    is_missing: np.ndarray  # [question]
    parent_probabilities: np.ndarray
    depth: int


class DecisionTree(NamedTuple):
    """A tree as arrays over its nodes.

    A node's children are consecutive: one for each category or side of the threshold, and a last
    one for a missing value.
    """

    question_index: np.ndarray  # -1 at a leaf
    threshold: np.ndarray  # for a numeric question
    first_child: np.ndarray
    class_probabilities: np.ndarray  # [node, class]

    @classmethod
    def from_data(
        cls,
        data: LabeledData,
        questions: QuestionSet,
        price_exponent: float,
        rng: np.random.Generator,
    ) -> "DecisionTree":
        """Grow a tree greedily, by information gain divided by price ** `price_exponent`.

        Args:
            data: The training rows.
            questions: The prices and the budget.
            price_exponent: 0 ignores prices, and 1 maximizes gain per unit of price.
            rng: Subsamples large tables.
        """
        labels, class_count = data.labels.astype(int), len(data.label.categories or ())
        relative_prices = questions.relative_prices
        empty_mask = np.zeros(len(data.columns), bool)
        root = _PendingNode(
            fallback_depth=0,
            node_index=0,
            rows=rng.permutation(len(labels))[:MAX_ROWS],
            is_asked=empty_mask,
            is_missing=empty_mask,
            parent_probabilities=np.full(class_count, 1 / class_count),
            depth=0,
        )
        heap = [root]
        nodes: dict[int, tuple] = {}
        node_count, regular_node_count = 1, 0
        while heap:
            node = heapq.heappop(heap)
            rows, is_asked = node.rows, node.is_asked
            counts = np.bincount(labels[rows], minlength=class_count)
            smoothed_counts = counts + PARENT_PSEUDOCOUNT * node.parent_probabilities
            probabilities = smoothed_counts / (len(rows) + PARENT_PSEUDOCOUNT)
            regular_node_count += node.fallback_depth == 0
            can_split = (
                counts.max() < len(rows)
                and node.depth < MAX_DEPTH
                and node_count < MAX_NODES
                and len(nodes) < regular_node_count + MAX_FALLBACK_NODES
            )
            is_available = is_asked | questions.compute_affordable_mask(is_asked)
            best = _NO_SPLIT
            for question in np.flatnonzero(can_split & ~node.is_missing & is_available).tolist():
                split = _evaluate_split(data, question, rows, labels[rows], counts)
                price = 1 if is_asked[question] else relative_prices[question] ** price_exponent
                if split.gain / price > best.gain:
                    best = split._replace(gain=split.gain / price)
            question = best.question_index
            nodes[node.node_index] = question, float(best.threshold), node_count, probabilities

            is_question = np.arange(len(is_asked)) == question
            for branch_index in range(best.branch_count):
                child_rows = rows[best.branch_indices == branch_index]
                is_missing_branch = branch_index == best.branch_count - 1
                is_fallback = is_missing_branch and not len(child_rows) and not is_asked[question]
                child = _PendingNode(
                    fallback_depth=node.fallback_depth + is_fallback,
                    node_index=node_count + branch_index,
                    rows=rows[:MAX_FALLBACK_ROWS] if is_fallback else child_rows,
                    is_asked=is_asked | is_question,
                    is_missing=node.is_missing | (is_question & is_missing_branch),
                    parent_probabilities=probabilities,
                    depth=node.depth + 1,
                )
                heapq.heappush(heap, child)
            node_count += best.branch_count
        ordered_nodes = [nodes[index] for index in range(node_count)]
        return cls(*map(np.array, zip(*ordered_nodes, strict=True)))

    def find_nodes(
        self, questions: QuestionSet, values: np.ndarray, is_asked: np.ndarray
    ) -> np.ndarray:
        """Return the node of each row: a leaf, or the first node whose question is unasked.

        Args:
            questions: Supplies the categories of each question.
            values: [row, question].
            is_asked: [row, question].
        """
        nodes = np.zeros(len(values), int)
        category_counts = np.array([len(column.categories or ()) for column in questions.columns])
        for _ in range(MAX_DEPTH):
            rows = np.flatnonzero(self.question_index[nodes] >= 0)
            rows = rows[is_asked[rows, self.question_index[nodes[rows]]]]
            parents = nodes[rows]
            question = self.question_index[parents]
            nodes[rows] = self.first_child[parents] + _compute_branch_indices(
                values[rows, question], category_counts[question], self.threshold[parents]
            )
        return nodes


def _compute_branch_indices(
    values: np.ndarray, category_count: np.ndarray | int, threshold: np.ndarray | float
) -> np.ndarray:
    """A `category_count` of 0 denotes a numeric question."""
    present_branch = np.where(category_count, values, values > threshold)
    missing_branch = np.where(category_count, category_count, 2)
    return np.where(np.isnan(values), missing_branch, present_branch).astype(int)


def _evaluate_split(
    data: LabeledData, question: int, rows: np.ndarray, labels: np.ndarray, counts: np.ndarray
) -> _Split:
    """Return the best split on `question`, with its gain reduced by that expected from noise."""
    values = data.values[rows, question]
    category_count = len(data.columns[question].categories or ())
    threshold = 0.0
    if not category_count:
        is_present = ~np.isnan(values)
        _, threshold = find_best_threshold(values[is_present], labels[is_present], MIN_LEAF_ROWS)
        threshold = sys.float_info.max if np.isnan(threshold) else threshold
    branch_indices = _compute_branch_indices(values, category_count, threshold)
    branch_count = (category_count or 2) + 1
    contingency = np.bincount(
        branch_indices * len(counts) + labels, minlength=branch_count * len(counts)
    ).reshape(branch_count, -1)
    # Half the degrees of freedom of the G-test, plus a penalty for choosing the threshold.
    noise_gain = (contingency.any(1).sum() - 1) * (np.count_nonzero(counts) - 1) / 2
    noise_gain += 0 if category_count else np.log(len(rows)) / 2
    gain = compute_total_entropy(counts) - compute_total_entropy(contingency).sum()
    return _Split(gain - noise_gain - 1e-9, question, threshold, branch_indices, branch_count)
