"""Elementwise operations on matrices."""
from cython cimport floating
from cython.parallel cimport prange
from libc.stdint cimport int64_t, uint32_t

from .dropout cimport get_drop_threshold, is_kept
from .simd cimport real


cdef inline void apply_row_dropout(
    const real* values, int64_t row, int width, double rate, uint32_t seed, real* out
) noexcept nogil:
    cdef uint32_t threshold = get_drop_threshold(rate)
    cdef real inverse_keep_probability = 1 / (1 - rate)
    cdef int column
    for column in range(width):
        out[column] = values[column] * inverse_keep_probability * <real>is_kept(
            seed, row, column, threshold
        )


cdef inline void axpby_row(
    int width, real a_weight, const real* a, real b_weight, const real* b, real* out
) noexcept nogil:
    cdef int column
    for column in range(width):
        out[column] = a_weight * a[column] + b_weight * b[column]


def apply_dropout(
    const real[:, ::1] values, real[:, ::1] out, double rate, uint32_t seed, int n_threads
):
    """Zero each element with probability `rate`; divide the others by 1 - rate."""
    cdef int64_t row
    for row in prange(out.shape[0], nogil=True, num_threads=n_threads, schedule="static"):
        apply_row_dropout(&values[row, 0], row, out.shape[1], rate, seed, &out[row, 0])


def drop_rows(real[:, ::1] values, double rate, uint32_t seed, int n_threads):
    """Zero each row with probability `rate`, in place, without rescaling the others."""
    cdef int64_t row, column
    for row in prange(
        values.shape[0], nogil=True, num_threads=n_threads, schedule="static"
    ):
        if not is_kept(seed, row, 0, get_drop_threshold(rate)):
            for column in range(values.shape[1]):
                values[row, column] = 0


def axpby(
    real a_weight,
    const real[:, ::1] a,
    real b_weight,
    const real[:, ::1] b,
    real[:, ::1] out,
    int n_threads,
):
    """Set out = a_weight * a + b_weight * b; `out` may alias `a` or `b`."""
    cdef int64_t row
    for row in prange(out.shape[0], nogil=True, num_threads=n_threads, schedule="static"):
        axpby_row(out.shape[1], a_weight, &a[row, 0], b_weight, &b[row, 0], &out[row, 0])


def standardize_columns(
    const floating[:, ::1] values, const double[:, ::1] parameters, real[:, ::1] out
):
    """Set out = (clip(values, low, high) - mean) * scale_factor.

    `parameters`, (4, n_columns), has the rows low, high, mean and scale_factor.
    """
    cdef int64_t row, column
    cdef double value
    with nogil:
        for row in range(values.shape[0]):
            for column in range(values.shape[1]):
                value = min(
                    max(<double>values[row, column], parameters[0, column]),
                    parameters[1, column],
                )
                out[row, column] = (value - parameters[2, column]) * parameters[3, column]


def apply_bias_activation(
    real[:, ::1] values, const real[::1] bias, real lower_bound, int n_threads
):
    """Set values = max(values + bias, lower_bound): ReLU for 0, identity for -inf."""
    cdef int64_t row, column
    for row in prange(
        values.shape[0], nogil=True, num_threads=n_threads, schedule="static"
    ):
        for column in range(values.shape[1]):
            values[row, column] = max(values[row, column] + bias[column], lower_bound)


def backward_bias_activation(
    const real[:, ::1] values,
    real lower_bound,
    real[:, ::1] gradient,
    real[:, ::1] partial_sums,
    int n_threads,
):
    """Zero `gradient` where `values` is at `lower_bound`.

    The rows of `partial_sums` sum to the gradient of the bias.
    """
    cdef int64_t chunk, row, column, n_rows = values.shape[0]
    cdef int64_t n_chunks = partial_sums.shape[0]
    for chunk in prange(n_chunks, nogil=True, num_threads=n_threads, schedule="static"):
        for column in range(values.shape[1]):
            partial_sums[chunk, column] = 0
        for row in range(n_rows * chunk // n_chunks, n_rows * (chunk + 1) // n_chunks):
            for column in range(values.shape[1]):
                gradient[row, column] *= <real>(values[row, column] > lower_bound)
                partial_sums[chunk, column] += gradient[row, column]
