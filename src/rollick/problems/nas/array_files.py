"""Reading arrays from .npy, .npz and IDX files."""

import math
import os
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from rollick.errors import Error, validate_number
from rollick.files import open_decompressed, to_path, validate_input_file, wrap_read_errors

MAX_ARRAY_BYTES = 2**32
IDX_DTYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}
TRAILING_DATA_MESSAGE = "it has more data after its first array. Save all examples as one array."


def is_array_file(source: Any) -> bool:
    """Return whether `source` is a path with the suffix of an array file."""
    name = str(source).lower() if isinstance(source, str | os.PathLike) else ""
    return name.removesuffix(".gz").endswith((".npz", ".npy", "ubyte"))


def read_arrays(source: Any) -> dict[str, np.ndarray]:
    """Read named arrays. Object arrays are never unpickled.

    Args:
        source: An array file, a mapping of arrays, or one array.

    Returns:
        The arrays by their lowercase names. A single unnamed array has the name "x".

    Raises:
        Error: If the file is malformed, or exceeds `MAX_ARRAY_BYTES`.
    """
    if isinstance(source, Mapping):
        return {str(name).lower(): np.asarray(array) for name, array in source.items()}
    if not isinstance(source, str | os.PathLike):
        return {"x": np.asarray(source)}
    with wrap_read_errors(source, "Use a numeric .npz or .npy file, or an IDX file."):
        path = to_path(source)
        validate_input_file(path, MAX_ARRAY_BYTES)
        if "ubyte" in path.name.lower().rpartition("-")[2]:
            return {"x": _read_idx(path)}
        try:
            return _read_numpy_file(path)
        except (zipfile.BadZipFile, MemoryError) as error:
            raise ValueError(error) from error


def _read_numpy_file(path: Path) -> dict[str, np.ndarray]:
    loaded = np.load(path, mmap_mode="r", allow_pickle=False)
    if isinstance(loaded, np.memmap):
        if path.stat().st_size > loaded.offset + loaded.nbytes:
            raise Error(TRAILING_DATA_MESSAGE)
        return {"x": loaded}
    with loaded, zipfile.ZipFile(path) as archive:
        byte_count = sum(member.file_size for member in archive.infolist())
        validate_number("Its uncompressed size", byte_count, 0, MAX_ARRAY_BYTES)
        return {name.lower(): loaded[name] for name in loaded}


def _read_idx(path: Path) -> np.ndarray:
    """Read the IDX format of MNIST."""
    with open_decompressed(path) as file:
        *zeros, type_code, dimension_count = file.read(4)
        if zeros != [0, 0] or type_code not in IDX_DTYPES:
            raise OSError("it does not start with an IDX header")
        dtype = np.dtype(IDX_DTYPES[type_code])
        shape = np.frombuffer(file.read(4 * dimension_count), ">u4").tolist()
        byte_count = dtype.itemsize * math.prod(shape)
        validate_number("Its uncompressed size", byte_count, 1, MAX_ARRAY_BYTES)
        array = np.frombuffer(file.read(byte_count), dtype).reshape(shape)
        if file.read(1):
            raise Error(TRAILING_DATA_MESSAGE)
    return array.astype(dtype.newbyteorder("="), copy=False)
