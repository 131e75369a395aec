/* The native SIMD vector type, and the operations for which C has no operator. The
 * compiler's target flags set its width; -DDISEN_FLOAT64 selects double precision. */
#ifndef DISEN_SIMD_H
#define DISEN_SIMD_H

#include <float.h>
#include <math.h>
#include <stdint.h>
#include <string.h>

#if defined(__AVX512F__)
#define VECTOR_BYTES 64
#elif defined(__AVX2__)
#define VECTOR_BYTES 32
#else
#define VECTOR_BYTES 16
#endif
#if VECTOR_BYTES > 16
#include <immintrin.h>
#endif

#ifdef DISEN_FLOAT64
/* The kernels require at least four lanes. */
#undef VECTOR_BYTES
#define VECTOR_BYTES 32
typedef double real;
typedef int64_t lane_int;
#define LANES 4
#define REAL_EPSILON DBL_EPSILON
#else
typedef float real;
typedef int32_t lane_int;
#define LANES (VECTOR_BYTES / 4)
#define REAL_EPSILON FLT_EPSILON
#endif

typedef real vec __attribute__((vector_size(VECTOR_BYTES)));
typedef lane_int ivec __attribute__((vector_size(VECTOR_BYTES)));
typedef vec unaligned_vec __attribute__((aligned(sizeof(real))));

#define SIMD static inline __attribute__((always_inline))
#define EACH_LANE(i) for (int i = 0; i < LANES; i++)

SIMD vec load(const real *source) { return *(const unaligned_vec *)source; }
SIMD void store(real *target, vec v) { *(unaligned_vec *)target = v; }
SIMD void prefetch(const real *source, int count) {
    for (int i = 0; i < count; i += 64 / sizeof(real)) __builtin_prefetch(source + i);
}
SIMD vec splat(real x) { return x - (vec){0}; }

/* A four-lane vector, independent of the native width. */
typedef real quad __attribute__((vector_size(4 * sizeof(real)), aligned(sizeof(real))));
SIMD quad make_quad(real a, real b, real c, real d) { return (quad){a, b, c, d}; }
SIMD real get_quad_lane(quad q, int lane) { return q[lane]; }

SIMD ivec lane_indices(void) {
    static const lane_int indices[16] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    ivec v;
    memcpy(&v, indices, sizeof v);
    return v;
}

SIMD vec permute(vec v, ivec indices) {
#ifdef __clang__
    vec out;
    EACH_LANE(i) out[i] = v[indices[i]];
    return out;
#else
    return __builtin_shuffle(v, indices);
#endif
}

SIMD vec swap_lanes(vec v, int distance) {
    return permute(v, lane_indices() ^ distance);
}
SIMD real get_first_lane(vec v) { return v[0]; }

/* Load `count` values (a power of two) and repeat them across the lanes. May read a full
 * vector. */
SIMD vec load_repeated(const real *source, int count) {
    if (count >= LANES) return load(source);
#if LANES == 16
    if (count == 4) return _mm512_broadcast_f32x4(_mm_loadu_ps(source));
    if (count == 8) return _mm512_broadcast_f32x8(_mm256_loadu_ps(source));
#elif LANES == 8
    if (count == 4) return _mm256_broadcast_ps((const __m128 *)source);
#endif
    return permute(load(source), lane_indices() & (count - 1));
}

/* Store at least the first `count` lanes. A full store that crosses a cache line costs
 * twice as much. */
SIMD void store_first(real *target, vec v, int count) {
#if LANES > 4
    if (count == 4) return _mm_storeu_ps(target, (__m128){v[0], v[1], v[2], v[3]});
#endif
#if LANES > 8
    if (count == 8) return _mm256_storeu_ps(target, _mm512_castps512_ps256(v));
#endif
    store(target, v);
}

/* Load four consecutive values from each of the first LANES / 4 `offsets`. */
SIMD vec load_quads(const real *base, const int32_t *offsets) {
#if LANES == 16
    vec v = _mm512_castps128_ps512(_mm_loadu_ps(base + offsets[0]));
    v = _mm512_insertf32x4(v, _mm_loadu_ps(base + offsets[1]), 1);
    v = _mm512_insertf32x4(v, _mm_loadu_ps(base + offsets[2]), 2);
    return _mm512_insertf32x4(v, _mm_loadu_ps(base + offsets[3]), 3);
#elif LANES == 8
    return _mm256_loadu2_m128(base + offsets[1], base + offsets[0]);
#else
    return load(base + offsets[0]);
#endif
}

