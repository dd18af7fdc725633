"""Tensor files with a `kind` field that names the type of model they contain."""

import json
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from rollick.errors import Error, validate_choice
from rollick.files import to_path, validate_output
from rollick.storage import tensor_file
from rollick.storage.tensor_file import Arrays, Header

FORMAT_VERSION = 7
FIRST_VERSION_WITH_KIND = 5
MAX_FILE_BYTES = 2**32
LOADER_NAMES = {
    "policy": "rollick.load",
    "player": "rollick.games.Player.load",
    "recommender": "rollick.bandits.load",
    "dispatcher": "rollick.problems.grid.load",
    "interviewer": "rollick.problems.triage.load",
    "supernet": "rollick nas search --resume",
}


def validate_model_output(
    path: Path, kind: str, *, replace: bool, inputs: Iterable[Any] = ()
) -> None:
    """Call `validate_output` for a model of `kind`."""
    validate_output(path, replace=replace, inputs=inputs, is_same_kind=_peek_kind(path) == kind)


def validate_save_path(path: str | os.PathLike[str], kind: str, replace: bool) -> Path:
    """Return the path for a model's `save`, which also replaces its own kind and empty files."""
    path = to_path(path)
    is_empty = os.path.isfile(path) and not path.stat().st_size  # as from `tempfile.mkstemp`
    validate_model_output(path, kind, replace=replace or is_empty or _peek_kind(path) == kind)
    return path


def _peek_kind(path: Path) -> str | None:
    """Checkpoints and older policies both lack `kind`, so policies are told by their fields."""
    header = tensor_file.peek_header(path)
    return header.get("kind", "policy" if {"architecture", "tasks"} & header.keys() else None)


def write_model_file(path: Path, kind: str, header: Header, arrays: Arrays) -> None:
    """Atomically write `header` and `arrays` as a model of `kind`, a key of `LOADER_NAMES`."""
    # An earlier release must reject a file that contains a policy of a later version.
    version = max(FIRST_VERSION_WITH_KIND, header.get("policy", {}).get("format_version", 0))
    tensor_file.write_tensor_file(path, {"format_version": version, "kind": kind, **header}, arrays)


def read_model_file(path: Path, kind: str) -> tuple[Header, Arrays]:
    """Return the header and arrays of a model file. The caller must verify the checksum.

    Raises:
        Error: If the file contains another kind of model. The message names its loader.
    """
    header, arrays = tensor_file.read_tensor_file(path, FORMAT_VERSION, MAX_FILE_BYTES)
    has_kind = header["format_version"] >= FIRST_VERSION_WITH_KIND
    stored_kind = header["kind"] if has_kind else "policy"
    validate_choice("kind", stored_kind, *LOADER_NAMES)
    if stored_kind != kind:
        raise Error(
            f"it contains {_prepend_article(stored_kind)}, not {_prepend_article(kind)}. "
            f"Open it with {LOADER_NAMES[stored_kind]}."
        )
    return header, arrays


def _prepend_article(noun: str) -> str:
    return f"{'an' if noun[0] in 'aeiou' else 'a'} {noun}"


def encode_json(value: Any) -> np.ndarray:
    """Encode `value` as a uint8 array of JSON, for data that may exceed the header's size limit."""
    return np.frombuffer(json.dumps(value).encode(), np.uint8)


def decode_json(array: np.ndarray) -> Any:
    """Invert `encode_json`."""
    return json.loads(array.tobytes())
