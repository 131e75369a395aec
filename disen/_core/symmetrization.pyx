"""Combination of a square CSR matrix with its transpose, one range of rows at a time."""
from libc.stdint cimport INT32_MAX, int32_t, int64_t, uint8_t, uint32_t
from libc.stdlib cimport qsort

from .arrays cimport get_index_pointer, get_real_pointer
from .simd cimport real

import numpy as np


cdef enum:
    SCAN_BATCH = 512
    MAX_RANK_SORT_SIZE = 1024


cdef enum Rule:
    MEAN
    UNION
    MAX


ctypedef struct Entry:
    int32_t index
    real value


cdef int compare_entries(const void* a, const void* b) noexcept nogil:
    return (<const Entry*>a).index - (<const Entry*>b).index


cdef void sort_row(
    int count, const int32_t* indices, const real* values, Entry* out
) noexcept nogil:
    """Write the entries by ascending index, and then a sentinel."""
    cdef int i, j, rank
    for i in range(count):
        rank = i
        if count <= MAX_RANK_SORT_SIZE:  # quadratic, but vectorized and without branches
            rank = 0
            for j in range(count):
                rank += indices[j] < indices[i] + (j < i)
        out[rank] = Entry(indices[i], values[i])
    if count > MAX_RANK_SORT_SIZE:
        qsort(out, count, sizeof(Entry), compare_entries)
    out[count] = Entry(INT32_MAX, 0)


cdef inline int64_t merge_rows(
    Rule rule, const Entry* a, const Entry* b, int32_t* indices, real* values
) noexcept nogil:
    """Combine two sorted rows that end in sentinels. Return the number of nonzeros."""
    cdef int64_t count = 0
    cdef int32_t index = min(a.index, b.index)
    cdef int is_in_a, is_in_b
    cdef real p, q
    while index < INT32_MAX:
        is_in_a, is_in_b = a.index == index, b.index == index
        p, q = a.value * is_in_a, b.value * is_in_b
        if rule == MEAN:
            p = (p + q) * <real>0.5
        elif rule == UNION:
            p = (p + q) - p * q
        else:
            p = max(p, q)
        indices[count], values[count] = index, p
        count += p != 0
        a, b = a + is_in_a, b + is_in_b
        index = min(a.index, b.index)
    return count


cdef class Symmetrizer:
    """Symmetrizes a matrix of finite, nonnegative values, whose rows need not be sorted.

    `rule` is "mean", "union" (p + q - pq) or "max". The transpose is never held in full:
    each range of rows scans all of `indices` for its columns.
    """

    cdef const int64_t[::1] indptr
    cdef const int32_t[::1] indices
    cdef const real[::1] values
    cdef int64_t[::1] column_counts
    cdef Rule rule

    def __init__(self, indptr, indices, values, str rule):
        self.indptr, self.indices, self.values = indptr, indices, values
        self.rule = {"mean": MEAN, "union": UNION, "max": MAX}[rule]
        self.column_counts = np.zeros(len(indptr) - 1, np.int64)
        cdef int64_t entry
        for entry in range(self.indices.shape[0]):
            self.column_counts[self.indices[entry]] += 1

    cdef void gather_columns(
        self, int32_t start, int32_t stop, int64_t* cursors, Entry* out
    ) noexcept nogil:
        """Write column j by ascending row, from out[cursors[j - start]] on."""
        cdef const int32_t* indices = get_index_pointer(self.indices)
        cdef int32_t matches[SCAN_BATCH]
        cdef int64_t first, entry, n_entries = self.indices.shape[0]
        cdef int32_t i, n_matches, row = 0
        cdef uint32_t width = stop - start
        for first from 0 <= first < n_entries by SCAN_BATCH:
            n_matches = 0
            for i in range(min(n_entries - first, <int64_t>SCAN_BATCH)):
                matches[n_matches] = i
                n_matches += <uint32_t>(indices[first + i] - start) < width
            for i in range(n_matches):
                entry = first + matches[i]
                while self.indptr[row + 1] <= entry:
                    row += 1
                out[cursors[indices[entry] - start]] = Entry(row, self.values[entry])
                cursors[indices[entry] - start] += 1

    def compute_rows(self, int32_t start, int32_t stop):
        """Return (row lengths, sorted indices, values) of the rows in [start, stop).

        The range must not be empty. The GIL is released.
        """
        # Each column is followed by a sentinel.
        cdef int64_t[::1] offsets = np.cumulative_sum(
            np.add(self.column_counts[start:stop], 1), include_initial=True
        )
        cdef int64_t[::1] cursors = np.array(offsets)
        cdef int64_t[::1] lengths = np.diff(self.indptr[start:stop + 1])
        cdef int64_t n_column_entries = offsets[stop - start]
        cdef uint8_t[::1] buffer = np.empty(
            (n_column_entries + int(np.max(lengths)) + 1) * sizeof(Entry), np.uint8
        )
        cdef Entry* columns = <Entry*>&buffer[0]
        cdef Entry* row = columns + n_column_entries
        capacity = n_column_entries + self.indptr[stop] - self.indptr[start]
        cdef int32_t[::1] indices = np.empty(capacity, np.int32)
        cdef real[::1] values = np.empty(capacity, np.asarray(self.values).dtype)
        cdef int64_t i, count = 0
        with nogil:
            self.gather_columns(start, stop, &cursors[0], columns)
            for i in range(stop - start):
                columns[cursors[i]] = Entry(INT32_MAX, 0)
                sort_row(
                    lengths[i],
                    get_index_pointer(self.indices) + self.indptr[start + i],
                    get_real_pointer(self.values) + self.indptr[start + i],
                    row,
                )
                lengths[i] = merge_rows(
                    self.rule, row, columns + offsets[i], &indices[count], &values[count]
                )
                count += lengths[i]
        return lengths.base, indices.base[:count], values.base[:count]
