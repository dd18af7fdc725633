"""The elapsed time of a run, by phase, summed over all invocations."""

import collections
import time
from collections.abc import Mapping


class PhaseTimer:
    """Attributes all time since its creation to named phases."""

    def __init__(self) -> None:
        self.start_time = self._phase_start_time = time.monotonic()
        self.seconds_by_phase: collections.defaultdict[str, float] = collections.defaultdict(float)

    @property
    def elapsed_seconds(self) -> float:
        return time.monotonic() - self.start_time

    def record_phase(self, phase: str) -> None:
        """Attribute the time since the previous call to `phase`."""
        now = time.monotonic()
        self.seconds_by_phase[phase] += now - self._phase_start_time
        self._phase_start_time = now

    def add_previous_invocations(self, seconds_by_phase: Mapping[str, float]) -> None:
        """Count the time that a resumed run had used before this process began."""
        for phase, seconds in seconds_by_phase.items():
            self.seconds_by_phase[phase] += seconds
            self.start_time -= seconds
