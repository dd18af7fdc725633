"""Opens an Optuna study that is stored in a directory, as a journal of JSON lines."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from rollick.errors import Error, require_extra, validate_number
from rollick.files import (
    read_complete_lines,
    read_file_prefix,
    validate_format_version,
    validate_input_file,
    wrap_read_errors,
    wrap_write_errors,
    write_atomically,
)
from rollick.storage import run_directory
from rollick.training.stopping import StopConditions
from rollick.tuning.search_space import SEARCH_SPACE

with require_extra("cluster"):
    import optuna as optuna
    from optuna.storages.journal import JournalFileBackend, JournalStorage

STUDY_FILE = "study.jsonl"
JOURNAL_PREFIX = b'{"op_code"'
FORMAT_VERSION = 1
MAX_FILE_BYTES = 2**28
RANDOM_TRIAL_COUNT = 6  # before the TPE sampler takes over
TrialState = optuna.trial.TrialState


class _NullLock:
    """The directory is locked already. Optuna's lock would outlive a kill and delay the restart."""

    def acquire(self) -> bool:
        return True

    def release(self) -> None:
        pass


@contextlib.contextmanager
def open_study(
    directory: Path | None, seed: int, identity: dict[str, Any]
) -> Iterator[optuna.Study]:
    """Create or continue the study in `directory`, or create one in memory.

    Raises:
        Error: If the stored study is invalid, or any entry of `identity` differs from its own.
    """
    with contextlib.ExitStack() as stack:
        stack.callback(optuna.logging.set_verbosity, optuna.logging.get_verbosity())
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        if directory:
            with wrap_write_errors(directory):
                directory.mkdir(parents=True, exist_ok=True)
            stack.enter_context(run_directory.lock_directory(directory))
        with wrap_read_errors(directory or "the study", "Use a study's directory, or a new one."):
            storage = _open_storage(directory / STUDY_FILE) if directory else None
            study = optuna.create_study(
                storage=storage, study_name="rollick", direction="maximize", load_if_exists=True
            )
            for name, value in ({"format_version": FORMAT_VERSION} | identity).items():
                if name not in study.user_attrs:
                    study.set_user_attr(name, value)
            validate_format_version(study.user_attrs["format_version"], FORMAT_VERSION)
            for name, value in identity.items():
                if (stored_value := study.user_attrs[name]) != value:
                    raise Error(f"its {name} is {stored_value!r:.200}. Use a new directory.")
            _validate_study(study)
        for trial in study.get_trials(False, [TrialState.RUNNING]):  # when the process was killed
            study.tell(trial.number, state=TrialState.FAIL)
        # After a restart, the same seed would sample the same settings again.
        study.sampler = optuna.samplers.TPESampler(
            n_startup_trials=RANDOM_TRIAL_COUNT, seed=(seed + 7919 * len(study.trials)) % 2**32
        )
        yield study


def _validate_study(study: optuna.Study) -> None:
    """Its values are passed to `train` and the agent, so it must name no other arguments."""
    if "limits" in study.user_attrs:
        limits = study.user_attrs["limits"]
        validate_number("steps", limits["steps"], 1, integer=True)
        StopConditions.from_arguments(**limits, target=None, patience=None)
    if study.directions != [optuna.study.StudyDirection.MAXIMIZE]:
        raise ValueError("it does not maximize the score")
    for trial in study.get_trials(False, [TrialState.COMPLETE]):
        validate_number("a score", trial.value)
        for value in *trial.params.values(), *trial.intermediate_values.values():
            if not isinstance(value, int | float):
                raise ValueError(f"{value!r:.100} is not a number")
        if unknown_names := trial.user_attrs["settings"].keys() - SEARCH_SPACE.keys():
            raise ValueError(f"{min(unknown_names)!r:.100} is not a setting that is tuned")


def _open_storage(path: Path) -> JournalStorage:
    if os.path.lexists(path):
        validate_input_file(path, MAX_FILE_BYTES)
        if not JOURNAL_PREFIX.startswith(read_file_prefix(path, len(JOURNAL_PREFIX))):
            raise ValueError(f"{path.name} is not an Optuna journal")  # so it is left unchanged
        write_atomically(path, read_complete_lines(path, MAX_FILE_BYTES))
    lock: Any = _NullLock()
    return JournalStorage(JournalFileBackend(str(path), lock))
