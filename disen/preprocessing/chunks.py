"""Statistics over all the rows of a matrix, which is read one chunk at a time."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from sklearn.utils import gen_batches

from .._core import FloatArray
from .._utils.optional import import_optional
from .._utils.validation import FeatureMatrix, is_dask_array, validate_rows
from ..graph import CSRArray

type Indices = NDArray[np.intp]

# A multiple of the kernels' chunk size, so that lazy scaling is bitwise equal.
CHUNK_ROWS = 32_768
N_QUANTILES = 512
# The number of values that are sorted at once.
SORT_BATCH_SIZE = 2**21


def count_chunks(n_rows: int) -> int:
    """Return the smallest power of two of chunks that have at most `CHUNK_ROWS` rows."""
    return 1 << ((n_rows - 1) // CHUNK_ROWS).bit_length()


def reduce_chunks[T](
    X: Any, summarize: Callable[[FeatureMatrix], T], merge: Callable[[T, T], T]
) -> T:
    """Summarize equal chunks of X, and merge the summaries in a balanced binary tree.

    The chunks of a Dask array are summarized on the workers that hold them.
    """
    is_lazy = is_dask_array(X)
    if is_lazy:
        delayed = import_optional("dask", "cluster").delayed
        summarize = delayed(partial(_validate_and_summarize, summarize))
        merge = delayed(merge)

    def reduce_range(start: int, stop: int, n_chunks: int) -> Any:
        if n_chunks == 1:
            return summarize(X if stop - start == X.shape[0] else X[start:stop])
        middle = (start + stop) // 2
        return merge(
            reduce_range(start, middle, n_chunks // 2),
            reduce_range(middle, stop, n_chunks // 2),
        )

    summary = reduce_range(0, X.shape[0], count_chunks(X.shape[0]))
    result: T = summary.compute() if is_lazy else summary
    return result


def _validate_and_summarize[T](summarize: Callable[[FeatureMatrix], T], rows: Any) -> T:
    return summarize(validate_rows(rows))


def select_columns(rows: FeatureMatrix, columns: Indices) -> FeatureMatrix:
    """Return `rows[:, columns]`, without a copy if those are all the columns."""
    if len(columns) == rows.shape[1] and np.array_equal(columns, np.arange(len(columns))):
        return rows
    return rows.take(columns, axis=1) if isinstance(rows, np.ndarray) else rows[:, columns]


def select_dense(rows: FeatureMatrix, columns: Indices) -> FloatArray:
    """Return `rows[:, columns]` as a C-contiguous floating-point array."""
    selected = select_columns(rows, columns)
    dense = selected if isinstance(selected, np.ndarray) else selected.toarray()
    return np.ascontiguousarray(dense, "f" if dense.dtype == np.float32 else "d")


def select_sparse(rows: FeatureMatrix, columns: Indices) -> CSRArray:
    """Return a float64 CSR copy of `rows[:, columns]` without stored zeros."""
    selected = sparse.csr_array(select_columns(rows, columns)).astype(np.float64)
    selected.eliminate_zeros()
    return selected


def count_nonzeros(X: FeatureMatrix) -> NDArray[np.int64]:
    """Return the number of nonzero values in each column."""

    def count_in_chunk(rows: FeatureMatrix) -> NDArray[np.int64]:
        return np.asarray(
            np.count_nonzero(rows, axis=0)
            if isinstance(rows, np.ndarray)
            else np.bincount(rows.indices[rows.data != 0], minlength=rows.shape[1])
        )

    return reduce_chunks(X, count_in_chunk, np.add)


def compute_quantiles(X: FeatureMatrix, columns: Indices) -> NDArray[np.float64]:
    """Return, in each row, a column's minimum, equally spaced quantiles and maximum.

    Every quantile is a value of the column. They are exact for one chunk, and each level
    of merging can move them by 1 / (2 * N_QUANTILES) in rank.
    """
    n_quantiles = min(N_QUANTILES, X.shape[0] // count_chunks(X.shape[0]))

    def summarize(rows: FeatureMatrix) -> tuple[FloatArray, int]:
        n_rows = rows.shape[0]
        ranks = (2 * np.arange(n_quantiles) + 1) * n_rows // (2 * n_quantiles)
        blocks = []
        for batch in gen_batches(len(columns), max(SORT_BATCH_SIZE // n_rows, 1)):
            values = select_dense(rows, columns[batch]).T.copy()
            values.sort(axis=1)
            blocks.append(values[:, np.r_[0, ranks, -1]])
        return np.vstack(blocks), 0

    def merge(
        left: tuple[FloatArray, int], right: tuple[FloatArray, int]
    ) -> tuple[FloatArray, int]:
        values, depth = np.sort(np.hstack([left[0], right[0]]), axis=1), left[1]
        inner = np.sort(np.hstack([left[0][:, 1:-1], right[0][:, 1:-1]]), axis=1)
        # Alternating between the lower and the upper value of each pair avoids a bias.
        return np.hstack(
            [values[:, :1], inner[:, depth % 2 :: 2], values[:, -1:]]
        ), depth + 1

    return reduce_chunks(X, summarize, merge)[0].astype(np.float64)
