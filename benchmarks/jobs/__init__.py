"""The jobs that `timings.py` measures. Each module defines a list, `JOBS`."""

from collections.abc import Callable
from typing import NamedTuple


class Job(NamedTuple):
    """One command or function, measured at a typical input size and at ten times that.

    `prepare(size)` runs untimed in an empty working directory, and writes the inputs there. For a
    command it returns the arguments of `rollick`, and for a function a callable without arguments.
    `name` and `unit` together are the key of the stored result.
    """

    name: str  # as a user writes it: "rollick mdp", or "rollick.MDP.solve"
    unit: str  # what `size` counts
    size: int
    prepare: Callable[[int], list[str] | Callable[[], object]]
