"""Writing Matplotlib figures to image files, atomically."""

import contextlib
import io
import os
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from rollick.errors import require_extra
from rollick.files import validate_output, validate_output_suffix, write_atomically

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def validate_image_path(path: str | os.PathLike[str]) -> Path:
    """Check that a figure can be written to `path`. Call this before long work, to fail early.

    Args:
        path: The output file.

    Returns:
        `path`, with `~` expanded.

    Raises:
        Error: If Matplotlib is not installed, or the suffix is not .png, .svg or .pdf.
    """
    with require_extra("report"):
        import matplotlib  # noqa: F401

    return validate_output_suffix(path, ".png", ".svg", ".pdf")


@contextlib.contextmanager
def create_figure(
    path: str | os.PathLike[str], inches: tuple[float, float], *, replace: bool
) -> Iterator["Figure"]:
    """Yield an empty figure, and write it to `path` if the block exits without an exception.

    Args:
        path: The output file. Its suffix selects the format.
        inches: The width and height of the figure.
        replace: Whether to replace an existing file.

    Raises:
        Error: If `validate_image_path` or `validate_output` rejects `path`, or the write fails.
    """
    path = validate_image_path(path)
    validate_output(path, replace=replace)
    from matplotlib.figure import Figure

    figure = Figure(inches, layout="constrained")
    yield figure
    buffer = io.BytesIO()
    figure.savefig(buffer, format=path.suffix[1:].lower())
    write_atomically(path, buffer.getvalue())
