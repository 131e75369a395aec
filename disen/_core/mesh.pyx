"""Cubic B-spline interpolation between 2-D points and a square grid.

A point has the grid coordinates ((x - x_min) / spacing, (y - y_min) / spacing). Its
support is the 4 x 4 nodes that start at the floor of these coordinates. The caller's
grid must contain the support of every point.
"""
from cython.parallel cimport prange
from libc.stdint cimport int32_t, int64_t
from libc.string cimport memset

from .simd cimport (
    LANES, get_quad_lane, load, make_quad, quad, real, splat, store, vec, vmax, vmin,
)


cdef enum:
    BLOCK_POINTS = 128


ctypedef struct Grid:
    real x_min
    real y_min
    real inverse_spacing
    int64_t stride


# The grid coordinates of a block of points, with x and y interleaved.
ctypedef struct Cells:
    int32_t first_nodes[2 * BLOCK_POINTS]
    real fractions[2 * BLOCK_POINTS]


ctypedef struct Spline:
    quad weights
    quad derivatives  # of the weights, with respect to the grid coordinate


cdef inline quad splat_quad(real x) noexcept nogil:
    return make_quad(x, x, x, x)


cdef inline real sum_four(const real* values) noexcept nogil:
    return (values[0] + values[2]) + (values[1] + values[3])


cdef inline void locate_points(
    Grid grid, const real* positions, int count, Cells* cells
) noexcept nogil:
    """Fill `cells` in a loop of its own, which the compiler vectorizes."""
    cdef real x, y
    cdef int i
    for i in range(count):
        x = (positions[2 * i] - grid.x_min) * grid.inverse_spacing
        y = (positions[2 * i + 1] - grid.y_min) * grid.inverse_spacing
        cells.first_nodes[2 * i], cells.first_nodes[2 * i + 1] = <int32_t>x, <int32_t>y
        cells.fractions[2 * i], cells.fractions[2 * i + 1] = x - <int32_t>x, y - <int32_t>y


cdef inline int64_t get_first_node(Grid grid, const Cells* cells, int i) noexcept nogil:
    return cells.first_nodes[2 * i] * grid.stride + cells.first_nodes[2 * i + 1]


cdef inline Spline evaluate_spline(real fraction) noexcept nogil:
    cdef quad t = splat_quad(fraction)
    cdef quad constant = make_quad(1 / 6., 2 / 3., 1 / 6., 0)
    cdef quad linear = make_quad(-0.5, 0, 0.5, 0), quadratic = make_quad(0.5, -1, 0.5, 0)
    cdef quad cubic = make_quad(-1 / 6., 0.5, -0.5, 1 / 6.)
    return Spline(
        constant + t * (linear + t * (quadratic + t * cubic)),
        linear + t * (splat_quad(2) * quadratic + t * (splat_quad(3) * cubic)),
    )


def compute_bounds(const real[:, ::1] positions):
    """Return the bounding box as (lower corner, side lengths).

    The side lengths are NaN if any coordinate is not finite. NumPy's reductions are many
    times slower on an (n, 2) array.
    """
    cdef const real* values = &positions[0, 0]
    cdef int64_t i, size = 2 * positions.shape[0]
    cdef real lows[LANES]
    cdef real highs[LANES]
    cdef real nan_flags[LANES]
    # Even lanes hold x, and odd lanes y. A short array is repeated to fill a vector.
    for i in range(LANES):
        lows[i] = values[size - 1 - (LANES - 1 - i) % size]
    cdef vec low = load(lows), high = low, nan_flag = low - low
    for i from 0 <= i < size - LANES by LANES:
        low, high = vmin(low, load(values + i)), vmax(high, load(values + i))
        nan_flag = nan_flag + splat(0) * load(values + i)
    store(lows, low)
    store(highs, high)
    store(nan_flags, nan_flag)
    for i in range(2, LANES):
        lows[i % 2], highs[i % 2] = min(lows[i % 2], lows[i]), max(highs[i % 2], highs[i])
        nan_flags[0] += nan_flags[i]
    cdef real flag = nan_flags[0] + nan_flags[1]
    return (lows[0], lows[1]), (highs[0] - lows[0] + flag, highs[1] - lows[1] + flag)


