"""Complete binary decision trees on binned columns, for gradient boosting.

A tree is stored in breadth-first order: node i has the children 2 i + 1 and 2 i + 2.
"""
from cython cimport floating
from cython.parallel cimport prange, threadid
from libc.stdint cimport int32_t, int64_t, uint8_t
from libc.string cimport memset

from .simd cimport ceil_div, get_quad_lane, make_quad, quad, real

import numpy as np


cdef enum:
    LAST_BIN = 63
    MIN_PARALLEL_VALUES = 8192  # binned values per level, below which threads cost time
    ROW_BATCH = 64  # rows that read a tree while it is in cache
    ROW_GROUP = 8  # rows that descend a tree together, which hides the loads' latency

N_BINS = LAST_BIN + 1


cdef inline real compute_score(
    int n_quads, quad first, quad second, real l2_penalty
) noexcept nogil:
    """Return |G|^2 / (H + l2_penalty). Lane 0 of `first` is H, and the others are G."""
    cdef quad squares = first * first * make_quad(0, 1, 1, 1)
    if n_quads == 2:
        squares = squares + second * second
    return (
        (get_quad_lane(squares, 0) + get_quad_lane(squares, 1))
        + (get_quad_lane(squares, 2) + get_quad_lane(squares, 3))
    ) / (get_quad_lane(first, 0) + l2_penalty)


cdef inline void scan_histogram(
    int n_quads,
    quad* histogram,
    int n_bins,
    real l2_penalty,
    real min_hessian,
    double* best_gain,
    int32_t* best_bin,
) noexcept nogil:
    """Find the best split of one node. `histogram` becomes its cumulative sum."""
    cdef int index, last = n_quads - 1
    cdef quad* total = histogram + (n_bins - 1) * n_quads
    cdef quad* left
    cdef quad right
    cdef real gain, parent_score
    for index in range(n_quads, n_bins * n_quads):
        histogram[index] = histogram[index] + histogram[index - n_quads]
    parent_score = compute_score(n_quads, total[0], total[last], l2_penalty)
    best_gain[0], best_bin[0] = 0, 0
    for index in range(n_bins - 1):
        left = histogram + index * n_quads
        right = total[0] - left[0]
        if get_quad_lane(right, 0) < min_hessian:
            break
        if get_quad_lane(left[0], 0) >= min_hessian:
            gain = (
                compute_score(n_quads, left[0], left[last], l2_penalty)
                + compute_score(n_quads, right, total[last] - left[last], l2_penalty)
                - parent_score
            )
            if gain > best_gain[0]:
                best_gain[0], best_bin[0] = gain, index


cdef inline void search_column(
    int n_quads,
    const uint8_t* bins,
    int n_bins,
    int64_t n_samples,
    const int32_t* rows,
    const int32_t* nodes,
    const quad* derivatives,
    int n_nodes,
    real l2_penalty,
    real min_hessian,
    quad* histograms,
    double* gains,
    int32_t* split_bins,
) noexcept nogil:
    cdef int64_t sample
    cdef int node, k
    cdef quad* entry
    memset(histograms, 0, n_nodes * n_bins * n_quads * sizeof(quad))
    for sample in range(n_samples):
        entry = histograms + (nodes[sample] * n_bins + bins[rows[sample]]) * n_quads
        for k in range(n_quads):
            entry[k] = entry[k] + derivatives[sample * n_quads + k]
    for node in range(n_nodes):
        scan_histogram(
            n_quads,
            histograms + node * n_bins * n_quads,
            n_bins,
            l2_penalty,
            min_hessian,
            gains + node,
            split_bins + node,
        )


cdef void select_splits(
    const int32_t[::1] candidates,
    const double[:, ::1] gains,
    const int32_t[:, ::1] candidate_bins,
    int n_nodes,
    int32_t* columns,
    int32_t* split_bins,
) noexcept nogil:
    """Give each node of one level the first of its best candidates."""
    cdef int node, index, best
    for node in range(n_nodes):
        best = 0
        for index in range(candidates.shape[0]):
            if gains[index, node] > gains[best, node]:
                best = index
        columns[node] = candidates[best]
        split_bins[node] = candidate_bins[best, node] if gains[best, node] > 0 else LAST_BIN


