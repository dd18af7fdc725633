"""A generative model of the table, which gives the class posterior for any subset of answers.

Each class is a mixture of naive Bayes components. Several mixtures are fitted by
expectation-maximization and averaged. The model also samples synthetic rows to train an agent on.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import softmax, xlogy

from rollick.problems.triage.questions import AnswerDiscretizer
from rollick.tables.labeled import LabeledData

ENSEMBLE_SIZE = 8
EM_ITERATIONS = 12
MAX_COMPONENTS_PER_CLASS = 40  # in each mixture
MAX_ROWS_PER_CLASS = 5000
TOTAL_COMPONENT_BUDGET = 640  # over all classes and mixtures
MIN_ROWS_PER_COMPONENT = 12
REFERENCE_MODEL_SIZE = 3000  # classes times answers; larger models use fewer rows
# Dirichlet smoothing: a component shrinks toward its class, and a class toward the whole table.
COMPONENT_PSEUDOCOUNT = 6
CLASS_PSEUDOCOUNT = 1


class ExpectedGain(NamedTuple):
    """The expected gain from asking each question. Each field is [row, question]."""

    information: np.ndarray  # mutual information with the class, in nats
    accuracy: np.ndarray


class NaiveBayesMixture(NamedTuple):
    """A mixture of components, each of one class and with conditionally independent answers."""

    discretizer: AnswerDiscretizer
    component_classes: np.ndarray  # [component], sorted; every class has a component
    prior: np.ndarray  # [component]
    answer_probabilities: np.ndarray  # [component, answer]

    @classmethod
    def from_data(cls, data: LabeledData, rng: np.random.Generator) -> "NaiveBayesMixture":
        """Fit the model to `data`. `rng` subsamples the rows and initializes the components."""
        discretizer = AnswerDiscretizer.from_data(data)
        answers = discretizer.encode_values(data.values)
        totals = np.bincount(answers.ravel(), minlength=discretizer.answer_counts.sum())
        marginals = (totals / len(answers)).astype(np.float32)
        class_models = []
        for class_index in range(len(data.label.categories or ())):
            class_answers = rng.permutation(answers[data.labels == class_index])
            class_prior = (len(class_answers) + 0.1) / len(answers)
            class_answers = class_answers[:MAX_ROWS_PER_CLASS]
            component_limit = min(
                len(class_answers) // MIN_ROWS_PER_COMPONENT,
                MAX_COMPONENTS_PER_CLASS,
                int(TOTAL_COMPONENT_BUDGET / ENSEMBLE_SIZE * class_prior + 1),
            )
            weights, probabilities = _fit_class_mixtures(
                class_answers, max(1, component_limit), marginals, rng
            )
            class_models.append(
                (np.full(len(weights), class_index), class_prior * weights, probabilities)
            )
        classes, prior, probabilities = map(np.concatenate, zip(*class_models, strict=True))
        return cls(discretizer, classes, (prior / prior.sum()).astype(np.float32), probabilities)

    @property
    def class_offsets(self) -> np.ndarray:
        """The index of the first component of each class."""
        return np.flatnonzero(np.diff(self.component_classes, prepend=-1))

    @property
    def answer_count(self) -> int:
        """The number of answers over all questions."""
        return self.answer_probabilities.shape[1]

    def scale_row_count(self, row_count: int) -> int:
        """Reduce `row_count` in proportion to the cost of `compute_expected_gain`."""
        model_size = len(self.class_offsets) * self.answer_count
        return int(np.clip(REFERENCE_MODEL_SIZE / model_size, 0.03, 1) * row_count)

    def compute_posterior(self, answers: np.ndarray, is_asked: np.ndarray) -> np.ndarray:
        """Return the posterior over components, [row, component].

        Args:
            answers: Answer indices, [row, question].
            is_asked: The answers to condition on, [row, question].
        """
        one_hot = np.zeros((len(answers), self.answer_count), np.float32)
        np.put_along_axis(one_hot, answers, is_asked, 1)
        is_used = one_hot.any(0)
        log_probabilities = _compute_safe_log(self.answer_probabilities[:, is_used].T)
        return softmax(np.log(self.prior) + one_hot[:, is_used] @ log_probabilities, 1)

    def sum_by_class(self, posterior: np.ndarray) -> np.ndarray:
        """Map a `posterior` of [row, component] to class probabilities, [row, class]."""
        return np.add.reduceat(posterior, self.class_offsets, 1)

    def predict_probabilities(self, values: np.ndarray, is_asked: np.ndarray) -> np.ndarray:
        """Return class probabilities, [row, class], given the asked `values`, [row, question]."""
        answers = self.discretizer.encode_values(values)
        return self.sum_by_class(self.compute_posterior(answers, is_asked))

    def compute_expected_gain(self, posterior: np.ndarray) -> ExpectedGain:
        """Return the gain of each question, given a `posterior` of [row, component]."""
        boundaries = self.class_offsets[1:]
        # Each is [row, answer]: P(answer), its term of H(class | answer), and max P(class, answer).
        marginal, conditional_entropy, max_joint = np.zeros(
            (3, len(posterior), self.answer_count), np.float32
        )
        for class_posterior, class_probabilities in zip(
            np.split(posterior, boundaries, 1),
            np.split(self.answer_probabilities, boundaries),
            strict=True,
        ):
            joint = class_posterior @ class_probabilities + 1e-20
            marginal += joint
            conditional_entropy -= joint * np.log(joint)
            np.maximum(max_joint, joint, out=max_joint)
        conditional_entropy += marginal * np.log(marginal)
        offsets = self.discretizer.answer_offsets
        next_entropy = np.add.reduceat(conditional_entropy, offsets, 1)
        next_accuracy = np.add.reduceat(max_joint, offsets, 1)
        probabilities = self.sum_by_class(posterior)
        entropy = -xlogy(probabilities, probabilities).sum(1, keepdims=True)
        return ExpectedGain(
            information=(entropy - next_entropy).clip(0),
            accuracy=(next_accuracy - probabilities.max(1, keepdims=True)).clip(0),
        )

    def sample_answers(self, row_count: int, rng: np.random.Generator) -> np.ndarray:
        """Sample synthetic rows of answer indices, [row, question]."""
        components = self.prior.cumsum().searchsorted(rng.random(row_count))
        components = components.clip(max=len(self.prior) - 1)
        offsets, counts = self.discretizer.answer_offsets, self.discretizer.answer_counts
        # Inverse CDF sampling: the cumulative sum over question q runs from q to q + 1.
        quantiles = rng.random((row_count, len(offsets))) + np.arange(len(offsets))
        cumulative = self.answer_probabilities[components].cumsum(1, dtype=float)
        is_below = cumulative < np.repeat(quantiles, counts, 1)
        return offsets + np.minimum(np.add.reduceat(is_below, offsets, 1, dtype=int), counts - 1)


def _compute_safe_log(probabilities: np.ndarray) -> np.ndarray:
    """Map 0 to 0: an answer that never occurred has no evidence for any component."""
    return np.log(np.where(probabilities > 0, probabilities, 1))


def _fit_class_mixtures(
    answers: np.ndarray, component_count: int, marginals: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Return one class's component weights and answer probabilities, by EM from random rows."""
    row_count = len(answers)
    one_hot = np.zeros((row_count, len(marginals)), np.float32)
    np.put_along_axis(one_hot, answers, 1, 1)
    class_means = (one_hot.sum(0) + CLASS_PSEUDOCOUNT * marginals) / (row_count + CLASS_PSEUDOCOUNT)
    if component_count == 1:
        return np.ones(1), class_means[None]
    initial_rows = rng.integers(row_count, size=ENSEMBLE_SIZE * component_count)
    probabilities = (class_means + one_hot[initial_rows]) / 2
    sizes = np.ones(len(probabilities), np.float32)
    for _ in range(EM_ITERATIONS):
        log_joint = one_hot @ _compute_safe_log(probabilities).T + np.log(sizes + 0.1)
        log_joint = log_joint.reshape(row_count, ENSEMBLE_SIZE, component_count)
        log_joint -= log_joint.max(2, keepdims=True)
        responsibilities = softmax(log_joint.clip(-40), 2).reshape(row_count, -1)
        sizes = responsibilities.sum(0)
        smoothed_counts = responsibilities.T @ one_hot + COMPONENT_PSEUDOCOUNT * class_means
        probabilities = smoothed_counts / (sizes[:, None] + COMPONENT_PSEUDOCOUNT)
    return (sizes + 0.1) / (sizes + 0.1).sum(), probabilities