cdef void spread_chunk(
    Grid grid,
    const real* positions,
    const real* masses,
    int64_t start,
    int64_t stop,
    real* out,
) noexcept nogil:
    cdef Cells cells
    cdef quad x_weights, y_weights
    cdef quad* nodes
    cdef int64_t first, node
    cdef int i, row, count
    for first from start <= first < stop by BLOCK_POINTS:
        count = min(stop - first, <int64_t>BLOCK_POINTS)
        locate_points(grid, positions + 2 * first, count, &cells)
        for i in range(count):
            x_weights = evaluate_spline(cells.fractions[2 * i]).weights
            y_weights = evaluate_spline(cells.fractions[2 * i + 1]).weights
            if masses != NULL:
                y_weights = y_weights * splat_quad(masses[first + i])
            node = get_first_node(grid, &cells, i)
            for row in range(4):
                nodes = <quad*>(out + node + row * grid.stride)
                nodes[0] = nodes[0] + splat_quad(get_quad_lane(x_weights, row)) * y_weights


def spread_masses(
    const real[:, ::1] positions,
    real x_min,
    real y_min,
    real spacing,
    const real[::1] masses,
    real[:, :, ::1] grids,
    int n_threads,
):
    """Overwrite each of `grids` with the `masses` of one chunk of the points.

    None means a mass of 1 each. The result does not depend on `n_threads`.
    """
    cdef int64_t chunk, n_chunks = grids.shape[0], n_points = positions.shape[0]
    cdef Grid grid = Grid(x_min, y_min, 1 / spacing, grids.shape[2])
    cdef const real* mass_data = NULL
    if masses is not None:
        mass_data = &masses[0]
    for chunk in prange(
        n_chunks, nogil=True, num_threads=n_threads, schedule="dynamic",
        use_threads_if=n_chunks > 1,
    ):
        memset(&grids[chunk, 0, 0], 0, grids.shape[1] * grids.shape[2] * sizeof(real))
        spread_chunk(
            grid, &positions[0, 0], mass_data, n_points * chunk // n_chunks,
            n_points * (chunk + 1) // n_chunks, &grids[chunk, 0, 0],
        )


cdef void interpolate_block(
    Grid grid,
    const real* positions,
    int count,
    const real* potential,
    real constant,
    real* sums,
    real* forces,
) noexcept nogil:
    cdef Cells cells
    # The four terms of each result. A second, vectorized loop adds them.
    cdef real sum_terms[4 * BLOCK_POINTS]
    cdef real force_terms[8 * BLOCK_POINTS]
    cdef const real* first_node
    cdef quad nodes, values, derivatives
    cdef Spline x, y
    cdef int i, row
    locate_points(grid, positions, count, &cells)
    for i in range(count):
        x = evaluate_spline(cells.fractions[2 * i])
        y = evaluate_spline(cells.fractions[2 * i + 1])
        first_node = potential + get_first_node(grid, &cells, i)
        values = derivatives = splat_quad(-0.0)
        for row in range(4):
            nodes = (<const quad*>(first_node + row * grid.stride))[0]
            values = values + splat_quad(get_quad_lane(x.weights, row)) * nodes
            derivatives += splat_quad(get_quad_lane(x.derivatives, row)) * nodes
        (<quad*>(sum_terms + 4 * i))[0] = values * y.weights
        (<quad*>(force_terms + 8 * i))[0] = derivatives * y.weights
        (<quad*>(force_terms + 8 * i + 4))[0] = values * y.derivatives
    for i in range(count):
        sums[i] = constant + sum_four(sum_terms + 4 * i)
    for i in range(2 * count):
        forces[i] = <real>-0.5 * grid.inverse_spacing * sum_four(force_terms + 4 * i)


def interpolate_forces(
    const real[:, ::1] positions,
    real x_min,
    real y_min,
    real spacing,
    const real[:, ::1] potential,
    real constant,
    real[::1] sums,
    real[:, ::1] forces,
    int n_threads,
):
    """Set sums = potential + constant and forces = -gradient / 2 at each point."""
    cdef Grid grid = Grid(x_min, y_min, 1 / spacing, potential.shape[1])
    cdef int64_t i, n_points = positions.shape[0]
    for i in prange(
        0, n_points, BLOCK_POINTS, nogil=True, num_threads=n_threads, schedule="dynamic",
        chunksize=16,
    ):
        interpolate_block(
            grid, &positions[i, 0], min(n_points - i, <int64_t>BLOCK_POINTS),
            &potential[0, 0], constant, &sums[i], &forces[i, 0],
        )
