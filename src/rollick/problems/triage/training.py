"""`train`: from a labeled table to an interviewer, scored with its baselines on held-out rows."""

import dataclasses
import os
import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from rollick.errors import Error, validate_number
from rollick.files import to_path
from rollick.problems.triage.interviewer import (
    INTERVIEWER_FILE,
    Interviewer,
    calibrate_probabilities,
)
from rollick.problems.triage.prices import read_prices
from rollick.problems.triage.questions import QuestionSet
from rollick.problems.triage.selection import ModelSelection, TrainingBudget, select_interviewer
from rollick.storage.run_directory import validate_unused_directory
from rollick.tables.labeled import LabeledData, compute_stratified_ranks, read_labeled_data
from rollick.training.results import Progress
from rollick.training.stopping import StopConditions

DEFAULT_STEPS = 800_000
DEFAULT_SECONDS = 60
MIN_ROWS = 10
MAX_QUESTIONS = 1000
MAX_CLASSES = 200
MAX_FOLDS = 20
MAX_TEST_ROWS = 20_000  # in each fold
TEST_FRACTION = 0.2
MAX_EXPECTED_NUMERIC_CLASSES = 20  # more suggest a regression target


@dataclasses.dataclass(frozen=True)
class Trained:
    """The result of `train`: the interviewer, and its scores on held-out rows."""

    interviewer: Interviewer
    accuracy: float
    baselines: dict[str, float]  # the accuracy of each method, and with "all" questions
    spent: float  # the mean total price of an interview
    confidence: float  # the mean probability of the predicted class; near `accuracy` if calibrated
    rows: int  # the number of rows scored
    notes: tuple[str, ...]


def train(
    table: Any,
    label: str,
    budget: float = 5,
    *,
    prices: Any = None,
    ignore: Sequence[str] = (),
    folds: int | None = None,
    steps: int = DEFAULT_STEPS,
    seconds: float = DEFAULT_SECONDS,
    seed: int = 0,
    out: str | os.PathLike[str] | None = None,
    on_progress: Callable[[Progress], object] | None = None,
) -> Trained:
    """Learn which questions to ask, to predict a table's label within a budget.

    Args:
        table: Anything that `rollick.tables.read` accepts. Each other column is a question.
        label: The column to predict.
        budget: The maximum total price of an interview.
        prices: A mapping from question to price, or a file of them. The default is 1 each.
        ignore: Columns that are never asked.
        folds: Score by cross-validation with this many folds, and then fit to all rows. By
            default, 20% of the rows are held out for the score.
        steps: The agent's step limit in each fit.
        seconds: The agent's time limit in each fit.
        seed: The seed of the data split and of training.
        out: A run directory, which receives the interviewer file.
        on_progress: Called during the agent's training, as in `rollick.train`.

    Returns:
        The interviewer, and the held-out scores of it and its baselines.

    Raises:
        Error: If an argument or the table is invalid, or `out` already contains a run.
    """
    StopConditions.from_arguments(steps, seconds, None, None)
    validate_number("budget", budget, 1e-9)
    validate_number("seed", seed, 0, 2**63 - 1, integer=True)
    if out is not None:
        validate_unused_directory(out := to_path(out), INTERVIEWER_FILE)
    data = _read_training_data(table, label, ignore)
    questions = QuestionSet(data.columns, read_prices(prices, data.columns), budget)
    if not questions.compute_affordable_mask(np.zeros(len(data.columns), bool)).any():
        raise Error(
            f"The cheapest question costs {questions.prices.min():g}, but budget={budget:g}. "
            "Increase the budget."
        )

    ranks = compute_stratified_ranks(data.labels, np.random.default_rng(seed))
    training_budget = TrainingBudget(steps, seconds, seed, out, on_progress)
    if folds is None:
        is_test = ranks < TEST_FRACTION
        selection = select_interviewer(data.select_rows(~is_test), questions, training_budget)
        fold_scores = [_score_rows(selection, data.select_rows(is_test))]
    else:
        validate_number("folds", folds, 2, min(MAX_FOLDS, len(ranks)), integer=True)
        fold_indices = (ranks * folds + 1e-9).astype(int)
        fold_budget = training_budget._replace(out=None)
        fold_scores = []
        for fold_index in range(folds):
            is_test = fold_indices == fold_index
            selection = select_interviewer(data.select_rows(~is_test), questions, fold_budget)
            fold_scores.append(_score_rows(selection, data.select_rows(is_test)))
        selection = select_interviewer(data, questions, training_budget)
    if out is not None:
        selection.interviewer.save(to_path(out) / INTERVIEWER_FILE)

    means = {
        name: float(np.concatenate([scores[name] for scores in fold_scores]).mean())
        for name in fold_scores[0]
        if all(name in scores for scores in fold_scores)
    }
    accuracy, spent, confidence = map(means.pop, ("accuracy", "spent", "confidence"))
    return Trained(
        interviewer=selection.interviewer,
        accuracy=accuracy,
        baselines=means,
        spent=spent,
        confidence=confidence,
        rows=sum(len(scores["spent"]) for scores in fold_scores),
        notes=data.notes,
    )


def _read_training_data(table: Any, label: str, ignore: Sequence[str]) -> LabeledData:
    data = read_labeled_data(table, label, ignore)
    classes = data.label.categories or ()
    validate_number("The number of rows", len(data.labels), MIN_ROWS, integer=True)
    validate_number("The number of questions", len(data.columns), 1, MAX_QUESTIONS, integer=True)
    validate_number("The number of classes", len(classes), 2, MAX_CLASSES, integer=True)
    is_numeric = all(re.fullmatch(r"-?[\d.,]+", name) for name in classes)
    if is_numeric and len(classes) > MAX_EXPECTED_NUMERIC_CLASSES:
        note = (
            f"Each of the {len(classes)} numbers in {data.label.name} is a class. If it is a "
            "quantity, bin it into a few ranges first."
        )
        return data._replace(notes=(*data.notes, note))
    return data


def _score_rows(selection: ModelSelection, data: LabeledData) -> dict[str, np.ndarray]:
    """Return, for each row, whether each method is correct, and the interviewer's statistics."""
    data = data.select_rows(np.random.default_rng(0).permutation(len(data.labels))[:MAX_TEST_ROWS])
    interviewer = selection.interviewer
    results = interviewer.way.run_interviews(data.values)
    probabilities = {
        method: policy.run_interviews(data.values).probabilities
        for method, policy in sorted(selection.policy_by_method.items())
    }
    all_asked = np.ones(data.values.shape, bool)
    probabilities["all"] = selection.mixture.predict_probabilities(data.values, all_asked)
    probabilities["accuracy"] = results.probabilities
    return {
        **{name: rows.argmax(1) == data.labels for name, rows in probabilities.items()},
        "spent": (results.turns > 0) @ interviewer.way.questions.prices,
        "confidence": calibrate_probabilities(results.probabilities, interviewer.sharpness).max(1),
    }
