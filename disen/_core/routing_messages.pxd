# The backward pass's messages: each edge's term in the gradient of its neighbor's row.
from libc.stdint cimport int64_t
from libc.string cimport memcpy

from .channels cimport ChannelLayout, get_period
from .routing_iterations cimport RoutingConfig, SavedActivations, add_rows, get_saved
from .routing_passes cimport TILE, Block
from .simd cimport LANES, load, load_repeated, prefetch, real, splat, store, vec


cdef enum:
    QUEUE_LENGTH = 16  # messages that wait while their rows are prefetched; a power of 2


ctypedef struct MessageSource:
    # The activations of a range of nodes, after `backward_iterations`.
    const RoutingConfig* config
    const Block* block
    const real* self_features
    real* activations


cdef inline void write_message_tile(
    ChannelLayout layout,
    int n_vectors,
    int n_iterations,
    MessageSource source,
    int64_t node,
    int64_t edge,
    int offset,
    real* out,
) noexcept nogil:
    cdef int64_t row_offset = node * layout.width + offset
    cdef int64_t edge_offset = edge * layout.stride + (offset & (get_period(layout) - 1))
    cdef const real* previous = source.self_features
    cdef vec sums[TILE]
    cdef vec routing_weight, grad_score, weight = splat(source.block.weights[edge])
    cdef SavedActivations saved
    cdef int iteration, k
    for k in range(n_vectors):
        sums[k] = splat(0)
    for iteration in range(n_iterations):
        saved = get_saved(source.config, source.activations, iteration)
        routing_weight = load_repeated(saved.routing_weights + edge_offset, layout.stride)
        grad_score = load_repeated(saved.grad_scores + edge_offset, layout.stride)
        for k in range(n_vectors):
            sums[k] = sums[k] + routing_weight * load(
                saved.grad_sum + row_offset + k * get_period(layout)
            )
            sums[k] = sums[k] + grad_score * load(
                previous + row_offset + k * get_period(layout)
            )
        previous = saved.output
    for k in range(n_vectors):
        store(out + offset + k * get_period(layout), sums[k] * weight)


cdef inline void write_message(
    ChannelLayout layout,
    int n_iterations,
    MessageSource source,
    int64_t node,
    int64_t edge,
    real* out,
) noexcept nogil:
    """Set `out` to the message of one edge of `node`, summed over all iterations."""
    cdef int lane_start, offset
    for lane_start from 0 <= lane_start < get_period(layout) by LANES:
        offset = lane_start
        while offset + (TILE - 1) * get_period(layout) < layout.width:
            write_message_tile(layout, TILE, n_iterations, source, node, edge, offset, out)
            offset += TILE * get_period(layout)
        if offset + 3 * get_period(layout) < layout.width:
            write_message_tile(layout, 4, n_iterations, source, node, edge, offset, out)
            offset += 4 * get_period(layout)
        if offset + get_period(layout) < layout.width:
            write_message_tile(layout, 2, n_iterations, source, node, edge, offset, out)
            offset += 2 * get_period(layout)
        if offset < layout.width:
            write_message_tile(layout, 1, n_iterations, source, node, edge, offset, out)


cdef inline void write_messages(
    ChannelLayout layout, MessageSource source, real* messages
) noexcept nogil:
    """Write one row of `messages` for each edge."""
    cdef const int64_t* indptr = source.block.indptr
    cdef int64_t node, edge
    for node in range(source.block.n_nodes):
        for edge in range(indptr[node] - indptr[0], indptr[node + 1] - indptr[0]):
            write_message(
                layout, source.config.n_iterations, source, node, edge,
                messages + edge * layout.width,
            )


cdef inline void copy_message_factors(
    ChannelLayout layout,
    const Block* block,
    SavedActivations saved,
    const Block* chunk,
    SavedActivations target,
) noexcept nogil:
    """Copy what one iteration's messages need to the block's range within `chunk`."""
    cdef int64_t offset = (block.indptr[0] - chunk.indptr[0]) * layout.stride
    cdef int64_t size = block.n_edges * layout.stride * sizeof(real)
    memcpy(target.routing_weights + offset, saved.routing_weights, size)
    memcpy(target.grad_scores + offset, saved.grad_scores, size)
    memcpy(
        target.grad_sum + (block.indptr - chunk.indptr) * layout.width,
        saved.grad_sum,
        <int64_t>block.n_nodes * layout.width * sizeof(real),
    )


cdef inline void add_messages(
    ChannelLayout layout,
    MessageSource source,
    real* messages,
    int64_t low,
    int64_t high,
    real* grad_z,
) noexcept nogil:
    """Add the messages for the nodes [low, high) to `grad_z`, in edge order.

    Without `source.activations`, `messages` has one for each edge. Otherwise it has space
    for QUEUE_LENGTH of them, which are computed here from a single iteration.
    """
    cdef const int64_t* indptr = source.block.indptr
    cdef const real* queued[QUEUE_LENGTH]
    cdef real* targets[QUEUE_LENGTH]
    cdef int64_t node, edge, receiver, slot, count = 0, width = layout.width
    for node in range(source.block.n_nodes):
        for edge in range(indptr[node] - indptr[0], indptr[node + 1] - indptr[0]):
            receiver = source.block.neighbors[edge]
            if not low <= receiver < high:
                continue
            slot = count & (QUEUE_LENGTH - 1)
            if count >= QUEUE_LENGTH:
                add_rows(width, queued[slot], targets[slot])
            count += 1
            targets[slot] = grad_z + receiver * width
            prefetch(targets[slot], width)
            if source.activations == NULL:
                queued[slot] = messages + edge * width
                prefetch(queued[slot], width)
            else:
                queued[slot] = messages + slot * width
                write_message(layout, 1, source, node, edge, messages + slot * width)
    for edge in range(max(count - QUEUE_LENGTH, 0), count):
        slot = edge & (QUEUE_LENGTH - 1)
        add_rows(width, queued[slot], targets[slot])
