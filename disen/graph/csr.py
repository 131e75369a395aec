"""Operations on CSR matrices, and their conversion to the kernels' format."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from sklearn.utils import gen_even_slices

from .. import _core
from .._core import FloatArray
from .._core.memory import aligned_zeros

type CSRArray = sparse.csr_array[Any]

# Node indices are int32, and the Barnes-Hut tree needs four indices per point.
MAX_NODES = 500_000_000
# The approximate number of edges per batch in a pass over a large graph.
BATCH_EDGES = 2**22


class KernelCSR(NamedTuple):
    """The arrays of a CSR matrix, in the dtypes that the kernels read."""

    indptr: NDArray[np.int64]
    indices: NDArray[np.int32]
    values: FloatArray


def to_kernel_csr(matrix: CSRArray, order: NDArray[np.integer] | None = None) -> KernelCSR:
    """Copy `matrix` to aligned arrays, padded for SIMD loads past their end.

    If `order` is given, `matrix` must be square, and its node `order[i]` becomes node i.
    """
    indices, values = aligned_zeros((matrix.nnz,), np.int32), _core.zeros(matrix.nnz)
    if order is None:
        indices[:], values[:] = matrix.indices, matrix.data
        return KernelCSR(matrix.indptr.astype(np.int64), indices, values)
    indptr = np.cumulative_sum(
        np.diff(matrix.indptr)[order], dtype=np.int64, include_initial=True
    )
    ranks = np.argsort(order).astype(np.int32)
    for batch in gen_even_slices(len(order), matrix.nnz // BATCH_EDGES + 1):
        rows, entries = matrix[order[batch]], slice(indptr[batch.start], indptr[batch.stop])
        indices[entries], values[entries] = ranks[rows.indices], rows.data
    return KernelCSR(indptr, indices, values)


def compute_row_sums(matrix: KernelCSR) -> NDArray[np.float64]:
    sums = np.zeros(len(matrix.indptr) - 1)
    nonempty_rows = np.flatnonzero(np.diff(matrix.indptr))
    sums[nonempty_rows] = np.add.reduceat(matrix.values, matrix.indptr[nonempty_rows])
    return sums


def view_kernel_csr(matrix: CSRArray) -> KernelCSR:
    """Like `to_kernel_csr`, but unpadded. An array of the right dtype is not copied."""
    return KernelCSR(
        np.ascontiguousarray(matrix.indptr, np.int64),
        np.ascontiguousarray(matrix.indices, np.int32),
        np.ascontiguousarray(matrix.data, _core.real),
    )


def get_coo_rows(matrix: CSRArray) -> NDArray[np.intp]:
    """Return the row index of each stored entry."""
    return np.repeat(np.arange(matrix.shape[0]), np.diff(matrix.indptr))


def find_entries(matrix: CSRArray, submatrix: CSRArray) -> NDArray[np.intp]:
    """Return the index in `matrix.data` of each entry that `submatrix` stores.

    `matrix` must store all of them. The rows need not be sorted.
    """
    if submatrix.nnz == 0:
        return np.empty(0, np.intp)
    entries = sparse.csr_array(
        (np.arange(matrix.nnz), matrix.indices, matrix.indptr), shape=matrix.shape
    )
    return np.asarray(entries[get_coo_rows(submatrix), submatrix.indices])


def average_edge_directions(
    graph: CSRArray, values: FloatArray
) -> tuple[NDArray[np.intp], FloatArray]:
    """Average `values`, one row per stored entry, over both directions of each edge.

    `graph` must be symmetric. Returns the (n_edges, 2) endpoints, with the lower index
    first, and the means.
    """
    rows, columns = get_coo_rows(graph), graph.indices
    reverse_entries, is_upper = np.argsort(columns, kind="stable"), rows < columns
    means: FloatArray = (values[is_upper] + values[reverse_entries[is_upper]]) / 2
    return np.column_stack([rows[is_upper], columns[is_upper]]), means


def scale_rows(matrix: CSRArray, factors: NDArray[Any]) -> CSRArray:
    """Return diag(factors) @ matrix, which shares the index arrays of `matrix`."""
    values = matrix.data * np.repeat(factors, np.diff(matrix.indptr))
    return sparse.csr_array((values, matrix.indices, matrix.indptr), shape=matrix.shape)


def raise_weights(matrix: CSRArray, exponent: float) -> CSRArray:
    """Return `matrix` with its nonzero entries raised to `exponent`."""
    if exponent == 1:
        return matrix
    values = matrix.data**exponent * (matrix.data != 0)
    return sparse.csr_array((values, matrix.indices, matrix.indptr), shape=matrix.shape)


def invert_or_zero(values: NDArray[Any]) -> NDArray[Any]:
    """Return 1 / values where they are positive, and 0 elsewhere."""
    inverse: NDArray[Any] = np.divide(
        1, values, out=np.zeros_like(values), where=values > 0
    )
    return inverse
