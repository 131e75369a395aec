"""The repulsive term of the coupling loss: all-pairs sums of K, and their forces."""
from cython.parallel cimport prange, threadid
from libc.stdint cimport int32_t, int64_t

from .simd cimport (
    LANES, ceil_div, equal_to, ivec, lane_indices, load, mask_lanes, real, splat, store,
    vec,
)
from .similarity cimport (
    MAX_DIMS, Kernel, Similarity, compute_edge_probability, compute_similarity, is_cauchy,
    is_reciprocal, is_student_3d, make_cauchy_kernel, make_reciprocal_kernel, vlog1p,
)
from .tree cimport (
    GROUP_LEVEL, GROUP_SIZE, Box, Tree, build_interaction_list, split_longest_axis,
    summarize_nodes,
)

import numpy as np

from disen._core.memory import aligned_zeros, round_up


cdef enum:
    SUBTREE_LEVEL = 4  # one thread refits the whole subtree of a node of this level
    # The cost of a rebuild, in interactions per group. The tree is rebuilt when the
    # accumulated excess interactions exceed it.
    REBUILD_COST = 300
    N_SAMPLED_GROUPS = 8
    # Needed because the sample misses most groups whose box an outlier has enlarged.
    MAX_UPDATES_PER_REBUILD = 16
    MIN_PARALLEL_POINTS = 12_000  # a smaller update takes less time than waking a thread


ctypedef struct Query:
    Kernel kernel
    bint logarithm
    real angle
    real softening_length
    const int32_t* order
    int64_t stride
    real* sums
    real* forces


cdef inline void add_source(
    Kernel kernel,
    bint logarithm,
    int n_dims,
    const Tree* tree,
    int64_t node,
    vec mass,
    const vec* targets,
    vec* total,
    vec* force,
) noexcept nogil:
    """Add one tree node's contribution to `total` and `force` for LANES targets."""
    cdef vec deltas[MAX_DIMS]
    cdef vec sq_distance = splat(-0.0), term
    cdef int dim
    for dim in range(n_dims):
        deltas[dim] = targets[dim] - splat(tree.centers[dim * tree.n_nodes + node])
        sq_distance = sq_distance + deltas[dim] * deltas[dim]
    cdef Similarity pair
    if kernel.odds > 0 and not logarithm:
        pair = compute_edge_probability(kernel, sq_distance)
    else:
        pair = compute_similarity(kernel, sq_distance)
        if kernel.odds > 0:
            pair.value = vlog1p(pair.value * splat(kernel.odds))
    term = pair.value * mass
    total[0] = total[0] + term
    term = term * pair.force_coefficient
    for dim in range(n_dims):
        force[dim] = force[dim] + term * deltas[dim]


cdef inline int64_t list_sources(
    int n_dims,
    const Tree* tree,
    const Query* query,
    int64_t index,
    const real* query_point,
    int32_t* lists,
) noexcept nogil:
    """Build the interaction list of group `index`, or of `query_point` if not NULL."""
    cdef int64_t group = index if query_point == NULL else -1
    cdef int64_t start = index * GROUP_SIZE, capacity = tree.n_nodes
    cdef int64_t n_interactions = tree.n_points, offset
    cdef Box box
    cdef int dim
    if query.angle == 0:
        n_interactions -= min(n_interactions - start, <int64_t>GROUP_SIZE) * (group >= 0)
        for offset in range(n_interactions):
            lists[offset] = offset + GROUP_SIZE * (group >= 0 and offset >= start)
        return n_interactions
    for dim in range(n_dims):
        offset = dim * tree.n_nodes + tree.level_starts[GROUP_LEVEL] + index
        box.low[dim] = tree.lows[offset] if query_point == NULL else query_point[dim]
        box.high[dim] = tree.highs[offset] if query_point == NULL else query_point[dim]
    return build_interaction_list(
        n_dims, tree, box, group, query.angle, query.softening_length, lists,
        lists + capacity, lists + 2 * capacity,
    )


cdef inline void accumulate_repulsion(
    Kernel kernel,
    bint logarithm,
    int n_dims,
    const Tree* tree,
    const Query* query,
    int64_t index,
    const real* query_point,
    int32_t* lists,
) noexcept nogil:
    """Compute the sums and forces of group `index`, or of `query_point` if not NULL."""
    cdef vec targets[MAX_DIMS]
    cdef vec force[MAX_DIMS]
    cdef real lanes[LANES]
    cdef vec total
    cdef ivec point_indices
    cdef int64_t start = index * GROUP_SIZE, stop = min(start + GROUP_SIZE, tree.n_points)
    cdef int64_t n_interactions = list_sources(
        n_dims, tree, query, index, query_point, lists
    )
    cdef int64_t first, offset, i
    cdef int dim, lane
    if query_point != NULL:
        start, stop = index, index + 1

    for first from start <= first < stop by LANES:
        total = splat(0)
        for dim in range(n_dims):
            force[dim] = splat(0)
            if query_point == NULL:
                targets[dim] = load(tree.centers + dim * tree.n_nodes + first)
            else:
                targets[dim] = splat(query_point[dim])
        for i in range(n_interactions):
            add_source(
                kernel, logarithm, n_dims, tree, lists[i], splat(tree.masses[lists[i]]),
                targets, &total, force,
            )
        if query_point == NULL:
            point_indices = lane_indices() + <int32_t>first
            for i in range(start, stop):
                add_source(
                    kernel, logarithm, n_dims, tree, i,
                    mask_lanes(~equal_to(point_indices, i), splat(tree.masses[i])), targets,
                    &total, force,
                )
        for dim in range(-1, n_dims):
            store(lanes, total if dim < 0 else force[dim])
            for lane in range(min(stop - first, <int64_t>LANES)):
                offset = query.order[first + lane] if query_point == NULL else index
                if dim < 0:
                    query.sums[offset] = lanes[lane]
                else:
                    query.forces[offset * query.stride + dim] = lanes[lane]


