"""Keeps the exchange of one time step with a worker process down to microseconds."""

import select
import sys
import time
from typing import IO, Any

import numpy as np

from rollick.envs.pools.base import EnvStep
from rollick.envs.spec import EnvSpec, ObservationBatch

MAX_SPIN_SECONDS = 1e-3
MAX_SPIN_CREDIT = 16
FAILED_SPIN_PENALTY = 4  # in credit, of which a successful spin earns 1
BLOCKING_WAIT_COUNT = 256  # after the credit is used up


class PipeWaiter:
    """Polls a pipe briefly before it blocks, since waking a process takes as long as a step.

    Polling stops for a while if it often fails: the peer is slow, or has no core to run on.
    """

    def __init__(self, pipe: IO[bytes], may_spin: bool):
        self._descriptors, self.may_spin = [pipe.fileno()], may_spin
        self._credit, self._blocking_waits_left = FAILED_SPIN_PENALTY, 0

    def wait_until_readable(self, timeout: float | None) -> bool:
        """Return False if `timeout` seconds pass first."""
        if sys.platform == "win32":  # it cannot poll a pipe, so the read itself waits
            return True
        if self._blocking_waits_left:
            self._blocking_waits_left -= 1
        elif self.may_spin and self._spin_until_readable():
            return True
        return bool(select.select(self._descriptors, (), (), timeout)[0])

    def _spin_until_readable(self) -> bool:
        deadline = time.perf_counter() + MAX_SPIN_SECONDS
        while not select.select(self._descriptors, (), (), 0)[0]:
            if time.perf_counter() > deadline:
                self._credit -= FAILED_SPIN_PENALTY
                if self._credit < 0:
                    self._credit, self._blocking_waits_left = 0, BLOCKING_WAIT_COUNT
                return False
        self._credit = min(self._credit + 1, MAX_SPIN_CREDIT)
        return True


def pack_step(step: EnvStep) -> tuple[Any, ...]:
    """Return a serial pool's `step` as bytes, which pickle ten times as fast as small arrays."""
    arrays = *step.next_obs, step.reward, step.terminated, step.truncated, step.info_values
    return tuple(None if array is None else array.tobytes() for array in arrays)


def unpack_step(packed: tuple[Any, ...], spec: EnvSpec) -> EnvStep:
    """Invert `pack_step`. The arrays are read-only."""
    rows, flat_mask, reward, terminated, truncated, info_values = packed
    shape = len(terminated), -1
    return EnvStep(
        ObservationBatch(
            np.frombuffer(rows, spec.obs_codec.dtype).reshape(shape),
            None if flat_mask is None else np.frombuffer(flat_mask, bool).reshape(shape),
        ),
        np.frombuffer(reward),
        np.frombuffer(terminated, bool),
        np.frombuffer(truncated, bool),
        info_values=None if info_values is None else np.frombuffer(info_values).reshape(shape),
    )
