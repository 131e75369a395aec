"""Euclidean k-nearest-neighbor search in the probed lists of an inverted file index.

Dot products give lower bounds on the squared distances, and only filter the candidates.
The few that remain are compared by directly computed distances, with ties broken by the
lower index. The result is therefore exact, and independent of the other queries, even
where the dot products are of quantized rows.
"""
from cython.parallel cimport prange, threadid
from libc.math cimport INFINITY, sqrt
from libc.stdint cimport int32_t, int64_t, uint64_t
from libc.string cimport memcpy, memset

from .heap cimport Heap, is_farther, push_candidate, sort_heap
from .quantization cimport (
    CAN_QUANTIZE, compute_quantization_tolerance, convert_to_real, multiply_words,
    quantize_row,
)
from .simd cimport (
    LANES, REAL_EPSILON, ivec, lane_indices, less_than, load, pack_mask, real, reduce_sum,
    select_lanes, splat, store, vec, vmax,
)

import numpy as np

from disen._core.memory import aligned_zeros


cdef extern from * nogil:
    """
    /* Queries per register tile: their dot products with a panel fill 12 vectors. */
    #define GROUP_SIZE (12 * LANES / 16)
    """
    enum: GROUP_SIZE
    int count_trailing_zeros "__builtin_ctzll"(uint64_t bits)


cdef enum:
    PANEL_SIZE = 16  # points whose coordinates are interleaved
    MAX_TASK_QUERIES = 768
    MAX_TASK_CANDIDATES = 1 << 18
    TILE_ELEMENTS = 1 << 15
    MAX_BISECTIONS = 12
    MAX_RANK_SORT_SIZE = 256
    # In fewer dimensions, neighbors can be closer than the quantization resolves.
    MIN_QUANTIZED_DIMS = 24


ctypedef struct Lists:
    int n_dims
    int width  # the row stride of `points` and of the queries
    bint is_quantized
    int n_words  # per encoded row: n_dims, or half of that if quantized
    int64_t n_lists
    real tolerance  # bounds a dot product's rounding error, relative to the squared norms
    const real* points
    const int32_t* rows  # the row in `points` of each index
    const int64_t* panel_offsets  # (n_lists + 1,)
    # (n_panels, n_words + 2, PANEL_SIZE): the encoded points, their quantization units,
    # and -(1 - tolerance) |p|^2 / 2, which is -infinity for padding.
    const real* panels
    const int32_t* panel_indices  # (n_panels, PANEL_SIZE)
    const double* radii


# One query's unsorted candidates, and where its result goes.
ctypedef struct Candidates:
    const real* query
    const real* encoded_query
    real sq_norm
    real threshold  # an upper bound on the k-th squared distance
    int count
    int capacity
    real* bounds  # lower bounds on the squared distances
    int32_t* indices
    Heap result


ctypedef struct Probes:
    int count
    const int32_t* lists  # (n_queries, count), nearest first
    const real* sq_distances  # to the lists' centroids


cdef inline int64_t get_encoded_width(const Lists* lists) noexcept nogil:
    return lists.n_words + 1 if lists.is_quantized else lists.width


cdef inline real compute_point_distance(
    const Lists* lists, const real* query, int32_t index
) noexcept nogil:
    """Return the squared distance from `query` to the point `index`."""
    cdef const real* point = lists.points + <int64_t>lists.rows[index] * lists.width
    cdef vec even = splat(0), odd = splat(0), delta  # two sums hide the latency
    cdef int offset
    for offset from 0 <= offset < lists.n_dims - LANES by 2 * LANES:
        delta = load(query + offset) - load(point + offset)
        even = even + delta * delta
        delta = load(query + offset + LANES) - load(point + offset + LANES)
        odd = odd + delta * delta
    offset = (lists.n_dims - 1) & -(2 * LANES)
    if lists.n_dims - offset <= LANES:
        delta = load(query + offset) - load(point + offset)
        even = even + delta * delta
    return reduce_sum(even + odd)