/* Return the offset of each value that load_quads reads. */
SIMD ivec expand_quad_offsets(const int32_t *offsets) {
    ivec v = {0};
#if LANES == 4
    v += offsets[0];
#else
    memcpy(&v, offsets, sizeof v);
    v = (ivec)permute((vec)v, lane_indices() >> 2);
#endif
    return v + (lane_indices() & 3);
}

/* Gather the two values at base + stride * rows[i] into lane i of `x` and `y`. */
SIMD void gather_pairs(const real *base, const int32_t *rows, int stride, vec *x, vec *y) {
#if LANES > 4
    /* 64-bit loads are faster than gather instructions on most processors. */
#define PAIR_ADDRESS(i) ((const __m64 *)(base + (int64_t)stride * rows[i]))
#define LOAD_TWO(i) _mm_loadh_pi(_mm_castsi128_ps(_mm_loadu_si64(PAIR_ADDRESS(i))), PAIR_ADDRESS(i + 1))
#define LOAD_FOUR(i, j) _mm256_set_m128(LOAD_TWO(j), LOAD_TWO(i))
#if LANES == 16
    vec a = _mm512_insertf32x8(_mm512_castps256_ps512(LOAD_FOUR(0, 4)), LOAD_FOUR(8, 12), 1);
    vec b = _mm512_insertf32x8(_mm512_castps256_ps512(LOAD_FOUR(2, 6)), LOAD_FOUR(10, 14), 1);
    *x = _mm512_shuffle_ps(a, b, 0x88), *y = _mm512_shuffle_ps(a, b, 0xdd);
#else
    vec a = LOAD_FOUR(0, 4), b = LOAD_FOUR(2, 6);
    *x = _mm256_shuffle_ps(a, b, 0x88), *y = _mm256_shuffle_ps(a, b, 0xdd);
#endif
#else
#define ELEMENT(i, k) base[(int64_t)stride * rows[i] + k]
    *x = (vec){ELEMENT(0, 0), ELEMENT(1, 0), ELEMENT(2, 0), ELEMENT(3, 0)};
    *y = (vec){ELEMENT(0, 1), ELEMENT(1, 1), ELEMENT(2, 1), ELEMENT(3, 1)};
#endif
}

/* Masks are ivecs whose lanes are all ones or all zeros. */
SIMD ivec less_than(vec a, vec b) { return a < b; }
SIMD ivec equal_to(ivec a, int32_t b) { return a == b; }
SIMD ivec make_prefix_mask(int64_t count) {
    return lane_indices() < (lane_int)(count < LANES ? count : LANES);
}
SIMD vec mask_lanes(ivec mask, vec v) { return (vec)(mask & (ivec)v); }
SIMD vec select_lanes(ivec mask, vec a, vec b) {
    return (vec)((mask & (ivec)a) | (~mask & (ivec)b));
}

SIMD unsigned pack_mask(ivec mask) {
#if LANES == 16
    return _mm512_movepi32_mask((__m512i)mask);
#elif LANES == 8
    return _mm256_movemask_ps((vec)mask);
#else
    ivec bits = mask & (ivec){1, 2, 4, 8};
    return bits[0] | bits[1] | bits[2] | bits[3];
#endif
}
SIMD int find_first_set(unsigned bits) { return __builtin_ctz(bits); }

#if LANES == 8
/* For each mask of 8 bits, the indices of its set bits, in consecutive groups of 4 bits. */
#define PACK_INDEX(m, i) ((((m) >> i) & 1u) * i << 4 * __builtin_popcount((m) & ((1 << i) - 1)))
#define PACK_1(m) (PACK_INDEX(m, 1) | PACK_INDEX(m, 2) | PACK_INDEX(m, 3) | PACK_INDEX(m, 4) \
    | PACK_INDEX(m, 5) | PACK_INDEX(m, 6) | PACK_INDEX(m, 7))
#define PACK_4(m) PACK_1(m), PACK_1(m + 1), PACK_1(m + 2), PACK_1(m + 3)
#define PACK_16(m) PACK_4(m), PACK_4(m + 4), PACK_4(m + 8), PACK_4(m + 12)
#define PACK_64(m) PACK_16(m), PACK_16(m + 16), PACK_16(m + 32), PACK_16(m + 48)
static const int32_t PACKED_INDICES[256] = {PACK_64(0), PACK_64(64), PACK_64(128), PACK_64(192)};
#endif

/* Store the lanes selected by `bits` contiguously at `target`, and return their count.
 * May write a full vector. */
