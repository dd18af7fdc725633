"""Arrays and one JSON header in a safetensors file, with a checksum over both."""

import collections
import hashlib
import json
import sys
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

from rollick.errors import Error
from rollick.files import validate_format_version, validate_input_file, write_atomically
from rollick.storage.stored_keys import (
    OPTIONAL_ARRAY_KEYS,
    has_default,
    is_stored_record,
    to_stored_fields,
)

MAX_HEADER_CHARACTERS = 2**22
MAX_INDEX_BYTES = 2**24  # the safetensors header: our header plus each array's name and shape
_METADATA_KEY = "rollick"

Header = dict[str, Any]
Arrays = dict[str, np.ndarray]


def write_tensor_file(path: Path, header: Header, arrays: Arrays) -> None:
    """Atomically write `header`, `arrays` and their SHA-256 checksum to `path`."""
    arrays = {name: np.asarray(array, order="C") for name, array in arrays.items()}
    text = json.dumps(header | {"sha256": _compute_checksum(header, arrays)}, default=int)
    write_atomically(path, safetensors.numpy.save(arrays, {_METADATA_KEY: text}))


def peek_header(path: Path) -> Header:
    """Return the unverified header of `path`, or an empty one if it is not a tensor file."""
    try:
        validate_input_file(path, sys.maxsize)
        with safetensors.safe_open(path, "numpy") as file:
            return dict(json.loads((file.metadata() or {})[_METADATA_KEY]))
    except (OSError, KeyError, ValueError, TypeError, RecursionError, safetensors.SafetensorError):
        return {}


def read_tensor_file(path: Path, latest_version: int, max_bytes: int) -> tuple[Header, Arrays]:
    """Read a file that `write_tensor_file` wrote. Call it inside `wrap_read_errors`.

    The caller must call `verify_checksum`, after any checks that give a more specific error.

    Args:
        path: The file to read.
        latest_version: The highest supported `format_version`.
        max_bytes: The maximum file size.

    Returns:
        The header, and the arrays by key.

    Raises:
        Error: If the header is missing, too large or too new, or the file does not fit in memory.
    """
    validate_input_file(path, max_bytes)
    with path.open("rb") as raw_file:
        index_bytes = int.from_bytes(raw_file.read(8), "little")
    if MAX_INDEX_BYTES < index_bytes < path.stat().st_size:
        raise Error(f"its array index is over the limit of {MAX_INDEX_BYTES:,} bytes.")
    with safetensors.safe_open(path, "numpy") as file:
        text = (file.metadata() or {}).get(_METADATA_KEY)
        if text is None:
            raise Error("it has no rollick header. Use a file that rollick saved.")
        if len(text) > MAX_HEADER_CHARACTERS:
            raise Error(f"its header is over the limit of {MAX_HEADER_CHARACTERS:,} characters.")
        header = json.loads(text)
        validate_format_version(header["format_version"], latest_version)
        try:  # safetensors panics if an allocation fails, so test one first
            np.empty(path.stat().st_size, np.uint8)
        except MemoryError:
            raise Error("it does not fit in the memory that this process may use.") from None
        return header, {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118


def verify_checksum(header: Header, arrays: Arrays) -> None:
    """Raise `ValueError` unless `header["sha256"]` matches the other fields and `arrays`."""
    other_fields = {name: value for name, value in header.items() if name != "sha256"}
    if header["sha256"] != _compute_checksum(other_fields, arrays):
        raise ValueError("its contents do not match their checksum")


def flatten_tree(tree: Any, prefix: str = "") -> Arrays:
    """Return the leaves of a pytree, keyed by `prefix` plus their dotted path of stored keys."""
    import jax  # imported lazily: files without pytrees do not need it

    def apply_stored_keys(node: Any) -> Any:
        if is_stored_record(node):  # JAX would sort the keys of a plain dict
            node = collections.OrderedDict(to_stored_fields(node))
        return jax.tree.map(
            lambda child: apply_stored_keys(child) if is_stored_record(child) else child,
            node,
            is_leaf=is_stored_record,
        )

    return {
        prefix + jax.tree_util.keystr(path, simple=True, separator="."): leaf
        for path, leaf in jax.tree.leaves_with_path(apply_stored_keys(tree))
    }


def select_prefix(prefix: str, arrays: Arrays) -> Arrays:
    """Return the arrays whose keys start with `prefix`, with the prefix removed."""
    return {
        key.removeprefix(prefix): array for key, array in arrays.items() if key.startswith(prefix)
    }


def restore_tree(template: Any, arrays: Arrays, prefix: str = "") -> Any:
    """Invert `flatten_tree`, for a pytree with the structure, shapes and dtypes of `template`.

    Raises:
        KeyError: If an array is missing, other than one of `OPTIONAL_ARRAY_KEYS`.
        ValueError: If an array has the wrong shape or dtype, or is not finite.
    """
    import jax

    leaves = [
        None if _is_omitted(name, arrays) else get_validated_array(name, leaf, arrays)
        for name, leaf in flatten_tree(template, prefix).items()
    ]
    return jax.tree.unflatten(jax.tree.structure(template), leaves)


def _is_omitted(name: str, arrays: Arrays) -> bool:
    return name.endswith(OPTIONAL_ARRAY_KEYS) and name not in arrays


def get_validated_array(name: str, template: Any, arrays: Arrays) -> np.ndarray:
    """Return `arrays[name]`.

    Raises:
        ValueError: Unless it is finite and has the shape and dtype of `template`.
    """
    array = arrays[name]
    matches_template = (array.shape, array.dtype) == (template.shape, template.dtype)
    if not (matches_template and np.isfinite(array).all()):
        raise ValueError(f"{name} should be finite {template.dtype} of shape {template.shape}")
    return array


def _compute_checksum(header: Header, arrays: Arrays) -> str:
    layout = {name: [array.dtype.name, array.shape] for name, array in arrays.items()}
    digest = hashlib.sha256(json.dumps([header, layout], sort_keys=True, default=int).encode())
    for name in sorted(arrays):
        digest.update(arrays[name].tobytes())
    return digest.hexdigest()


def restore_checkpoint_tree(template: Any, arrays: Arrays, prefix: str) -> Any:
    """`restore_tree`, with an error that names the first array whose shape differs.

    Raises:
        Error: If the arrays under `prefix` do not have the keys and shapes of `template`.
    """
    initial_arrays = flatten_tree(template, prefix)
    arrays = {key: array for key, array in initial_arrays.items() if has_default(key)} | arrays
    expected = {key: array.shape for key, array in flatten_tree(template).items()}
    stored = {key: array.shape for key, array in select_prefix(prefix, arrays).items()}
    for key in expected | stored:
        if expected.get(key) != stored.get(key) and not _is_omitted(prefix + key, arrays):
            raise Error(
                f"The shape of checkpoint array {prefix}{key:.200} is "
                f"{stored.get(key, 'absent')}, but the agent's settings require "
                f"{expected.get(key, 'no such array')}. Settings that change the shape of networks "
                "or rollouts cannot change when resuming: use the run's own."
            )
    return restore_tree(template, arrays, prefix)
