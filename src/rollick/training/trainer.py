"""The training loop that drives every runner."""

import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Generic

from rollick.training.results import Run, StopReason
from rollick.training.runners.base import Context, Runner
from rollick.training.signals import save_on_exception


class Trainer(Generic[Context]):
    """Repeats: run iterations, evaluate, report progress, test the stop conditions."""

    def __init__(
        self,
        runner: Runner[Context],
        runs: Sequence[Context],
        cancel_event: threading.Event | None = None,
    ):
        """`runs` has one entry for each seed. Setting `cancel_event` acts like Ctrl-C."""
        self._runner, self._runs = runner, runs
        self._cancel_event = cancel_event or threading.Event()
        self._final_updates: dict[Context, Iterator[None]] = {}
        self._results: dict[Context, Run[Any, Any]] = {}

    def train(self) -> list[Run[Any, Any]]:
        """Train every run until it stops, and return the results in the order of the runs.

        On any exception, the unfinished runs are saved before it propagates.
        """
        with save_on_exception(self._abort_runs) as check_signals, self._runner:
            for run in self._runs:
                run.timer.record_phase("start-up")
            while active_runs := self._get_active_runs():
                if iterating_runs := [run for run in active_runs if not run.stop_reason]:
                    for run in self._runner.run_iterations(iterating_runs):
                        with run.record_failure():
                            self._process_iterations(run, check_signals)
                # One step of each, so that seeds share the time that is left.
                for run in [run for run in active_runs if run.stop_reason]:
                    with run.record_failure():
                        self._advance_final_updates(run, check_signals)
        return [self._results[run] for run in self._runs]

    def _process_iterations(self, run: Context, check_signals: Callable[[], None]) -> None:
        if not run.stop_reason:
            run.evaluate_if_due()
            self._report_progress(run, check_signals)
            run.stop_reason = run.get_score_stop_reason()
            if run.is_stop_requested:
                run.stop_reason = run.stop_reason or "callback"
        if run.stop_reason:
            run.save_checkpoint()  # first, since the remaining work may take long
            self._final_updates[run] = self._runner.run_final_updates(run)

    def _advance_final_updates(self, run: Context, check_signals: Callable[[], None]) -> None:
        for _ in () if run.is_stop_requested else self._final_updates[run]:  # one step, if any
            self._report_progress(run, check_signals)
            if run.is_stop_requested:
                run.stop_reason = "callback"
            return
        assert run.stop_reason
        self._results[run] = run.finish_run(run.stop_reason)

    def _report_progress(self, run: Context, check_signals: Callable[[], None]) -> None:
        run.run_callbacks()
        check_signals()
        if self._cancel_event.is_set():
            raise KeyboardInterrupt

    def _get_active_runs(self) -> list[Context]:
        return [run for run in self._runs if run not in self._results]

    def _abort_runs(self, reason: StopReason) -> Run[Any, Any]:
        """Save the unfinished runs, and return the result of the one that raised."""
        active_runs = self._get_active_runs()
        failed_runs = [run for run in active_runs if run.has_failed] or active_runs
        for run in active_runs:
            self._results[run] = run.abort_run(reason if run in failed_runs else "interrupted")
        return self._results[(failed_runs or self._runs)[0]]
