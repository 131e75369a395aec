"""The search for each point's kernel bandwidth."""
from cython.parallel cimport prange
from libc.math cimport INFINITY, exp, fabs, log
from libc.stdint cimport int64_t

from .simd cimport (
    LANES, REAL_EPSILON, ivec, less_than, load, mask_lanes, real, reduce_sum, splat, store,
    vec, vexp,
)


cdef enum:
    MAX_ITERATIONS = 64


cdef inline void compute_moments(
    int count, const real* shifted_distances, real precision, real* weights, double* moments
) noexcept nogil:
    """Set weights = exp(-x), where x = precision * shifted_distances.

    moments[k] receives sum(weights * x^k) for k = 0, 1, 2.
    """
    cdef vec moment0 = splat(0), moment1 = splat(0), moment2 = splat(0), x, weight
    cdef ivec in_range
    cdef int offset
    for offset from 0 <= offset < count by LANES:
        x = load(shifted_distances + offset) * splat(precision)
        in_range = less_than(x, splat(60))
        x = mask_lanes(in_range, x)
        weight = mask_lanes(in_range, vexp(-x))
        store(weights + offset, weight)
        moment0 = moment0 + weight
        moment1 = moment1 + weight * x
        moment2 = moment2 + weight * x * x
    moments[0], moments[1], moments[2] = (
        reduce_sum(moment0), reduce_sum(moment1), reduce_sum(moment2)
    )


cdef real calibrate_row(
    int count,
    const real* shifted_distances,
    double log_target,
    bint use_perplexity,
    real* weights,
) noexcept nogil:
    """Find the precision by Newton's method on its logarithm, with bisection fallback."""
    cdef double moments[3]
    cdef double mean, residual, derivative, step, log_precision = 0, low = -70, high = 70
    cdef real precision = 1
    cdef int k
    for k in range(min(count, <int>exp(log_target) + 1)):
        if 0 < shifted_distances[k] < INFINITY:
            log_precision = min(max(-log(shifted_distances[k]), low), high)
    for _ in range(MAX_ITERATIONS):
        precision = exp(log_precision)
        compute_moments(count, shifted_distances, precision, weights, moments)
        if moments[0] == 0:
            break
        mean = moments[1] / moments[0]
        residual = log(moments[0]) + (mean if use_perplexity else 0) - log_target
        derivative = moments[2] / moments[0] - mean * mean if use_perplexity else mean
        if residual > 0:
            low = log_precision
        else:
            high = log_precision
        if fabs(residual) < 64 * REAL_EPSILON or high - low < 8 * REAL_EPSILON:
            break
        step = residual / max(derivative, fabs(residual) / 3)
        log_precision = (
            log_precision + step if low < log_precision + step < high else (low + high) / 2
        )
    return precision


def calibrate_bandwidths(
    const real[:, ::1] shifted_distances,
    double target,
    bint use_perplexity,
    real[:, ::1] weights,
    real[::1] precisions,
    int n_threads,
):
    """Solve for weights = exp(-precision * shifted_distances) in each row.

    `target` is the perplexity of a row's weights if `use_perplexity`, and otherwise
    their sum. Each row of `shifted_distances` ascends from 0 and is padded with infinity
    to a multiple of 16 columns.
    """
    cdef int64_t row
    for row in prange(
        shifted_distances.shape[0], nogil=True, num_threads=n_threads, schedule="dynamic",
        chunksize=64,
    ):
        precisions[row] = calibrate_row(
            shifted_distances.shape[1], &shifted_distances[row, 0], log(target),
            use_perplexity, &weights[row, 0],
        )
