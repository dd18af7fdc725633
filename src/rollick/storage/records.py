"""The JSON and CSV files of a run directory: its configuration and its results."""

import csv
import io
import json
import os
from pathlib import Path
from typing import Any, NamedTuple, TypeVar, get_type_hints

from rollick.files import (
    validate_format_version,
    validate_input_file,
    wrap_read_errors,
    write_atomically,
)
from rollick.schedules import Schedule
from rollick.storage.config_file import remove_automatic_values
from rollick.storage.run_directory import FORMAT_VERSION, SUMMARY_FILE
from rollick.storage.stored_keys import from_stored_fields, get_stored_key, to_stored_fields

MAX_FILE_BYTES = 2**24
SELF_PLAY_AGENT_NAME = "alphazero"

HistoryRow = dict[str, Any]


class TaskConfig(NamedTuple):
    """The configuration of one task of a run."""

    name: str  # for display only; never imported or executed
    env_id: str | None
    env_count: int
    features: list  # the environment features that were detected and are in use


class StoredRunConfig(NamedTuple):
    """The contents of run.json. The first task's `TaskConfig` fields are inlined."""

    name: str
    env_id: str | None
    agent: str
    settings: dict
    seed: int
    env_count: int
    stop_conditions: dict
    tensorboard: bool
    versions: dict
    features: list
    additional_tasks: list  # the stored `TaskConfig` fields of each task after the first
    pretrained: dict | None  # how pretrained weights were loaded: the keys "whole" and "freeze"
    # Format 4 added the rest.
    run_name: str | None = None
    effort: str = "normal"
    objective: dict = {}  # "metrics", "select_by" and "constraints"
    env_kwargs: dict = {}
    eval_envs: list | None = None  # for each task, None or "env", "env_id" and "is_training_env"
    eval_env_kwargs: dict = {}
    automatic_settings: dict = {}  # the entries of `settings` that the agent chose
    automatic_options: list = []  # the names of the other options that rollick chose
    mlflow_run_id: str | None = None

    @property
    def requested_name(self) -> str | None:
        return None if "name" in self.automatic_options else self.run_name

    @property
    def requested_settings(self) -> dict[str, Any]:
        """`settings`, with None for those that the agent chose."""
        requested = remove_automatic_values(self.settings, self.automatic_settings)
        return dict.fromkeys(self.settings) | requested

    @property
    def tasks(self) -> list[TaskConfig]:
        """The validated configuration of every task."""
        return [
            _parse_record(TaskConfig, fields)
            for fields in (to_stored_fields(self), *self.additional_tasks)
        ]


class RunSummary(NamedTuple):
    """The contents of record.json."""

    steps: int
    seconds: float
    reason: str | None  # the stop reason; None while running, or if the process was killed
    target: float | None
    score: dict | None
    notes: list
    time_spent: dict
    history: list
    losses: list  # steps and agent metrics, at a higher frequency than `history`
    episodes: list  # [steps, seconds, return] of evenly subsampled training episodes
    objective: dict | None = None  # "select_by", "constraints" and "has_eval_env"


class MultiSeedRecord(NamedTuple):
    """The contents of seeds.json."""

    seed_count: int
    first_seed: int
    retry_count: int
    floor: float | None
    scores: dict  # by finished seed, on the same episodes; lists in a multi-task run
    discarded_seeds: list
    summary: dict | None  # the interquartile mean and its interval, or "tasks"; None until the end


RecordType = TypeVar("RecordType", TaskConfig, StoredRunConfig, RunSummary, MultiSeedRecord)


def write_record(path: Path, record: StoredRunConfig | RunSummary | MultiSeedRecord) -> None:
    """Atomically write `record` as a JSON object with one field per line."""
    fields = {"format_version": FORMAT_VERSION} | to_stored_fields(record)
    lines = (
        f'"{key}": {json.dumps(value, default=_to_json_value)}' for key, value in fields.items()
    )
    write_atomically(path, ("{\n  " + ",\n  ".join(lines) + "\n}\n").encode())


def read_record(path: Path, record_type: type[RecordType]) -> RecordType:
    """Read a `record_type` that `write_record` wrote, in any released format version.

    Raises:
        Error: If the file is missing or too large, or a field is missing or has the wrong type.
    """
    with wrap_read_errors(path, "Pass a run directory."):
        validate_input_file(path, MAX_FILE_BYTES)
        fields = json.loads(path.read_bytes())
        validate_format_version(fields["format_version"], FORMAT_VERSION)
        if fields["format_version"] == 1 and record_type is StoredRunConfig:
            fields["parts"] = []  # version 1 networks and replay support no environment features
        if fields["format_version"] <= 2 and record_type is StoredRunConfig:
            fields |= {"others": [], "start": None}
        if fields["format_version"] <= 3 and record_type is StoredRunConfig:
            settings = fields["settings"]
            if "tau" in settings and "dueling" not in settings:  # SAC, TD3, DDPG or a subclass
                settings.setdefault("activation", "relu")  # their actor was not normalized
        for name, default in record_type._field_defaults.items():
            fields.setdefault(get_stored_key(record_type, name), default)
        return _parse_record(record_type, fields)


def _parse_record(record_type: type[RecordType], fields: dict[str, Any]) -> RecordType:
    for field_name, expected_type in get_type_hints(record_type).items():
        key = get_stored_key(record_type, field_name)
        value = fields[key]
        is_int_for_float = type(value) is int and isinstance(0.0, expected_type)
        if not (isinstance(value, expected_type) or is_int_for_float):
            raise ValueError(f"{key} cannot be {value!r:.100}")
    return from_stored_fields(record_type, fields)


def read_run_summary(run_directory: Path) -> RunSummary:
    """Read record.json. Return an empty summary if the run was killed before writing it."""
    if os.path.lexists(run_directory / SUMMARY_FILE):
        return read_record(run_directory / SUMMARY_FILE, RunSummary)
    return RunSummary(
        steps=0,
        seconds=0,
        reason=None,
        target=None,
        score=None,
        notes=[],
        time_spent={},
        history=[],
        losses=[],
        episodes=[],
    )


def write_history(path: Path, history: list[HistoryRow]) -> None:
    """Atomically write `history` as CSV, with a column for every key that any row has."""
    column_names = list(dict.fromkeys(name for row in history for name in row))
    buffer = io.StringIO()
    writer = csv.DictWriter(buffer, column_names)
    writer.writeheader()
    writer.writerows(history)
    write_atomically(path, buffer.getvalue().encode())


def to_json_data(value: Any) -> Any:
    """Return `value` as it is after being written to a record and read back."""
    return json.loads(json.dumps(value, default=_to_json_value))


def _to_json_value(value: Any) -> Any:
    """Unwrap a NumPy scalar. Use `repr` for other objects in a custom agent's settings."""
    if isinstance(value, Schedule):
        return value.to_dict()
    return value.item() if getattr(value, "shape", None) == () else repr(value)