SIMD int compress_store(int32_t *target, ivec v, unsigned bits) {
#if LANES == 16
    _mm512_storeu_si512(target, _mm512_maskz_compress_epi32(bits, (__m512i)v));
    return __builtin_popcount(bits);
#elif LANES == 8
    ivec indices = (PACKED_INDICES[bits] + (ivec){0}) >> 4 * lane_indices();
    _mm256_storeu_si256((void *)target, _mm256_permutevar8x32_epi32((__m256i)v, (__m256i)indices));
    return __builtin_popcount(bits);
#else
    int count = 0;
    EACH_LANE(i) target[count] = v[i], count += (bits >> i) & 1;
    return count;
#endif
}

#if LANES == 16
SIMD vec vmax(vec a, vec b) { return _mm512_max_ps(a, b); }
SIMD vec vmin(vec a, vec b) { return _mm512_min_ps(a, b); }
SIMD vec vsqrt(vec v) { return _mm512_sqrt_ps(v); }
SIMD vec approx_reciprocal(vec v) { return _mm512_rcp14_ps(v); }
#elif LANES == 8
SIMD vec vmax(vec a, vec b) { return _mm256_max_ps(a, b); }
SIMD vec vmin(vec a, vec b) { return _mm256_min_ps(a, b); }
SIMD vec vsqrt(vec v) { return _mm256_sqrt_ps(v); }
SIMD vec approx_reciprocal(vec v) { return _mm256_rcp_ps(v); }
#else
SIMD vec vmax(vec a, vec b) { return select_lanes(a > b, a, b); }
SIMD vec vmin(vec a, vec b) { return select_lanes(a < b, a, b); }
SIMD vec vsqrt(vec v) { EACH_LANE(i) v[i] = (real)sqrt(v[i]); return v; }
SIMD vec approx_reciprocal(vec v) { return 1 / v; }
#endif

SIMD vec vreciprocal(vec v) {
#if LANES == 16
    vec estimate = _mm512_rcp14_ps(v);
    return estimate * (2 - v * estimate);
#else
    return 1 / v;
#endif
}

SIMD vec inverse_sqrt(vec v) {
#if LANES == 16
    vec estimate = _mm512_rsqrt14_ps(v);
    return estimate * (1.5f - 0.5f * v * estimate * estimate);
#else
    return 1 / vsqrt(v);
#endif
}

/* vexp clamps its argument to [-80, 80]. vlog requires a positive normal number. */
#ifdef DISEN_FLOAT64
SIMD vec vexp(vec v) { EACH_LANE(i) v[i] = exp(fmin(fmax(v[i], -80), 80)); return v; }
SIMD vec vlog(vec v) { EACH_LANE(i) v[i] = log(v[i]); return v; }
SIMD vec approx_pow(vec v, real p) { EACH_LANE(i) v[i] = pow(v[i], p); return v; }
#else
SIMD vec vexp(vec v) {
    const float rounding_bias = 12582912; /* 1.5 * 2^23: adding it rounds to an integer */
    v = vmin(vmax(v, splat(-80)), splat(80));
    vec shifted = v * 1.44269504f + rounding_bias;
    vec r = v - (shifted - rounding_bias) * 0.69314718f;
    vec series = 1 + r * (1 + r * (1.f / 2 + r * (1.f / 6 + r * (1.f / 24
        + r * (1.f / 120 + r * (1.f / 720))))));
    return (vec)((ivec)series + (((ivec)shifted - (ivec)splat(rounding_bias)) * (1 << 23)));
}

SIMD vec vlog(vec v) {
    ivec exponent = ((ivec)v - (ivec)splat(0.70710678f)) >> 23;
    vec mantissa = (vec)((ivec)v - exponent * (1 << 23));
    vec s = (mantissa - 1) / (mantissa + 1), s2 = s * s; /* log m = 2 atanh s */
    return __builtin_convertvector(exponent, vec) * 0.69314718f
        + s * (2 + s2 * (2.f / 3 + s2 * (2.f / 5 + s2 * (2.f / 7))));
}

/* v^p to four significant digits, clamped to 2^100, at half the cost of exp(p log v). */
SIMD vec approx_pow(vec v, real p) {
    const float rounding_bias = 12582912;
    ivec exponent = ((ivec)v - (ivec)splat(0.70710678f)) >> 23;
    vec m = (vec)((ivec)v - exponent * (1 << 23)) - 1;
    vec log2 = __builtin_convertvector(exponent, vec) + m * (1.4425215f + m * (-0.7204006f
        + m * (0.4882277f + m * (-0.3924722f + m * 0.2423972f))));
    vec x = vmin(log2 * p, splat(100)), shifted = x + rounding_bias;
    vec r = x - (shifted - rounding_bias);
    vec series = 1 + r * (0.6933687f + r * (0.2422184f + r * 0.0545928f));
    typedef uint32_t bits __attribute__((vector_size(VECTOR_BYTES)));
    return (vec)((bits)series + ((bits)shifted << 23));
}
#endif

#endif
