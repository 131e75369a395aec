# A row stores coordinate k of channel m at index k * stride + m, so that one SIMD
# operation processes many channels. `stride` is a power of two, `width` is a multiple of
# `stride` and of 16, and the padding is zero.
from .simd cimport (
    LANES, inverse_sqrt, less_than, load, mask_lanes, real, reduce_lanes, splat, store, vec,
)


ctypedef struct ChannelLayout:
    int stride
    int width


cdef inline int get_period(ChannelLayout layout) noexcept nogil:
    """Return the distance between vectors whose lanes hold the same channels."""
    return max(layout.stride, <int>LANES)


cdef inline vec dot_channels(
    ChannelLayout layout, const real* a, const real* b
) noexcept nogil:
    """Return each lane's per-channel dot product; `a` and `b` include `lane_start`."""
    cdef vec dots = load(a) * load(b)
    cdef int k
    for k in range(1, layout.width // get_period(layout)):
        dots = dots + load(a + k * get_period(layout)) * load(b + k * get_period(layout))
    return reduce_lanes(dots, layout.stride, LANES)


cdef inline vec compute_inverse_norm(vec squared_norm) noexcept nogil:
    # A channel with zero norm has no direction: its output and gradient are zero.
    return mask_lanes(less_than(splat(1e-12), squared_norm), inverse_sqrt(squared_norm))


cdef inline vec normalize_channels(
    ChannelLayout layout, const real* row, real norm_offset, real* out
) noexcept nogil:
    """Set out = row / sqrt(|row|^2 + norm_offset) per channel; return inverse norms."""
    cdef vec inverse_norm = compute_inverse_norm(
        dot_channels(layout, row, row) + splat(norm_offset)
    )
    cdef int k
    for k in range(layout.width // get_period(layout)):
        store(
            out + k * get_period(layout), load(row + k * get_period(layout)) * inverse_norm
        )
    return inverse_norm


cdef inline void backward_normalization(
    ChannelLayout layout,
    const real* normalized,
    vec inverse_norm,
    const real* gradient,
    real* out,
) noexcept nogil:
    """Backpropagate `gradient` through `normalize_channels` into `out`."""
    cdef vec projection = dot_channels(layout, normalized, gradient)
    cdef int k, offset
    for k in range(layout.width // get_period(layout)):
        offset = k * get_period(layout)
        store(
            out + offset,
            inverse_norm * (
                load(gradient + offset) - projection * load(normalized + offset)
            ),
        )
