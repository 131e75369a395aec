"""Statistics of node pairs: short paths between them, and dot products of their rows."""
from cython.parallel cimport prange, threadid
from libc.stdint cimport int32_t, int64_t, uint8_t

from .channels cimport ChannelLayout, dot_channels, get_period
from .simd cimport LANES, load, load_repeated, prefetch, real, store, vec


cdef enum:
    N_PATH_WEIGHTS = 2
    N_NEIGHBOR_WEIGHTS = 3
    PREFETCH_PAIRS = 8  # pairs between a prefetch and its use


def count_paths(
    const int64_t[::1] indptr,
    const int32_t[::1] indices,
    const double[:, ::1] neighbor_weights,
    const double[:, ::1] path_weights,
    const int32_t[:, ::1] pairs,
    const int64_t[::1] group_offsets,
    uint8_t[:, ::1] is_neighbor,
    double[:, :, ::1] walks,
    double[:, ::1] out,
    int n_threads,
):
    """Sum over the paths of length 2 and 3 between the nodes of each pair.

    out[p, :3] is the sum of `neighbor_weights`, (n_nodes, 3), over the common neighbors.
    out[p, 3:5] is the sum over the paths u-a-b-v of path_weights[a] * path_weights[b].
    out[p, 5] is 1 if the pair is an edge. `out` must be zero on entry.

    The pairs between consecutive `group_offsets` share their first node u, whose
    neighborhood is scattered once. A node whose path weight is 0 is never expanded, and
    a pair costs the degree of its second node. `is_neighbor`, (n_threads, n_nodes), and
    `walks`, (n_threads, n_nodes, 2), are zero on entry and on exit.
    """
    cdef int64_t group, pair, edge, step
    cdef int32_t source, target, first, second
    cdef int thread, k
    for group in prange(
        group_offsets.shape[0] - 1,
        nogil=True,
        num_threads=n_threads,
        schedule="dynamic",
        chunksize=16,
    ):
        thread = threadid()
        source = pairs[group_offsets[group], 0]
        for edge in range(indptr[source], indptr[source + 1]):
            first = indices[edge]
            is_neighbor[thread, first] = 1
            if path_weights[first, 0] > 0:
                for step in range(indptr[first], indptr[first + 1]):
                    for k in range(N_PATH_WEIGHTS):
                        walks[thread, indices[step], k] += path_weights[first, k]
        for pair in range(group_offsets[group], group_offsets[group + 1]):
            target = pairs[pair, 1]
            out[pair, 5] = is_neighbor[thread, target]
            for edge in range(indptr[target], indptr[target + 1]):
                second = indices[edge]
                if is_neighbor[thread, second]:
                    for k in range(N_NEIGHBOR_WEIGHTS):
                        out[pair, k] += neighbor_weights[second, k]
                if second != source:
                    for k in range(N_PATH_WEIGHTS):
                        # The walk source-target-second is no part of a path to the target.
                        out[pair, N_NEIGHBOR_WEIGHTS + k] += path_weights[second, k] * (
                            walks[thread, second, k]
                            - is_neighbor[thread, target] * path_weights[target, k]
                        )
        for edge in range(indptr[source], indptr[source + 1]):
            first = indices[edge]
            is_neighbor[thread, first] = 0
            if path_weights[first, 0] > 0:
                for step in range(indptr[first], indptr[first + 1]):
                    for k in range(N_PATH_WEIGHTS):
                        walks[thread, indices[step], k] = 0


cdef inline void write_channel_dots(
    ChannelLayout layout, const real* left, const real* right, real* out
) noexcept nogil:
    cdef real dots[LANES]
    cdef int lane, lane_start
    for lane_start from 0 <= lane_start < get_period(layout) by LANES:
        store(dots, dot_channels(layout, left + lane_start, right + lane_start))
        for lane in range(min(layout.stride, <int>LANES)):
            out[lane_start + lane] = dots[lane]