cdef inline real compute_sq_norm(int width, const real* a) noexcept nogil:
    cdef vec total = splat(0)
    cdef int offset
    for offset from 0 <= offset < width by LANES:
        total = total + load(a + offset) * load(a + offset)
    return reduce_sum(total)


cdef void sort_candidates(const Lists* lists, Candidates* candidates) noexcept nogil:
    """Write the k nearest candidates to `result`, and discard the others."""
    cdef Heap result = candidates.result
    cdef real* distances = candidates.bounds
    cdef int32_t* indices = candidates.indices
    cdef int i, j, rank, count = candidates.count
    for i in range(count):
        distances[i] = compute_point_distance(lists, candidates.query, indices[i])
    for i in range(result.size):
        result.distances[i], result.indices[i] = INFINITY, -1
    if count <= MAX_RANK_SORT_SIZE:
        # Quadratic, but the inner loop is vectorized and has no branch.
        for i in range(count, (count + LANES - 1) & -LANES):
            distances[i] = INFINITY
        for i in range(count):
            rank = 0
            for j in range((count + LANES - 1) & -LANES):
                rank += is_farther(distances[i], indices[i], distances[j], indices[j])
            if rank < result.size:
                result.distances[rank], result.indices[rank] = distances[i], indices[i]
    else:
        for i in range(count):
            push_candidate(result, distances[i], indices[i])
        sort_heap(result)
    candidates.count = min(count, result.size)
    candidates.threshold = result.distances[result.size - 1]
    memcpy(distances, result.distances, candidates.count * sizeof(real))
    memcpy(indices, result.indices, candidates.count * sizeof(int32_t))


cdef void prune_candidates(
    const Lists* lists, Candidates* candidates, int slack
) noexcept nogil:
    """Lower the threshold until about k + `slack` candidates are below it."""
    cdef real* bounds = candidates.bounds
    cdef int32_t* indices = candidates.indices
    cdef int i, n_below, count = candidates.count, k = candidates.result.size
    if count < k or (count <= k + slack and candidates.threshold < INFINITY):
        return
    cdef real middle, low = 0, high = candidates.threshold
    if high == INFINITY:
        high = 0
        for i in range(count):
            high = max(high, bounds[i])
    for i in range(count, (count + LANES - 1) & -LANES):
        bounds[i] = INFINITY
    for _ in range(MAX_BISECTIONS):
        middle, n_below = (low + high) / 2, 0
        for i in range((count + LANES - 1) & -LANES):
            n_below += bounds[i] <= middle
        low, high = (middle if n_below < k else low), (high if n_below < k else middle)
        if k <= n_below <= k + slack:
            break
    # A bound is within 2 tolerance (|q|^2 + |p|^2) of the squared distance s, and
    # |p|^2 <= 2 |q|^2 + 2 s.
    high = (high + 6 * lists.tolerance * candidates.sq_norm) / max(
        1 - 4 * lists.tolerance, REAL_EPSILON
    )
    high = min(high, candidates.threshold)
    n_below = 0
    for i in range(count):
        middle = bounds[i]
        bounds[n_below], indices[n_below] = middle, indices[i]
        n_below += middle <= high
    candidates.threshold, candidates.count = high, n_below


