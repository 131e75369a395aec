"""The convolution of a 2-D grid of masses with the pair potential, by FFT.

SciPy's transforms are too short to outlast the handover of the GIL, so they gain nothing
from threads. Here a task transforms LANES lines, and no result depends on the threads.
"""
from cython.parallel cimport prange, threadid
from libc.math cimport exp, log1p, pow
from libc.stdint cimport int64_t

from .fft cimport Complex, Plan, load_complex, rotate, run_stages, store_complex
from .simd cimport (
    LANES, equal_to, ivec, lane_indices, load, real, select_lanes, splat, store, swap_lanes,
    vec,
)
from .similarity cimport Kernel

import numpy as np

from disen._core.memory import aligned_zeros


cdef inline double compute_pair_potential(Kernel kernel, double sq_distance) noexcept nogil:
    """Return a pair's term of the log-partition: K, or with odds log(1 + odds K)."""
    cdef double value
    if kernel.gaussian:
        value = exp(-kernel.a * sq_distance)
    else:
        value = sq_distance if kernel.b == 1 else pow(sq_distance, kernel.b)
        value = kernel.offset + kernel.a * value
        value = 1 / value if kernel.power == 1 else pow(value, -kernel.power)
    return log1p(kernel.odds * value) if kernel.odds > 0 else value


cdef void transform_half(
    Plan plan, int sign, const real* values, real* spectrum
) noexcept nogil:
    """Evaluate `values` at the half of the frequencies that `sign` selects."""
    cdef int i
    for i in range(plan.size):
        store_complex(spectrum, i, rotate(load_complex(values, i), plan, i, sign))
    run_stages(plan, 1, spectrum)


cdef void invert_half(Plan plan, int sign, real* spectrum) noexcept nogil:
    """Apply the adjoint of `transform_half`, in place."""
    cdef int i
    run_stages(plan, -1, spectrum)
    for i in range(plan.size):
        store_complex(spectrum, i, rotate(load_complex(spectrum, i), plan, i, -sign))


