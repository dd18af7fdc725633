"""Checkpoints: one atomically replaced file, and the replay blocks that it references.

Blocks are content-addressed and immutable. A checkpoint therefore writes only new blocks, and the
previous checkpoint stays valid until the new one has replaced it.
"""

import hashlib
import re
from pathlib import Path

import jax
import numpy as np
import safetensors.numpy

from rollick.errors import validate_number
from rollick.files import (
    PARTIAL_FILE_PATTERN,
    sync_directory,
    validate_input_file,
    wrap_write_errors,
    write_atomically,
)
from rollick.replay.ring_buffer import RingBuffer
from rollick.storage import tensor_file
from rollick.storage.run_directory import CHECKPOINT_FILE, FORMAT_VERSION, REPLAY_DIRECTORY
from rollick.storage.tensor_file import Arrays, Header

BLOCK_BYTES = 2**22
MAX_FILE_BYTES = 2**35
_BLOCK_NAME_PATTERN = re.compile(r"[0-9a-f]{64}\.safetensors")


class CheckpointFile:
    """Reads and writes the checkpoint of one run directory."""

    def __init__(self, run_directory: Path):
        self.path = run_directory / CHECKPOINT_FILE
        self._block_directory = run_directory / REPLAY_DIRECTORY
        self._manifests: list[Header] = []  # the size and block names of each saved ring buffer

    def write_checkpoint(
        self, header: Header, arrays: Arrays, ring_buffers: tuple[RingBuffer, ...]
    ) -> None:
        """Replace the checkpoint, then delete the blocks that it no longer references.

        Args:
            header: JSON-serializable fields.
            arrays: Arrays that are stored in the checkpoint file itself.
            ring_buffers: Replay storage. Only blocks with new rows are written.

        Raises:
            Error: If a write fails. The previous checkpoint is then still valid.
        """
        previous_manifests = self._manifests or map(_create_empty_manifest, ring_buffers)
        manifests = [
            self._write_ring_buffer(buffer, previous_manifest)
            for buffer, previous_manifest in zip(ring_buffers, previous_manifests, strict=True)
        ]
        sync_directory(self._block_directory)
        tensor_file.write_tensor_file(
            self.path, {"format_version": FORMAT_VERSION, **header, "replay": manifests}, arrays
        )
        self._manifests = manifests
        sync_directory(self.path.parent)
        self._delete_unreferenced_blocks()

    def read_checkpoint(self) -> tuple[Header, Arrays]:
        """Return the verified header and arrays. Call it inside `wrap_read_errors`."""
        header, arrays = tensor_file.read_tensor_file(self.path, FORMAT_VERSION, MAX_FILE_BYTES)
        tensor_file.verify_checksum(header, arrays)
        self._manifests = header["replay"]
        return header, arrays

    def read_ring_buffers(self, empty_buffers: tuple[RingBuffer, ...]) -> tuple[RingBuffer, ...]:
        """Fill `empty_buffers` in place from the blocks. Call `read_checkpoint` first.

        Returns:
            The buffers, with their row counts restored.

        Raises:
            ValueError: If a capacity, a block name or a checksum does not match.
        """
        return tuple(
            self._read_ring_buffer(buffer, manifest)
            for buffer, manifest in zip(empty_buffers, self._manifests, strict=True)
        )

    def _delete_unreferenced_blocks(self) -> None:
        referenced_names = {name for manifest in self._manifests for name in manifest["blocks"]}
        patterns = _BLOCK_NAME_PATTERN, PARTIAL_FILE_PATTERN
        with wrap_write_errors(self._block_directory):
            for path in self._block_directory.glob("*"):
                is_block = any(pattern.fullmatch(path.name) for pattern in patterns)
                if is_block and path.name not in referenced_names:
                    path.unlink()

    def _write_ring_buffer(self, buffer: RingBuffer, previous_manifest: Header) -> Header:
        rows_per_block = previous_manifest["block_rows"]
        total_row_count = int(buffer.total_row_count)
        first_new_row = max(previous_manifest["written"], total_row_count - buffer.capacity)
        new_row_indices = np.arange(first_new_row, total_row_count) % buffer.capacity
        name_by_index = dict(enumerate(previous_manifest["blocks"]))
        for block_index in np.unique(new_row_indices // rows_per_block).tolist():
            data = safetensors.numpy.save(_get_block_views(buffer, block_index, rows_per_block))
            name_by_index[block_index] = _compute_block_name(data)
            write_atomically(self._block_directory / name_by_index[block_index], data)
        block_names = [name_by_index[index] for index in range(len(name_by_index))]
        return previous_manifest | {"written": total_row_count, "blocks": block_names}

    def _read_ring_buffer(self, empty_buffer: RingBuffer, manifest: Header) -> RingBuffer:
        rows_per_block, total_row_count = manifest["block_rows"], manifest["written"]
        block_names, capacity = manifest["blocks"], empty_buffer.capacity
        validate_number("written", total_row_count, 0, 2**62, integer=True)
        validate_number("block_rows", rows_per_block, 1, integer=True)
        expected_block_count = -(-min(total_row_count, capacity) // rows_per_block)
        if (manifest["length"], len(block_names)) != (capacity, expected_block_count):
            raise ValueError(
                f"its replay buffer has capacity {manifest['length']!r:.100} in {len(block_names)} "
                f"blocks, but the agent's settings require {capacity} in {expected_block_count}"
            )
        buffer = empty_buffer._replace(total_row_count=np.array(total_row_count, np.int64))
        for block_index, name in enumerate(block_names):
            if not _BLOCK_NAME_PATTERN.fullmatch(name):
                raise ValueError(f"{name!r:.100} is not the name of a block of the replay buffer")
            path = self._block_directory / name
            validate_input_file(path, MAX_FILE_BYTES)
            data = path.read_bytes()
            if _compute_block_name(data) != name:
                raise ValueError(f"{path} does not match its checksum")
            views = _get_block_views(buffer, block_index, rows_per_block)
            block = tensor_file.restore_tree(views, safetensors.numpy.load(data))
            for key, values in block.items():
                views[key][:] = values
        return buffer


def _create_empty_manifest(buffer: RingBuffer) -> Header:
    row_bytes = sum(field[0].nbytes for field in jax.tree.leaves(buffer.rows))
    rows_per_block = max(1, BLOCK_BYTES // row_bytes)
    return {"length": buffer.capacity, "block_rows": rows_per_block, "written": 0, "blocks": []}


def _get_block_views(buffer: RingBuffer, block_index: int, rows_per_block: int) -> Arrays:
    start = block_index * rows_per_block
    stop = min(start + rows_per_block, int(buffer.total_row_count))
    return {key: field[start:stop] for key, field in tensor_file.flatten_tree(buffer.rows).items()}


def _compute_block_name(data: bytes) -> str:
    return f"{hashlib.sha256(data).hexdigest()}.safetensors"
