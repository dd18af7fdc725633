"""The append-only log of trials, from which a search resumes. docs/formats.md specifies it."""

import contextlib
import hashlib
import json
import math
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from rollick.errors import Error, validate_number
from rollick.files import (
    read_complete_lines,
    to_path,
    validate_format_version,
    wrap_read_errors,
    wrap_write_errors,
    write_atomically,
)
from rollick.problems.nas.candidate_space import MAX_JSON_BYTES, CandidateSpace, OptionIndices
from rollick.storage import run_directory

TRIALS_FILE = "trials.jsonl"
FORMAT_VERSION = 1
MAX_TRIALS = 100_000
RESUME_HINT = "Use the output directory of the search."


class SearchTrial(NamedTuple):
    """One evaluated candidate."""

    candidate: OptionIndices
    objective: float  # the score times the log's sign, so higher is better; NaN if it failed
    error: str | None = None


class TrialLog:
    """The trials of one search.

    Args:
        directory: Contains `TRIALS_FILE`. If None, trials are kept only in memory.
        space: The search space.
        sign: 1 to maximize the score, or -1 to minimize it.
    """

    def __init__(self, directory: Path | None, space: CandidateSpace, sign: int):
        self.directory, self.space, self.sign = directory, space, sign
        self.trials: list[SearchTrial] = []

    def append_trial(self, trial: SearchTrial) -> None:
        """Add a trial, and write it to the file."""
        self.trials.append(trial)
        if not self.directory:
            return
        record = {
            "choices": self.space.decode_candidate(trial.candidate),
            "score": None if math.isnan(trial.objective) else self.sign * trial.objective,
            "error": trial.error,
            "candidate": trial.candidate,
        }
        path = self.directory / TRIALS_FILE
        with wrap_write_errors(path), path.open("a") as file:
            print(json.dumps(record, default=_format_option), file=file)

    def parse_trial(self, record: dict[str, Any]) -> SearchTrial:
        """Convert a record that `append_trial` wrote back to a trial."""
        for index, options in zip(record["candidate"], self.space.options.values(), strict=True):
            validate_number("An option index", index, 0, len(options) - 1, integer=True)
        objective = math.nan if record["score"] is None else self.sign * float(record["score"])
        return SearchTrial(tuple(record["candidate"]), objective, record["error"])


@contextlib.contextmanager
def open_trial_log(
    output_directory: str | os.PathLike[str] | None,
    resume: bool,
    space: CandidateSpace,
    sign: int,
    **settings: Any,
) -> Iterator[TrialLog]:
    """Create or resume a log, and lock its directory. A log without trials is deleted on exit.

    Args:
        output_directory: If None, nothing is written.
        resume: Whether to load the existing log.
        space: The search space.
        sign: 1 to maximize the score, or -1 to minimize it.
        **settings: Stored in the header. Like `space` and `sign`, they must match on resuming.

    Raises:
        Error: If a log exists and `resume` is false, or `resume` is true and no log matches.
    """
    if output_directory is None:
        if resume:
            raise Error("resume=True needs out, the output directory of the search.")
        yield TrialLog(None, space, sign)
        return
    directory = to_path(output_directory)
    log, path = TrialLog(directory, space, sign), directory / TRIALS_FILE
    settings |= {"choices": space.options, "sign": sign}
    settings = json.loads(json.dumps(settings, default=_format_option))
    if resume and not os.path.lexists(path):
        raise Error(f"{directory} contains no search to resume.")
    if not resume and os.path.lexists(path):
        raise Error(
            f"{directory} already contains a search. Choose another directory, or pass --resume "
            "(in Python, resume=True)."
        )
    with wrap_write_errors(directory):
        directory.mkdir(parents=True, exist_ok=True)
    with run_directory.lock_directory(directory):
        if resume:
            header, records = read_trial_records(directory)
            with wrap_read_errors(path, RESUME_HINT):
                _validate_header(header, settings)
                log.trials = [log.parse_trial(record) for record in records]
        else:
            header, records = {"format_version": FORMAT_VERSION, **settings}, []
        # On resuming, this drops a last line that was only partly written.
        lines = (f"{json.dumps(record)}\n" for record in (header, *records))
        write_atomically(path, "".join(lines).encode())
        try:
            yield log
        finally:
            if not log.trials:
                path.unlink()


def read_trial_records(directory: Path) -> tuple[dict[str, Any], list[dict[str, Any]]]:
    """Return the header and the complete trial records of the log in `directory`.

    Raises:
        Error: If the log is missing or corrupt.
    """
    path = directory / TRIALS_FILE
    with wrap_read_errors(path, RESUME_HINT):
        header, *records = map(json.loads, read_complete_lines(path, MAX_JSON_BYTES).splitlines())
    return header, records


def compute_fingerprint(*buffers: Any) -> str:
    """Return the SHA-256 digest of contiguous arrays, to recognize the data on resuming."""
    digest = hashlib.sha256()
    for buffer in buffers:
        digest.update(buffer)
    return digest.hexdigest()


def _validate_header(header: dict[str, Any], settings: dict[str, Any]) -> None:
    validate_format_version(header["format_version"], FORMAT_VERSION)
    for name, value in settings.items():
        stored, requested = json.dumps(header[name]), json.dumps(value)
        if stored != requested:
            raise Error(
                f"the search was started with {name}={stored:.100}, not {requested:.100}. "
                "Use the same settings, or start a new search."
            )


def _format_option(value: Any) -> str:
    """Name an option that is not JSON, such as a function, without its memory address."""
    return getattr(value, "__name__", None) or repr(value).partition(" at 0x")[0]
