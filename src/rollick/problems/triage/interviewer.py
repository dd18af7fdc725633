"""A trained interviewer, and its file format, which docs/formats.md describes."""

import collections
import contextlib
import dataclasses
import os
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
from scipy.special import softmax

from rollick import tables
from rollick.errors import Error, validate_choice, validate_number
from rollick.files import to_path, wrap_read_errors
from rollick.policy import Policy
from rollick.problems.triage.acquisition import (
    NO_QUESTION,
    AcquisitionPolicy,
    AgentAcquisition,
    AnswerBatch,
    FixedAcquisition,
    GreedyAcquisition,
    TreeAcquisition,
)
from rollick.problems.triage.environment import create_spaces
from rollick.problems.triage.mixture import NaiveBayesMixture
from rollick.problems.triage.questions import AnswerDiscretizer, QuestionSet
from rollick.problems.triage.tree import DecisionTree
from rollick.storage import model_file, policy_file, tensor_file
from rollick.storage.stored_keys import from_stored_fields
from rollick.tables.labeled import FeatureColumn
from rollick.tables.names import is_near_match, split_words
from rollick.tables.table import Table

INTERVIEWER_FILE = "interviewer.safetensors"
KEY_WORDS = "id", "key", "name"  # the last word of a column that identifies rows


class Verdict(NamedTuple):
    """The prediction at the end of one interview."""

    label: str  # the most probable class
    probabilities: dict[str, float]  # by class, in descending order
    asked: list[str]  # the questions, in order
    spent: float  # their total price


class Predictions(NamedTuple):
    """The result of `Interviewer.predict`."""

    verdicts: list[Verdict]  # one for each row, in order, including rows of empty cells
    accuracy: float | None  # if the table has the label column
    notes: tuple[str, ...]


