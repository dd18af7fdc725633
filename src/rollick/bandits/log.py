"""Logged bandit feedback, with one row for each impression."""

import dataclasses
import zlib
from collections.abc import Sequence

import numpy as np

from rollick.bandits.features import Frame
from rollick.errors import Error, validate_choice, validate_number

MAX_ITEMS = 10**6


@dataclasses.dataclass(frozen=True, repr=False)
class Log:
    """The result of `read_log`: impressions, and the features of their users and items."""

    catalogue: list[str]  # the item names
    items: np.ndarray  # indices into `catalogue`
    rewards: np.ndarray
    propensities: np.ndarray | None  # the logging policy's probability of the item in its slot
    visits: np.ndarray  # indices from 0, in order of first appearance
    times: np.ndarray | None
    slots: np.ndarray | None  # zero-based positions in the slate
    users: np.ndarray | None  # row indices into `user_features`; None if equal to the log's rows
    user_features: Frame
    item_features: Frame  # in the order of `catalogue`
    columns: dict[str, str]  # the column names that were used, by role
    rewarded: tuple[str, ...]  # the event codes that count as a reward, for an event log
    notes: tuple[str, ...]
    _visit_id_hashes: np.ndarray | None = None  # by visit index; None without a visit column

    def __len__(self) -> int:
        return len(self.items)

    def __repr__(self) -> str:
        return f"<Log of {len(self):,} impressions of {len(self.catalogue):,} items>"

    @property
    def visit_count(self) -> int:
        """The number of visits."""
        return int(self.visits.max()) + 1

    def get_user_rows(self, rows: np.ndarray) -> np.ndarray:
        """Map the log's row indices `rows` to row indices of `user_features`."""
        return rows if self.users is None else self.users[rows]

    def get_visit_hashes(self) -> np.ndarray | None:
        """Return the hash of each row's visit id, which unlike `visits` ignores the row order."""
        return None if self._visit_id_hashes is None else self._visit_id_hashes[self.visits]

    def get_propensities(self) -> np.ndarray:
        """Return `propensities`, or raise `Error` if the log has none."""
        if self.propensities is None:
            raise Error(
                "The log has no propensities, which an unbiased estimate requires. Name their "
                "column with --propensity or, only if the logging policy was uniform, pass "
                "--assume-uniform."
            )
        return self.propensities

    def get_chronological_rows(self) -> np.ndarray:
        """Return row indices sorted by the start time of their visit, and then by visit."""
        rows = np.argsort(self.visits, kind="stable").astype(np.int32)
        if self.times is None:
            return rows
        return rows[np.argsort(self._compute_start_times()[self.visits[rows]], kind="stable")]

    def select_holdout(self, fraction: float, split: str | None, seed: int) -> np.ndarray:
        """Return a mask of held-out rows, shape [row]. A visit is never split.

        Args:
            fraction: Fraction of the visits to hold out.
            split: "time" for the latest visits, "visit" for random ones, or None for "time" if the
                log has times.
            seed: Seed of a random split.

        Raises:
            Error: If an argument is invalid, or no visit can be held out.
        """
        validate_number("holdout", fraction, 0.01, 0.99)
        validate_choice("split", split, None, "time", "visit")
        if split == "time" and self.times is None:
            raise Error("split='time' requires a time column. Name it with --time.")
        if split == "visit" or self.times is None:
            sort_keys = np.random.default_rng([seed, 0]).random(self.visit_count)
        else:
            sort_keys = self._compute_start_times()
        threshold = np.quantile(sort_keys, 1 - fraction, method="lower")
        is_held_out = (sort_keys > threshold)[self.visits]
        if not is_held_out.any():
            raise Error(
                f"holdout={fraction} selects none of the {self.visit_count:,} visits: the log has "
                "too few visits or distinct times."
            )
        return is_held_out

    def _compute_start_times(self) -> np.ndarray:
        assert self.times is not None
        start_times = np.full(self.visit_count, np.inf)
        np.minimum.at(start_times, self.visits, self.times)
        return start_times


def hash_texts(texts: Sequence[str]) -> np.ndarray:
    """Return the CRC-32 of each of `texts`, as uint32."""
    return np.fromiter((zlib.crc32(text.encode()) for text in texts), np.uint32, len(texts))


def validate_log(log: Log) -> None:
    """Raise `Error` unless `log` is a `Log`."""
    if not isinstance(log, Log):
        raise Error(f"log must be the result of rollick.bandits.read_log, not {log!r:.100}.")
