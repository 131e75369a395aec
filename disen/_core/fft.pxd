# Fourier transforms of LANES sequences at a time, for linear convolutions.
#
# A sequence of length n is evaluated at the odd multiples of pi / 2n. These 2n frequencies
# give a negacyclic convolution of period 2n, which equals the linear one without any
# padding. They form two conjugate halves, each a transform of length n, and a real
# sequence needs only one half. The frequencies stay in digit-reversed order.
from libc.stdint cimport int64_t

from .simd cimport LANES, load, real, splat, store, vec


cdef enum:
    MAX_RADIX = 5
    MAX_STAGES = 32


ctypedef struct Plan:
    int size  # a product of 2, 3 and 5
    const real* roots  # (4 * size, 2): the powers of exp(-i pi / (2 * size))


ctypedef struct Complex:
    vec re
    vec im


cdef inline Complex load_complex(const real* values, int64_t index) noexcept nogil:
    return Complex(load(values + 2 * index * LANES), load(values + (2 * index + 1) * LANES))


cdef inline void store_complex(real* values, int64_t index, Complex z) noexcept nogil:
    store(values + 2 * index * LANES, z.re)
    store(values + (2 * index + 1) * LANES, z.im)


cdef inline Complex rotate(Complex z, Plan plan, int power, int sign) noexcept nogil:
    """Multiply `z` by roots[power], or by its conjugate if `sign` is -1."""
    cdef vec re = splat(plan.roots[2 * power]), im = splat(sign * plan.roots[2 * power + 1])
    return Complex(z.re * re - z.im * im, z.re * im + z.im * re)


cdef inline void apply_butterfly(Complex* a, Complex* b) noexcept nogil:
    a[0], b[0] = Complex(a.re + b.re, a.im + b.im), Complex(a.re - b.re, a.im - b.im)


cdef inline void compute_small_dft(
    Plan plan, int radix, int sign, Complex* z
) noexcept nogil:
    """Transform `radix` values in place. A `sign` of -1 gives the inverse."""
    cdef Complex terms[MAX_RADIX]
    cdef Complex even, odd
    cdef const real* root
    cdef vec cosine, sine
    cdef int j, k
    if radix == 2:
        apply_butterfly(&z[0], &z[1])
    elif radix == 4:
        apply_butterfly(&z[0], &z[2])
        apply_butterfly(&z[1], &z[3])
        z[3] = Complex(splat(sign) * z[3].im, splat(-sign) * z[3].re)
        apply_butterfly(&z[0], &z[1])
        apply_butterfly(&z[2], &z[3])
        z[1], z[2] = z[2], z[1]
    else:
        terms[0] = z[0]
        for j in range(1, radix // 2 + 1):
            terms[j], terms[radix - j] = z[j], z[radix - j]
            apply_butterfly(&terms[j], &terms[radix - j])
            z[0] = Complex(z[0].re + terms[j].re, z[0].im + terms[j].im)
        for k in range(1, radix // 2 + 1):
            even, odd = terms[0], Complex(splat(-0.0), splat(-0.0))
            for j in range(1, radix // 2 + 1):
                root = plan.roots + 8 * (plan.size // radix) * (j * k % radix)
                cosine, sine = splat(root[0]), splat(sign * root[1])
                even.re += cosine * terms[j].re
                even.im += cosine * terms[j].im
                odd.re -= sine * terms[radix - j].im
                odd.im += sine * terms[radix - j].re
            apply_butterfly(&even, &odd)
            z[k], z[radix - k] = even, odd


cdef inline void run_stage(
    Plan plan, int radix, int sign, int length, real* values
) noexcept nogil:
    """Split each transform of `length` into `radix` shorter ones, or at -1 merge them."""
    cdef Complex z[MAX_RADIX]
    cdef int start, i, j, stride = length // radix, step = 4 * plan.size // length
    for start from 0 <= start < plan.size by length:
        for i in range(stride):
            for j in range(radix):
                z[j] = load_complex(values, start + i + j * stride)
            if sign > 0:
                compute_small_dft(plan, radix, sign, z)
            if i > 0:
                for j in range(1, radix):
                    z[j] = rotate(z[j], plan, i * j * step, sign)
            if sign < 0:
                compute_small_dft(plan, radix, sign, z)
            for j in range(radix):
                store_complex(values, start + i + j * stride, z[j])


cdef inline int select_radix(int length) noexcept nogil:
    if length % 5 == 0:
        return 5
    if length % 3 == 0:
        return 3
    return 4 if length % 4 == 0 else 2


cdef inline void run_stages(Plan plan, int sign, real* values) noexcept nogil:
    """Compute the plain transform in place, or at -1 its unnormalized inverse."""
    cdef int lengths[MAX_STAGES]
    cdef int stage, n_stages = 0, length = plan.size
    while length > 1:
        lengths[n_stages] = length
        length //= select_radix(length)
        n_stages += 1
    for stage in range(n_stages):
        length = lengths[stage if sign > 0 else n_stages - 1 - stage]
        # A constant radix lets the compiler keep the values in registers.
        if select_radix(length) == 5:
            run_stage(plan, 5, sign, length, values)
        elif select_radix(length) == 4:
            run_stage(plan, 4, sign, length, values)
        elif select_radix(length) == 3:
            run_stage(plan, 3, sign, length, values)
        else:
            run_stage(plan, 2, sign, length, values)
