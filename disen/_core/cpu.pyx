"""CPU feature detection and access to the OpenMP runtime."""
from cython.parallel cimport prange


cdef extern from "cpu.h":
    int detect_x86_64_level()


cdef extern from *:
    """
    #ifdef _OPENMP
    #include <omp.h>
    #define HAS_OPENMP 1
    #define pause_threads() omp_pause_resource_all(omp_pause_soft)
    #else
    #define HAS_OPENMP 0
    #define pause_threads()
    #endif
    """
    void pause_threads()
    const bint HAS_OPENMP


def get_x86_64_level() -> int:
    """Return the highest supported x86-64 level of 1, 3 and 4, or 0 on other CPUs."""
    return detect_x86_64_level()


def has_openmp() -> bool:
    return HAS_OPENMP


def release_threads() -> None:
    """Terminate idle OpenMP threads, on which a forked child would deadlock."""
    pause_threads()


def parallel_for(function, list chunks, int n_threads):
    """Call `function`, which must release the GIL, on each chunk in OpenMP threads.

    These threads busy-wait after each kernel, so a second thread pool would compete with
    them for cores.
    """
    cdef Py_ssize_t i, count = len(chunks)
    for i in prange(
        count, nogil=True, num_threads=n_threads, schedule="dynamic",
        use_threads_if=count > 1,
    ):
        with gil:
            function(chunks[i])
