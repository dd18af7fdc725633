"""Validates operating points, and maps compiled functions over them in float64 batches."""

import concurrent.futures
import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
import scipy.linalg  # noqa: F401  (loads the LAPACK that JAX calls, so that threadpoolctl finds it)

from rollick.errors import Error, require_extra
from rollick.problems.grid.case import Case, Point
from rollick.system import get_cpu_count

SMALL_BATCH_SIZE, MAX_BATCH_SIZE = 4, 32
MAX_BATCH_MATRIX_ENTRIES = 2**22  # keeps a batch within the CPU cache


@functools.cache
def _get_threadpool_controller() -> Any:
    with require_extra("grid"):
        from threadpoolctl import ThreadpoolController
    return ThreadpoolController()


def limit_blas_threads() -> Any:
    """Return a context manager that limits BLAS to one thread.

    On matrices this small, BLAS threads compete with the batch threads and halve the throughput.
    """
    return _get_threadpool_controller().limit(limits=1, user_api="blas")


def validate_single_point(case: Case, point: Point | None) -> Point:
    """Return `point` as float arrays, and raise `Error` if it has a sample axis."""
    point = _broadcast_point(case, point)
    if point.pd.ndim > 1:
        raise Error(f"point must be one sample, with no sample axis, but it has {len(point.pd)}.")
    return point


def _broadcast_point(case: Case, point: Point | None) -> Point:
    """Validate the fields, and give all of them a sample axis if any has one."""
    try:
        fields = [np.asarray(field, float) for field in (case.point if point is None else point)]
        sample_shape = np.broadcast_shapes(*(field.shape[:-1] for field in fields))
        pairs = list(zip(fields, map(len, case.point), strict=True))
        if (
            len(sample_shape) < 2
            and all(sample_shape)
            and all(x.shape[-1:] == (size,) and np.isfinite(x).all() for x, size in pairs)
        ):
            return Point(*(np.broadcast_to(x, (*sample_shape, size)) for x, size in pairs))
    except (TypeError, ValueError):
        pass
    raise Error(
        f"point must have finite pd and qd for {len(case.bus)} buses, and pg and vg for "
        f"{len(case.gen)} generators, each with an optional leading sample axis. See case.point."
    )


def map_batches(
    function: Callable[..., Any],
    case: Case,
    point: Point | None,
    fault_count: int = 1,
    *extra_arguments: np.ndarray,
) -> Any:
    """Apply `function` to batches of samples on a thread pool.

    Args:
        function: Maps a `Point` and `extra_arguments`, all [batch, ...], to a tree of arrays.
        case: Supplies the matrix sizes, and the default for `point`.
        point: One operating point, or several along a leading sample axis.
        fault_count: Faults that `function` simulates per sample, which limits the batch size.
        *extra_arguments: Arrays of shape [sample, ...].

    Returns:
        The concatenated results, with a sample axis only if `point` has one.
    """
    point = _broadcast_point(case, point)
    points = Point(*map(np.atleast_2d, point))
    arguments, sample_count = (points, *extra_arguments), len(points.pd)
    entries_per_sample = len(case.bus) ** 2 + fault_count * len(case.gen) ** 2
    if sample_count == 1:
        batch_size = 1
    else:
        max_size = SMALL_BATCH_SIZE if sample_count < 3 * MAX_BATCH_SIZE else MAX_BATCH_SIZE
        batch_size = int(np.clip(MAX_BATCH_MATRIX_ENTRIES // entries_per_sample, 1, max_size))

    def run_batch(start: int) -> Any:
        # The last batch is padded, so that only one shape is compiled.
        indices = np.arange(start, start + batch_size).clip(max=sample_count - 1)
        with jax.enable_x64(True):
            return jax.device_get(function(*jax.tree.map(lambda x: x[indices], arguments)))

    with limit_blas_threads(), concurrent.futures.ThreadPoolExecutor(get_cpu_count()) as pool:
        results = [run_batch(0), *pool.map(run_batch, range(batch_size, sample_count, batch_size))]
    selection = slice(sample_count) if point.pd.ndim > 1 else 0
    return jax.tree.map(lambda *batches: np.concatenate(batches)[selection], *results)
