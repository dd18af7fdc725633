"""The step at which a run's evaluation episodes are truncated.

Episodes are whole as soon as one costs a small part of the run. Until then, and in an environment
whose episodes never end, they are truncated at a constant step, so that scores stay comparable.
"""

from typing import NamedTuple

from rollick.evaluation import budget
from rollick.evaluation.score import Score

CAP_RATIO = 4  # to the longest episode seen
PROBE_GROWTH, FINAL_PROBE_GROWTH = 4, 1.5  # of each probe's length over that of the last


class EpisodeCap(NamedTuple):
    """What is known about the length of episodes. A probe is one episode run beyond the cap."""

    steps: int
    declared_limit: int | None
    max_length: int  # of the episodes that have ended, in training or in a probe
    failed_probe_length: int  # of the longest probe that did not end
    knows_train_length: bool  # training episodes count toward `max_length`

    @classmethod
    def get_initial_steps(cls, declared_limit: int | None) -> int:
        is_affordable = declared_limit and declared_limit <= budget.MIN_AFFORDABLE_LENGTH
        return declared_limit if declared_limit and is_affordable else budget.INITIAL_EPISODE_CAP

    def compute_next_steps(self, affordable_length: int) -> int:
        """Return a higher cap if that makes episodes whole, and otherwise the current one."""
        if self.declared_limit and self.declared_limit <= max(affordable_length, self.steps):
            return self.declared_limit
        if self.steps < 2 * self.max_length and self.max_length <= affordable_length:
            return max(self.steps, min(CAP_RATIO * self.max_length, affordable_length))
        return self.steps

    def is_probe_due(self, latest: Score | None, affordable_length: int, is_final: bool) -> bool:
        """Return whether episodes may outlast the cap, and yet end within `affordable_length`."""
        growth = FINAL_PROBE_GROWTH if is_final else PROBE_GROWTH
        # Episodes are taken to run to a declared limit, unless one has ended earlier.
        may_end_early = self.max_length > 0 or not self.knows_train_length
        return (
            (latest.capped > 0 if latest else not self.max_length)
            and self.max_length <= self.steps < affordable_length
            and growth * self.failed_probe_length <= affordable_length
            and (not self.declared_limit or (may_end_early and self.steps < self.declared_limit))
        )

    def is_partial(self, score: Score) -> bool:
        """Return whether `score` has truncated episodes that are known to end later."""
        return score.capped > 0 and max(self.declared_limit or 0, self.max_length) > self.steps

    def is_stale(self, score: Score) -> bool:
        """Return whether `score` has episodes that an earlier cap truncated."""
        return score.capped > 0 and score.cap != self.steps
