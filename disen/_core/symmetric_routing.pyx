"""The backward pass of stacked one-iteration routing layers on a symmetric graph.

One iteration gives both directions of an edge the same routing weights. So a node can
gather its whole gradient from its own row of the graph, in one pass over the saved routing
weights, where `routing.Router.backward` recomputes them and scatters messages.
"""
from cython.parallel cimport prange
from libc.stdint cimport int32_t, int64_t

from .arrays cimport get_index_pointer, get_matrix_pointer, get_real_pointer
from .channels cimport ChannelLayout, backward_normalization, dot_channels
from .routing_passes cimport PREFETCH_DISTANCE
from .simd cimport (
    LANES, load, load_repeated, prefetch, real, reduce_lanes, splat, store, vec,
)


cdef enum:
    STRIDE = 4
    MAX_VECTORS = 16  # per row, at the least number of lanes, 4
    BATCH_ROWS = 128


ctypedef struct Layer:
    # The routing layer whose input is z. `grad_sums` is NULL after the last layer.
    const int64_t* indptr
    const int32_t* indices
    const real* weights
    int64_t n_edges
    real inverse_temperature
    const real* routing_weights
    const real* grad_sums


ctypedef struct PreviousLayer:
    # The layer whose output is z. `inverse_norms` is NULL before the first layer.
    const real* inverse_norms
    const real* initial
    const real* grad_mean
    real layer_weight
    real restart_probability
    real* grad_sums


cdef inline void gather_gradient(
    ChannelLayout layout, const Layer* layer, const real* z, int64_t node, vec* total
) noexcept nogil:
    """Set `total` to the gradient of z[node] through all of its edges and its own sum."""
    cdef const real* own_z = z + node * layout.width
    cdef const real* own_gradient = layer.grad_sums + node * layout.width
    cdef const real* other_z
    cdef const real* other_gradient
    cdef vec probabilities, weighted, grad_scores
    cdef int64_t edge, offset
    cdef int k
    for k in range(layout.width // LANES):
        total[k] = load(own_gradient + k * LANES)
    for edge in range(layer.indptr[node], layer.indptr[node + 1]):
        offset = layer.indices[min(edge + PREFETCH_DISTANCE, layer.n_edges - 1)]
        prefetch(z + offset * layout.width, layout.width)
        prefetch(layer.grad_sums + offset * layout.width, layout.width)
        offset = <int64_t>layer.indices[edge] * layout.width
        other_z, other_gradient = z + offset, layer.grad_sums + offset
        probabilities = load_repeated(layer.routing_weights + edge * STRIDE, STRIDE)
        weighted = probabilities * splat(layer.weights[edge])
        grad_scores = (
            dot_channels(layout, own_gradient, other_z)
            + dot_channels(layout, own_z, other_gradient)
        )
        grad_scores = weighted * splat(layer.inverse_temperature) * (
            grad_scores - reduce_lanes(probabilities * grad_scores, 1, STRIDE)
        )
        for k in range(layout.width // LANES):
            total[k] = total[k] + (
                grad_scores * load(other_z + k * LANES)
                + weighted * load(other_gradient + k * LANES)
            )


cdef inline void backward_row(
    ChannelLayout layout,
    const Layer* layer,
    const PreviousLayer* previous,
    const real* z,
    int64_t node,
    real* grad_initial,
) noexcept nogil:
    cdef vec total[MAX_VECTORS]
    cdef vec routed[MAX_VECTORS]
    cdef real restart = previous.restart_probability
    cdef int64_t offset, start = node * layout.width
    cdef int k
    if layer.grad_sums == NULL:
        for k in range(layout.width // LANES):
            total[k] = splat(0)
    else:
        gather_gradient(layout, layer, z, node, total)
    for k in range(layout.width // LANES):
        offset = start + k * LANES
        if previous.inverse_norms == NULL:
            store(grad_initial + offset, load(grad_initial + offset) + total[k])
            continue
        total[k] = total[k] + splat(previous.layer_weight) * load(
            previous.grad_mean + offset
        )
        routed[k] = load(z + offset)
        if restart != 0:
            store(
                grad_initial + offset,
                load(grad_initial + offset) + splat(restart) * total[k],
            )
            routed[k] = splat(1 / (1 - restart)) * (
                routed[k] - splat(restart) * load(previous.initial + offset)
            )
    if previous.inverse_norms != NULL:
        backward_normalization(
            layout,
            <const real*>routed,
            splat(1 - restart)
            * load_repeated(previous.inverse_norms + node * STRIDE, STRIDE),
            <const real*>total,
            previous.grad_sums + start,
        )


cdef void backward_rows(
    int width,
    Layer layer,
    PreviousLayer previous,
    const real* z,
    int64_t start,
    int64_t stop,
    real* grad_initial,
) noexcept nogil:
    """Pass the default width as a constant, so that the compiler unrolls the loops."""
    cdef int64_t node
    for node in range(start, stop):
        if width == 32:
            backward_row(
                ChannelLayout(STRIDE, 32), &layer, &previous, z, node, grad_initial
            )
        else:
            backward_row(
                ChannelLayout(STRIDE, width), &layer, &previous, z, node, grad_initial
            )


def supports_layout(int stride, int width):
    """Return whether `backward` takes this layout: 3 or 4 channels, up to 64 wide."""
    return stride == STRIDE and width <= 4 * MAX_VECTORS


def backward(
    const int64_t[::1] indptr,
    const int32_t[::1] indices,
    const real[::1] weights,
    real inverse_temperature,
    real restart_probability,
    list activations,
    const real[:, :, ::1] routing_weights,
    const real[:, :, ::1] inverse_norms,
    const real[:, ::1] grad_mean,
    real[:, :, ::1] buffers,
    real[:, ::1] grad_initial,
    int n_threads,
):
    """Add to `grad_initial` the gradient of the stack's input, given that of its mean.

    `activations` holds the input and then each layer's output. `routing_weights` and
    `inverse_norms` are what `Router.forward` wrote for each layer, each with at least four
    rows of padding. `buffers` is (2, n_nodes, width).
    """
    cdef const real[:, ::1] initial = activations[0], z
    cdef int depth, n_layers = routing_weights.shape[0], width = grad_mean.shape[1]
    cdef int64_t start, n_nodes = grad_mean.shape[0]
    cdef Layer layer = Layer(
        &indptr[0], get_index_pointer(indices), get_real_pointer(weights), indices.shape[0],
        inverse_temperature, NULL, NULL,
    )
    cdef PreviousLayer previous = PreviousLayer(
        NULL, &initial[0, 0], &grad_mean[0, 0], 1.0 / n_layers, restart_probability, NULL
    )
    cdef const real* rows
    cdef real* out = get_matrix_pointer(grad_initial)
    for depth in range(n_layers, -1, -1):
        z = activations[depth]
        rows, previous.grad_sums = &z[0, 0], &buffers[depth % 2, 0, 0]
        previous.inverse_norms = &inverse_norms[depth - 1, 0, 0] if depth else NULL
        for start in prange(
            0, n_nodes, BATCH_ROWS, nogil=True, num_threads=n_threads, schedule="dynamic"
        ):
            backward_rows(
                width, layer, previous, rows, start, min(start + BATCH_ROWS, n_nodes), out
            )
        if depth:
            layer.routing_weights = &routing_weights[depth - 1, 0, 0]
            layer.grad_sums = previous.grad_sums
