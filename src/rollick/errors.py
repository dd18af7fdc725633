"""The exception type for user errors, and argument validation."""

import contextlib
import math
import numbers
from collections.abc import Iterator
from typing import Any


class Error(Exception):
    """An error that the user can fix. The message names the cause and the remedy.

    If the error ended a training run, `run` is the `Run` up to that point.
    """

    run: Any = None


@contextlib.contextmanager
def require_extra(extra: str) -> Iterator[None]:
    """Convert an `ImportError` in the block to an `Error` with the install command of `extra`."""
    try:
        yield
    except ImportError as error:
        raise Error(
            f"An optional dependency is missing ({error}). "
            f'Install it with: pip install "rollick[{extra}]"'
        ) from error


def validate_choice(name: str, value: Any, *options: Any) -> None:
    """Check that `value` equals one of `options` and has its type, so that 1 does not match True.

    Raises:
        Error: If it does not. The message calls the value `name`.
    """
    if not any(type(value) is type(option) and value == option for option in options):
        *leading_options, last_option = map(repr, options)
        raise Error(
            f"{name} must be {', '.join(leading_options)} or {last_option}, not {value!r:.100}."
        )


def validate_number(
    name: str, value: Any, low: float = -math.inf, high: float = math.inf, *, integer: bool = False
) -> None:
    """Check that `value` is a finite number in a range. Booleans are not accepted.

    Args:
        name: The parameter name, for the error message.
        value: The value to check.
        low: The inclusive minimum.
        high: The inclusive maximum.
        integer: Whether `value` must have an integer type.

    Raises:
        Error: If `value` has another type or is out of range.
    """
    is_number = isinstance(value, numbers.Integral if integer else numbers.Real)
    if is_number and not isinstance(value, bool) and low <= value <= high and abs(value) < math.inf:
        return
    expected = "an integer" if integer else "a finite number"
    if high < math.inf:
        expected += f" from {low:,} to {high:,}"
    elif low > -math.inf:
        expected += f" of at least {low:,}"
    raise Error(f"{name} must be {expected}, not {value!r:.100}.")
