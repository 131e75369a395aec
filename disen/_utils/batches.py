"""NumPy operations on rows: sampling, and parallel batches."""

import math
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray
from sklearn.utils import gen_batches

from .. import _core
from .validation import FeatureMatrix

# With fewer elements, an operation is too short to outlast the handover of the GIL.
BATCH_ELEMENTS = 2**17
# Longer rows count as this long. They may be sparse, and a product needs many rows.
MAX_ROW_SIZE = 512


def map_batches[T](
    function: Callable[[slice], T], shape: tuple[int, ...], n_threads: int
) -> list[T]:
    """Call `function` on consecutive slices of the rows of an array of this `shape`.

    The slices do not depend on `n_threads`. Of several errors, the first is raised.
    """
    n_rows, row_size = shape[0], min(math.prod(shape[1:]), MAX_ROW_SIZE)
    batches = (
        list(gen_batches(n_rows, BATCH_ELEMENTS // max(row_size, 1) + 1)) if n_rows else []
    )
    results: dict[int, T] = {}
    errors: dict[int, Exception] = {}

    def run_batch(batch: slice) -> None:
        try:
            results[batch.start] = function(batch)
        except Exception as error:
            errors[batch.start] = error

    _core.cpu.parallel_for(run_batch, batches, n_threads)
    if errors:
        raise errors[min(errors)]
    return [results[batch.start] for batch in batches]


def subsample_rows(X: FeatureMatrix, size: int) -> FeatureMatrix:
    """Return a fixed pseudorandom sample of `size` rows, or all of them.

    Evenly spaced rows could all be of one class, if the classes alternate.
    """
    if X.shape[0] <= size:
        return X
    return X[np.sort(np.random.default_rng(0).choice(X.shape[0], size, replace=False))]


def take_rows[T: np.generic](
    array: NDArray[T], indices: NDArray[np.integer], n_threads: int
) -> NDArray[T]:
    """Return `array[indices]` for a contiguous matrix and valid `indices`."""
    result = np.empty((len(indices), array.shape[1]), array.dtype)
    map_batches(
        # The default mode would write to a buffer first.
        lambda batch: array.take(indices[batch], 0, result[batch], "clip"),
        result.shape,
        n_threads,
    )
    return result


def put_rows[T: np.generic](
    array: NDArray[T], indices: NDArray[np.integer], rows: NDArray[T], n_threads: int
) -> None:
    """Set `array[indices] = rows`, for distinct `indices`."""

    def put_batch(batch: slice) -> None:
        array[indices[batch]] = rows[batch]

    map_batches(put_batch, rows.shape, n_threads)
