"""Processing images on a thread pool. x265, Pillow and ONNX Runtime all release the GIL."""

import concurrent.futures
from collections.abc import Callable, Generator, Iterable
from typing import TypeVar

from rollick.errors import Error
from rollick.system import get_cpu_count

Item = TypeVar("Item")
Output = TypeVar("Output")
MAX_THREADS = 8  # each thread may hold a gigabyte of pixels


def map_in_threads(
    function: Callable[[Item], Output], items: Iterable[Item], thread_count: int | None = None
) -> Generator[Output | Error, None, None]:
    """Apply `function` to all items in parallel. A failure does not affect the other items.

    Args:
        function: Must be thread-safe.
        items: Its arguments.
        thread_count: The default is the CPU count, up to `MAX_THREADS`.

    Yields:
        For each item in order, the result, or an `Error` that describes its exception.
    """

    def call_catching_errors(item: Item) -> Output | Error:
        try:
            return function(item)
        except Error as error:
            return Error(str(error))  # drops the traceback, which references the image
        except Exception as error:  # decoders raise arbitrary types on malformed files
            return Error(f"{type(error).__name__}: {error}")

    pool = concurrent.futures.ThreadPoolExecutor(thread_count or min(get_cpu_count(), MAX_THREADS))
    try:
        yield from pool.map(call_catching_errors, items)
    finally:
        pool.shutdown(cancel_futures=True)
