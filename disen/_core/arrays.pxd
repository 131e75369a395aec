# Data pointers of arrays that may be empty, for which &array[0] fails the bounds check.
# The directive is a `with` block because Cython ignores its decorator form in a .pxd
# file.
cimport cython
from libc.stdint cimport int32_t

from .simd cimport real


cdef inline const int32_t* get_index_pointer(const int32_t[::1] indices) noexcept nogil:
    with cython.boundscheck(False):
        return &indices[0]


cdef inline const real* get_real_pointer(const real[::1] values) noexcept nogil:
    with cython.boundscheck(False):
        return &values[0]


cdef inline const double* get_double_pointer(const double[::1] values) noexcept nogil:
    with cython.boundscheck(False):
        return &values[0]


cdef inline real* get_matrix_pointer(real[:, ::1] matrix) noexcept nogil:
    with cython.boundscheck(False):
        return &matrix[0, 0]
