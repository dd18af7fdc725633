"""Output validation, atomic writes, size-limited reads, and I/O failures as `Error`."""

import contextlib
import functools
import gzip
import os
import re
import stat
import tokenize
import uuid
import zlib
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import IO, Any, Protocol

import safetensors

from rollick.errors import Error, validate_number

PathLike = str | os.PathLike[str]

# The temporary file that `write_atomically` leaves behind if its process is killed.
PARTIAL_FILE_PATTERN = re.compile(r"\.[0-9a-f]{32}\.partial")
# A directory with one of these files belongs to a run, a study or a search.
_RUN_MARKER_NAMES = (
    "run.json",
    "seeds.json",
    "study.jsonl",
    "trials.jsonl",
    "interviewer.safetensors",
)
# The files that such a directory's writer owns, relative to it.
_RUN_FILE_PATTERN = re.compile(
    r"(task-\d+/)?("
    r"(run|record|seeds)\.json|run\.toml|(study|trials)\.jsonl|history\.csv"
    r"|events\.out\.tfevents\..*"
    r"|(policy|checkpoint|start|dispatcher|interviewer|supernet|replay/[0-9a-f]+)\.safetensors)",
    re.IGNORECASE,
)


class DatabaseOutput(Protocol):
    """A destination that is not a file. `str()` names it in messages."""

    def is_existing(self) -> bool:
        """Return whether writing would replace something."""

    def find_reader(self, inputs: Iterable[Any]) -> str | None:
        """Return the name of one of `inputs` that reads this destination, if any does."""


def to_path(path: str | os.PathLike[str]) -> Path:
    """Convert a user's path argument to a `Path`, expanding `~`.

    Raises:
        Error: If `path` is neither a string nor path-like.
    """
    if not isinstance(path, str | os.PathLike):
        raise Error(f"A path must be a string or a Path, not {path!r:.100}.")
    return Path(path).expanduser()


def validate_output_suffix(path: str | os.PathLike[str], *suffixes: str) -> Path:
    """Return `path` as a `Path`. The suffix check stops swapped arguments overwriting an input.

    Raises:
        Error: If the lowercase suffix of `path` is not in `suffixes`.
    """
    path = to_path(path)
    if path.suffix.lower() not in suffixes:
        raise Error(f"Cannot write {path}. Use a file name that ends in {' or '.join(suffixes)}.")
    return path


def validate_output(
    output: Path | DatabaseOutput,
    *,
    replace: bool,
    inputs: Iterable[Any] = (),
    is_regenerated: Callable[[Path], bool] | None = None,
    is_same_kind: bool = False,
) -> None:
    """Decide whether `output` may be written. Every writer calls this before its work starts.

    A symlink counts as an existing file, even if it dangles. `write_atomically` replaces the link
    itself, so its target is never changed.

    Args:
        output: A file or a database table.
        replace: Whether an existing output may be replaced.
        inputs: What the operation reads. Values that name no file or table are ignored.
        is_regenerated: Tests whether rollick wrote an existing file from the same source, in
            which case it may be replaced without `replace`.
        is_same_kind: Whether an existing file contains the kind of model that will be written.

    Raises:
        Error: If `output` exists and neither `replace` nor `is_regenerated` allows that. Whatever
            `replace` is: if it is an input, also through a link or a view; if it is a file of a
            run, unless `is_same_kind`; or if it cannot become a regular file.
    """
    if isinstance(output, Path):
        if ".." in output.parts:  # missing/../file would exist once `missing` is created
            output = Path(os.path.realpath(output.parent), output.name)
        _validate_file_location(output)
        reader, is_existing = _find_same_file(output, inputs), os.path.lexists(output)
    else:
        reader, is_existing = output.find_reader(inputs), output.is_existing()
    if reader:
        raise Error(
            f"{output} is an input, and is never replaced. Choose an output other than the source "
            f"itself, {reader}, and anything that it reads."
        )
    if not is_existing:
        return
    if isinstance(output, Path):
        if not is_same_kind and _is_run_file(output):
            raise Error(
                f"{output} exists already as a file of a run, and is never replaced by another "
                "kind of content. Choose another name."
            )
        with contextlib.suppress(OSError):  # an unreadable file is not known to be rollick's
            replace = replace or bool(
                is_regenerated and output.is_file() and is_regenerated(output)
            )
    if not replace:
        raise Error(
            f"{output} exists already. Choose another name, or pass --replace (in Python, "
            "replace=True)."
        )


def _validate_file_location(path: Path) -> None:
    if os.path.exists(path) and not os.path.isfile(path):
        raise Error(
            f"Cannot write {path}: it is a directory or a special file. Choose another path."
        )
    parent = next(filter(os.path.lexists, path.absolute().parents))
    if not (os.path.isdir(parent) and os.access(parent, os.W_OK | os.X_OK)):
        raise Error(
            f"Cannot write {path}: {parent} is not a writable directory. Choose another path."
        )


def _find_same_file(path: Path, candidates: Iterable[Any]) -> str | None:
    for candidate in candidates:
        if isinstance(candidate, str | os.PathLike):
            with contextlib.suppress(OSError, ValueError):  # one of the two is not a file
                if path.samefile(os.path.expanduser(candidate)):
                    return os.fspath(candidate)
    return None


def _is_run_file(path: Path) -> bool:
    path = path.parent.resolve() / path.name
    return any(
        _RUN_FILE_PATTERN.fullmatch(path.relative_to(directory).as_posix())
        and any(os.path.isfile(directory / name) for name in _RUN_MARKER_NAMES)
        for directory in path.parents[:3]
    )


