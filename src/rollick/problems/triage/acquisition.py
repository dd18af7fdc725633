"""Acquisition policies: each selects the next question and classifies, for a batch of rows."""

import abc
import dataclasses
from typing import Any, ClassVar, NamedTuple

import numpy as np

from rollick.policy import Policy
from rollick.problems.triage.mixture import ExpectedGain, NaiveBayesMixture
from rollick.problems.triage.questions import QuestionSet
from rollick.problems.triage.tree import DecisionTree

NO_QUESTION = -1
MIN_INFORMATION_GAIN = 1e-4  # nats; a question with a lower expected gain is never asked
FINAL_ACCURACY_WEIGHT = 3  # of the accuracy gain relative to information, in the last question
FIXED_SET_SAMPLE_ROWS = 2000
MAX_FIXED_SET_SWAPS = 8
MAX_BATCH_ROWS = 256


class AnswerBatch:
    """The state of `row_count` interviews in progress. Unasked values are NaN."""

    def __init__(self, row_count: int, question_count: int):
        self.values = np.full((row_count, question_count), np.nan)
        self.is_asked = np.zeros((row_count, question_count), bool)
        self.last_question = np.full(row_count, NO_QUESTION)
        self.recurrent_state: np.ndarray | None = None

    def record_answers(self, rows: Any, question_indices: Any, values: Any) -> None:
        """Store one answer for each of `rows`. The arguments are scalars or equal-length arrays."""
        self.values[rows, question_indices] = values
        self.is_asked[rows, question_indices] = True
        self.last_question[rows] = question_indices


class InterviewResults(NamedTuple):
    """The outcome of a batch of interviews."""

    probabilities: np.ndarray  # [row, class], uncalibrated
    turns: np.ndarray  # [row, question]: the 1-based turn of each question, or 0 if unasked


