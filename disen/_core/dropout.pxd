# The dropout mask is a hash of (seed, row, column). It is never stored, and it is
# identical on every thread and in the backward pass.
from libc.stdint cimport int64_t, uint32_t


cdef inline uint32_t hash32(uint32_t x) noexcept nogil:
    x = (x ^ (x >> 16)) * 0x85EBCA6BU
    x = (x ^ (x >> 13)) * 0xC2B2AE35U
    return x ^ (x >> 16)


cdef inline uint32_t get_drop_threshold(double rate) noexcept nogil:
    return <uint32_t>(rate * 4294967296.0)


cdef inline bint is_kept(
    uint32_t seed, int64_t row, uint32_t column, uint32_t threshold
) noexcept nogil:
    return hash32(hash32(seed + <uint32_t>row) + column * 0x9E3779B9U) >= threshold
