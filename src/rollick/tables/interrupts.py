"""Cancellation of database queries on Ctrl-C."""

import concurrent.futures
import contextlib
from collections.abc import Callable
from typing import TypeVar

CANCEL_RETRY_SECONDS = 0.1

T = TypeVar("T")


def run_interruptibly(run_query: Callable[[], T], cancel: Callable[[], object]) -> T:
    """Return `run_query()`. On KeyboardInterrupt, call `cancel` until it stops, and re-raise.

    The query runs in a thread: in the main thread, a driver would delay the signal until the query
    ends, or report it as an error of its own.
    """
    with concurrent.futures.ThreadPoolExecutor(1) as executor:
        future = executor.submit(run_query)
        try:
            return future.result()
        finally:
            while not future.done():  # a cancellation before the query starts has no effect
                with contextlib.suppress(Exception):
                    cancel()
                concurrent.futures.wait([future], CANCEL_RETRY_SECONDS)
