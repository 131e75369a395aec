"""Matrix products that are bitwise reproducible for any number of threads.

Dense products are split into fixed-size chunks, each one single-threaded BLAS call.
"""
from cython.parallel cimport prange
from libc.stdint cimport int32_t, int64_t, uint32_t

from .arrays cimport get_index_pointer, get_real_pointer
from .blas cimport gemm
from .dropout cimport get_drop_threshold, is_kept
from .simd cimport (
    LANES, ceil_div, compress_store, lane_indices, less_than, load, make_prefix_mask,
    pack_mask, prefetch, real, splat, store, vec,
)


cdef enum:
    FILTER_BATCH = 128  # nonzeros filtered by dropout per batch
    TILE = 4  # independent accumulators
    PREFETCH_TERMS = 24  # terms between a prefetch and its use
    MIN_PREFETCHED_VALUES = 1 << 19  # a smaller dense matrix stays in the cache
    SPARSE_ROWS = 32  # rows per task of a sparse product
    CHUNK_ROWS = 256  # rows per BLAS call


ctypedef struct SparseRows:
    # A CSR matrix, and the dropout of its entries.
    const int64_t* indptr
    const int32_t* indices
    const real* values
    double rate
    uint32_t seed
    bint transposed
    int64_t n_prefetched  # the leading entries that prefetch a later entry's row


ctypedef struct Terms:
    # Weighted rows of a dense matrix, whose sum is added to `out` or else replaces it.
    int count
    const int32_t* selection  # the indices of the terms in both arrays; NULL for all
    const real* weights
    const int32_t* rows
    real scale
    bint prefetches
    bint accumulate


cdef inline void sum_tile(
    int n_vectors, Terms terms, const real* dense, int64_t width, real* out
) noexcept nogil:
    cdef vec sums[TILE]
    cdef vec weight
    cdef int term, index, k
    for k in range(n_vectors):
        sums[k] = load(out + k * LANES) if terms.accumulate else splat(0)
    for term in range(terms.count):
        index = term if terms.selection == NULL else terms.selection[term]
        if terms.prefetches:
            prefetch(dense + terms.rows[index + PREFETCH_TERMS] * width, n_vectors * LANES)
        weight = splat(terms.weights[index]) * splat(terms.scale)
        for k in range(n_vectors):
            sums[k] = sums[k] + weight * load(dense + terms.rows[index] * width + k * LANES)
    for k in range(n_vectors):
        store(out + k * LANES, sums[k])


cdef inline void sum_terms(
    Terms terms, const real* dense, int width, real* out
) noexcept nogil:
    cdef int offset = 0
    while offset + TILE * LANES <= width:
        sum_tile(TILE, terms, dense + offset, width, out + offset)
        offset += TILE * LANES
    if offset + 2 * LANES <= width:
        sum_tile(2, terms, dense + offset, width, out + offset)
        offset += 2 * LANES
    if offset < width:
        sum_tile(1, terms, dense + offset, width, out + offset)


cdef inline int select_kept_terms(
    const SparseRows* matrix, int64_t row, Terms terms, int32_t* selection
) noexcept nogil:
    """Write the indices of the terms that the dropout keeps, and return their count."""
    cdef uint32_t seed = matrix.seed, threshold = get_drop_threshold(matrix.rate)
    cdef real flags[FILTER_BATCH]
    cdef int k, n_kept = 0, n_padded = ceil_div(terms.count, LANES) * LANES
    # These loops vectorize, and whole vectors leave them no scalar remainder.
    if matrix.transposed:
        for k in range(n_padded):
            flags[k] = is_kept(seed, terms.rows[k], row, threshold)
    else:
        for k in range(n_padded):
            flags[k] = is_kept(seed, row, terms.rows[k], threshold)
    for k from 0 <= k < terms.count by LANES:
        n_kept += compress_store(
            selection + n_kept,
            lane_indices() + k,
            pack_mask(
                less_than(splat(0), load(flags + k)) & make_prefix_mask(terms.count - k)
            ),
        )
    return n_kept