@dataclasses.dataclass(frozen=True)
class Interviewer:
    """Selects questions and predicts a class. `train` and `load` create one."""

    way: AcquisitionPolicy  # the acquisition policy
    label: FeatureColumn
    sharpness: float  # the inverse temperature that calibrates the probabilities

    @property
    def method(self) -> str:
        """The acquisition method: "agent", "greedy", "fixed" or "tree"."""
        return self.way.method

    def ask(self, answer: Callable[[FeatureColumn], Any] | Mapping[str, Any]) -> Verdict:
        """Run one interview.

        Args:
            answer: The answers by column name, or a function that is called with each question.
                An unknown answer is None.

        Returns:
            The predicted class, with the probabilities and the questions asked.

        Raises:
            Error: If the answer to an asked question is absent or invalid.
        """
        columns = self.way.questions.columns
        batch, question_order = AnswerBatch(1, len(columns)), []
        while (question_index := self.way.select_questions(batch)[0]) != NO_QUESTION:
            column = columns[question_index]
            if isinstance(answer, Mapping) and column.name not in answer:
                raise Error(f"There is no answer to {column.name!r}. Pass None if it is unknown.")
            response = answer[column.name] if isinstance(answer, Mapping) else answer(column)
            try:
                value = np.nan if response is None else column.parse_value(str(response))
            except ValueError:
                expected = self.format_valid_answers(column)
                raise Error(f"{column.name} must be {expected}, not {response!r:.50}.") from None
            batch.record_answers(0, question_index, value)
            question_order.append(question_index)
        probabilities = self.way.predict_probabilities(batch)
        return self._create_verdict(
            calibrate_probabilities(probabilities, self.sharpness)[0], question_order
        )

    def format_valid_answers(self, column: FeatureColumn) -> str:
        """Describe the answers that `column` accepts, for prompts and error messages."""
        if column.categories is not None:
            return f"one of {', '.join(column.categories)}"
        thresholds = self.way.get_thresholds(self.way.questions.columns.index(column))
        return "yes or no, or a number" if set(thresholds) == {0.5} else "a number"

    def predict(self, source: Any) -> Predictions:
        """Interview each row of a table. Only the cells that are asked for affect the result.

        Args:
            source: Anything that `rollick.tables.read` accepts.

        Returns:
            A verdict for each row, and the accuracy if the table has the label column.

        Raises:
            Error: If the table is unreadable, or an asked column is absent or invalid.
        """
        return self.interview_table(self.read_cases(source))

    def read_cases(self, source: Any) -> Table:
        """Read the table `source` for `interview_table`, keeping rows whose cells are all empty.

        Raises:
            Error: If the table is unreadable, or a column of labels has a slightly different name.
        """
        names = [column.name for column in (*self.way.questions.columns, self.label)]
        table = tables.read(source, [], maybe=names, keep_empty_rows=True)
        if not table.has_header_name(self.label.name):
            classes = {name.casefold() for name in self.label.categories or ()}
            for title in self._find_extra_columns(table):
                is_near = is_near_match(title, self.label.name)
                if is_near and classes & set(map(str.casefold, table.text(title))):
                    table.raise_error(
                        f"column {title!r:.100} nearly matches the label {self.label.name!r}. "
                        f"Rename it to {self.label.name} to score against it, or remove it."
                    )
        return table

    def read_row_keys(self, table: Table) -> dict[str, list[str]]:
        """Return the columns of `table` that can identify its rows, as text by title.

        They are the columns that are neither a question nor the label, and the questions that are
        named like a key. A column without a title is called `column N`.
        """
        extra_titles = set(self._find_extra_columns(table))
        title_counts = collections.Counter(table.header)
        keys = {}
        for number, title in enumerate(table.header, 1):
            # Titles can be ambiguous, and so can a column number if another title is that number.
            selector = title if table.has_header_name(str(number)) else str(number)
            if not title or title_counts[title] > 1:
                if selector and any(cells := table.text(selector)):
                    keys[f"{title} column {number}".strip()] = cells
            elif title in extra_titles or split_words(title)[-1] in KEY_WORDS:
                keys[title] = table.text(selector)
        return keys

    def interview_table(self, table: Table) -> Predictions:
        """Run `predict` on a table from `read_cases`."""
        columns = self.way.questions.columns
        values = np.full((len(table), len(columns)), np.nan)
        extra_titles = self._find_extra_columns(table)
        notes = []
        error_by_question = {}  # raised only if the question is asked
        for index, column in enumerate(columns):
            try:
                if not table.has_header_name(column.name):
                    table.raise_error(
                        f"it has no column {column.name!r}. Rename or add it, with empty cells if "
                        f"unknown. Its unused columns are {extra_titles!r:.200}."
                    )
                values[:, index], unseen_categories = column.read_values(table)
            except Error as error:
                error_by_question[index] = error
                continue
            if unseen_categories:
                notes.append(
                    f"In {column.name}, the unseen categories {unseen_categories!r:.100} are "
                    "treated as missing."
                )
        probabilities, turns = self.way.run_interviews(values)
        for index, column_error in error_by_question.items():
            if turns[:, index].any():
                raise column_error
        calibrated = calibrate_probabilities(probabilities, self.sharpness)
        question_orders = (np.flatnonzero(row)[row[row > 0].argsort()] for row in turns)
        verdicts = list(map(self._create_verdict, calibrated, question_orders))
        accuracy = self._compute_accuracy(table, probabilities.argmax(1))
        return Predictions(verdicts, accuracy, tuple(notes))

    def save(self, path: str | os.PathLike[str], *, replace: bool = False) -> None:
        """Write the interviewer to `path`, as one file that `load` reads.

        Args:
            path: The file to write.
            replace: Whether to replace a file of another kind. An interviewer is always replaced.

        Raises:
            Error: If `path` cannot be written.
        """
        columns, prices, budget = self.way.questions
        header = {"method": self.method, "budget": float(budget), "sharpness": self.sharpness}
        arrays = self.way.get_stored_arrays()
        if isinstance(self.way, AgentAcquisition):
            header["policy"], arrays["policy"] = policy_file.serialize_policy(self.way.policy.data)
        arrays |= {"prices": prices, "names": model_file.encode_json([self.label, *columns])}
        model_file.write_model_file(
            model_file.validate_save_path(path, "interviewer", replace),
            "interviewer",
            header,
            tensor_file.flatten_tree(arrays),
        )

    def _find_extra_columns(self, table: Table) -> list[str]:
        """Return the unique titles of the columns that are neither a question nor the label."""
        used_titles = set()
        for column in *self.way.questions.columns, self.label:
            with contextlib.suppress(Error):  # ambiguous; reported only if the question is asked
                if table.has_header_name(column.name):
                    used_titles.add(table.get_column_title(column.name))
        counts = collections.Counter(table.header)
        return [
            title for title in counts if title and counts[title] == 1 and title not in used_titles
        ]

    def _compute_accuracy(self, table: Table, predicted_classes: np.ndarray) -> float | None:
        """Count rows of an unseen class as errors, and skip rows without a label."""
        if not table.has_header_name(self.label.name):
            return None
        labels, unseen_classes = self.label.read_values(table)
        unseen_count = np.isin(table.text(self.label.name), unseen_classes).sum()
        labeled_count = unseen_count + np.isfinite(labels).sum()
        return float((predicted_classes == labels).sum() / labeled_count) if labeled_count else None

    def _create_verdict(self, probabilities: np.ndarray, question_order: Any) -> Verdict:
        classes, questions = self.label.categories or (), self.way.questions
        ranking = np.argsort(-probabilities, kind="stable")
        return Verdict(
            label=classes[ranking[0]],
            probabilities={classes[index]: float(probabilities[index]) for index in ranking},
            asked=[questions.columns[index].name for index in question_order],
            spent=float(questions.prices[question_order].sum()),
        )


