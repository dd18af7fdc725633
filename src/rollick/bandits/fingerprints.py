"""Fingerprints of the ends of training logs, which find them as contiguous runs in another log.

This complements `overlap`: it also works on rows that take few distinct values, and on models whose
files have no row hashes.
"""

import dataclasses
import itertools
from typing import NamedTuple

import numpy as np

from rollick.bandits.log import Log, hash_texts
from rollick.bandits.overlap import HASH_MULTIPLIER

# Rows hashed at each end of a log. Shorter sequences could match by chance.
MIN_END_LENGTH, MAX_END_LENGTH = 50, 200
MAX_FINGERPRINTS = 1000


class LogFingerprint(NamedTuple):
    """Either end locates the log after it has been extended, concatenated or truncated."""

    row_count: int
    head: list[int]  # hashes of the first rows; empty if they are not distinctive
    tail: list[int]  # likewise of the last rows

    @classmethod
    def from_log(cls, log: Log) -> "LogFingerprint":
        """Return the fingerprint of `log`."""
        ends = slice(MAX_END_LENGTH), slice(-MAX_END_LENGTH, None)
        head, tail = (_hash_sequence(log, rows).tolist() for rows in ends)
        return cls(
            row_count=len(log),
            head=head if _is_distinctive(head) else [],
            tail=tail if _is_distinctive(tail) else [],
        )


def match_fingerprints(log: Log, fingerprints: list[LogFingerprint]) -> np.ndarray:
    """Return a mask of the rows of `log` that belong to a fingerprinted log, shape [row]."""
    is_matched = np.zeros(len(log), bool)
    if not fingerprints:
        return is_matched
    # The training log may have been read without its time column.
    variants = [log] if log.times is None else [log, dataclasses.replace(log, times=None)]
    for variant in variants:
        hashes = _hash_sequence(variant, slice(None))
        for direction, (row_count, head, tail) in itertools.product((1, -1), fingerprints):
            sequence, mask = hashes[::direction], is_matched[::direction]
            for start in _find_subsequence(sequence, head):
                mask[start : start + row_count] = True
            for start in _find_subsequence(sequence, tail):
                stop = start + len(tail)
                mask[max(0, stop - row_count) : stop] = True
    return is_matched


def _hash_sequence(log: Log, rows: slice) -> np.ndarray:
    """An event log's rewards are not hashed, since a click can be appended to it later."""
    hashes = hash_texts(log.catalogue).astype(np.uint64)[log.items[rows]]
    for column in None if log.rewarded else log.rewards, log.times:
        if column is not None:
            hashes = hashes * HASH_MULTIPLIER ^ column[rows].astype(float).view(np.uint64)
    return (hashes * HASH_MULTIPLIER >> 32).astype(np.uint32)


def _is_distinctive(hashes: list[int]) -> bool:
    periods = range(1, len(hashes) // 2 + 1)
    is_periodic = any(hashes[period:] == hashes[:-period] for period in periods)
    return len(hashes) >= MIN_END_LENGTH and not is_periodic


def _find_subsequence(hashes: np.ndarray, pattern: list[int]) -> list[int]:
    """Return the start index of every contiguous occurrence of `pattern`."""
    if not pattern or len(pattern) > len(hashes):
        return []
    # Testing the rarest hash first leaves the fewest candidates.
    rarest, *offsets = np.argsort([pattern.count(value) for value in pattern]).tolist()
    starts = np.flatnonzero(hashes[rarest:][: len(hashes) - len(pattern) + 1] == pattern[rarest])
    for offset in offsets:
        starts = starts[hashes[starts + offset] == pattern[offset]]
    return starts.tolist()