@dataclasses.dataclass(frozen=True, eq=False)
class AcquisitionPolicy(abc.ABC):
    """A rule for asking `questions` within their budget, and a classifier of the answers."""

    method: ClassVar[str]  # the name in files and reports
    questions: QuestionSet

    @abc.abstractmethod
    def select_questions(self, batch: AnswerBatch) -> np.ndarray:
        """Return the next question or NO_QUESTION, [row]. Call it exactly once for each turn."""

    @abc.abstractmethod
    def predict_probabilities(self, batch: AnswerBatch) -> np.ndarray:
        """Return the uncalibrated class probabilities, [row, class]."""

    @abc.abstractmethod
    def get_thresholds(self, question_index: int) -> np.ndarray:
        """Return the thresholds at which the values of a question are distinguished."""

    @abc.abstractmethod
    def get_stored_arrays(self) -> dict[str, Any]:
        """Return the fitted parameters, by their keys in an interviewer file."""

    def run_interviews(self, values: np.ndarray) -> InterviewResults:
        """Interview each row of `values`, [row, question], reading only the asked cells."""
        if len(values) > MAX_BATCH_ROWS:
            chunks = np.array_split(values, len(values) // MAX_BATCH_ROWS + 1)
            results = map(self.run_interviews, chunks)
            return InterviewResults(*map(np.concatenate, zip(*results, strict=True)))
        batch = AnswerBatch(*values.shape)
        turns = np.zeros(values.shape, np.int16)
        turn = 0
        while (question_indices := self.select_questions(batch)).max() != NO_QUESTION:
            rows = np.flatnonzero(question_indices != NO_QUESTION)
            columns = question_indices[rows]
            batch.record_answers(rows, columns, values[rows, columns])
            turn += 1
            turns[rows, columns] = turn
        return InterviewResults(self.predict_probabilities(batch), turns)


@dataclasses.dataclass(frozen=True, eq=False)
class TreeAcquisition(AcquisitionPolicy):
    """Asks the questions along a path of a decision tree."""

    method = "tree"
    tree: DecisionTree

    def select_questions(self, batch: AnswerBatch) -> np.ndarray:
        return self.tree.question_index[self._find_nodes(batch)]

    def predict_probabilities(self, batch: AnswerBatch) -> np.ndarray:
        return self.tree.class_probabilities[self._find_nodes(batch)]

    def get_thresholds(self, question_index: int) -> np.ndarray:
        return self.tree.threshold[self.tree.question_index == question_index]

    def get_stored_arrays(self) -> dict[str, Any]:
        return {"tree": self.tree}

    def _find_nodes(self, batch: AnswerBatch) -> np.ndarray:
        return self.tree.find_nodes(self.questions, batch.values, batch.is_asked)


@dataclasses.dataclass(frozen=True, eq=False)
class MixtureAcquisition(AcquisitionPolicy):
    """The base of the policies that classify by the posterior of a mixture model."""

    mixture: NaiveBayesMixture

    def predict_probabilities(self, batch: AnswerBatch) -> np.ndarray:
        return self.mixture.predict_probabilities(batch.values, batch.is_asked)

    def get_thresholds(self, question_index: int) -> np.ndarray:
        return self.mixture.discretizer.bin_edges[question_index]

    def get_stored_arrays(self) -> dict[str, Any]:
        return {"belief": self.mixture}

    def _evaluate_questions(
        self, batch: AnswerBatch
    ) -> tuple[np.ndarray, np.ndarray, ExpectedGain, np.ndarray]:
        """Return the discretized answers, the posterior, the expected gain and the action mask."""
        answers = self.mixture.discretizer.encode_values(batch.values)
        posterior = self.mixture.compute_posterior(answers, batch.is_asked)
        gain = self.mixture.compute_expected_gain(posterior)
        return answers, posterior, gain, compute_action_mask(self.questions, batch.is_asked, gain)


@dataclasses.dataclass(frozen=True, eq=False)
class FixedAcquisition(MixtureAcquisition):
    """Asks every row the same questions."""

    method = "fixed"
    question_order: np.ndarray

    @classmethod
    def from_forward_selection(
        cls,
        questions: QuestionSet,
        mixture: NaiveBayesMixture,
        price_exponent: float,
        rng: np.random.Generator,
    ) -> "FixedAcquisition":
        """Select questions by forward selection, and then reselect each of the first ones.

        The criterion is the mean information gain on rows sampled from `mixture` with `rng`,
        divided by price ** `price_exponent`.
        """
        answers = mixture.sample_answers(mixture.scale_row_count(FIXED_SET_SAMPLE_ROWS), rng)
        order: list[int] = []

        def add_best_question() -> bool:
            is_asked = np.isin(np.arange(answers.shape[1]), order)
            posterior = mixture.compute_posterior(answers, np.broadcast_to(is_asked, answers.shape))
            gains = mixture.compute_expected_gain(posterior).information.mean(0)
            gains *= questions.compute_affordable_mask(is_asked)
            is_useful = gains > MIN_INFORMATION_GAIN
            if not is_useful.any():
                return False
            scores = is_useful * gains / questions.relative_prices**price_exponent
            order.append(int(scores.argmax()))
            return True

        while add_best_question():
            pass
        for _ in range(min(len(order), MAX_FIXED_SET_SWAPS)):
            order.pop(0)
            add_best_question()
        return cls(questions, mixture, np.array(order, int))

    def select_questions(self, batch: AnswerBatch) -> np.ndarray:
        return np.r_[self.question_order, NO_QUESTION][batch.is_asked.sum(1)]

    def get_stored_arrays(self) -> dict[str, Any]:
        return super().get_stored_arrays() | {"order": self.question_order}


@dataclasses.dataclass(frozen=True, eq=False)
class GreedyAcquisition(MixtureAcquisition):
    """Asks the question with the highest expected gain divided by price ** `price_exponent`."""

    method = "greedy"
    price_exponent: float

    def select_questions(self, batch: AnswerBatch) -> np.ndarray:
        _, _, gain, mask = self._evaluate_questions(batch)
        utilities = _compute_utilities(self.questions, batch.is_asked, gain)
        scores = utilities / self.questions.relative_prices**self.price_exponent
        return np.where(mask.any(1), np.where(mask, scores, -1).argmax(1), NO_QUESTION)

    def get_stored_arrays(self) -> dict[str, Any]:
        return super().get_stored_arrays() | {"thrift": self.price_exponent}


@dataclasses.dataclass(frozen=True, eq=False)
class AgentAcquisition(MixtureAcquisition):
    """Asks the question that a recurrent policy, trained on `InterviewEnv`, selects."""

    method = "agent"
    policy: Policy

    def select_questions(self, batch: AnswerBatch) -> np.ndarray:
        answers, posterior, gain, mask = self._evaluate_questions(batch)
        is_active = mask.sum(1) > 0
        if not is_active.any():
            return np.full(len(answers), NO_QUESTION)
        obs = build_observations(
            self.questions,
            answers=answers,
            is_asked=batch.is_asked,
            last_question=batch.last_question,
            class_probabilities=self.mixture.sum_by_class(posterior),
            gain=gain,
        )
        obs_rows = [dict(zip(obs, row, strict=True)) for row in zip(*obs.values(), strict=True)]
        # A finished row needs some legal action too, which is then discarded.
        actions, batch.recurrent_state = self.policy.step(
            obs_rows, mask | ~is_active[:, None], batch.recurrent_state
        )
        return np.where(is_active, actions, NO_QUESTION)


def compute_action_mask(
    questions: QuestionSet, is_asked: np.ndarray, gain: ExpectedGain
) -> np.ndarray:
    """Return the questions that are unasked, affordable and informative, [row, question]."""
    return questions.compute_affordable_mask(is_asked) & (gain.information > MIN_INFORMATION_GAIN)


def build_observations(
    questions: QuestionSet,
    *,
    answers: np.ndarray,
    is_asked: np.ndarray,
    last_question: np.ndarray,
    class_probabilities: np.ndarray,
    gain: ExpectedGain,
) -> dict[str, np.ndarray]:
    """Build the agent's observations. Earlier answers are left to its recurrent state.

    Args:
        questions: The prices and the budget.
        answers: Answer indices, [row, question].
        is_asked: [row, question].
        last_question: A question index or NO_QUESTION, [row].
        class_probabilities: The current posterior, [row, class].
        gain: The expected gain of each question.

    Returns:
        `answer`, [row]: the last answer index plus 1, or 0. `view`, [row, question + class + 1]:
        the normalized utilities, the class probabilities and the remaining budget fraction.
    """
    utilities = _compute_utilities(questions, is_asked, gain)
    utilities = utilities * questions.compute_affordable_mask(is_asked)
    utilities = (utilities / (utilities.max(1, keepdims=True) + MIN_INFORMATION_GAIN)) ** 2
    budget_fraction = questions.compute_remaining_budget(is_asked)[:, None] / questions.budget
    last_answer = answers[np.arange(len(answers)), last_question]
    return {
        "answer": np.where(last_question == NO_QUESTION, 0, 1 + last_answer),
        "view": np.hstack([utilities, class_probabilities, budget_fraction]).astype(np.float32),
    }


def _compute_utilities(
    questions: QuestionSet, is_asked: np.ndarray, gain: ExpectedGain
) -> np.ndarray:
    """Return the information gain, plus the accuracy gain of questions that exhaust the budget."""
    budget_after = questions.compute_remaining_budget(is_asked)[:, None] - questions.prices
    is_final = budget_after < questions.prices.min()
    return gain.information + FINAL_ACCURACY_WEIGHT * gain.accuracy * is_final