def calibrate_probabilities(probabilities: np.ndarray, sharpness: float) -> np.ndarray:
    """Apply temperature scaling to [row, class], with the inverse temperature `sharpness`."""
    return softmax(sharpness * np.log(probabilities.astype(float) + 1e-12), 1)


def load(path: str | os.PathLike[str]) -> Interviewer:
    """Load an interviewer. The file contains no code.

    Args:
        path: A file from `Interviewer.save`, or the run directory of `train`.

    Raises:
        Error: If the file is unreadable or corrupt, or is not an interviewer.
    """
    path = to_path(path)
    if os.path.isdir(path):
        path /= INTERVIEWER_FILE
    with wrap_read_errors(
        path, "Pass the directory or the file that `rollick triage train` wrote."
    ):
        header, arrays = model_file.read_model_file(path, "interviewer")
        tensor_file.verify_checksum(header, arrays)
        validate_choice("method", header["method"], "agent", "greedy", "fixed", "tree")
        validate_number("sharpness", header["sharpness"], 0)
        label, *columns = (
            FeatureColumn(name, categories and tuple(categories))
            for name, categories in model_file.decode_json(arrays["names"])
        )
        questions = QuestionSet(tuple(columns), arrays["prices"], float(header["budget"]))
        policy = _deserialize_acquisition_policy(questions, header, arrays)
        interviewer = Interviewer(policy, label, header["sharpness"])
        interviewer.ask(lambda _: None)  # detects inconsistent arrays at load time
    return interviewer


def _deserialize_acquisition_policy(
    questions: QuestionSet, header: tensor_file.Header, arrays: tensor_file.Arrays
) -> AcquisitionPolicy:
    if header["method"] == "tree":
        tree = from_stored_fields(DecisionTree, tensor_file.select_prefix("tree.", arrays))
        return TreeAcquisition(questions, tree)
    discretizer = AnswerDiscretizer(
        tuple(arrays[f"belief.answers.cuts.{index}"] for index in range(len(questions.columns)))
    )
    mixture = from_stored_fields(
        NaiveBayesMixture, {**tensor_file.select_prefix("belief.", arrays), "answers": discretizer}
    )
    if header["method"] == "fixed":
        return FixedAcquisition(questions, mixture, arrays["order"])
    if header["method"] == "greedy":
        return GreedyAcquisition(questions, mixture, float(arrays["thrift"]))
    policy_arrays = tensor_file.select_prefix("policy.", arrays)
    policy = Policy(policy_file.deserialize_policy(header["policy"], policy_arrays))
    if (policy.observation_space, policy.action_space) != create_spaces(questions, mixture):
        raise ValueError("the policy's spaces do not match the questions")
    return AgentAcquisition(questions, mixture, policy)