cdef inline void multiply_row(
    const SparseRows* matrix, int64_t row, const real* dense, int width, real* out
) noexcept nogil:
    cdef int32_t selection[FILTER_BATCH]
    cdef int64_t start, first = matrix.indptr[row], stop = matrix.indptr[row + 1]
    cdef Terms terms
    for start from first <= start < max(stop, first + 1) by FILTER_BATCH:
        terms = Terms(
            min(stop - start, <int64_t>FILTER_BATCH),
            NULL,
            matrix.values + start,
            matrix.indices + start,
            1,
            matrix.rate == 0 and stop <= matrix.n_prefetched,
            start > first,
        )
        if matrix.rate == 0:
            sum_terms(terms, dense, width, out)
        else:
            terms.count = select_kept_terms(matrix, row, terms, selection)
            terms.selection, terms.scale = selection, 1 / (1 - matrix.rate)
            sum_terms(terms, dense, width, out)


cdef void multiply_rows(
    SparseRows matrix, int64_t start, int64_t stop, const real* dense, int width, real* out
) noexcept nogil:
    """Pass the default width as a constant, so that the compiler unrolls the loops."""
    cdef int64_t row
    for row in range(start, stop):
        if width == 32:
            multiply_row(&matrix, row, dense, 32, out + row * 32)
        else:
            multiply_row(&matrix, row, dense, width, out + row * width)


def spmm(
    const int64_t[::1] indptr,
    const int32_t[::1] indices,
    const real[::1] values,
    const real[:, ::1] dense,
    real[:, ::1] out,
    double rate,
    uint32_t seed,
    bint transposed,
    int n_threads,
):
    """Set out = dropout(CSR matrix) @ dense; the width of `dense` is a multiple of 16.

    If `transposed`, the CSR arrays hold the transpose of a matrix, and dropout removes
    the same entries as it does from that matrix with the same `seed`. Dropout reads
    up to a vector past the end of `indices`.
    """
    cdef SparseRows matrix = SparseRows(
        &indptr[0], get_index_pointer(indices), get_real_pointer(values), rate, seed,
        transposed, 0,
    )
    if dense.shape[0] * dense.shape[1] >= MIN_PREFETCHED_VALUES:
        matrix.n_prefetched = indices.shape[0] - PREFETCH_TERMS
    cdef int64_t start, n_rows = out.shape[0]
    for start in prange(
        0, n_rows, SPARSE_ROWS, nogil=True, num_threads=n_threads, schedule="dynamic"
    ):
        multiply_rows(
            matrix, start, min(start + SPARSE_ROWS, n_rows), &dense[0, 0], dense.shape[1],
            &out[0, 0],
        )


def matmul(
    const real[:, ::1] a,
    const real[:, ::1] b,
    real[:, ::1] out,
    int n_threads,
    bint transpose_a=False,
    bint transpose_b=False,
    bint transpose_out=False,
):
    """Set out = a @ b, in parallel over the rows of `a`.

    Each `transpose_*` flag means that the array is stored transposed.
    """
    cdef int64_t start, n_rows = a.shape[0] if transpose_out else out.shape[0]
    cdef int count, inner_size = b.shape[transpose_b], width = b.shape[1 - transpose_b]
    cdef const real* chunk
    for start in prange(
        0, n_rows, CHUNK_ROWS, nogil=True, num_threads=n_threads, schedule="static"
    ):
        count = min(n_rows - start, <int64_t>CHUNK_ROWS)
        chunk = &a[0, start] if transpose_a else &a[start, 0]
        if transpose_out:
            gemm(
                not transpose_b, not transpose_a, width, count, inner_size, &b[0, 0],
                b.shape[1], chunk, a.shape[1], &out[0, start], out.shape[1],
            )
        else:
            gemm(
                transpose_a, transpose_b, count, width, inner_size, chunk, a.shape[1],
                &b[0, 0], b.shape[1], &out[start, 0], out.shape[1],
            )


def matmul_reduce(
    const real[:, ::1] a,
    const real[:, ::1] b,
    real[:, :, ::1] partial_sums,
    int n_threads,
    bint transpose_a=False,
):
    """Fill `partial_sums` with terms that sum to a.T @ b, one per chunk of rows."""
    cdef int64_t chunk, start, n_rows = b.shape[0]
    cdef int64_t chunk_rows = ceil_div(n_rows, partial_sums.shape[0])
    for chunk in prange(
        ceil_div(n_rows, chunk_rows), nogil=True, num_threads=n_threads, schedule="static"
    ):
        start = chunk * chunk_rows
        gemm(
            not transpose_a, False, partial_sums.shape[1], partial_sums.shape[2],
            min(chunk_rows, n_rows - start), &a[0, start] if transpose_a else &a[start, 0],
            a.shape[1], &b[start, 0], b.shape[1], &partial_sums[chunk, 0, 0],
            partial_sums.shape[2],
        )
