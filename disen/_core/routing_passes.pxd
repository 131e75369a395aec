# The passes of one routing iteration over one block of nodes. Each pass finishes the
# block before the next starts, so that many short dependency chains overlap.
from libc.stdint cimport int32_t, int64_t

from .channels cimport ChannelLayout, dot_channels, get_period
from .simd cimport (
    LANES, load, load_repeated, prefetch, real, reduce_lanes, splat, store, store_first,
    vec, vexp, vreciprocal,
)


cdef enum:
    TILE = 8  # independent accumulators, which hide the latency of an addition
    PREFETCH_DISTANCE = 24  # edges between a prefetch and its use


ctypedef struct Block:
    int n_nodes
    int64_t n_edges
    int prefetch_distance  # PREFETCH_DISTANCE, or 0 if that would read past the last edge
    # Starts at the block's first node; edge indices are relative to indptr[0].
    const int64_t* indptr
    const int32_t* neighbors
    const real* weights
    const real* prior_odds  # (n_edges, stride) prior on the routing weights, or NULL
    const real* z  # (all nodes, width) channel features


cdef inline void compute_edge_scores(
    ChannelLayout layout,
    const Block* block,
    const real* rows,
    real* dots,
    bint use_prefetch,
) noexcept nogil:
    """Set dots[edge, m] = dot(rows[node, m], z[neighbor, m]) for each channel m."""
    cdef const real* z = block.z
    cdef const int32_t* neighbors = block.neighbors
    cdef vec row_copy[TILE]
    cdef const real* row
    cdef const real* neighbor_row
    cdef int64_t edge, stop = 0
    cdef int node, k, lane_start, prefetch_distance = block.prefetch_distance
    for node in range(block.n_nodes):
        row = rows + <int64_t>node * layout.width
        # No store can alias a local copy, so the compiler keeps it in registers.
        if layout.width <= TILE * LANES:
            for k in range(layout.width // LANES):
                row_copy[k] = load(row + k * LANES)
            row = <const real*>row_copy
        edge, stop = stop, block.indptr[node + 1] - block.indptr[0]
        while edge < stop:
            neighbor_row = z + <int64_t>neighbors[edge] * layout.width
            if use_prefetch:
                prefetch(
                    z + <int64_t>neighbors[edge + prefetch_distance] * layout.width,
                    layout.width,
                )
            for lane_start from 0 <= lane_start < get_period(layout) by LANES:
                # Lanes beyond `stride` are written to the next edge's slot, which the
                # next iteration overwrites.
                store_first(
                    dots + edge * layout.stride + lane_start,
                    dot_channels(layout, row + lane_start, neighbor_row + lane_start),
                    layout.stride,
                )
            edge += 1


cdef inline void apply_channel_softmax(
    ChannelLayout layout,
    const Block* block,
    real inverse_temperature,
    const real* channel_mask,
    real* scores,
) noexcept nogil:
    """Replace `scores` by routing weights: a softmax over each edge's channels.

    Channel norms are at most 1, so exp cannot overflow. In a single loop, the dependency
    chains would be too long for the CPU to overlap them.
    """
    cdef int64_t start, count = block.n_edges * layout.stride
    cdef const real* odds = channel_mask if block.prior_odds == NULL else block.prior_odds
    cdef int odds_stride = 0 if block.prior_odds == NULL else get_period(layout)
    cdef real* values
    cdef vec total
    cdef int lane_start
    for start from 0 <= start < count by get_period(layout):
        for lane_start from 0 <= lane_start < get_period(layout) by LANES:
            values = scores + start + lane_start
            store(
                values,
                vexp(load(values) * splat(inverse_temperature)) * load(odds + lane_start),
            )
        odds += odds_stride
    for start from 0 <= start < count by get_period(layout):
        values, total = scores + start, splat(-0.0)
        for lane_start from 0 <= lane_start < get_period(layout) by LANES:
            total = total + load(values + lane_start)
        total = vreciprocal(reduce_lanes(total, 1, layout.stride))
        for lane_start from 0 <= lane_start < get_period(layout) by LANES:
            store(values + lane_start, load(values + lane_start) * total)


cdef inline void backward_channel_softmax(
    ChannelLayout layout,
    int64_t n_edges,
    real inverse_temperature,
    const real* routing_weights,
    real* gradient,
) noexcept nogil:
    """Backpropagate `gradient` through `apply_channel_softmax`, in place."""
    cdef real* end = gradient + n_edges * layout.stride
    cdef vec mean
    cdef int lane_start
    while gradient < end:
        mean = splat(-0.0)
        for lane_start from 0 <= lane_start < get_period(layout) by LANES:
            mean = mean + load(routing_weights + lane_start) * load(gradient + lane_start)
        mean = reduce_lanes(mean, 1, layout.stride)
        for lane_start from 0 <= lane_start < get_period(layout) by LANES:
            store(
                gradient + lane_start,
                splat(inverse_temperature)
                * load(routing_weights + lane_start)
                * (load(gradient + lane_start) - mean),
            )
        gradient += get_period(layout)
        routing_weights += get_period(layout)


cdef inline void aggregate_tile(
    ChannelLayout layout,
    int n_vectors,
    const Block* block,
    int64_t edge,
    int64_t stop,
    int offset,
    const real* coefficients,
    const real* initial,
    real* out,
) noexcept nogil:
    """Aggregate `n_vectors` vectors of one node's row over the edges [edge, stop)."""
    cdef vec sums[TILE]
    cdef vec coefficient
    cdef const real* neighbor_row
    cdef int k
    for k in range(n_vectors):
        sums[k] = (
            splat(0) if initial == NULL else load(initial + offset + k * get_period(layout))
        )
    coefficients += offset & (get_period(layout) - 1)
    while edge < stop:
        neighbor_row = block.z + <int64_t>block.neighbors[edge] * layout.width + offset
        coefficient = load_repeated(coefficients + edge * layout.stride, layout.stride)
        coefficient = coefficient * splat(block.weights[edge])
        for k in range(n_vectors):
            sums[k] = sums[k] + coefficient * load(neighbor_row + k * get_period(layout))
        edge += 1
    for k in range(n_vectors):
        store(out + offset + k * get_period(layout), sums[k])


cdef inline void aggregate_neighbors(
    ChannelLayout layout,
    const Block* block,
    const real* coefficients,
    const real* initial,
    real* out,
) noexcept nogil:
    """Set out[node] = initial[node] + sum(edge weight * coefficient * z[neighbor]).

    `coefficients` is (n_edges, stride). A NULL `initial` means zero.
    """
    cdef int64_t start, stop = 0
    cdef int node, lane_start, offset
    for node in range(block.n_nodes):
        start, stop = stop, block.indptr[node + 1] - block.indptr[0]
        for lane_start from 0 <= lane_start < get_period(layout) by LANES:
            offset = lane_start
            while offset + (TILE - 1) * get_period(layout) < layout.width:
                aggregate_tile(
                    layout, TILE, block, start, stop, offset, coefficients, initial, out
                )
                offset += TILE * get_period(layout)
            if offset + 3 * get_period(layout) < layout.width:
                aggregate_tile(
                    layout, 4, block, start, stop, offset, coefficients, initial, out
                )
                offset += 4 * get_period(layout)
            if offset + get_period(layout) < layout.width:
                aggregate_tile(
                    layout, 2, block, start, stop, offset, coefficients, initial, out
                )
                offset += 2 * get_period(layout)
            if offset < layout.width:
                aggregate_tile(
                    layout, 1, block, start, stop, offset, coefficients, initial, out
                )
        out += layout.width
        if initial != NULL:
            initial += layout.width