def grow_tree(
    const uint8_t[:, ::1] bins,
    const int32_t[::1] bin_counts,
    const int32_t[:, ::1] candidates,
    const int32_t[::1] rows,
    const real[:, ::1] derivatives,
    real l2_penalty,
    real min_hessian,
    real[:, ::1] scratch,
):
    """Return each split's column and bin, and the leaf of each row of the table.

    `bins` is (n_table_columns, n_table_rows). Each row of `candidates` lists the columns
    that one level may split. Sample i is the row `rows[i]`, with 4 or 8 `derivatives`: its
    Hessian, and then its gradients. `scratch` has the histograms of one column for each
    thread. The left child gets the bins up to the split bin, which is the last of `N_BINS`
    if no split has a gain.
    """
    cdef int depth = candidates.shape[0], n_candidates = candidates.shape[1]
    shape = n_candidates, 1 << (depth - 1)
    cdef double[:, ::1] gains = np.empty(shape)
    cdef int32_t[:, ::1] candidate_bins = np.empty(shape, np.int32)
    cdef int32_t[::1] columns = np.empty((1 << depth) - 1, np.int32)
    cdef int32_t[::1] split_bins = np.empty_like(columns)
    cdef int32_t[::1] nodes = np.zeros(bins.shape[1], np.int32)
    cdef int32_t[::1] sample_nodes = np.zeros_like(rows)
    cdef int level, index, column, n_nodes, n_threads = scratch.shape[0]
    cdef int64_t row, split, n_samples = rows.shape[0]
    with nogil:
        for level in range(depth):
            n_nodes = 1 << level
            for row in range(n_samples):
                sample_nodes[row] = nodes[rows[row]]
            for index in prange(
                n_candidates,
                num_threads=n_threads,
                schedule="dynamic",
                use_threads_if=n_samples * n_candidates >= MIN_PARALLEL_VALUES,
            ):
                column = candidates[level, index]
                # The constant first argument specializes the inlined loops.
                if derivatives.shape[1] == 4:
                    search_column(
                        1, &bins[column, 0], bin_counts[column], n_samples, &rows[0],
                        &sample_nodes[0], <const quad*>&derivatives[0, 0], n_nodes,
                        l2_penalty, min_hessian, <quad*>&scratch[threadid(), 0],
                        &gains[index, 0], &candidate_bins[index, 0],
                    )
                else:
                    search_column(
                        2, &bins[column, 0], bin_counts[column], n_samples, &rows[0],
                        &sample_nodes[0], <const quad*>&derivatives[0, 0], n_nodes,
                        l2_penalty, min_hessian, <quad*>&scratch[threadid(), 0],
                        &gains[index, 0], &candidate_bins[index, 0],
                    )
            select_splits(
                candidates[level], gains, candidate_bins, n_nodes, &columns[n_nodes - 1],
                &split_bins[n_nodes - 1],
            )
            for row in range(nodes.shape[0]):
                split = n_nodes - 1 + nodes[row]
                nodes[row] = 2 * nodes[row] + (
                    bins[columns[split], row] > split_bins[split]
                )
    return columns.base, split_bins.base, nodes.base


def sum_by_leaf(const floating[:, ::1] values, const int32_t[::1] leaves, int n_leaves):
    """Return the sum of each leaf's rows of `values`, (n_leaves, n_columns)."""
    result = np.zeros((n_leaves, values.shape[1]), values.base.dtype)
    cdef floating[:, ::1] sums = result
    cdef int64_t row, column
    with nogil:
        for row in range(values.shape[0]):
            for column in range(values.shape[1]):
                sums[leaves[row], column] += values[row, column]
    return result


cdef inline void find_leaves(
    const real* rows,
    const int64_t* row_offsets,
    const int32_t* columns,
    const real* thresholds,
    int64_t n_splits,
    int32_t* leaves,
) noexcept nogil:
    """Set the leaf of one tree that each of ROW_GROUP rows reaches."""
    cdef int64_t nodes[ROW_GROUP]
    cdef int64_t node
    cdef int row
    for row in range(ROW_GROUP):
        nodes[row] = 0
    while nodes[0] < n_splits:
        for row in range(ROW_GROUP):
            node = nodes[row]
            nodes[row] = 2 * node + 1 + (
                rows[row_offsets[row] + columns[node]] > thresholds[node]
            )
    for row in range(ROW_GROUP):
        leaves[row] = nodes[row] - n_splits


cdef void add_batch_values(
    const real[:, ::1] table,
    int64_t start,
    const int32_t[:, ::1] columns,
    const real[:, ::1] thresholds,
    const real[:, :, ::1] leaf_values,
    real[:, ::1] out,
) noexcept nogil:
    cdef int64_t row_offsets[ROW_BATCH]
    cdef int32_t leaves[ROW_BATCH]
    cdef int n_rows = min(table.shape[0] - start, <int64_t>ROW_BATCH)
    cdef int tree, row, k, n_quads = out.shape[1] // 4
    cdef const quad* values
    cdef quad* sums
    for row in range(ROW_BATCH):
        row_offsets[row] = min(row, n_rows - 1) * table.shape[1]
    for tree in range(columns.shape[0]):
        for row from 0 <= row < n_rows by ROW_GROUP:
            find_leaves(
                &table[start, 0], row_offsets + row, &columns[tree, 0],
                &thresholds[tree, 0], columns.shape[1], leaves + row,
            )
        values, sums = <const quad*>&leaf_values[tree, 0, 0], <quad*>&out[start, 0]
        for row in range(n_rows):
            for k in range(n_quads):
                sums[row * n_quads + k] += values[leaves[row] * n_quads + k]


def add_leaf_values(
    const real[:, ::1] table,
    const int32_t[:, ::1] columns,
    const real[:, ::1] thresholds,
    const real[:, :, ::1] leaf_values,
    real[:, ::1] out,
    int n_threads,
):
    """Add to each row of `out` the values of the leaves that its row of `table` reaches.

    `columns` and `thresholds` are (n_trees, n_leaves - 1), and `leaf_values` is
    (n_trees, n_leaves, width). n_leaves is a power of 2, and width a multiple of 4.
    """
    cdef int64_t batch
    for batch in prange(
        ceil_div(table.shape[0], ROW_BATCH), nogil=True, num_threads=n_threads
    ):
        add_batch_values(table, batch * ROW_BATCH, columns, thresholds, leaf_values, out)