cdef inline void swap_blocks(vec* rows, int size) noexcept nogil:
    """Exchange the bit of value `size` between the row index and the lane."""
    cdef ivec is_low = equal_to(lane_indices() & size, 0)
    cdef int pair, i
    for pair in range(LANES // 2 if size < LANES else 0):
        i = 2 * pair - pair % size
        rows[i], rows[i + size] = (
            select_lanes(is_low, rows[i], swap_lanes(rows[i + size], size)),
            select_lanes(is_low, swap_lanes(rows[i], size), rows[i + size]),
        )


cdef void transpose_tile(const real* source, real* target) noexcept nogil:
    """Exchange the index and the lane of LANES complex vectors."""
    cdef vec rows[LANES]
    cdef int part, i
    for part in range(2):
        for i in range(LANES):
            rows[i] = load(source + (2 * i + part) * LANES)
        swap_blocks(rows, 1)
        swap_blocks(rows, 2)
        swap_blocks(rows, 4)
        swap_blocks(rows, 8)
        for i in range(LANES):
            store(target + (2 * i + part) * LANES, rows[i])


cdef class Axis:
    """The transform along one side of the grid."""

    cdef Plan plan
    cdef const real[::1] roots
    # (2, size): at each frequency of each half, the factor that normalizes the transforms
    # and undoes the smoothing by the B-splines of the spreading and the interpolation.
    cdef real[:, ::1] factors

    def __init__(self, int size, dtype):
        powers = np.exp(np.arange(4 * size) * (-0.5j * np.pi / size))
        self.roots = powers.view(np.float64).astype(dtype)
        self.plan, self.factors = Plan(size, &self.roots[0]), np.empty((2, size), dtype)
        cdef real[:, ::1] lines = np.zeros((2, 2 * LANES * size), dtype)
        cdef int half, i
        lines[0, 2 * LANES] = 1  # its transform's real part is the frequency's cosine
        for half in range(2):
            transform_half(self.plan, 1 - 2 * half, &lines[0, 0], &lines[1, 0])
            for i in range(size):
                self.factors[half, i] = 9 / (2 + lines[1, 2 * LANES * i]) ** 2 / size


cdef class GridConvolution:
    """Maps the masses on a grid to their potential, minus `min_potential` per unit mass.

    Each side is 16 times a product of 2, 3 and 5. The potential is inaccurate between
    nodes that are almost a whole side apart.
    """

    cdef readonly tuple shape
    cdef readonly double spacing
    cdef readonly double self_potential
    cdef readonly double min_potential
    cdef Axis x
    cdef Axis y
    cdef int n_threads
    # Both are indexed by a block of LANES frequencies of x, and then by y and the lane.
    cdef real[:, ::1] spectrum
    cdef real[:, ::1] kernel_spectrum
    cdef real[:, :, ::1] scratch

    def __init__(self, Kernel kernel, tuple shape, double spacing, int n_threads):
        dtype = np.float32 if sizeof(real) == sizeof(float) else np.float64
        cdef int height = shape[0], width = shape[1], block
        self.shape, self.spacing = shape, spacing
        self.x, self.y = Axis(height, dtype), Axis(width, dtype)
        self.n_threads = n_threads
        self.self_potential = compute_pair_potential(kernel, 0)
        self.min_potential = compute_pair_potential(
            kernel, (height * spacing) ** 2 + (width * spacing) ** 2
        )
        self.spectrum = aligned_zeros((height // LANES, 2 * width * LANES), dtype)
        self.kernel_spectrum = aligned_zeros((height // LANES, 2 * width * LANES), dtype)
        self.scratch = aligned_zeros((self.n_threads, 2, 2 * LANES * max(shape)), dtype)
        for block in prange(
            width // LANES, nogil=True, num_threads=self.n_threads, schedule="dynamic"
        ):
            self.transform_kernel_columns(kernel, block, &self.scratch[threadid(), 0, 0])
        for block in prange(
            height // LANES, nogil=True, num_threads=self.n_threads, schedule="dynamic"
        ):
            self.transform_kernel_rows(block, &self.scratch[threadid(), 0, 0])

    cdef void store_columns(self, int block, const real* line) noexcept nogil:
        cdef int64_t i, tile_size = 2 * LANES * LANES
        for i in range(self.spectrum.shape[0]):
            transpose_tile(line + i * tile_size, &self.spectrum[i, block * tile_size])

    cdef void transform_kernel_columns(
        self, Kernel kernel, int block, real* line
    ) noexcept nogil:
        # The transform of an even sequence is twice the real part of that of its right
        # side, with the middle value halved.
        cdef double dx, dy
        cdef int i, lane
        for i in range(self.x.plan.size):
            for lane in range(LANES):
                dx, dy = i * self.spacing, (block * LANES + lane) * self.spacing
                # Without the subtraction, a very small embedding's forces would be lost
                # to rounding.
                line[2 * LANES * i + lane] = (
                    compute_pair_potential(kernel, dx * dx + dy * dy) - self.min_potential
                ) * ((2 if dx else 1) * (1 if dy else 0.5))
            store(line + 2 * LANES * i + LANES, splat(0))
        transform_half(self.x.plan, 1, line, line)
        for i in range(self.x.plan.size):
            store_complex(
                line, i, Complex(load_complex(line, i).re * splat(self.x.factors[0, i]),
                                 splat(0))
            )
        self.store_columns(block, line)

    cdef void transform_kernel_rows(self, int block, real* line) noexcept nogil:
        cdef int half, i
        for half in range(2):
            transform_half(self.y.plan, 1 - 2 * half, &self.spectrum[block, 0], line)
            for i in range(self.y.plan.size):
                store(
                    &self.kernel_spectrum[block, (half * self.y.plan.size + i) * LANES],
                    load_complex(line, i).re * splat(self.y.factors[half, i]),
                )

    cdef void transform_columns(
        self, real[:, :, ::1] grids, int block, real* line
    ) noexcept nogil:
        cdef vec total
        cdef int i, grid
        for i in range(self.x.plan.size):
            total = splat(0)
            for grid in range(grids.shape[0]):
                total = total + load(&grids[grid, i, block * LANES])
            store_complex(line, i, Complex(total, splat(0)))
        transform_half(self.x.plan, 1, line, line)
        self.store_columns(block, line)

    cdef void convolve_rows(self, int block, int thread) noexcept nogil:
        cdef real* values = &self.spectrum[block, 0]
        cdef real* line
        cdef const real* weights
        cdef Complex z
        cdef vec weight
        cdef int half, i, size = self.y.plan.size
        for half in range(2):
            line = &self.scratch[thread, half, 0]
            weights = &self.kernel_spectrum[block, half * size * LANES]
            transform_half(self.y.plan, 1 - 2 * half, values, line)
            for i in range(size):
                z, weight = load_complex(line, i), load(weights + i * LANES)
                store_complex(line, i, Complex(z.re * weight, z.im * weight))
            invert_half(self.y.plan, 1 - 2 * half, line)
        cdef const real* first_line = &self.scratch[thread, 0, 0]
        for i from 0 <= i < 2 * size * LANES by LANES:
            store(values + i, load(first_line + i) + load(line + i))

    cdef void invert_columns(
        self, real[:, :, ::1] grids, int block, real* line
    ) noexcept nogil:
        cdef int64_t i, tile_size = 2 * LANES * LANES
        for i in range(self.spectrum.shape[0]):
            transpose_tile(&self.spectrum[i, block * tile_size], line + i * tile_size)
        invert_half(self.x.plan, 1, line)
        for i in range(self.x.plan.size):
            store(&grids[0, i, block * LANES], load_complex(line, i).re)

    def convolve_in_place(self, real[:, :, ::1] grids):
        """Write the convolution of the sum of `grids`, (n_grids, *shape), to grids[0]."""
        cdef int block, n_blocks = self.y.plan.size // LANES
        # Adjacent blocks of columns share cache lines.
        cdef int chunk_size = 32 // LANES
        for block in prange(
            n_blocks, nogil=True, num_threads=self.n_threads, schedule="dynamic",
            chunksize=chunk_size,
        ):
            self.transform_columns(grids, block, &self.scratch[threadid(), 0, 0])
        for block in prange(
            self.spectrum.shape[0], nogil=True, num_threads=self.n_threads,
            schedule="dynamic",
        ):
            self.convolve_rows(block, threadid())
        for block in prange(
            n_blocks, nogil=True, num_threads=self.n_threads, schedule="dynamic",
            chunksize=chunk_size,
        ):
            self.invert_columns(grids, block, &self.scratch[threadid(), 0, 0])
