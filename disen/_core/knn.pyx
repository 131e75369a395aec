"""k-nearest-neighbor selection with one max-heap per query.

Ties are broken by the lower index, so the result is independent of insertion order.
"""
from cython.parallel cimport prange, threadid
from libc.stdint cimport int32_t, int64_t

from .arrays cimport get_double_pointer, get_index_pointer
from .heap cimport Heap, push_candidate, sort_heap
from .simd cimport (
    LANES, find_first_set, less_than, load, make_prefix_mask, pack_mask, real, splat,
    store, vec, vmax,
)

import numpy as np

from disen._core.memory import aligned_zeros


cdef enum:
    PANEL_SIZE = 16  # points whose coordinates are interleaved
    GROUP_SIZE = 8  # queries that share each load of a panel


cdef inline void push_row(Heap heap, int64_t count, const real* distances) noexcept nogil:
    """Push distances[j] with index j for each j below `count`."""
    cdef int64_t offset
    cdef unsigned bits
    for offset from 0 <= offset < count by LANES:
        bits = pack_mask(
            less_than(load(distances + offset), splat(heap.distances[0]))
            & make_prefix_mask(count - offset)
        )
        while bits:
            push_candidate(
                heap,
                distances[offset + find_first_set(bits)],
                offset + find_first_set(bits),
            )
            bits &= bits - 1


ctypedef struct SparseRows:
    const int64_t* indptr
    const int32_t* indices
    const double* values
    const double* sq_norms  # squared row norms


cdef void push_sparse_row(
    Heap heap,
    SparseRows queries,
    int64_t query,
    SparseRows columns,
    int64_t n_points,
    double* dots,
    real* sq_distances,
) noexcept nogil:
    """Push all points for one sparse query, with dot products from the CSC matrix.

    A point that has no column in common with the query costs O(1).
    """
    cdef int64_t entry, offset, column
    cdef double value, query_sq_norm = queries.sq_norms[query]
    for entry in range(queries.indptr[query], queries.indptr[query + 1]):
        column, value = queries.indices[entry], queries.values[entry]
        for offset in range(columns.indptr[column], columns.indptr[column + 1]):
            dots[columns.indices[offset]] += value * columns.values[offset]
    for offset in range(n_points):
        sq_distances[offset] = min(
            max(query_sq_norm + columns.sq_norms[offset] - 2 * dots[offset], 0.0), 1e30
        )
        dots[offset] = 0
    push_row(heap, n_points, sq_distances)


cdef inline void compute_panel_distances(
    bint takes_max,
    int n_dims,
    const real* queries,
    const real* panel,
    real* out,
    int64_t stride,
) noexcept nogil:
    """Sum or maximize the absolute differences of GROUP_SIZE queries and LANES points."""
    cdef vec totals[GROUP_SIZE]
    cdef vec delta
    cdef int i, dim
    for i in range(GROUP_SIZE):
        totals[i] = splat(0)
    for dim in range(n_dims):
        for i in range(GROUP_SIZE):
            delta = splat(queries[i * n_dims + dim]) - load(panel + dim * PANEL_SIZE)
            delta = vmax(delta, -delta)
            totals[i] = vmax(totals[i], delta) if takes_max else totals[i] + delta
    for i in range(GROUP_SIZE):
        store(out + i * stride, totals[i])


cdef void compute_group_distances(
    bint takes_max,
    int n_dims,
    const real* queries,
    const real* panels,
    real* out,
    int64_t stride,
) noexcept nogil:
    cdef const real* panel
    cdef int64_t point
    for point from 0 <= point < stride by LANES:
        panel = panels + (point - point % PANEL_SIZE) * n_dims + point % PANEL_SIZE
        if takes_max:
            compute_panel_distances(True, n_dims, queries, panel, out + point, stride)
        else:
            compute_panel_distances(False, n_dims, queries, panel, out + point, stride)


