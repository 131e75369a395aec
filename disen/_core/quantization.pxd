# Dot products of rows that are rounded to 16-bit integers. x86 multiplies two such pairs
# per lane in one instruction, which doubles the throughput. A `real` that holds two
# integers is called a word.
from libc.math cimport copysignf, sqrt
from libc.stdint cimport int16_t
from libc.string cimport memcpy

from .simd cimport ivec, real, vec


cdef extern from * nogil:
    """
    #include "simd.h"
    #if defined(__x86_64__) && !defined(DISEN_FLOAT64)
    #include <immintrin.h>
    #define CAN_QUANTIZE 1
    #if LANES == 16
    #define MULTIPLY_WORDS(a, b) _mm512_madd_epi16((__m512i)(a), (__m512i)(b))
    #elif LANES == 8
    #define MULTIPLY_WORDS(a, b) _mm256_madd_epi16((__m256i)(a), (__m256i)(b))
    #else
    #define MULTIPLY_WORDS(a, b) _mm_madd_epi16((__m128i)(a), (__m128i)(b))
    #endif
    #else
    #define CAN_QUANTIZE 0
    #define MULTIPLY_WORDS(a, b) ((a) & (b)) /* never executed */
    #endif
    SIMD ivec multiply_words(const real *word, const real *words) {
        int32_t bits;
        memcpy(&bits, word, sizeof bits);
        return (ivec)MULTIPLY_WORDS(bits + (ivec){0}, (ivec)load(words));
    }
    SIMD vec convert_to_real(ivec v) { return __builtin_convertvector(v, vec); }
    """
    const bint CAN_QUANTIZE
    # The dot product of `word` with each of LANES `words`.
    ivec multiply_words(const real* word, const real* words)
    vec convert_to_real(ivec v)


cdef enum:
    # Every row is scaled to this norm, so no dot product overflows 32 bits.
    QUANTIZED_NORM = 32000


cdef inline double compute_quantization_tolerance(int n_dims) noexcept nogil:
    """Return a bound on twice a dot product's error, relative to |a|^2 + |b|^2."""
    cdef double relative_error = 0.51 * sqrt(n_dims) / QUANTIZED_NORM
    return relative_error * (2 + relative_error)


cdef inline void quantize_row(
    int n_words, const real* row, real sq_norm, real* out
) noexcept nogil:
    """Write 2 * n_words values of `row` as words, and then the value of one unit."""
    cdef int16_t pair[2]
    cdef real unit = (sqrt(sq_norm) + 1e-18) / QUANTIZED_NORM  # `sq_norm` can underflow
    cdef real inverse = 1 / unit
    cdef int i, j
    for i in range(n_words):
        for j in range(2):
            pair[j] = <int16_t>(row[2 * i + j] * inverse + copysignf(0.5, row[2 * i + j]))
        memcpy(out + i, pair, sizeof(pair))
    out[n_words] = unit