cdef void dispatch_repulsion(
    const Tree* shared_tree,
    const Query* query,
    int64_t index,
    const real* query_point,
    int32_t* lists,
) noexcept nogil:
    """Pass common kernels and dimensions as constants, for specialized code."""
    cdef Tree tree = shared_tree[0]  # no store can alias a local copy
    cdef Kernel kernel = query.kernel
    cdef bint logarithm = query.logarithm
    if query_point != NULL:
        query_point += index * query.stride
    if tree.n_dims == 2 and is_cauchy(kernel):
        accumulate_repulsion(
            make_cauchy_kernel(), False, 2, &tree, query, index, query_point, lists
        )
    elif tree.n_dims == 2 and is_reciprocal(kernel) and kernel.odds > 0 and not logarithm:
        accumulate_repulsion(
            make_reciprocal_kernel(kernel),
            False,
            2,
            &tree,
            query,
            index,
            query_point,
            lists,
        )
    elif tree.n_dims == 2:
        accumulate_repulsion(kernel, logarithm, 2, &tree, query, index, query_point, lists)
    elif tree.n_dims == 3 and is_student_3d(kernel):
        accumulate_repulsion(
            Kernel(False, kernel.a, 1, 1, 1.5, 0), False, 3, &tree, query, index,
            query_point, lists,
        )
    elif tree.n_dims == 3:
        accumulate_repulsion(kernel, logarithm, 3, &tree, query, index, query_point, lists)
    else:
        accumulate_repulsion(
            kernel, logarithm, tree.n_dims, &tree, query, index, query_point, lists
        )


