"""The forward and backward passes of neighborhood routing on a CSR graph.

A node's iterations read only z, so a small block of nodes runs all iterations while its
neighbors are in cache. The backward pass recomputes the activations instead of storing
them. It sends a message along each edge, and each thread adds those for its own range of
nodes in edge order, so the sums do not depend on the number of threads. With a single
iteration, that thread also computes them: their factors are far smaller, and so cost less
to move between the cores' caches.
"""
from cython.parallel cimport prange, threadid
from libc.stdint cimport int32_t, int64_t
from libc.string cimport memcpy, memset

from .arrays cimport get_index_pointer, get_matrix_pointer, get_real_pointer
from .channels cimport ChannelLayout, get_period
from .routing_iterations cimport (
    RoutingConfig, backward_iterations, forward_iterations, get_saved,
)
from .routing_messages cimport (
    QUEUE_LENGTH, MessageSource, add_messages, copy_message_factors, write_messages,
)
from .routing_passes cimport PREFETCH_DISTANCE, Block
from .simd cimport LANES, load, prefetch, real, splat, store

import numpy as np

from disen._core.memory import aligned_zeros


cdef enum:
    BLOCK_VALUES = 6144  # neighbor values per block: about half of the L1 cache
    CHUNK_BLOCKS = 64  # blocks whose messages are added in one pass


ctypedef struct BlockBuffers:
    # The block's rows of each array. `gradient` is NULL in the forward pass, and
    # `messages` unless there are several iterations too.
    const real* self_features
    real* out
    const real* gradient
    real* grad_self
    real* messages


cdef inline void process_block(
    ChannelLayout layout,
    const RoutingConfig* config,
    const Block* block,
    BlockBuffers buffers,
    real* scratch,
) noexcept nogil:
    forward_iterations(layout, config, block, buffers.self_features, scratch, buffers.out)
    if buffers.gradient != NULL:
        backward_iterations(
            layout, config, block, buffers.gradient, scratch, buffers.grad_self
        )
    if buffers.messages != NULL:
        write_messages(
            layout,
            MessageSource(config, block, buffers.self_features, scratch),
            buffers.messages,
        )


cdef void dispatch_block(
    ChannelLayout layout,
    RoutingConfig config,
    Block block,
    BlockBuffers buffers,
    real* scratch,
) noexcept nogil:
    """Pass common layouts as constants, so that the compiler unrolls the loops."""
    if layout.stride == 4 and layout.width == 32:
        process_block(ChannelLayout(4, 32), &config, &block, buffers, scratch)
    elif layout.stride == 4 and layout.width == 48:
        process_block(ChannelLayout(4, 48), &config, &block, buffers, scratch)
    elif layout.stride == 4 and layout.width == 64:
        process_block(ChannelLayout(4, 64), &config, &block, buffers, scratch)
    elif layout.stride == 4:
        process_block(ChannelLayout(4, layout.width), &config, &block, buffers, scratch)
    elif layout.stride == 8:
        process_block(ChannelLayout(8, layout.width), &config, &block, buffers, scratch)
    else:
        process_block(layout, &config, &block, buffers, scratch)


cdef void dispatch_messages(
    ChannelLayout layout,
    RoutingConfig config,
    Block chunk,
    const real* self_features,
    real* factors,
    real* messages,
    int64_t low,
    int64_t high,
    real* grad_z,
) noexcept nogil:
    cdef MessageSource source = MessageSource(&config, &chunk, self_features, factors)
    if layout.stride == 4 and layout.width == 32:
        add_messages(ChannelLayout(4, 32), source, messages, low, high, grad_z)
    elif layout.stride == 4:
        add_messages(ChannelLayout(4, layout.width), source, messages, low, high, grad_z)
    else:
        add_messages(layout, source, messages, low, high, grad_z)


