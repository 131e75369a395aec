# A max-heap of (distance, index) pairs. The lower index wins a tie.
from libc.stdint cimport int32_t

from .simd cimport real


ctypedef struct Heap:
    int size
    real* distances
    int32_t* indices


cdef inline bint is_farther(real a, int32_t i, real b, int32_t j) noexcept nogil:
    return (a > b) | ((a == b) & (i > j))


cdef inline void replace_top(Heap heap, real distance, int32_t index) noexcept nogil:
    cdef int parent = 0, child = 1
    while child < heap.size:
        if child + 1 < heap.size:
            child += is_farther(
                heap.distances[child + 1], heap.indices[child + 1],
                heap.distances[child], heap.indices[child],
            )
        if not is_farther(heap.distances[child], heap.indices[child], distance, index):
            break
        heap.distances[parent], heap.indices[parent] = (
            heap.distances[child], heap.indices[child]
        )
        parent, child = child, 2 * child + 1
    heap.distances[parent], heap.indices[parent] = distance, index


cdef inline void push_candidate(Heap heap, real distance, int32_t index) noexcept nogil:
    if is_farther(heap.distances[0], heap.indices[0], distance, index):
        replace_top(heap, distance, index)


cdef inline void sort_heap(Heap heap) noexcept nogil:
    cdef real distance
    cdef int32_t index
    while heap.size > 1:
        heap.size -= 1
        distance, index = heap.distances[heap.size], heap.indices[heap.size]
        heap.distances[heap.size] = heap.distances[0]
        heap.indices[heap.size] = heap.indices[0]
        replace_top(heap, distance, index)