def compute_channel_dots(
    const real[:, ::1] rows, const int32_t[:, ::1] pairs, real[:, ::1] out, int n_threads
):
    """Write each pair's dot product in each channel to `out`, (n_pairs, stride).

    `rows` has the layout of channels.pxd.
    """
    cdef ChannelLayout layout = ChannelLayout(out.shape[1], rows.shape[1])
    cdef int64_t pair, ahead, n_pairs = pairs.shape[0]
    for pair in prange(n_pairs, nogil=True, num_threads=n_threads, schedule="static"):
        ahead = min(pair + PREFETCH_PAIRS, n_pairs - 1)
        prefetch(&rows[pairs[ahead, 0], 0], layout.width)
        prefetch(&rows[pairs[ahead, 1], 0], layout.width)
        write_channel_dots(
            layout, &rows[pairs[pair, 0], 0], &rows[pairs[pair, 1], 0], &out[pair, 0]
        )


cdef inline void add_scaled_channels(
    ChannelLayout layout, const real* factors, const real* row, real* out
) noexcept nogil:
    cdef vec factor
    cdef int lane_start, offset
    for lane_start from 0 <= lane_start < get_period(layout) by LANES:
        factor = load_repeated(factors + lane_start, layout.stride)
        for offset from lane_start <= offset < layout.width by get_period(layout):
            store(out + offset, load(out + offset) + factor * load(row + offset))


def backward_channel_dots(
    const real[:, ::1] rows,
    const int32_t[:, ::1] pairs,
    const real[:, ::1] grad_dots,
    real[:, ::1] grad_rows,
    int n_threads,
):
    """Add the gradient of `compute_channel_dots` to `grad_rows`. `grad_dots` is padded.

    Each thread adds to its own range of rows, in the pairs' order.
    """
    cdef ChannelLayout layout = ChannelLayout(grad_dots.shape[1], rows.shape[1])
    cdef int64_t thread, low, high, pair, ahead, side, n_pairs = pairs.shape[0]
    for thread in prange(n_threads, nogil=True, num_threads=n_threads, schedule="static"):
        low = rows.shape[0] * thread // n_threads
        high = rows.shape[0] * (thread + 1) // n_threads
        for pair in range(n_pairs):
            ahead = min(pair + PREFETCH_PAIRS, n_pairs - 1)
            for side in range(2):
                if low <= pairs[ahead, side] < high:
                    prefetch(&rows[pairs[ahead, 1 - side], 0], layout.width)
                    prefetch(&grad_rows[pairs[ahead, side], 0], layout.width)
                if low <= pairs[pair, side] < high:
                    add_scaled_channels(
                        layout, &grad_dots[pair, 0], &rows[pairs[pair, 1 - side], 0],
                        &grad_rows[pairs[pair, side], 0],
                    )


def sum_over_triangles(
    const int64_t[::1] indptr,
    const int32_t[::1] indices,
    const int32_t[::1] edge_indices,
    const real[::1] similarities,
    const real[:, ::1] values,
    const int32_t[:, ::1] pairs,
    int64_t max_samples,
    real[:, ::1] out,
    int n_threads,
):
    """Add the values of the edges that form a triangle with each pair to `out`.

    `similarities` and `values` have a row per undirected edge, and `edge_indices` maps a
    stored entry to that row. For each common neighbor w of (u, v), the values of u-w are
    weighted by the similarity of v-w, and vice versa. At most `max_samples` evenly spaced
    neighbors of the first node are searched for in the sorted row of the second, and the
    sum is scaled up accordingly.
    """
    cdef int64_t pair, sample, n_samples, start, degree, entry, low, high, length, half
    cdef int32_t neighbor, first, second
    cdef int column
    cdef real scale
    for pair in prange(
        pairs.shape[0], nogil=True, num_threads=n_threads, schedule="dynamic", chunksize=256
    ):
        start = indptr[pairs[pair, 0]]
        degree = indptr[pairs[pair, 0] + 1] - start
        low, high = indptr[pairs[pair, 1]], indptr[pairs[pair, 1] + 1]
        n_samples = min(degree, max_samples) if low < high else 0
        scale = <real>degree / max(n_samples, 1)
        for sample in range(n_samples):
            entry = start + sample
            if n_samples < degree:
                entry = start + sample * degree // n_samples
            neighbor = indices[entry]
            length = high - low
            while length > 1:  # find the last entry that is at most `neighbor`
                half = length >> 1
                low = low + half * (indices[low + half] <= neighbor)
                length = length - half
            if indices[low] == neighbor:
                first, second = edge_indices[entry], edge_indices[low]
                for column in range(values.shape[1]):
                    out[pair, column] += scale * (
                        similarities[second] * values[first, column]
                        + similarities[first] * values[second, column]
                    )