cdef class KNNHeaps:
    """The k nearest candidates found so far for each of `n_queries` queries."""

    cdef real[:, ::1] distances
    cdef int32_t[:, ::1] indices
    cdef int n_threads

    def __init__(self, int64_t n_queries, int k, int n_threads):
        dtype = np.float32 if sizeof(real) == sizeof(float) else np.float64
        self.distances = np.full((n_queries, k), np.inf, dtype)
        self.indices = np.full((n_queries, k), -1, np.int32)
        self.n_threads = n_threads

    cdef inline Heap get_heap(self, int64_t query) noexcept nogil:
        return Heap(
            self.distances.shape[1], &self.distances[query, 0], &self.indices[query, 0]
        )

    def scan_sparse(self, int64_t first_query, queries, columns):
        """Push all points by squared Euclidean distance, computed in float64.

        `queries` (CSR) and `columns` (the points in CSC format) are each a tuple
        (indptr, indices, values, squared row norms).
        """
        cdef const int64_t[::1] query_indptr = queries[0], column_indptr = columns[0]
        cdef const int32_t[::1] query_columns = queries[1], column_indices = columns[1]
        cdef const double[::1] query_values = queries[2], column_values = columns[2]
        cdef const double[::1] query_sq_norms = queries[3], sq_norms = columns[3]
        cdef double[:, ::1] dots = np.zeros((self.n_threads, sq_norms.shape[0]))
        cdef real[:, ::1] sq_distances = aligned_zeros(
            (self.n_threads, sq_norms.shape[0] + LANES), self.distances.base.dtype
        )
        cdef int64_t i
        for i in prange(
            query_sq_norms.shape[0], nogil=True, num_threads=self.n_threads,
            schedule="dynamic", chunksize=16,
        ):
            push_sparse_row(
                self.get_heap(first_query + i),
                SparseRows(
                    &query_indptr[0], get_index_pointer(query_columns),
                    get_double_pointer(query_values), &query_sq_norms[0],
                ),
                i,
                SparseRows(
                    &column_indptr[0], get_index_pointer(column_indices),
                    get_double_pointer(column_values), &sq_norms[0],
                ),
                sq_norms.shape[0],
                &dots[threadid(), 0],
                &sq_distances[threadid(), 0],
            )

    def scan_dense(
        self,
        int64_t start,
        int64_t stop,
        const real[:, ::1] queries,
        const real[:, :, ::1] panels,
        int64_t n_points,
        bint takes_max,
    ):
        """Push all points for queries[start:stop], by Manhattan or Chebyshev distance.

        `panels` is (n_panels, n_dims, 16). `start` and len(queries) are multiples of 16.
        """
        cdef int64_t first, i, stride = panels.shape[0] * PANEL_SIZE
        cdef real[:, :, ::1] distances = aligned_zeros(
            (self.n_threads, GROUP_SIZE, stride), self.distances.base.dtype
        )
        for first in prange(
            start, stop, GROUP_SIZE, nogil=True, num_threads=self.n_threads,
            schedule="dynamic",
        ):
            compute_group_distances(
                takes_max, queries.shape[1], &queries[first, 0], &panels[0, 0, 0],
                &distances[threadid(), 0, 0], stride,
            )
            for i in range(min(stop - first, <int64_t>GROUP_SIZE)):
                push_row(self.get_heap(first + i), n_points, &distances[threadid(), i, 0])

    def push_distances(self, int64_t first_query, const real[:, ::1] distances):
        """Push full rows of `distances`, which needs one vector of trailing padding."""
        cdef int64_t i
        for i in prange(
            distances.shape[0], nogil=True, num_threads=self.n_threads, schedule="static"
        ):
            push_row(self.get_heap(first_query + i), distances.shape[1], &distances[i, 0])

    def get_sorted_neighbors(self):
        """Return (indices, distances), nearest first; unfilled entries are -1 and inf.

        The heaps are sorted in place, so no candidate may be pushed afterward.
        """
        cdef int64_t i
        for i in prange(
            self.distances.shape[0], nogil=True, num_threads=self.n_threads,
            schedule="static",
        ):
            sort_heap(self.get_heap(i))
        return self.indices.base, self.distances.base
