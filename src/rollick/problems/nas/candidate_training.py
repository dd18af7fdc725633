"""Training and evaluating candidate networks on one split of a dataset, within a time limit."""

import math
import time
from collections.abc import Callable, Iterator
from typing import NamedTuple

import jax
import numpy as np

from rollick.backend import compile_function
from rollick.problems.nas.candidate_space import OptionIndices
from rollick.problems.nas.dataset import SupervisedDataset
from rollick.problems.nas.preprocessing import Preprocessor
from rollick.problems.nas.supernet import Supernet, compute_losses

BATCH_SIZE = 64
LEARNING_RATE = 3e-3
WARMUP_STEPS = 50
MIN_STEPS = 600
MAX_VALIDATION_COUNT = 30  # in one call to `fit_candidate`
MAX_VALIDATION_TIME_FRACTION = 0.05


class CandidateMetrics(NamedTuple):
    """The performance of a candidate on some rows."""

    score: float  # accuracy, or R² for regression
    loss: float

    @property
    def selection_score(self) -> float:
        """The score with the loss as a tiebreaker, since accuracies on few rows often tie."""
        return self.score - self.loss / 10


class CandidateTrainer:
    """Splits and preprocesses a dataset, and trains candidates on it.

    Args:
        dataset: The inputs and labels.
        rng: Draws the split and the minibatches.
    """

    def __init__(self, dataset: SupervisedDataset, rng: np.random.Generator):
        self.dataset, self.rng = dataset, rng
        self.split = dataset.split_rows(rng)
        self.preprocessor = Preprocessor.from_dataset(dataset, self.split.train)
        self.targets = self.preprocessor.encode_labels(dataset.labels)
        self._encode_inputs = compile_function(self.preprocessor.encode_inputs)
        encoded = jax.eval_shape(self._encode_inputs, dataset.inputs[:BATCH_SIZE])
        self.input_shape = encoded.shape[1:]
        self.output_count = self.preprocessor.class_count or 1
        self._minibatches = self._iterate_minibatches()

    def count_steps(self, epochs: float) -> int:
        """Return the number of minibatches in `epochs`, but at least `MIN_STEPS`."""
        return max(MIN_STEPS, int(epochs * len(self.split.train) / BATCH_SIZE))

    def train_step(
        self, supernet: Supernet, candidate: OptionIndices, learning_rate: float
    ) -> None:
        """Update the candidate's weights on the next minibatch."""
        rows = next(self._minibatches)
        inputs = self._encode_inputs(self.dataset.inputs[rows])
        supernet.update_weights(candidate, inputs, self.targets[rows], learning_rate)

    def evaluate_candidate(
        self, supernet: Supernet, candidate: OptionIndices, rows: np.ndarray
    ) -> CandidateMetrics:
        """Evaluate a candidate on the row indices `rows`."""
        outputs = [
            supernet.compute_outputs(candidate, self._encode_inputs(self.dataset.inputs[batch]))
            for batch in _split_into_batches(rows)
        ]
        return self._compute_metrics(np.concatenate(outputs)[: len(rows)], rows)

    def evaluate_constant_baseline(self, rows: np.ndarray) -> CandidateMetrics:
        """Evaluate predicting the training set's majority class, or its mean, on `rows`."""
        if self.preprocessor.class_count:
            train_classes = self.targets[self.split.train].astype(int)
            outputs = np.bincount(train_classes, minlength=self.output_count)
        else:
            outputs = np.zeros(1, int)  # the targets are normalized
        return self._compute_metrics(np.tile(outputs, (len(rows), 1)), rows)

    def fit_candidate(
        self,
        supernet: Supernet,
        candidate: OptionIndices,
        epochs: float,
        seconds: float,
        learning_rate: float = LEARNING_RATE,
        on_validation: Callable[[], object] = lambda: None,
    ) -> CandidateMetrics:
        """Train one candidate, and leave its best weights on the validation set in `supernet`.

        Args:
            supernet: Supplies the initial weights, and is updated in place.
            candidate: The path to train.
            epochs: The limit on the training length.
            seconds: The limit on the time.
            learning_rate: The peak rate. It decays linearly to 0 at the nearer of the two limits.
            on_validation: Called after each validation.

        Returns:
            The validation metrics of the best weights.
        """
        self.train_step(supernet, candidate, 0)  # compile before the schedule's clock starts
        start_time, step_count = time.monotonic(), self.count_steps(epochs)
        best_metrics, best_states = None, supernet.layer_states
        next_validation_progress, validation_seconds = 1 / MAX_VALIDATION_COUNT, 0.0
        for step in range(1, step_count + 1):
            elapsed = time.monotonic() - start_time
            progress = min(1, max(step / step_count, elapsed / max(seconds, 1e-3)))
            rate_multiplier = min(step / WARMUP_STEPS, 1, 1.25 * (1 - progress))
            self.train_step(supernet, candidate, learning_rate * rate_multiplier)

            validation_budget = MAX_VALIDATION_TIME_FRACTION * max(elapsed, seconds * progress)
            is_due = (
                progress >= next_validation_progress and validation_seconds <= validation_budget
            )
            if is_due or progress == 1:
                next_validation_progress = progress + 1 / MAX_VALIDATION_COUNT
                validation_start_time = time.monotonic()
                metrics = self.evaluate_candidate(supernet, candidate, self.split.validation)
                if best_metrics is None or metrics.selection_score > best_metrics.selection_score:
                    best_metrics, best_states = metrics, dict(supernet.layer_states)
                validation_seconds += time.monotonic() - validation_start_time
                on_validation()
            if progress == 1:
                break
        assert best_metrics
        supernet.layer_states = best_states
        return best_metrics

    def _compute_metrics(self, outputs: np.ndarray, rows: np.ndarray) -> CandidateMetrics:
        targets = self.targets[rows]
        loss = float(compute_losses(outputs, targets).mean())
        if self.preprocessor.class_count:
            return CandidateMetrics(float((outputs.argmax(1) == targets).mean()), loss)
        return CandidateMetrics(1 - loss / float(targets.var() or 1), loss)

    def _iterate_minibatches(self) -> Iterator[np.ndarray]:
        while True:
            yield from _split_into_batches(self.rng.permutation(self.split.train))


def _split_into_batches(rows: np.ndarray) -> np.ndarray:
    """The last batch wraps around to the first rows, so that only one shape is compiled."""
    return np.resize(rows, (math.ceil(len(rows) / BATCH_SIZE), BATCH_SIZE))
