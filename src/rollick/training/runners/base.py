"""The interface between the trainer and a way of executing iterations."""

import abc
import contextlib
from collections.abc import Iterator, Sequence
from typing import Generic, TypeVar

from rollick.training.run_context import RunContext

Context = TypeVar("Context", bound=RunContext)


class Runner(contextlib.ExitStack, Generic[Context]):
    """Collects and learns. Leaving its `with` block waits for any threads that it started."""

    @abc.abstractmethod
    def run_iterations(self, runs: Sequence[Context]) -> Sequence[Context]:
        """Advance some of `runs`, at least one, by one or more iterations.

        The runner calls `save_checkpoint_if_due` where the run can be resumed exactly. If a run's
        budget is exhausted, it sets that run's `stop_reason`.

        Returns:
            The runs that advanced or stopped.
        """

    def run_final_updates(self, run: Context) -> Iterator[None]:
        """Do any learning that follows collection, yielding whenever progress can be reported."""
        return iter(())
