"""Per-channel L2 normalization of the rows of a matrix."""
from cython.parallel cimport prange
from libc.stdint cimport int64_t

from .channels cimport ChannelLayout, backward_normalization, get_period, normalize_channels
from .simd cimport LANES, load, real, store


def forward(
    const real[:, ::1] rows,
    int stride,
    real norm_offset,
    real[:, ::1] out,
    real[:, ::1] inverse_norms,
    int n_threads,
):
    """Set out = rows / sqrt(|channel|^2 + norm_offset).

    `inverse_norms`, (n_rows, max(stride, 16)), is saved for `backward`.
    """
    cdef ChannelLayout layout = ChannelLayout(stride, rows.shape[1])
    cdef int64_t row
    cdef int lane_start
    for row in prange(rows.shape[0], nogil=True, num_threads=n_threads, schedule="static"):
        for lane_start from 0 <= lane_start < get_period(layout) by LANES:
            store(
                &inverse_norms[row, lane_start],
                normalize_channels(
                    layout, &rows[row, lane_start], norm_offset, &out[row, lane_start]
                ),
            )


def backward(
    const real[:, ::1] out,
    const real[:, ::1] inverse_norms,
    int stride,
    real[:, ::1] gradient,
    int n_threads,
):
    """Backpropagate `gradient` from the output of `forward` to its input, in place."""
    cdef ChannelLayout layout = ChannelLayout(stride, out.shape[1])
    cdef int64_t row
    cdef int lane_start
    for row in prange(out.shape[0], nogil=True, num_threads=n_threads, schedule="static"):
        for lane_start from 0 <= lane_start < get_period(layout) by LANES:
            backward_normalization(
                layout,
                &out[row, lane_start],
                load(&inverse_norms[row, lane_start]),
                &gradient[row, lane_start],
                &gradient[row, lane_start],
            )
