"""Progress lines on stderr, for commands that process a sequence of items."""

import time
from collections.abc import Callable

import click

PRINT_INTERVAL_SECONDS = 5


def create_progress_counter(total: int | None, unit: str) -> Callable[[], None]:
    """Return a function to call after each item. It periodically prints the count."""
    count, next_print_time = 0, time.monotonic() + PRINT_INTERVAL_SECONDS

    def count_item() -> None:
        nonlocal count, next_print_time
        count += 1
        if time.monotonic() > next_print_time and count != total:
            next_print_time = time.monotonic() + PRINT_INTERVAL_SECONDS
            click.echo(f"{count:,}{f' of {total:,}' if total else ''} {unit}", err=True)

    return count_item
