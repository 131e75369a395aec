# The embedding's similarity kernel K as a function of the squared distance s.
from .simd cimport (
    approx_pow, approx_reciprocal, inverse_sqrt, less_than, real, select_lanes, splat, vec,
    vexp, vlog,
)


cdef enum:
    MAX_DIMS = 64


ctypedef struct Kernel:
    # K = exp(-a s) if `gaussian`, else (offset + a s^b)^-power
    bint gaussian
    real a
    real b
    real offset
    real power
    real odds  # pi of a Bernoulli prior, which maps K to a probability; otherwise 0


ctypedef struct Similarity:
    vec value
    vec force_coefficient  # -d log K / ds


cdef inline bint is_cauchy(Kernel kernel) noexcept nogil:
    return (
        not kernel.gaussian
        and kernel.a == kernel.b == kernel.offset == kernel.power == 1
        and kernel.odds == 0
    )


cdef inline Kernel make_cauchy_kernel() noexcept nogil:
    """Return t-SNE's kernel as constants, so that the compiler removes every branch."""
    return Kernel(False, 1, 1, 1, 1, 0)


cdef inline bint is_student_3d(Kernel kernel) noexcept nogil:
    """Return whether `kernel` has t-SNE's form in three dimensions."""
    return (
        not kernel.gaussian
        and kernel.b == kernel.offset == 1
        and kernel.power == 1.5
        and kernel.odds == 0
    )


cdef inline bint is_reciprocal(Kernel kernel) noexcept nogil:
    return not kernel.gaussian and kernel.power == 1


cdef inline Kernel make_reciprocal_kernel(Kernel kernel) noexcept nogil:
    """Return `kernel` with a constant power of 1, as in UMAP and LargeVis."""
    return Kernel(False, kernel.a, kernel.b, kernel.offset, 1, kernel.odds)


cdef inline bint is_rational(Kernel kernel) noexcept nogil:
    return kernel.b == 1 and kernel.offset > 0


cdef inline vec add_epsilon(vec sq_distance) noexcept nogil:
    """Avoid s = 0, where kernels that fail `is_rational` have an infinite derivative."""
    return sq_distance + splat(1e-8)


cdef inline vec compute_base(
    Kernel kernel, vec sq_distance, vec* derivative
) noexcept nogil:
    """Return offset + a s^b, and store its derivative with respect to s."""
    cdef vec term
    if is_rational(kernel):
        derivative[0] = splat(kernel.a)
        return splat(kernel.offset) + splat(kernel.a) * sq_distance
    sq_distance = add_epsilon(sq_distance)
    term = splat(kernel.a) * approx_pow(sq_distance, kernel.b)
    derivative[0] = splat(kernel.b) * term * approx_reciprocal(sq_distance)
    return splat(kernel.offset) + term


cdef inline Similarity compute_similarity(Kernel kernel, vec sq_distance) noexcept nogil:
    if kernel.gaussian:
        return Similarity(vexp(splat(-kernel.a) * sq_distance), splat(kernel.a))
    cdef vec derivative
    cdef vec base = compute_base(kernel, sq_distance, &derivative)
    cdef vec inverse = approx_reciprocal(base)
    cdef vec force_coefficient = splat(kernel.power) * derivative * inverse
    if kernel.power == 1:
        return Similarity(inverse, force_coefficient)
    if kernel.power == 1.5:
        return Similarity(inverse * inverse_sqrt(base), force_coefficient)
    return Similarity(vexp(splat(-kernel.power) * vlog(base)), force_coefficient)


cdef inline Similarity compute_edge_probability(
    Kernel kernel, vec sq_distance
) noexcept nogil:
    """Return pi K / (1 + pi K) for a Bernoulli prior, with K's force coefficient."""
    cdef Similarity pair = compute_similarity(kernel, sq_distance)
    cdef vec derivative, odds = splat(kernel.odds)
    if is_reciprocal(kernel):  # this form has no data dependency on K
        pair.value = odds * approx_reciprocal(
            compute_base(kernel, sq_distance, &derivative) + odds
        )
    else:
        pair.value = odds * pair.value * approx_reciprocal(splat(1) + odds * pair.value)
    return pair


cdef inline vec compute_neg_log_similarity(Kernel kernel, vec sq_distance) noexcept nogil:
    if kernel.gaussian:
        return splat(kernel.a) * sq_distance
    if not is_rational(kernel):  # approx_pow is too inaccurate for the loss
        sq_distance = vexp(splat(kernel.b) * vlog(add_epsilon(sq_distance)))
    return splat(kernel.power) * vlog(splat(kernel.offset) + splat(kernel.a) * sq_distance)


cdef inline vec vlog1p(vec x) noexcept nogil:
    # The factor x / ((1 + x) - 1) compensates for the rounding error of 1 + x.
    cdef vec rounded = splat(1) + x
    return select_lanes(
        less_than(splat(1), rounded), vlog(rounded) * (x / (rounded - splat(1))), x
    )
