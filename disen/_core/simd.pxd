# Shared C types and SIMD operations. `vec` is declared as a scalar so that Cython passes
# arithmetic on it to the C compiler unchanged. `real` is float except in the float64
# target. Strided loops use `for ... from ... by`, because `range` requires a literal step
# without the GIL.
from libc.stdint cimport int32_t, int64_t


cdef extern from "simd.h" nogil:
    ctypedef double real
    ctypedef double vec
    ctypedef double quad
    ctypedef int ivec
    enum: LANES
    const real REAL_EPSILON

    vec load(const real* source)
    void store(real* target, vec v)
    void prefetch(const real* source, int count)
    vec splat(real x)
    quad make_quad(real a, real b, real c, real d)
    real get_quad_lane(quad q, int lane)
    ivec lane_indices()
    vec swap_lanes(vec v, int distance)
    real get_first_lane(vec v)
    vec load_repeated(const real* source, int count)
    void store_first(real* target, vec v, int count)
    vec load_quads(const real* base, const int32_t* offsets)
    ivec expand_quad_offsets(const int32_t* offsets)
    void gather_pairs(const real* base, const int32_t* rows, int stride, vec* x, vec* y)

    ivec less_than(vec a, vec b)
    ivec equal_to(ivec a, int32_t b)
    ivec make_prefix_mask(int64_t count)
    vec mask_lanes(ivec mask, vec v)
    vec select_lanes(ivec mask, vec a, vec b)
    unsigned pack_mask(ivec mask)
    int find_first_set(unsigned bits)
    int compress_store(int32_t* target, ivec v, unsigned bits)

    vec vmax(vec a, vec b)
    vec vmin(vec a, vec b)
    vec vsqrt(vec v)
    vec approx_reciprocal(vec v)
    vec vreciprocal(vec v)
    vec inverse_sqrt(vec v)
    vec vexp(vec v)
    vec vlog(vec v)
    vec approx_pow(vec v, real p)


cdef inline vec reduce_lanes(vec v, int low, int high) noexcept nogil:
    """Sum the lanes whose indices differ only in the bits with values in [low, high)."""
    if LANES > 8 and low <= 8 < high:
        v = v + swap_lanes(v, 8)
    if LANES > 4 and low <= 4 < high:
        v = v + swap_lanes(v, 4)
    if low <= 2 < high:
        v = v + swap_lanes(v, 2)
    if low <= 1 < high:
        v = v + swap_lanes(v, 1)
    return v


cdef inline real reduce_sum(vec v) noexcept nogil:
    return get_first_lane(reduce_lanes(v, 1, LANES))


cdef inline int64_t ceil_div(int64_t count, int64_t size) noexcept nogil:
    return (count + size - 1) // size
