"""The terms of the coupling loss that are sums over the nonzeros of the affinities P."""
from cython.parallel cimport prange
from libc.stdint cimport int32_t, int64_t, uint32_t

from .arrays cimport get_index_pointer, get_real_pointer
from .simd cimport (
    LANES, approx_reciprocal, gather_pairs, load, make_prefix_mask, mask_lanes, prefetch,
    real, reduce_sum, splat, vec,
)
from .similarity cimport (
    MAX_DIMS, Kernel, add_epsilon, compute_neg_log_similarity, compute_similarity,
    is_cauchy, is_rational, is_reciprocal, make_cauchy_kernel, make_reciprocal_kernel,
)

import numpy as np


cdef extern from * nogil:
    """
    /* v^p within 6%, for |p| <= 1. A float's bits are nearly linear in its logarithm. */
    SIMD vec estimate_pow(vec v, real p) {
    #ifdef DISEN_FLOAT64
        return approx_pow(v, p);
    #else
        const float one = (127 - 0.045f) * (1 << 23);
        vec bits = __builtin_convertvector((ivec)v, vec) * p + one * (1 - p);
        return (vec)__builtin_convertvector(bits, ivec);
    #endif
    }
    """
    vec estimate_pow(vec v, real p)


cdef enum:
    BLOCK_ROWS = 256
    PREFETCH_ROWS = 4
    MIN_PARALLEL_EDGES = 150_000  # fewer take less time than waking a thread


ctypedef struct Row:
    int64_t n_edges
    const int32_t* neighbors
    const real* weights
    const real* position
    const real* reference_positions


ctypedef struct Edges:
    const int64_t* starts
    const int64_t* stops
    const int32_t* neighbors
    const real* weights
    # A padded copy of the entries from `tail_start` on. A vector load at the end of one of
    # these rows could pass the end of the arrays above.
    int64_t tail_start
    const int32_t* tail_neighbors
    const real* tail_weights
    bint is_permuted


# Consecutive rows, and the arguments of `compute_forces`.
ctypedef struct Block:
    int64_t start
    int64_t stop
    Edges edges
    const real* positions
    const real* reference_positions
    real scale
    real out_scale
    real* out


cdef inline Row get_row(
    Edges edges, int64_t i, const real* position, const real* reference_positions
) noexcept nogil:
    cdef int64_t start = edges.starts[i], n_edges = edges.stops[i] - start
    if start >= edges.tail_start:
        edges.neighbors, edges.weights = edges.tail_neighbors, edges.tail_weights
        start -= edges.tail_start
    return Row(
        n_edges, edges.neighbors + start, edges.weights + start, position,
        reference_positions,
    )


