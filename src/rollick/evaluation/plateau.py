"""Early stopping: detects that evaluation scores no longer improve."""

import math
from typing import Any, NamedTuple

from rollick.evaluation.score import Score
from rollick.evaluation.statistics import is_clearly_above
from rollick.storage.stored_keys import from_stored_fields, to_stored_fields

MIN_IMPROVEMENT = 0.01  # as a fraction of the range from the lowest return to the reference


class PlateauDetector(NamedTuple):
    """Tracks the last significant improvement among scores on the same episode seeds."""

    reference_score: Score | None = None
    reference_step_count: int = 0
    evaluations_since_reference: int = 0
    min_return: float = math.inf

    def add_score(
        self, score: Score, step_count: int, train_return: float | None
    ) -> "PlateauDetector":
        """Return the detector after an evaluation at `step_count`."""
        min_return = min(
            self.min_return, score.mean, math.inf if train_return is None else train_return
        )
        reference = self.reference_score
        if not reference or is_clearly_above(
            score.returns, reference.returns, margin=MIN_IMPROVEMENT * (reference.mean - min_return)
        ):
            return PlateauDetector(score, step_count, 0, min_return)
        return self._replace(min_return=min_return).skip_score()

    def skip_score(self) -> "PlateauDetector":
        """Return the detector after an evaluation that is no improvement."""
        return self._replace(evaluations_since_reference=self.evaluations_since_reference + 1)

    def is_reached(self, step_count: int, patience: int | None, target: float | None) -> bool:
        """Return whether `patience` evaluations, and half of the run, brought no improvement."""
        if not self.reference_score or patience is None:
            return False
        # Wait twice as long if a target shows that better is possible, or if the score has never
        # changed, since rewards may then be sparse.
        factor = 2 if target is not None or self.reference_score.mean <= self.min_return else 1
        return (
            self.evaluations_since_reference >= patience * factor
            and step_count >= 2 * factor * self.reference_step_count
        )

    def save_state(self) -> dict[str, Any]:
        reference: Any = self.reference_score and self.reference_score.as_dict()
        return to_stored_fields(self._replace(reference_score=reference))

    @classmethod
    def from_state(cls, stored_fields: dict[str, Any]) -> "PlateauDetector":
        stored: Any = from_stored_fields(cls, stored_fields)
        reference = stored.reference_score and Score.from_dict(stored.reference_score)
        return stored._replace(reference_score=reference)
