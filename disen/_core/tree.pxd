# An implicit balanced k-d tree. Points are stored in tree order. Node j of level l covers
# the 4^l points from index j * 4^l, so its four children are contiguous. Level 0 holds
# the points. Each field is one array over all levels.
from libc.stdint cimport int32_t, int64_t

from .simd cimport (
    LANES, compress_store, equal_to, expand_quad_offsets, ivec, less_than, load_quads,
    make_prefix_mask, pack_mask, real, splat, vec, vmax,
)


cdef enum:
    MAX_LEVELS = 17
    MAX_TREE_DIMS = 3
    GROUP_LEVEL = 2
    GROUP_SIZE = 16  # points that share one traversal: a node of GROUP_LEVEL


ctypedef struct Tree:
    int n_dims
    int n_levels
    int64_t n_points
    int64_t n_nodes
    int32_t level_starts[MAX_LEVELS + 1]  # index of each level's first node
    real* centers  # (n_dims, n_nodes) centers of mass
    real* lows  # (n_dims, n_nodes) lower corners of the bounding boxes
    real* highs
    real* masses
    real* sq_diagonals  # of the bounding boxes


ctypedef struct Box:
    real low[MAX_TREE_DIMS]
    real high[MAX_TREE_DIMS]


cdef inline void quickselect(
    real* keys, int32_t* order, int64_t n, int64_t k
) noexcept nogil:
    """Partition `keys` and `order` so that the k smallest keys come first (Hoare)."""
    cdef int64_t low = 0, high = n - 1, i, j
    cdef real pivot, a, b
    while low < high:
        a, b = keys[low], keys[high]
        pivot = max(min(a, b), min(max(a, b), keys[(low + high) // 2]))
        i, j = low, high
        while i <= j:
            while keys[i] < pivot:
                i += 1
            while pivot < keys[j]:
                j -= 1
            if i <= j:
                keys[i], keys[j] = keys[j], keys[i]
                order[i], order[j] = order[j], order[i]
                i += 1
                j -= 1
        if k <= j:
            high = j
        elif k >= i:
            low = i
        else:
            return


cdef inline void split_longest_axis(
    int n_dims,
    const real* positions,
    int64_t stride,
    real* keys,
    int32_t* order,
    int64_t n,
    int64_t k,
) noexcept nogil:
    """Partition n points at rank k along the longest axis of their bounding box."""
    cdef real low, high, value, max_extent = -1
    cdef int dim, axis = 0
    cdef int64_t i
    for dim in range(n_dims):
        low = high = positions[order[0] * stride + dim]
        for i in range(1, n):
            value = positions[order[i] * stride + dim]
            low, high = min(low, value), max(high, value)
        if high - low > max_extent:
            max_extent, axis = high - low, dim
    for i in range(n):
        keys[i] = positions[order[i] * stride + axis]
    quickselect(keys, order, n, k)


cdef inline void summarize_nodes(
    int n_dims, const Tree* tree, int level, int64_t start, int64_t stop
) noexcept nogil:
    """Compute the fields of the nodes [start, stop) of `level` from their children."""
    cdef const real* lows = tree.centers if level == 1 else tree.lows
    cdef const real* highs = tree.centers if level == 1 else tree.highs
    cdef int64_t j, node, child, offset
    cdef real mass, sq_diagonal, low, high, center
    cdef real mass_fractions[4]
    cdef int dim, c, last_child
    for j in range(start, stop):
        node, child = tree.level_starts[level] + j, tree.level_starts[level - 1] + 4 * j
        last_child = min(<int64_t>3, ((tree.n_points - 1) >> (2 * level - 2)) - 4 * j)
        mass = sq_diagonal = 0
        for c in range(4):
            mass += tree.masses[child + c]
        for c in range(4):
            mass_fractions[c] = tree.masses[child + c] / (mass + <real>1e-37)
        for dim in range(n_dims):
            offset = dim * tree.n_nodes + child
            low, high, center = lows[offset], highs[offset], 0
            for c in range(4):
                low = min(low, lows[offset + min(c, last_child)])
                high = max(high, highs[offset + min(c, last_child)])
                center += mass_fractions[c] * tree.centers[offset + c]
            offset = dim * tree.n_nodes + node
            tree.lows[offset], tree.highs[offset], tree.centers[offset] = low, high, center
            sq_diagonal += (high - low) * (high - low)
        tree.masses[node], tree.sq_diagonals[node] = mass, sq_diagonal


cdef inline int64_t build_interaction_list(
    int n_dims,
    const Tree* tree,
    Box box,
    int64_t group,
    real angle,
    real softening_length,
    int32_t* interactions,
    int32_t* frontier,
    int32_t* next_frontier,
) noexcept nogil:
    """List the nodes and points that approximate all points outside `group`.

    A node is accepted if it subtends less than `angle` from every point of `box`.
    `softening_length`, the scale over which the kernel is nearly constant, is added to
    each distance in quadrature. The frontiers store the first of every four siblings, so
    one vector tests several nodes. Return the length of `interactions`.
    """
    cdef int64_t n_interactions = 0, n_open = 1, n_next, i
    cdef int level, dim
    cdef int32_t ancestor, level_start
    cdef unsigned valid, accepted, ancestors
    cdef vec delta, sq_distance, center
    cdef ivec nodes
    frontier[0] = tree.level_starts[tree.n_levels - 1]
    for level in range(tree.n_levels - 1, 0, -1):
        ancestor = -1
        if group >= 0 and level >= GROUP_LEVEL:
            ancestor = tree.level_starts[level] + (group >> (2 * (level - GROUP_LEVEL)))
        level_start, n_next = tree.level_starts[level], 0
        # The last vector's unused lanes are also loaded, so they need valid node indices.
        for i in range(1, LANES // 4):
            frontier[n_open + i - 1] = 0
        for i from 0 <= i < n_open by LANES // 4:
            nodes = expand_quad_offsets(frontier + i)
            valid = pack_mask(
                make_prefix_mask(4 * (n_open - i))
                & less_than(splat(0), load_quads(tree.masses, frontier + i))
            )
            sq_distance = splat(softening_length * softening_length)
            for dim in range(n_dims):
                center = load_quads(tree.centers + dim * tree.n_nodes, frontier + i)
                delta = vmax(splat(box.low[dim]) - center, center - splat(box.high[dim]))
                delta = vmax(delta, splat(0))
                sq_distance = sq_distance + delta * delta
            ancestors = pack_mask(equal_to(nodes, ancestor))
            accepted = ~ancestors & pack_mask(
                less_than(
                    load_quads(tree.sq_diagonals, frontier + i),
                    splat(angle * angle) * sq_distance,
                )
            )
            if level == GROUP_LEVEL:
                valid &= ~ancestors
            n_interactions += compress_store(
                interactions + n_interactions, nodes, valid & accepted
            )
            n_next += compress_store(
                next_frontier + n_next,
                (nodes - level_start) * 4 + tree.level_starts[level - 1],
                valid & ~accepted,
            )
        frontier, next_frontier, n_open = next_frontier, frontier, n_next
    for i from 0 <= i < n_open by LANES // 4:
        n_interactions += compress_store(
            interactions + n_interactions,
            expand_quad_offsets(frontier + i),
            pack_mask(make_prefix_mask(4 * (n_open - i))),
        )
    return n_interactions