cdef inline void prefetch_row(Edges edges, int64_t i) noexcept nogil:
    cdef Row row = get_row(edges, i, NULL, NULL)
    cdef int count = min(row.n_edges, <int64_t>256)
    prefetch(row.weights, count)
    prefetch(<const real*>row.neighbors, count * sizeof(int32_t) // sizeof(real))


cdef inline vec compute_deltas(
    Row row, int n_dims, int64_t edge, vec* deltas
) noexcept nogil:
    """Set `deltas` to y_i - y_j for LANES edges; return the squared distances."""
    cdef vec sq_distance = splat(-0.0)
    cdef int dim
    for dim in range(0, n_dims, 2):
        gather_pairs(
            row.reference_positions + dim, row.neighbors + edge, n_dims, &deltas[dim],
            &deltas[dim + 1],
        )
    for dim in range(n_dims):
        deltas[dim] = splat(row.position[dim]) - deltas[dim]
        sq_distance = sq_distance + deltas[dim] * deltas[dim]
    return sq_distance


cdef inline vec load_weights(Row row, int64_t edge) noexcept nogil:
    return mask_lanes(make_prefix_mask(row.n_edges - edge), load(row.weights + edge))


cdef inline vec compute_coefficient(
    Kernel kernel, bint is_coarse, vec sq_distance
) noexcept nogil:
    """Return -d log K / ds. `is_coarse` requires a reciprocal kernel."""
    if not is_coarse:
        return compute_similarity(kernel, sq_distance).force_coefficient
    sq_distance = add_epsilon(sq_distance)
    # a b s^(b - 1) / (offset + a s^b), with a single power and a single reciprocal.
    return splat(kernel.b) * approx_reciprocal(
        sq_distance
        + splat(kernel.offset / kernel.a) * estimate_pow(sq_distance, 1 - kernel.b)
    )


cdef inline void accumulate_attraction(
    Kernel kernel, bint is_coarse, int n_dims, Block block
) noexcept nogil:
    cdef vec deltas[MAX_DIMS]
    cdef vec force[MAX_DIMS]
    cdef vec coefficient
    cdef int64_t i, edge
    cdef int dim
    cdef Row row
    for i in range(block.start, block.stop):
        if block.edges.is_permuted and i + PREFETCH_ROWS < block.stop:
            prefetch_row(block.edges, i + PREFETCH_ROWS)
        row = get_row(
            block.edges, i, block.positions + i * n_dims, block.reference_positions
        )
        for dim in range(n_dims):
            force[dim] = splat(0)
        for edge from 0 <= edge < row.n_edges by LANES:
            coefficient = compute_coefficient(
                kernel, is_coarse, compute_deltas(row, n_dims, edge, deltas)
            )
            coefficient = coefficient * load_weights(row, edge)
            for dim in range(n_dims):
                force[dim] = force[dim] + coefficient * deltas[dim]
        for dim in range(n_dims):
            block.out[i * n_dims + dim] = (
                block.scale * reduce_sum(force[dim])
                + block.out_scale * block.out[i * n_dims + dim]
            )


cdef void dispatch_attraction(
    Kernel kernel, bint is_coarse, int n_dims, Block block
) noexcept nogil:
    """Pass common kernels and dimensions as constants, for specialized code."""
    if n_dims == 2 and is_cauchy(kernel):
        accumulate_attraction(make_cauchy_kernel(), False, 2, block)
    elif n_dims == 2 and is_reciprocal(kernel) and is_coarse and not is_rational(kernel):
        accumulate_attraction(kernel, True, 2, block)
    elif n_dims == 2 and is_reciprocal(kernel):
        accumulate_attraction(make_reciprocal_kernel(kernel), False, 2, block)
    elif n_dims == 2:
        accumulate_attraction(kernel, False, 2, block)
    elif n_dims == 4:
        accumulate_attraction(kernel, False, 4, block)
    else:
        accumulate_attraction(kernel, False, n_dims, block)


cdef inline real accumulate_loss(Kernel kernel, int n_dims, Row row) noexcept nogil:
    cdef vec deltas[MAX_DIMS]
    cdef vec loss = splat(0)
    cdef int64_t edge
    for edge from 0 <= edge < row.n_edges by LANES:
        loss = loss + load_weights(row, edge) * compute_neg_log_similarity(
            kernel, compute_deltas(row, n_dims, edge, deltas)
        )
    return reduce_sum(loss)


cdef real compute_row_loss(Kernel kernel, int n_dims, Row row) noexcept nogil:
    if n_dims == 2:
        return accumulate_loss(kernel, 2, row)
    return accumulate_loss(kernel, n_dims, row)


cdef real sum_weights(Row row) noexcept nogil:
    cdef vec total = splat(0)
    cdef int64_t edge
    for edge from 0 <= edge < row.n_edges by LANES:
        total = total + load_weights(row, edge)
    return reduce_sum(total)


cdef inline void accumulate_radius(
    int n_dims, Row row, real sharpness, real* sums
) noexcept nogil:
    cdef vec deltas[MAX_DIMS]
    cdef vec distance_sum = splat(0), weight_sum = splat(0), sq_distance, weight
    cdef int64_t edge
    for edge from 0 <= edge < row.n_edges by LANES:
        sq_distance = compute_deltas(row, n_dims, edge, deltas)
        weight = approx_reciprocal(splat(1) + splat(sharpness) * sq_distance)
        weight = weight * load_weights(row, edge)
        distance_sum, weight_sum = distance_sum + weight * sq_distance, weight_sum + weight
    sums[0], sums[1] = reduce_sum(distance_sum), reduce_sum(weight_sum)


cdef inline void accumulate_radius_forces(
    int n_dims, Row row, real sharpness, const real* derivatives, int64_t i, real* out
) noexcept nogil:
    cdef vec deltas[MAX_DIMS]
    cdef vec force[MAX_DIMS]
    cdef vec coefficient, neighbor_derivatives, unused
    cdef int64_t edge
    cdef int dim
    for dim in range(n_dims):
        force[dim] = splat(0)
    for edge from 0 <= edge < row.n_edges by LANES:
        coefficient = approx_reciprocal(
            splat(1) + splat(sharpness) * compute_deltas(row, n_dims, edge, deltas)
        )
        gather_pairs(derivatives, row.neighbors + edge, 2, &neighbor_derivatives, &unused)
        coefficient = coefficient * coefficient * load_weights(row, edge)
        coefficient = coefficient * (splat(derivatives[2 * i]) + neighbor_derivatives)
        for dim in range(n_dims):
            force[dim] = force[dim] + coefficient * deltas[dim]
    for dim in range(n_dims):
        out[dim] += 2 * reduce_sum(force[dim])


cdef inline real hash_pair(int32_t i, int32_t j) noexcept nogil:
    """Return a pseudorandom number in [0, 1) that is symmetric in i and j."""
    cdef uint32_t bits = <uint32_t>min(i, j) * 0x9E3779B1U + <uint32_t>max(i, j)
    bits = (bits ^ (bits >> 16)) * 0x85EBCA6BU
    bits = (bits ^ (bits >> 13)) * 0xC2B2AE35U
    return <int32_t>(bits >> 8) * <real>(1.0 / (1 << 24))


cdef inline bint is_sampled(
    Row row, int32_t i, int64_t edge, const real* thresholds
) noexcept nogil:
    cdef int32_t j = row.neighbors[edge]
    return row.weights[edge] > hash_pair(i, j) * min(thresholds[i], thresholds[j])


cdef int64_t count_sampled_edges(Row row, int32_t i, const real* thresholds) noexcept nogil:
    cdef int64_t edge
    cdef int32_t count = 0
    for edge in range(row.n_edges):
        count += is_sampled(row, i, edge, thresholds)
    return count


cdef void write_sampled_edges(
    Row row,
    int32_t i,
    const real* thresholds,
    const int32_t* ranks,
    int64_t n_sampled,
    int32_t* neighbors,
    real* weights,
) noexcept nogil:
    cdef int64_t edge = 0, count = 0
    while count < n_sampled:  # a rejected edge is overwritten, which avoids a branch
        neighbors[count] = ranks[row.neighbors[edge]]
        weights[count] = max(
            row.weights[edge], min(thresholds[i], thresholds[row.neighbors[edge]])
        )
        count += is_sampled(row, i, edge, thresholds)
        edge += 1


cdef class AffinityMatrix:
    """The affinity matrix P, as CSR arrays, which are neither copied nor padded.

    Position arrays have an even number of columns. Row order[i] of P connects positions[i]
    to the rows of `reference_positions` that its column indices name. The default `order`
    is the identity.
    """

    cdef Edges edges
    cdef tuple buffers  # owns the memory of `edges`
    cdef const int32_t[::1] order
    cdef int n_threads

    def __init__(self, indptr, indices, weights, int n_threads, order=None):
        rows = np.arange(len(indptr) - 1) if order is None else order
        self.order, self.n_threads = rows.astype(np.int32), n_threads
        tail_start = indptr[np.searchsorted(indptr[1:], len(indices) - LANES, "right")]
        cdef const int64_t[::1] starts = indptr.take(rows), stops = indptr.take(rows + 1)
        cdef const int32_t[::1] tail_indices = np.pad(indices[tail_start:], (0, LANES))
        cdef const real[::1] tail_weights = np.pad(weights[tail_start:], (0, LANES))
        cdef const int32_t[::1] all_indices = indices
        cdef const real[::1] all_weights = weights
        self.buffers = starts, stops, indices, weights, tail_indices, tail_weights
        self.edges = Edges(
            &starts[0], &stops[0], get_index_pointer(all_indices),
            get_real_pointer(all_weights), tail_start, &tail_indices[0], &tail_weights[0],
            order is not None,
        )

    def compute_row_sums(self):
        """Return the sum of row order[i] for each i, as float64."""
        cdef double[::1] sums = np.empty(self.order.shape[0])
        cdef int64_t i
        for i in prange(
            sums.shape[0], nogil=True, num_threads=self.n_threads, schedule="dynamic",
            chunksize=4 * BLOCK_ROWS,
        ):
            sums[i] = sum_weights(get_row(self.edges, i, NULL, NULL))
        return sums.base

    def sample_edges(self, const real[::1] thresholds):
        """Return (indptr, indices, weights) of a symmetric sample whose expectation is P.

        With t = min(thresholds[i], thresholds[j]), an edge below t is kept with the
        probability P_ij / t and the weight t. The sample depends only on the indices. Its
        row and its column i are those numbered order[i] in P.
        """
        cdef int64_t i, n_rows = thresholds.shape[0]
        cdef int64_t[::1] indptr = np.zeros(n_rows + 1, np.int64)
        cdef int32_t[::1] ranks = np.empty(n_rows, np.int32)
        for i in prange(
            n_rows, nogil=True, num_threads=self.n_threads, schedule="dynamic",
            chunksize=BLOCK_ROWS,
        ):
            ranks[self.order[i]] = i
            indptr[i + 1] = count_sampled_edges(
                get_row(self.edges, i, NULL, NULL), self.order[i], &thresholds[0]
            )
        np.cumsum(indptr.base, out=indptr.base)
        cdef int32_t[::1] indices = np.empty(indptr[n_rows] + 1, np.int32)
        cdef real[::1] weights = np.empty(indptr[n_rows] + 1, thresholds.base.dtype)
        for i in prange(
            n_rows, nogil=True, num_threads=self.n_threads, schedule="dynamic",
            chunksize=BLOCK_ROWS,
        ):
            write_sampled_edges(
                get_row(self.edges, i, NULL, NULL), self.order[i], &thresholds[0],
                &ranks[0], indptr[i + 1] - indptr[i], &indices[indptr[i]],
                &weights[indptr[i]],
            )
        return indptr.base, indices.base[:indptr[n_rows]], weights.base[:indptr[n_rows]]


cdef class Attraction(AffinityMatrix):
    """The term -sum P log K, and its forces. `is_coarse` allows them an error of 6%."""

    cdef Kernel kernel
    cdef bint is_coarse

    def __init__(
        self,
        indptr,
        indices,
        weights,
        Kernel kernel,
        int n_threads,
        bint is_coarse=False,
        order=None,
    ):
        super().__init__(indptr, indices, weights, n_threads, order)
        self.kernel, self.is_coarse = kernel, is_coarse
        self.kernel.odds = 0

    def compute_forces(
        self,
        const real[:, ::1] positions,
        const real[:, ::1] reference_positions,
        real scale,
        real out_scale,
        real[:, ::1] out,
    ):
        """Set out[i] = scale * sum_j P_ij c_ij (y_i - y_j) + out_scale * out[i].

        c_ij is the force coefficient -d log K / ds at the squared distance s.
        """
        cdef int64_t i
        for i in prange(
            0, out.shape[0], BLOCK_ROWS, nogil=True, num_threads=self.n_threads,
            schedule="dynamic", use_threads_if=self.edges.tail_start > MIN_PARALLEL_EDGES,
        ):
            dispatch_attraction(
                self.kernel,
                self.is_coarse,
                out.shape[1],
                Block(
                    i, min(i + BLOCK_ROWS, <int64_t>out.shape[0]), self.edges,
                    &positions[0, 0], &reference_positions[0, 0], scale, out_scale,
                    &out[0, 0],
                ),
            )

    def compute_losses(
        self,
        const real[:, ::1] positions,
        const real[:, ::1] reference_positions,
        real[::1] out,
    ):
        """Set out[i] = -sum_j P_ij log K_ij."""
        cdef int64_t i
        for i in prange(
            out.shape[0], nogil=True, num_threads=self.n_threads, schedule="dynamic",
            chunksize=BLOCK_ROWS,
        ):
            out[i] = compute_row_loss(
                self.kernel,
                positions.shape[1],
                get_row(self.edges, i, &positions[i, 0], &reference_positions[0, 0]),
            )


cdef class LocalRadii(AffinityMatrix):
    """Each point's mean squared distance s to its neighbors, under the weights P w.

    w = 1 / (1 + sharpness * s), and P is symmetric.
    """

    cdef real sharpness

    def __init__(self, indptr, indices, weights, real sharpness, int n_threads):
        super().__init__(indptr, indices, weights, n_threads)
        self.sharpness = sharpness

    def compute_sums(self, const real[:, ::1] positions, real[:, ::1] sums):
        """Set sums[i] = (sum_j P_ij w_ij s_ij, sum_j P_ij w_ij)."""
        cdef int64_t i
        cdef Row row
        for i in prange(
            sums.shape[0], nogil=True, num_threads=self.n_threads, schedule="dynamic",
            chunksize=BLOCK_ROWS,
        ):
            row = get_row(self.edges, i, &positions[i, 0], &positions[0, 0])
            if positions.shape[1] == 2:
                accumulate_radius(2, row, self.sharpness, &sums[i, 0])
            else:
                accumulate_radius(positions.shape[1], row, self.sharpness, &sums[i, 0])

    def add_forces(
        self,
        const real[:, ::1] positions,
        const real[:, ::1] derivatives,
        real[:, ::1] out,
    ):
        """Add 2 sum_j (a_i + a_j) P_ij w_ij^2 (y_i - y_j) to out[i].

        a is column 0 of `derivatives`, which has the shape (n_points, 2).
        """
        cdef int64_t i
        cdef Row row
        for i in prange(
            out.shape[0], nogil=True, num_threads=self.n_threads, schedule="dynamic",
            chunksize=BLOCK_ROWS,
        ):
            row = get_row(self.edges, i, &positions[i, 0], &positions[0, 0])
            if out.shape[1] == 2:
                accumulate_radius_forces(
                    2, row, self.sharpness, &derivatives[0, 0], i, &out[i, 0]
                )
            else:
                accumulate_radius_forces(
                    out.shape[1], row, self.sharpness, &derivatives[0, 0], i, &out[i, 0]
                )
