# All routing iterations of one block of nodes, forward and backward.
from libc.stdint cimport int64_t
from libc.string cimport memcpy

from .channels cimport ChannelLayout, backward_normalization, get_period, normalize_channels
from .routing_passes cimport (
    Block, aggregate_neighbors, apply_channel_softmax, backward_channel_softmax,
    compute_edge_scores,
)
from .simd cimport LANES, load, real, store


ctypedef struct RoutingConfig:
    int n_iterations
    real inverse_temperature
    int linear_iteration  # has no self term and no normalization; -1 for none
    const real* channel_mask  # 1 for lanes that hold a channel, 0 for padding
    int64_t row_buffer_size  # capacity of one per-node array of a block, in values
    int64_t edge_buffer_size  # capacity of one per-edge array of a block, in values


ctypedef struct SavedActivations:
    # One iteration's activations, and their gradients from the backward pass.
    real* routing_weights
    real* grad_scores
    real* output
    real* inverse_norms
    real* grad_sum


cdef inline SavedActivations get_saved(
    const RoutingConfig* config, real* scratch, int iteration
) noexcept nogil:
    """Return pointers to the arrays of `iteration` within a thread's `scratch`."""
    cdef real* edges = scratch + iteration * (
        2 * config.edge_buffer_size + 3 * config.row_buffer_size
    )
    cdef real* rows = edges + 2 * config.edge_buffer_size
    return SavedActivations(
        edges,
        edges + config.edge_buffer_size,
        rows,
        rows + config.row_buffer_size,
        rows + 2 * config.row_buffer_size,
    )


cdef inline void forward_iterations(
    ChannelLayout layout,
    const RoutingConfig* config,
    const Block* block,
    const real* self_features,
    real* scratch,
    real* out,
) noexcept nogil:
    """Route one block into `out`; if `out` is NULL, save each iteration's activations."""
    cdef const real* current = self_features
    cdef SavedActivations saved
    cdef int iteration, node, lane_start
    cdef int64_t offset
    for iteration in range(config.n_iterations):
        saved = get_saved(config, scratch, iteration if out == NULL else 0)
        compute_edge_scores(layout, block, current, saved.routing_weights, iteration == 0)
        apply_channel_softmax(
            layout,
            block,
            config.inverse_temperature,
            config.channel_mask,
            saved.routing_weights,
        )
        if iteration == config.linear_iteration:
            if out != NULL:
                aggregate_neighbors(layout, block, saved.routing_weights, NULL, out)
            return
        aggregate_neighbors(
            layout, block, saved.routing_weights, self_features, saved.output
        )
        current = saved.output
        if out != NULL and iteration == config.n_iterations - 1:
            saved.output = out
        for node in range(block.n_nodes):
            for lane_start from 0 <= lane_start < get_period(layout) by LANES:
                offset = <int64_t>node * layout.width + lane_start
                store(
                    saved.inverse_norms + node * get_period(layout) + lane_start,
                    normalize_channels(layout, current + offset, 0, saved.output + offset),
                )


cdef inline void add_rows(int64_t count, const real* rows, real* out) noexcept nogil:
    cdef int64_t offset
    for offset from 0 <= offset < count by LANES:
        store(out + offset, load(out + offset) + load(rows + offset))


cdef inline void backward_iterations(
    ChannelLayout layout,
    const RoutingConfig* config,
    const Block* block,
    const real* gradient,
    real* scratch,
    real* grad_self,
) noexcept nogil:
    """Compute each iteration's gradients; add those of `self_features` to `grad_self`."""
    cdef real* grad_previous = get_saved(config, scratch, config.n_iterations).output
    cdef int64_t offset, count = <int64_t>block.n_nodes * layout.width
    cdef SavedActivations saved
    cdef int iteration, node, lane_start
    for iteration in range(config.n_iterations - 1, -1, -1):
        saved = get_saved(config, scratch, iteration)
        if iteration == config.linear_iteration:
            memcpy(saved.grad_sum, gradient, count * sizeof(real))
        else:
            for node in range(block.n_nodes):
                for lane_start from 0 <= lane_start < get_period(layout) by LANES:
                    offset = <int64_t>node * layout.width + lane_start
                    backward_normalization(
                        layout,
                        saved.output + offset,
                        load(saved.inverse_norms + node * get_period(layout) + lane_start),
                        gradient + offset,
                        saved.grad_sum + offset,
                    )
            add_rows(count, saved.grad_sum, grad_self)
        compute_edge_scores(layout, block, saved.grad_sum, saved.grad_scores, False)
        backward_channel_softmax(
            layout, block.n_edges, config.inverse_temperature, saved.routing_weights,
            saved.grad_scores,
        )
        aggregate_neighbors(layout, block, saved.grad_scores, NULL, grad_previous)
        gradient = grad_previous
    add_rows(count, grad_previous, grad_self)
