"""Reporting failures and hangs of the user's code as `Error`."""

import contextlib
import inspect
import os
import signal
import sys
import threading
import traceback
import warnings
from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from typing import Any

import gymnasium as gym

from rollick.errors import Error

USER_EXCEPTIONS = Exception, SystemExit  # sys.exit(0) must not end a run as if it had succeeded
DEFAULT_TIMEOUT_SECONDS = 600  # for one call of an environment


class EnvTimeout(BaseException):
    """Raised by `raise_on_timeout`. A simulator's `except Exception` cannot swallow it."""


def wrap_user_exception(operation: str, error: BaseException) -> Error:
    """Convert an exception from the user's code to an `Error`.

    Args:
        operation: The subject of the message, such as "The environment's step()".
        error: The exception that was caught.

    Returns:
        An `Error` whose message includes `format_user_frames(error)`.
    """
    if isinstance(error, SystemExit) and type(error) is not SystemExit:
        raise error  # the run's own handler of SIGTERM, which interrupted the user's code
    return Error(f"{operation} raised {type(error).__name__}: {error}{format_user_frames(error)}")


def format_user_frames(error: BaseException) -> str:
    """Return the traceback, less the frames of rollick, Gymnasium and JAX, after a line break."""
    files = Path(__file__).parent, gym.__file__, sys.modules.get("jax", gym).__file__
    library_directories = tuple(str(Path(file or "").parent) + os.sep for file in files)
    user_frames = [
        frame
        for frame in traceback.extract_tb(error.__traceback__)
        if not frame.filename.startswith((*library_directories, "<frozen"))
    ]
    return ("\n" + "".join(traceback.format_list(user_frames))).rstrip()


@contextlib.contextmanager
def raise_on_timeout(seconds: float) -> Iterator[None]:
    """Raise `EnvTimeout` in the block after `seconds`, and every second from then on.

    It uses SIGALRM, so it does nothing on Windows, outside the main thread, or if the program
    handles that signal itself. It cannot interrupt native code that ignores signals.
    """
    if (
        sys.platform == "win32"
        or threading.current_thread() is not threading.main_thread()
        or signal.getsignal(signal.SIGALRM) != signal.SIG_DFL
    ):
        yield
        return

    def handle_alarm(signal_number: int, frame: object) -> None:
        raise EnvTimeout

    signal.signal(signal.SIGALRM, handle_alarm)
    signal.setitimer(signal.ITIMER_REAL, min(seconds, 1e8), 1)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        if signal.getsignal(signal.SIGALRM) is handle_alarm:
            signal.signal(signal.SIGALRM, signal.SIG_DFL)


@contextlib.contextmanager
def wrap_user_exceptions(operation: str) -> Iterator[None]:
    """Apply `wrap_user_exception` to whatever the block raises, except an `Error`."""
    try:
        yield
    except Error:
        raise
    except USER_EXCEPTIONS as error:
        raise wrap_user_exception(operation, error) from error


def validate_argument_names(
    env_name: str,
    function: Callable[..., Any],
    names: Collection[str],
    also_accepted: Collection[str] = (),
) -> None:
    """Raise `Error` if `function` cannot take one of the `env_kwargs` called `names`."""
    try:
        parameters = list(inspect.signature(function).parameters.values()) if names else []
    except (TypeError, ValueError):  # it has no signature, so the call itself reports the name
        return
    if any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters):
        return
    keyword_kinds = inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.KEYWORD_ONLY
    accepted = [each.name for each in parameters if each.kind in keyword_kinds] + [*also_accepted]
    for name in names:
        if name not in accepted:
            raise Error(
                f"env_kwargs has {name!r:.100}, which {env_name} does not take. Its arguments are: "
                f"{', '.join(accepted) or 'none'}."
            )


def close_env(env: Any) -> None:
    """Close `env`. A failure only warns, so that it cannot lose a run or hide another error."""
    try:
        if hasattr(env, "close"):  # a JAX environment has no such method
            env.close()
    except USER_EXCEPTIONS as error:
        warnings.warn(str(wrap_user_exception("The environment's close()", error)), stacklevel=2)
