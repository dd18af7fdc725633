"""Non-uniform sampling: by TD error (`priorities`), and by inverse visit count (`rarity`)."""

import math
from typing import NamedTuple

import numpy as np

from rollick.replay.random_source import RandomSource, Shape
from rollick.types import Array

HASH_BUCKET_COUNT = 2**16
MAX_HASH_DIMENSIONS = 6  # larger observations are randomly projected to this size
GRID_CELL_COUNT = 4096  # within two standard deviations of the mean
PRIORITY_OFFSET_FRACTION = 0.1  # of the mean TD error; it keeps every probability above zero
MIN_CANDIDATE_COUNT = 16_384
CANDIDATES_PER_SAMPLE = 4


class Priorities(NamedTuple):
    """The latest absolute TD error of each transition (Schaul et al., arXiv 1511.05952).

    Updates are queued and written in place in the next iteration, so that an iteration can be
    repeated from the same state.
    """

    td_errors: Array  # by storage index
    initial_priority: Array  # for a transition that has not been sampled yet
    pending_updates: tuple[tuple[Array, Array], ...] = ()  # (storage indices, TD errors)

    @classmethod
    def create_empty(cls, capacity: int) -> "Priorities":
        """Allocate priorities for `capacity` transitions."""
        return cls(np.zeros(capacity, np.float32), np.ones((), np.float32))

    def queue_updates(self, indices: Array, td_errors: Array) -> "Priorities":
        """Record new TD errors for the storage `indices`, without writing them."""
        return self._replace(pending_updates=(*self.pending_updates, (indices, td_errors)))

    def apply_pending_updates(self) -> "Priorities":
        """Write the queued errors in place. The last update's maximum is the initial priority."""
        initial_priority = self.initial_priority
        for indices, td_errors in self.pending_updates:
            self.td_errors[indices] = td_errors
            initial_priority = np.asarray(td_errors).max()
        return Priorities(self.td_errors, initial_priority)

    def compute_sampling_weights(self, indices: Array, exponent: float) -> Array:
        """Return `(td_error + offset) ** exponent` for the storage `indices`."""
        td_errors = self.td_errors[indices]
        offset = np.float32(PRIORITY_OFFSET_FRACTION * td_errors.mean() + 1e-20)
        return (td_errors + offset) ** np.float32(exponent)


def draw_candidates(random_source: RandomSource, transition_ids: range, shape: Shape) -> Array:
    """Return the uniform subsample of IDs from which a weighted sample of `shape` is drawn.

    The cost of weighted sampling is then independent of the buffer's size, with no sum tree.
    """
    count = max(MIN_CANDIDATE_COUNT, CANDIDATES_PER_SAMPLE * math.prod(shape))
    if len(transition_ids) <= count:
        return np.arange(transition_ids.start, transition_ids.stop)
    return random_source.draw_integers(transition_ids.start, transition_ids.stop, (count,))


def draw_weighted_indices(random_source: RandomSource, weights: Array, shape: Shape) -> Array:
    """Return indices into `weights`, in proportion to them, by shuffled systematic resampling."""
    count = math.prod(shape)
    cumulative = weights.cumsum(dtype=np.float64)
    points = (np.arange(count) + random_source.draw_uniform(())) * (cumulative[-1] / count)
    indices = cumulative.searchsorted(points).clip(max=len(cumulative) - 1)
    return random_source.draw_permutation(indices).reshape(shape)


def hash_states(continuous: Array, discrete: Array) -> Array:
    """Return a locality-sensitive hash of observations (Tang et al., arXiv 1611.04717).

    Args:
        continuous: Standardized continuous features, as [..., feature].
        discrete: Discrete features, as [..., feature].

    Returns:
        uint16 bucket indices, as [...].
    """
    rng = np.random.default_rng(0)
    feature_count = continuous.shape[-1]
    if feature_count > MAX_HASH_DIMENSIONS:
        projection = rng.standard_normal((feature_count, MAX_HASH_DIMENSIONS), np.float32)
        continuous = continuous @ projection / feature_count**0.5
    cells_per_std = GRID_CELL_COUNT ** (1 / max(2, continuous.shape[-1])) / 4
    cells = np.concatenate([np.floor(continuous * cells_per_std), discrete], -1).astype(np.int64)
    multipliers = rng.integers(2**31, size=cells.shape[-1])
    return (cells @ multipliers % (2**31 - 1) % HASH_BUCKET_COUNT).astype(np.uint16)