cdef void free_capacity(const Lists* lists, Candidates* candidates) noexcept nogil:
    cdef int n_spare = candidates.capacity - candidates.result.size
    prune_candidates(lists, candidates, n_spare // 8)
    if candidates.count > candidates.capacity - n_spare // 2:  # ties, or cancellation
        sort_candidates(lists, candidates)


cdef inline real compute_min_score(
    const Lists* lists, const Candidates* candidates
) noexcept nogil:
    """Return the score that a point must exceed for its bound to pass the threshold."""
    return (
        ((1 - lists.tolerance) * candidates.sq_norm - candidates.threshold) / 2
        - <real>1e-35
    )


cdef inline void compute_scores(
    const Lists* lists, const real** queries, int64_t panel_index, vec* scores
) noexcept nogil:
    """Set `scores` to q . p plus the panel's last row, for GROUP_SIZE encoded queries."""
    cdef int word, i, n_vectors = PANEL_SIZE // LANES, n_words = lists.n_words
    cdef const real* panel = lists.panels + panel_index * (n_words + 2) * PANEL_SIZE
    cdef const real* units = panel + n_words * PANEL_SIZE
    cdef ivec totals[12]
    for i in range(12):
        scores[i] = splat(0)
        totals[i] = lane_indices() & 0
    if CAN_QUANTIZE and lists.is_quantized:
        for word in range(n_words):
            for i in range(12):
                totals[i] += multiply_words(
                    queries[i // n_vectors] + word,
                    panel + word * PANEL_SIZE + i % n_vectors * LANES,
                )
        for i in range(12):
            scores[i] = convert_to_real(totals[i]) * load(units + i % n_vectors * LANES)
            scores[i] = scores[i] * splat(queries[i // n_vectors][n_words])
    else:
        for word in range(n_words):
            for i in range(12):
                scores[i] = scores[i] + splat(queries[i // n_vectors][word]) * load(
                    panel + word * PANEL_SIZE + i % n_vectors * LANES
                )
    for i in range(12):
        scores[i] = scores[i] + load(units + PANEL_SIZE + i % n_vectors * LANES)


cdef void scan_panels(
    const Lists* lists, int64_t start, int64_t stop, Candidates** group, int n_queries
) noexcept nogil:
    """Add the panels' points to the candidates of at most GROUP_SIZE queries."""
    cdef const real* queries[GROUP_SIZE]
    cdef real min_scores[GROUP_SIZE]
    cdef real stored_scores[GROUP_SIZE * PANEL_SIZE]
    cdef vec scores[12]
    cdef uint64_t masks[4]  # each has one bit per pair, for three queries
    cdef uint64_t bits
    cdef Candidates* candidates
    cdef int64_t panel
    cdef int i, pair
    for i in range(GROUP_SIZE):
        queries[i], min_scores[i] = group[0].encoded_query, INFINITY
        if i < n_queries:
            queries[i] = group[i].encoded_query
            min_scores[i] = compute_min_score(lists, group[i])
    for panel in range(start, stop):
        compute_scores(lists, queries, panel, scores)
        for i in range(GROUP_SIZE // 3):
            masks[i] = 0
        for i in range(12):
            store(stored_scores + i * LANES, scores[i])
            bits = pack_mask(
                less_than(splat(min_scores[i * LANES // PANEL_SIZE]), scores[i])
            )
            masks[i * LANES // (3 * PANEL_SIZE)] |= bits << (i * LANES % (3 * PANEL_SIZE))
        for i in range(GROUP_SIZE // 3):
            bits = masks[i]
            while bits:
                pair = 3 * PANEL_SIZE * i + count_trailing_zeros(bits)
                bits &= bits - 1
                candidates = group[pair >> 4]
                candidates.bounds[candidates.count] = (
                    (1 - lists.tolerance) * candidates.sq_norm - 2 * stored_scores[pair]
                )
                candidates.indices[candidates.count] = (
                    lists.panel_indices[panel * PANEL_SIZE + (pair & 15)]
                )
                candidates.count += 1
                if candidates.count == candidates.capacity:
                    free_capacity(lists, candidates)
                    min_scores[pair >> 4] = compute_min_score(lists, candidates)


cdef void scan_list(
    const Lists* lists,
    int64_t list_index,
    Candidates* task,
    const int32_t* members,
    int count,
) noexcept nogil:
    """Scan one list for the queries task[members], in tiles that stay in cache."""
    cdef Candidates* group[GROUP_SIZE]
    cdef int64_t first_panel, stop = lists.panel_offsets[list_index + 1]
    cdef int64_t tile_size = 1 + TILE_ELEMENTS // (lists.n_words * PANEL_SIZE)
    cdef int first, i, size
    for first_panel from lists.panel_offsets[list_index] <= first_panel < stop by tile_size:
        for first from 0 <= first < count by GROUP_SIZE:
            size = min(count - first, <int>GROUP_SIZE)
            for i in range(size):
                group[i] = task + members[first + i]
            scan_panels(lists, first_panel, min(first_panel + tile_size, stop), group, size)


cdef void scan_probes(
    const Lists* lists,
    Probes probes,
    int first_rank,
    int stop_rank,
    Candidates* task,
    const int32_t* query_indices,
    int n_queries,
    int32_t* scratch,
) noexcept nogil:
    """Scan each query's probes of these ranks, one list at a time."""
    cdef int32_t* counts = scratch
    cdef int32_t* members = scratch + lists.n_lists  # (n_lists, n_queries)
    cdef int64_t probe, list_index
    cdef int i, rank
    cdef double min_distance
    memset(counts, 0, lists.n_lists * sizeof(int32_t))
    for i in range(n_queries):
        for rank in range(first_rank, min(stop_rank, probes.count)):
            probe = <int64_t>query_indices[i] * probes.count + rank
            list_index = probes.lists[probe]
            min_distance = (
                sqrt(probes.sq_distances[probe]) * (1 - lists.tolerance)
                - lists.radii[list_index] * (1 + lists.tolerance)
            )
            members[list_index * n_queries + counts[list_index]] = i
            counts[list_index] += (
                (min_distance <= 0) | (min_distance * min_distance <= task[i].threshold)
            )
    for list_index in range(lists.n_lists):
        if counts[list_index]:
            scan_list(
                lists, list_index, task, members + list_index * n_queries,
                counts[list_index],
            )


cdef void assign_group(
    const Lists* lists,
    const real* rows,
    const real* encoded_rows,
    int count,
    int32_t* indices,
    real* sq_distances,
) noexcept nogil:
    """Find the point of the highest score for each of at most GROUP_SIZE `rows`."""
    cdef const real* queries[GROUP_SIZE]
    cdef real best_scores[GROUP_SIZE * PANEL_SIZE]
    cdef real best_panels[GROUP_SIZE * PANEL_SIZE]
    cdef vec scores[12]
    cdef vec previous
    cdef int64_t panel
    cdef int i, lane, best
    for i in range(GROUP_SIZE):
        queries[i] = encoded_rows + min(i, count - 1) * get_encoded_width(lists)
    for i in range(GROUP_SIZE * PANEL_SIZE):
        best_scores[i], best_panels[i] = -INFINITY, 0
    for panel in range(lists.panel_offsets[lists.n_lists]):
        compute_scores(lists, queries, panel, scores)
        for i in range(12):
            previous = load(best_scores + i * LANES)
            store(best_scores + i * LANES, vmax(previous, scores[i]))
            store(
                best_panels + i * LANES,
                select_lanes(
                    less_than(previous, scores[i]), splat(panel),
                    load(best_panels + i * LANES),
                ),
            )
    for i in range(count):
        best = i * PANEL_SIZE
        for lane in range(i * PANEL_SIZE + 1, (i + 1) * PANEL_SIZE):
            best = lane if best_scores[lane] > best_scores[best] else best
        indices[i] = lists.panel_indices[
            <int64_t>best_panels[best] * PANEL_SIZE + best % PANEL_SIZE
        ]
        sq_distances[i] = compute_point_distance(lists, rows + i * lists.width, indices[i])


cdef class InvertedLists:
    """Points grouped in lists, in the layout of the search.

    Parameters
    ----------
    points : array of shape (n_points, width)
        Sorted by list, and zero-padded from `n_dims` columns to a multiple of 16.
    indices : int32 array of shape (n_points,)
        The index that the search reports for each point. A permutation.
    offsets : int64 array of shape (n_lists + 1,)
    radii : float64 array of shape (n_lists,)
        Each list's largest distance to its centroid.
    """

    cdef Lists lists
    cdef const real[:, ::1] points
    cdef const double[::1] radii
    cdef int64_t[::1] panel_offsets
    cdef real[:, :, ::1] panels
    cdef int32_t[:, ::1] panel_indices
    cdef int32_t[::1] rows

    def __init__(
        self,
        const real[:, ::1] points,
        int n_dims,
        const int32_t[::1] indices,
        const int64_t[::1] offsets,
        const double[::1] radii,
        int n_threads,
    ):
        cdef bint is_quantized = CAN_QUANTIZE and n_dims >= MIN_QUANTIZED_DIMS
        cdef int n_words = (n_dims + 1) // 2 if is_quantized else n_dims
        cdef double tolerance = 4 * REAL_EPSILON * (n_dims + 4)
        if is_quantized:
            tolerance += compute_quantization_tolerance(n_dims)
        panel_counts = -(-np.diff(offsets) // PANEL_SIZE)
        self.panel_offsets = np.cumulative_sum(panel_counts, include_initial=True)
        self.panels = aligned_zeros(
            (int(panel_counts.sum()), n_words + 2, PANEL_SIZE), np.asarray(points).dtype
        )
        self.panel_indices = np.zeros((self.panels.shape[0], PANEL_SIZE), np.int32)
        self.points, self.radii = points, radii
        self.rows = np.empty(points.shape[0], np.int32)
        self.lists = Lists(
            n_dims, points.shape[1], is_quantized, n_words, radii.shape[0],
            min(tolerance, 0.5), &points[0, 0], &self.rows[0], &self.panel_offsets[0],
            &self.panels[0, 0, 0], &self.panel_indices[0, 0], &radii[0],
        )
        cdef const real[:, ::1] encoded = self.encode_rows(points, n_threads)
        cdef int64_t i
        for i in prange(
            radii.shape[0], nogil=True, num_threads=n_threads, schedule="dynamic",
            use_threads_if=radii.shape[0] > 1,
        ):
            self.pack_list(i, offsets[i], offsets[i + 1], &indices[0], &encoded[0, 0])

    cdef encode_rows(self, const real[:, ::1] rows, int n_threads):
        """Return the rows in the form that `compute_scores` multiplies."""
        if not self.lists.is_quantized:
            return rows
        cdef real[:, ::1] encoded = np.empty(
            (rows.shape[0], get_encoded_width(&self.lists)), np.asarray(rows).dtype
        )
        cdef int64_t i
        for i in prange(
            rows.shape[0], nogil=True, num_threads=n_threads, schedule="dynamic",
            chunksize=1024, use_threads_if=rows.shape[0] > 1024,
        ):
            quantize_row(
                self.lists.n_words, &rows[i, 0],
                compute_sq_norm(self.lists.width, &rows[i, 0]), &encoded[i, 0],
            )
        return encoded

    cdef void pack_list(
        self,
        int64_t list_index,
        int64_t start,
        int64_t stop,
        const int32_t* indices,
        const real* encoded,
    ) noexcept nogil:
        cdef int64_t panel, row = start, width = get_encoded_width(&self.lists)
        cdef int lane, word, n_words = self.lists.n_words
        cdef const int64_t* offsets = &self.panel_offsets[list_index]
        for panel in range(offsets[0], offsets[1]):
            for lane in range(PANEL_SIZE):
                self.panels[panel, n_words + 1, lane] = -INFINITY
                if row < stop:
                    for word in range(n_words + self.lists.is_quantized):
                        self.panels[panel, word, lane] = encoded[row * width + word]
                    self.panels[panel, n_words + 1, lane] = (
                        (self.lists.tolerance - 1) / 2
                        * compute_sq_norm(self.lists.width, &self.points[row, 0])
                    )
                    self.panel_indices[panel, lane] = indices[row]
                    self.rows[indices[row]] = row
                    row += 1

    cdef void run_task(
        self,
        const real* queries,
        const real* encoded_queries,
        const int32_t* query_indices,
        int n_queries,
        Probes probes,
        Heap results,
        int capacity,
        real* bounds,
        int32_t* indices,
        int32_t* scratch,
    ) noexcept nogil:
        cdef Candidates task[MAX_TASK_QUERIES]
        cdef Lists lists = self.lists
        cdef int64_t query, k = results.size
        cdef int i, first_rank = 0, stop_rank = 1
        for i in range(n_queries):
            query = query_indices[i]
            task[i] = Candidates(
                queries + query * lists.width,
                encoded_queries + query * get_encoded_width(&lists),
                compute_sq_norm(lists.width, queries + query * lists.width),
                INFINITY,
                0,
                capacity,
                bounds + <int64_t>i * (capacity + LANES),
                indices + <int64_t>i * (capacity + LANES),
                Heap(k, results.distances + query * k, results.indices + query * k),
            )
        # The nearest lists come first: their distances prune most of the other lists.
        while first_rank < probes.count:
            scan_probes(
                &lists, probes, first_rank, stop_rank, task, query_indices, n_queries,
                scratch,
            )
            first_rank, stop_rank = stop_rank, 4 if stop_rank == 1 else probes.count
            for i in range(n_queries):
                prune_candidates(&lists, &task[i], 1 + k // 16)
        for i in range(n_queries):
            sort_candidates(&lists, &task[i])

    def search(
        self,
        const real[:, ::1] queries,
        const int32_t[:, ::1] probed_lists,
        const real[:, ::1] centroid_sq_distances,
        int k,
        int n_threads,
    ):
        """Return (indices, squared distances), nearest first, padded with -1 and inf.

        `probed_lists` and `centroid_sq_distances` are (n_queries, n_probes), nearest
        first. `queries` is padded like the points.
        """
        cdef int64_t start, n_queries = queries.shape[0]
        cdef int capacity = 2 * k + 32
        cdef int64_t task_size = min(
            n_queries // (4 * n_threads) + 48,
            n_queries,
            MAX_TASK_CANDIDATES // capacity + GROUP_SIZE,
            <int64_t>MAX_TASK_QUERIES,
        )
        dtype = np.asarray(queries).dtype
        shape = (n_threads, task_size * (capacity + LANES))
        cdef real[:, ::1] bounds = np.empty(shape, dtype)
        cdef int32_t[:, ::1] candidate_indices = np.zeros(shape, np.int32)
        cdef int32_t[:, ::1] scratch = np.empty(
            (n_threads, self.lists.n_lists * (task_size + 1) + 16), np.int32
        )
        cdef real[:, ::1] sq_distances = np.empty((n_queries, k), dtype)
        cdef int32_t[:, ::1] indices = np.empty((n_queries, k), np.int32)
        cdef const real[:, ::1] encoded = self.encode_rows(queries, n_threads)
        # The queries of a task then probe similar lists.
        cdef const int32_t[::1] order = np.argsort(
            np.asarray(probed_lists)[:, 0], kind="stable"
        ).astype(np.int32)
        for start in prange(
            0, n_queries, task_size, nogil=True, num_threads=n_threads, schedule="dynamic",
            use_threads_if=n_queries > task_size,
        ):
            self.run_task(
                &queries[0, 0],
                &encoded[0, 0],
                &order[start],
                min(n_queries - start, task_size),
                Probes(
                    probed_lists.shape[1], &probed_lists[0, 0], &centroid_sq_distances[0, 0]
                ),
                Heap(k, &sq_distances[0, 0], &indices[0, 0]),
                capacity,
                &bounds[threadid(), 0],
                &candidate_indices[threadid(), 0],
                &scratch[threadid(), 0],
            )
        return indices.base, sq_distances.base

    def estimate_nearest(self, const real[:, ::1] queries, int n_threads):
        """Return each query's nearest point by dot products, and the squared distance.

        It is several times as fast as `search`, but subject to their rounding errors.
        """
        cdef int64_t start, n_queries = queries.shape[0]
        cdef real[::1] sq_distances = np.empty(n_queries, np.asarray(queries).dtype)
        cdef int32_t[::1] indices = np.empty(n_queries, np.int32)
        cdef const real[:, ::1] encoded = self.encode_rows(queries, n_threads)
        for start in prange(
            0, n_queries, GROUP_SIZE, nogil=True, num_threads=n_threads, schedule="dynamic",
            chunksize=64,
        ):
            assign_group(
                &self.lists, &queries[start, 0], &encoded[start, 0],
                min(n_queries - start, <int64_t>GROUP_SIZE), &indices[start],
                &sq_distances[start],
            )
        return indices.base, sq_distances.base
