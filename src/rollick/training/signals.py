"""Converts SIGINT and SIGTERM into exceptions, on which a run saves itself."""

import contextlib
import signal
import threading
from collections.abc import Callable, Iterator
from typing import Any

from rollick.errors import Error
from rollick.training.results import StopReason


class Terminated(SystemExit):
    """SIGTERM was received. Once the run is saved, the process exits as it would have."""


@contextlib.contextmanager
def raise_on_signals() -> Iterator[Callable[[], None]]:
    """Install the signal handlers, unless the program has set its own.

    Yields:
        A function that raises the signal's exception again, in case it was swallowed. That happens
        in a simulator's bare `except`, and in JAX's garbage collection callback.
    """
    exceptions: list[BaseException] = []
    original_handlers: dict[int, Any] = {}

    def handle_signal(signal_number: int, frame: object) -> None:
        is_fatal = original_handlers[signal_number] == signal.SIG_DFL
        exceptions.append(Terminated(128 + signal_number) if is_fatal else KeyboardInterrupt())
        raise exceptions[-1]

    def check_signals() -> None:
        if exceptions:
            raise exceptions[-1]

    try:
        if threading.current_thread() is threading.main_thread():
            for signal_number in signal.SIGINT, signal.SIGTERM:
                handler = signal.getsignal(signal_number)
                if handler in (signal.SIG_DFL, signal.default_int_handler):
                    original_handlers[signal_number] = handler
                    signal.signal(signal_number, handle_signal)
        yield check_signals
    finally:
        for number, original_handler in original_handlers.items():
            signal.signal(number, original_handler)


@contextlib.contextmanager
def save_on_exception(abort_run: Callable[[StopReason], Any]) -> Iterator[Callable[[], None]]:
    """`raise_on_signals`. If the block raises, `abort_run`'s result becomes the error's `run`."""
    with raise_on_signals() as check_signals:
        try:
            yield check_signals
        except BaseException as error:
            is_interruption = isinstance(error, KeyboardInterrupt | Terminated)
            run = abort_run("interrupted" if is_interruption else "error")
            if is_interruption or isinstance(error, Error):
                vars(error)["run"] = run
            raise