def read_file_prefix(path: Path, byte_count: int) -> bytes:
    """Return up to `byte_count` bytes from the start of `path`."""
    with path.open("rb") as file:
        return file.read(byte_count)


@contextlib.contextmanager
def wrap_write_errors(path: Path) -> Iterator[None]:
    """Convert an `OSError` in the block to an `Error` that names `path`."""
    try:
        yield
    except OSError as error:
        raise Error(
            f"Cannot write {path}: {error.strerror}. Free disk space, or choose another path."
        ) from error


def write_atomically(path: Path, data: bytes) -> None:
    """Write `data` to a temporary file, sync it and rename it to `path`.

    Missing parent directories are created. A replaced file keeps its mode, and its owner and group
    as far as this process may set them.

    Raises:
        Error: If the write fails. An existing file at `path` is then unchanged.
    """
    temporary_path = path.parent / f".{uuid.uuid4().hex}.partial"
    with wrap_write_errors(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with _create_replacement_file(temporary_path, path) as file:
                file.write(data)
                file.flush()
                os.fsync(file.fileno())
            temporary_path.replace(path)
        finally:
            temporary_path.unlink(missing_ok=True)


@contextlib.contextmanager
def _create_replacement_file(temporary_path: Path, path: Path) -> Iterator[IO[bytes]]:
    """Create `temporary_path` with the permissions of `path`, or the defaults if that is new."""
    old_status = path.stat() if path.is_file() else None
    # Private until the permissions are copied, so that nobody else can open it in between.
    initial_mode = 0o600 if old_status else 0o666
    with open(temporary_path, "xb", opener=functools.partial(os.open, mode=initial_mode)) as file:
        if old_status and os.name == "posix":
            # Changing the owner needs root, and changing the group needs membership of it.
            for owner_id, group_id in (old_status.st_uid, -1), (-1, old_status.st_gid):
                with contextlib.suppress(OSError):
                    os.fchown(file.fileno(), owner_id, group_id)
            with contextlib.suppress(PermissionError):  # from file systems without modes, like FAT
                os.fchmod(file.fileno(), stat.S_IMODE(old_status.st_mode))
        yield file


def sync_directory(directory: Path) -> None:
    """Make earlier renames in `directory` durable, if the platform can sync a directory."""
    with contextlib.suppress(OSError), contextlib.ExitStack() as stack:
        descriptor = os.open(directory, os.O_RDONLY)
        stack.callback(os.close, descriptor)
        os.fsync(descriptor)


@contextlib.contextmanager
def wrap_read_errors(path: str | os.PathLike[str], advice: str) -> Iterator[None]:
    """Convert I/O, parsing and validation failures in the block to an `Error`.

    Args:
        path: The file being read, for the error message.
        advice: A sentence that ends the message, unless the failure is already an `Error`.
    """
    try:
        yield
        return
    except KeyError as error:
        cause = f"the field {error} is missing"
    except safetensors.SafetensorError as error:
        cause = f"it is truncated or is not a safetensors file ({error}); pickles are never opened"
    except OSError as error:
        cause = str(error)
    except Error as error:
        raise Error(f"Cannot load {path}: {error}") from error
    except (
        ValueError, TypeError, AttributeError, IndexError, AssertionError, OverflowError,
        RecursionError, EOFError, zlib.error,
        SyntaxError, tokenize.TokenError,  # from the header of a .npy file
    ) as error:  # fmt: skip
        cause = f"it is damaged ({error})"
    raise Error(f"Cannot load {path}: {cause}. {advice}")


def validate_input_file(path: Path, max_bytes: int) -> None:
    """Raise `OSError` unless `path` is a regular file of at most `max_bytes`."""
    if not path.is_file():
        raise OSError(f"there is no such file as {path.name}")
    if path.stat().st_size > max_bytes:
        raise OSError(f"{path.name} is over the limit of {max_bytes:,} bytes")


def open_decompressed(path: Path, mode: str = "rb", **options: Any) -> IO[Any]:
    """Open `path` for reading like `open`, through gzip if its suffix is `.gz`."""
    open_file: Any = gzip.open if path.suffix.lower() == ".gz" else open
    return open_file(path, mode, **options)


def read_decompressed_bytes(path: Path, max_bytes: int) -> bytes:
    """Return the contents of `path`, decompressed if its suffix is `.gz`.

    Raises:
        OSError: If the file is missing, or exceeds `max_bytes` before or after decompression.
    """
    validate_input_file(path, max_bytes)
    with open_decompressed(path) as file:
        file.seek(max_bytes)  # decompresses up to the limit without buffering the output
        if file.read(1):
            raise OSError(f"unpacked, {path.name} is over the limit of {max_bytes:,} bytes")
        file.seek(0)
        return file.read()


def read_complete_lines(path: Path, max_bytes: int) -> bytes:
    """Read an append-only file, dropping a last line that a killed writer left incomplete.

    Raises:
        OSError: If the file is missing or exceeds `max_bytes`.
    """
    validate_input_file(path, max_bytes)
    data = path.read_bytes()
    return data[: data.rfind(b"\n") + 1]


def validate_format_version(version: int, latest_version: int) -> None:
    """Raise `Error` unless `version` is an integer from 1 to `latest_version`."""
    validate_number("format_version", version, 1, integer=True)
    if version > latest_version:
        raise Error(
            f"it has format version {version}, and this rollick reads up to version "
            f"{latest_version}. Upgrade rollick."
        )
