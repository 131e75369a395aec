"""Aligned and padded array allocation for the SIMD kernels."""

import math

import numpy as np
from numpy.typing import NDArray

CACHE_LINE_BYTES = 64
# The maximum lane count of any SIMD target. Padding to it makes array shapes independent
# of the target.
MAX_LANES = 16


def aligned_zeros[T: np.generic](
    shape: tuple[int, ...], dtype: np.dtype[T] | type[T]
) -> NDArray[T]:
    """Return a cache-line-aligned zero array with one vector of trailing padding.

    A load that crosses a cache line costs twice as much. The padding lets a kernel load
    a full vector at the end of the array and mask the unused lanes.
    """
    itemsize = np.dtype(dtype).itemsize
    size = math.prod(shape)
    buffer = np.zeros(size + MAX_LANES + CACHE_LINE_BYTES // itemsize, dtype)
    start = -buffer.ctypes.data % CACHE_LINE_BYTES // itemsize
    return buffer[start : start + size].reshape(shape)


def round_up(count: int, multiple: int = MAX_LANES) -> int:
    """Return the smallest multiple of `multiple` that is at least `count`."""
    return -(-count // multiple) * multiple