cdef RoutingConfig size_buffers(RoutingConfig config, ChannelLayout layout, indptr, bounds):
    """Return `config` for the largest range of nodes between consecutive `bounds`."""
    config.row_buffer_size = np.diff(bounds).max() * layout.width
    config.edge_buffer_size = (np.diff(indptr[bounds]).max() * layout.stride // 16 + 3) * 16
    return config


ctypedef struct ResidualArgs:
    # The layer's residual connections. Each pointer may be NULL.
    real restart_probability
    real layer_weight
    const real* initial
    real* layer_mean
    bint accumulate
    real* grad_from_next_layer
    real* grad_initial


cdef inline void axpby(
    int64_t count, real a_weight, const real* a, real b_weight, const real* b, real* out
) noexcept nogil:
    cdef int64_t offset
    for offset from 0 <= offset < count by LANES:
        store(
            out + offset,
            splat(a_weight) * load(a + offset) + splat(b_weight) * load(b + offset),
        )


cdef class Router:
    """Neighborhood routing on one graph, with its scratch buffers.

    Row u of the graph lists the rows of z that node u aggregates into z[u]. Channel
    norms must be at most 1. Time is O(n_iterations * (n_edges + n_nodes) * width).

    `prior_odds`, (n_edges + 16, stride), multiplies the routing weights before
    normalization. It must be positive in the first `n_channels` columns, including the 16
    extra rows, and 0 in the padding columns.

    Without `normalize_output`, the last iteration returns the plain weighted sum of the
    routed neighbors: it neither adds z[u] nor normalizes the channels.
    """

    cdef const int64_t[::1] indptr, blocks
    cdef const int32_t[::1] indices
    cdef const real[::1] weights, channel_mask
    cdef const real[:, ::1] prior_odds
    cdef real[:, ::1] scratch, messages, factors
    cdef ChannelLayout layout
    cdef RoutingConfig config, chunk_config
    cdef int n_threads
    cdef object dtype

    def __init__(
        self,
        indptr,
        indices,
        weights,
        int n_channels,
        int stride,
        int width,
        int n_iterations,
        real inverse_temperature,
        int n_threads,
        prior_odds=None,
        bint normalize_output=True,
    ):
        self.indptr, self.indices, self.weights = indptr, indices, weights
        self.prior_odds = prior_odds
        self.layout = ChannelLayout(stride, width)
        self.n_threads, self.dtype = n_threads, weights.dtype
        lanes = np.arange(get_period(self.layout))
        self.channel_mask = (lanes % stride < n_channels).astype(weights.dtype)

        cost = (indptr + 2 * np.arange(len(indptr))) // max(BLOCK_VALUES // width, 32)
        blocks = np.union1d(np.flatnonzero(np.diff(cost, prepend=-1)), [len(indptr) - 1])
        self.blocks = blocks
        chunks = np.append(blocks[::CHUNK_BLOCKS], blocks[len(blocks) - 1])
        cdef RoutingConfig config = RoutingConfig(
            n_iterations,
            inverse_temperature,
            -1 if normalize_output else n_iterations - 1,
            &self.channel_mask[0],
            0,
            0,
        )
        self.config = size_buffers(config, self.layout, indptr, blocks)
        self.chunk_config = size_buffers(config, self.layout, indptr, chunks)
        self.scratch = self.allocate_activations(self.config, n_threads, 1)
        self.messages = self.factors = None

    cdef allocate_activations(self, RoutingConfig config, int n_copies, int n_slots):
        size = n_slots * (2 * config.edge_buffer_size + 3 * config.row_buffer_size)
        return aligned_zeros((n_copies, size), self.dtype)

    cdef allocate_backward_buffers(self):
        n_slots = self.config.n_iterations + 1
        self.scratch = self.allocate_activations(self.config, self.n_threads, n_slots)
        n_messages = self.chunk_config.edge_buffer_size // self.layout.stride + 1
        if self.config.n_iterations == 1:
            self.factors = self.allocate_activations(self.chunk_config, 1, 1)
            n_messages = self.n_threads * QUEUE_LENGTH
        self.messages = aligned_zeros((n_messages, self.layout.width), self.dtype)

    cdef inline Block merge_blocks(
        self, int64_t start, int64_t stop, const real* z
    ) noexcept nogil:
        """Return the blocks [start, stop) as one."""
        cdef int64_t first_node = self.blocks[start], stop_node = self.blocks[stop]
        cdef int64_t edge = self.indptr[first_node]
        cdef const real* prior_odds = NULL
        if self.prior_odds is not None:
            prior_odds = &self.prior_odds[edge, 0]
        return Block(
            stop_node - first_node,
            self.indptr[stop_node] - edge,
            PREFETCH_DISTANCE
            if self.indptr[stop_node] + PREFETCH_DISTANCE <= self.indices.shape[0]
            else 0,
            &self.indptr[first_node],
            get_index_pointer(self.indices) + edge,
            get_real_pointer(self.weights) + edge,
            prior_odds,
            z,
        )

    cdef void forward_block(
        self,
        int64_t block_index,
        const real* z,
        real* out,
        real* routing_weights,
        real* inverse_norms,
        ResidualArgs residual,
        real* scratch,
    ) noexcept nogil:
        cdef Block block = self.merge_blocks(block_index, block_index + 1, z)
        cdef int node
        cdef int64_t offset = self.blocks[block_index] * self.layout.width
        cdef int64_t count = <int64_t>block.n_nodes * self.layout.width
        cdef BlockBuffers buffers = BlockBuffers(z + offset, out + offset, NULL, NULL, NULL)
        # These rows arrive while the block is routed.
        prefetch(buffers.out, count)
        if residual.restart_probability != 0:
            prefetch(residual.initial + offset, count)
        if residual.layer_mean != NULL:
            prefetch(residual.layer_mean + offset, count)
        dispatch_block(self.layout, self.config, block, buffers, scratch)
        if residual.restart_probability != 0:
            axpby(
                count,
                1 - residual.restart_probability,
                buffers.out,
                residual.restart_probability,
                residual.initial + offset,
                buffers.out,
            )
        if residual.layer_mean != NULL:
            axpby(
                count, residual.accumulate,
                residual.layer_mean + offset if residual.accumulate else buffers.out,
                residual.layer_weight, buffers.out, residual.layer_mean + offset,
            )
        if routing_weights != NULL:
            memcpy(
                routing_weights + block.indptr[0] * self.layout.stride,
                get_saved(&self.config, scratch, 0).routing_weights,
                block.n_edges * self.layout.stride * sizeof(real),
            )
        if inverse_norms != NULL:
            for node in range(block.n_nodes):
                memcpy(
                    inverse_norms + (self.blocks[block_index] + node) * 4,
                    get_saved(&self.config, scratch, 0).inverse_norms
                    + node * get_period(self.layout),
                    4 * sizeof(real),
                )

    cdef void backward_block(
        self,
        int64_t block_index,
        const Block* chunk,
        const real* z,
        const real* gradient,
        real* grad_z,
        ResidualArgs residual,
        real* scratch,
    ) noexcept nogil:
        cdef Block block = self.merge_blocks(block_index, block_index + 1, z)
        cdef int64_t offset = self.blocks[block_index] * self.layout.width
        cdef int64_t count = <int64_t>block.n_nodes * self.layout.width
        cdef real* messages = NULL
        if self.factors is None:
            messages = &self.messages[block.indptr[0] - chunk.indptr[0], 0]
        cdef real* grad_out = get_saved(
            &self.config, scratch, self.config.n_iterations
        ).grad_sum
        cdef real routed_weight = 1 - residual.restart_probability
        if residual.grad_from_next_layer == NULL:
            axpby(
                count,
                routed_weight * residual.layer_weight,
                gradient + offset,
                0,
                gradient + offset,
                grad_out,
            )
        else:
            axpby(
                count,
                routed_weight * residual.layer_weight,
                gradient + offset,
                routed_weight,
                residual.grad_from_next_layer + offset,
                grad_out,
            )
            memset(residual.grad_from_next_layer + offset, 0, count * sizeof(real))
        if residual.restart_probability != 0:
            axpby(
                count, 1, residual.grad_initial + offset,
                residual.restart_probability / routed_weight, grad_out,
                residual.grad_initial + offset,
            )
        cdef BlockBuffers buffers = BlockBuffers(
            z + offset, NULL, grad_out, grad_z + offset, messages
        )
        dispatch_block(self.layout, self.config, block, buffers, scratch)
        if self.factors is not None:
            copy_message_factors(
                self.layout, &block, get_saved(&self.config, scratch, 0), chunk,
                get_saved(&self.chunk_config, &self.factors[0, 0], 0),
            )

    cdef void backward_chunk(
        self,
        int64_t start,
        int64_t stop,
        int64_t n_rows,
        const real* z,
        const real* gradient,
        real* grad_z,
        ResidualArgs residual,
    ) noexcept nogil:
        cdef Block chunk = self.merge_blocks(start, stop, z)
        cdef real* factors = NULL if self.factors is None else &self.factors[0, 0]
        cdef int64_t block_index, thread
        for block_index in prange(
            start, stop, num_threads=self.n_threads, schedule="dynamic"
        ):
            self.backward_block(
                block_index, &chunk, z, gradient, grad_z, residual,
                &self.scratch[threadid(), 0],
            )
        for thread in prange(self.n_threads, num_threads=self.n_threads, schedule="static"):
            dispatch_messages(
                self.layout,
                self.chunk_config,
                chunk,
                z + self.blocks[start] * self.layout.width,
                factors,
                &self.messages[0 if factors == NULL else thread * QUEUE_LENGTH, 0],
                n_rows * thread // self.n_threads,
                n_rows * (thread + 1) // self.n_threads,
                grad_z,
            )

    def forward(
        self,
        const real[:, ::1] z,
        real[:, ::1] out,
        real[:, ::1] routing_weights=None,
        const real[:, ::1] initial=None,
        real restart_probability=0,
        real[:, ::1] layer_mean=None,
        bint accumulate=False,
        real layer_weight=1,
        real[:, ::1] inverse_norms=None,
    ):
        """Set out = (1 - r) * routed z + r * initial, where r is `restart_probability`.

        layer_weight * out is added to `layer_mean` if `accumulate`, and otherwise
        overwrites it. `routing_weights`, (n_edges, stride), receives the weights of the
        last iteration, and `inverse_norms`, (n_nodes, 4), the factors by which it
        normalized the first four channels.
        """
        cdef real* norms_data = NULL if inverse_norms is None else &inverse_norms[0, 0]
        cdef real* weights_data = (
            NULL if routing_weights is None else get_matrix_pointer(routing_weights)
        )
        cdef ResidualArgs residual = ResidualArgs(
            restart_probability, layer_weight, NULL, NULL, accumulate, NULL, NULL
        )
        cdef int64_t block_index
        if initial is not None:
            residual.initial = &initial[0, 0]
        if layer_mean is not None:
            residual.layer_mean = &layer_mean[0, 0]
        for block_index in prange(
            self.blocks.shape[0] - 1,
            nogil=True,
            num_threads=self.n_threads,
            schedule="dynamic",
            chunksize=4,
        ):
            self.forward_block(
                block_index, &z[0, 0], &out[0, 0], weights_data, norms_data, residual,
                &self.scratch[threadid(), 0],
            )

    def backward(
        self,
        const real[:, ::1] z,
        const real[:, ::1] gradient,
        real[:, ::1] grad_z,
        real layer_weight=1,
        real[:, ::1] grad_from_next_layer=None,
        real restart_probability=0,
        real[:, ::1] grad_initial=None,
    ):
        """Add the gradients of `forward`'s inputs to `grad_z` and `grad_initial`.

        The gradient of its output is layer_weight * gradient + grad_from_next_layer.
        `grad_from_next_layer` is set to zero.
        """
        if self.messages is None:
            self.allocate_backward_buffers()
        cdef ResidualArgs residual = ResidualArgs(
            restart_probability, layer_weight, NULL, NULL, False, NULL, NULL
        )
        cdef int64_t chunk, n_blocks = self.blocks.shape[0] - 1
        if grad_from_next_layer is not None:
            residual.grad_from_next_layer = &grad_from_next_layer[0, 0]
        if grad_initial is not None:
            residual.grad_initial = &grad_initial[0, 0]
        with nogil:
            for chunk from 0 <= chunk < n_blocks by CHUNK_BLOCKS:
                self.backward_chunk(
                    chunk,
                    min(chunk + CHUNK_BLOCKS, n_blocks),
                    z.shape[0],
                    &z[0, 0],
                    &gradient[0, 0],
                    &grad_z[0, 0],
                    residual,
                )
