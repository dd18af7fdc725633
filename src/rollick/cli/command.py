"""The wrapper around every command: --json, stdout redirection, exit statuses and start-up."""

import contextlib
import functools
import gc
import json
import os
import signal
import sys
from collections.abc import Callable
from typing import Any, NamedTuple, TextIO

import click

from rollick.cli.outputs import validate_command_outputs
from rollick.cli.startup import initialize_jax
from rollick.errors import Error

EXIT_INFEASIBLE = 1
EXIT_USER_ERROR = 2
EXIT_INTERRUPTED = 130
OUT_OF_MEMORY_MESSAGE = "Out of memory. Use a smaller input, or smaller settings."


class CommandResult(NamedTuple):
    """The output of a command, as `text` and as the `fields` of --json, and its exit status."""

    text: str
    fields: dict[str, Any]
    status: int = 0
    continuation: Callable[[], None] | None = None  # runs after the output, until Ctrl-C


def wrap_command(
    command: Callable[..., CommandResult], needs_jax: bool = True, is_interactive: bool = False
) -> Callable[..., None]:
    """Add --json to `command`, validate its outputs, print its result, and exit with its status.

    Args:
        command: The implementation, which takes the options as keyword arguments.
        needs_jax: Whether to import JAX and enable the compilation cache first.
        is_interactive: Whether `command` keeps stdout. Otherwise, and always with --json,
            everything but the result goes to stderr.
    """

    @click.option(
        "--json", "as_json", is_flag=True, help="Print one JSON object, and nothing else."
    )
    @functools.wraps(command)
    def run_command(as_json: bool, **options: Any) -> None:
        signal.signal(signal.SIGTERM, signal.default_int_handler)  # the same as Ctrl-C
        stdout = sys.stdout if is_interactive and not as_json else _redirect_stdout()
        try:
            validate_command_outputs(click.get_current_context())
            if needs_jax:
                initialize_jax()
            result = command(**options)
        except (Error, MemoryError) as error:
            message = str(error)
            if isinstance(error, MemoryError):
                message = f"{OUT_OF_MEMORY_MESSAGE} {error}".strip()
            click.echo(f"Error: {message}", err=True)
            result = CommandResult("", {"error": message}, EXIT_USER_ERROR)
        except KeyboardInterrupt:
            result = CommandResult("Interrupted.", {"error": "Interrupted."}, EXIT_INTERRUPTED)
        if output := json.dumps(result.fields) if as_json else result.text:
            click.echo(output, stdout)
        if result.continuation:
            with contextlib.suppress(KeyboardInterrupt):
                result.continuation()
        gc.freeze()  # skips a slow garbage collection of JAX's objects at exit
        sys.exit(result.status)

    return run_command


def limit_blas_threads() -> None:
    """Use one BLAS thread, since more only spin on small matrices. Call before NumPy loads."""
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")


def _redirect_stdout() -> TextIO:
    """Redirect descriptor 1 to stderr, and return the original stdout for the result.

    Simulators may print from C code, from worker processes, or as late as process exit.
    """
    sys.stdout.flush()
    stdout = os.fdopen(os.dup(1), "w", errors="replace")
    os.dup2(2, 1)
    return stdout