cdef class BarnesHutTree:
    """The Barnes-Hut approximation of the repulsion; exact if `angle` is 0.

    `update` refits the bounding boxes, so results are valid for any point order. When
    the interaction lists have grown, it also rebuilds the tree by sorting the points.
    """

    cdef Tree tree
    cdef Query query
    cdef int n_threads
    cdef int updates_since_rebuild
    cdef double length_after_rebuild  # mean length of an interaction list
    cdef double excess_interactions  # accumulated list length above length_after_rebuild
    cdef real[:, ::1] fields
    cdef real[::1] keys
    cdef int32_t[::1] order
    cdef int32_t[:, ::1] lists

    def __init__(
        self,
        int64_t n_points,
        int n_dims,
        Kernel kernel,
        real angle,
        real softening_length,
        int n_threads,
    ):
        dtype = np.float32 if sizeof(real) == sizeof(float) else np.float64
        cdef int level = 0
        cdef int64_t count = n_points, n_nodes = 0
        while level <= GROUP_LEVEL or count > 1:
            self.tree.level_starts[level] = n_nodes
            n_nodes += round_up(count)
            count = ceil_div(count, 4)
            level += 1
        self.tree.n_levels, self.tree.n_nodes = level, n_nodes
        self.tree.n_points, self.tree.n_dims = n_points, n_dims
        self.fields = aligned_zeros((3 * n_dims + 2, n_nodes), dtype)
        self.tree.centers = &self.fields[0, 0]
        self.tree.lows = &self.fields[n_dims, 0]
        self.tree.highs = &self.fields[2 * n_dims, 0]
        self.tree.masses = &self.fields[3 * n_dims, 0]
        self.tree.sq_diagonals = &self.fields[3 * n_dims + 1, 0]
        self.keys = np.empty(n_points, dtype)
        self.order = np.arange(n_points, dtype=np.int32)
        self.lists = aligned_zeros((n_threads, 3 * n_nodes), np.int32)
        self.query = Query(
            kernel, False, angle, softening_length, &self.order[0], 0, NULL, NULL
        )
        self.n_threads, self.updates_since_rebuild = n_threads, MAX_UPDATES_PER_REBUILD

    cdef void sort_points(self, const real[:, ::1] positions) noexcept:
        """Sort the points into k-d tree order, so that each bounding box is small."""
        cdef int64_t start, n = self.tree.n_points, half = 4
        while 2 * half < n:
            half *= 2
        while half >= 4 and n > half:
            for start in prange(
                0, n - half, 2 * half, nogil=True, num_threads=self.n_threads,
                schedule="static", use_threads_if=n > MIN_PARALLEL_POINTS,
            ):
                split_longest_axis(
                    min(self.tree.n_dims, positions.shape[1]),
                    &positions[0, 0],
                    positions.shape[1],
                    &self.keys[start],
                    &self.order[start],
                    min(2 * half, n - start),
                    half,
                )
            half //= 2

    cdef void refit_subtree(
        self, int64_t index, const real* positions, int64_t stride, const real* masses
    ) noexcept nogil:
        cdef Tree tree = self.tree
        cdef int64_t first = index << (2 * SUBTREE_LEVEL), i
        cdef int64_t stop = min(first + (1 << (2 * SUBTREE_LEVEL)), tree.n_points)
        cdef int level, dim
        for dim in range(tree.n_dims):
            for i in range(first, stop):
                tree.centers[dim * tree.n_nodes + i] = (
                    positions[self.order[i] * stride + dim]
                )
        for i in range(first, stop):
            tree.masses[i] = 1 if masses == NULL else masses[self.order[i]]
        if self.query.angle > 0:
            for level in range(1, min(SUBTREE_LEVEL + 1, tree.n_levels)):
                first, stop = first // 4, ceil_div(stop, 4)
                summarize_nodes(tree.n_dims, &tree, level, first, stop)

    cdef void refit_bounds(self, const real[:, ::1] positions, const real* masses) noexcept:
        cdef int64_t index, count = ceil_div(self.tree.n_points, 1 << (2 * SUBTREE_LEVEL))
        cdef int level
        for index in prange(
            count, nogil=True, num_threads=self.n_threads, schedule="static",
            use_threads_if=self.tree.n_points > MIN_PARALLEL_POINTS,
        ):
            self.refit_subtree(index, &positions[0, 0], positions.shape[1], masses)
        if self.query.angle > 0:
            for level in range(SUBTREE_LEVEL + 1, self.tree.n_levels):
                count = ceil_div(count, 4)
                summarize_nodes(self.tree.n_dims, &self.tree, level, 0, count)

    cpdef double get_mean_list_length(self):
        """Return the mean interaction list length of N_SAMPLED_GROUPS groups."""
        cdef int64_t i, n_interactions = 0
        cdef int64_t n_groups = ceil_div(self.tree.n_points, GROUP_SIZE)
        for i in range(N_SAMPLED_GROUPS):
            n_interactions += list_sources(
                self.tree.n_dims, &self.tree, &self.query, n_groups * i // N_SAMPLED_GROUPS,
                NULL, &self.lists[0, 0],
            )
        return <double>n_interactions / N_SAMPLED_GROUPS

    def update(self, const real[:, ::1] positions, const real[::1] masses=None):
        """Set the points' `positions` and their positive `masses` (default 1)."""
        cdef const real* mass_data = NULL
        if masses is not None:
            mass_data = &masses[0]
        self.refit_bounds(positions, mass_data)
        if self.query.angle > 0:
            length = self.get_mean_list_length()
            self.updates_since_rebuild += 1
            self.excess_interactions += max(length - self.length_after_rebuild, 0)
            if (
                self.updates_since_rebuild > MAX_UPDATES_PER_REBUILD
                or self.excess_interactions > REBUILD_COST
            ):
                self.sort_points(positions)
                self.refit_bounds(positions, mass_data)
                self.updates_since_rebuild, self.excess_interactions = 0, 0
                self.length_after_rebuild = self.get_mean_list_length()

    def compute_forces(
        self,
        real[::1] sums,
        real[:, ::1] forces,
        const real[:, ::1] query_points=None,
        bint logarithm=False,
        real angle_multiplier=1,
    ):
        """Set sums[i] = sum_j m_j k_ij and forces[i] = sum_j m_j k_ij c_ij (y_i - y_j).

        m is the mass and c the force coefficient. k is K, except under a Bernoulli
        prior, where it is pi K / (1 + pi K), or log(1 + pi K) if `logarithm`. i ranges
        over the tree's points, excluding j = i, or over `query_points`, which traverse
        the tree individually. `angle_multiplier` scales the angle, up to 1.
        """
        cdef Query query = self.query
        query.logarithm, query.stride = logarithm, forces.shape[1]
        query.angle = min(query.angle * angle_multiplier, <real>1)
        query.sums, query.forces = &sums[0], &forces[0, 0]
        cdef const real* query_data = NULL
        cdef int64_t index, count = ceil_div(self.tree.n_points, GROUP_SIZE)
        if query_points is not None:
            query_data, count = &query_points[0, 0], query_points.shape[0]
        for index in prange(
            count, nogil=True, num_threads=self.n_threads, schedule="dynamic", chunksize=16
        ):
            dispatch_repulsion(
                &self.tree, &query, index, query_data, &self.lists[threadid(), 0]
            )
