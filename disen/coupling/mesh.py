"""The particle-mesh method: the repulsion in two dimensions as an FFT convolution."""

import math

import numpy as np
from scipy import fft

from .. import _core
from .._core import FloatArray
from .model import Kernel

# The cost model, in units of one grid node. The fixed cost of a convolution:
FIXED_COST = 4000
# The cost of one point's tree traversal. A power or an exponential in K doubles it.
TREE_COST_PER_POINT = 6
# Up to this size the grid costs less than the interpolation, so it is refined.
REFINED_NODES_PER_POINT = 0.25
# In units of the kernel's length scale. At the default angle, the mesh and the tree then
# have similar errors. A coarser grid biases points toward its nodes, and t-SNE's clusters
# expand more slowly.
SPACING_PER_ANGLE = 0.7
MIN_SPACING = 1e-6
# The support of a cubic B-spline, and the nodes over which the convolution is inaccurate.
MARGIN_NODES = 10
SIDE_MULTIPLE = 16
# With fewer points, threads save less than they lose by waiting on a busy machine.
MIN_PARALLEL_POINTS = 30_000
# Threads spread chunks of the points onto separate grids, which the convolution adds up.
MAX_GRIDS = 16
MIN_POINTS_PER_GRID = 4000
# The cost of spreading a point, relative to that of clearing and adding a node.
MAX_NODES_PER_SPREAD_POINT = 3


def compute_length_scale(kernel: Kernel) -> float:
    """Return the distance over which K varies.

    For a power near 1, it is the distance from the real axis to the nearest pole of K.
    """
    a, b = kernel["a"] * max(kernel["power"], 1), kernel["b"]
    return math.pow(a, -0.5 / b) * math.sin(math.pi / (2 * max(b, 1)))


def count_grids(n_points: int, n_nodes: int) -> int:
    """Return a power of two. It must not depend on the thread count, as the sums do."""
    limit = max(MAX_NODES_PER_SPREAD_POINT * n_points // n_nodes, 2)
    return 1 << (min(limit, n_points // MIN_POINTS_PER_GRID, MAX_GRIDS) // 2).bit_length()


class ParticleMesh:
    """A grid over the embedding's bounding box, with a spacing proportional to `angle`."""

    def __init__(self, kernel: Kernel, angle: float, n_threads: int) -> None:
        self.kernel, self.n_threads = kernel, n_threads
        self.max_spacing = max(
            SPACING_PER_ANGLE * angle * compute_length_scale(kernel), MIN_SPACING
        )
        is_rational = kernel["power"] == kernel["b"] == 1 and not kernel["gaussian"]
        self.tree_cost_per_point = TREE_COST_PER_POINT * (1 if is_rational else 2)
        self._cached: _core.convolution.GridConvolution | None = None
        self._grids = _core.zeros(0, 0, 0)

    def _select_convolution(
        self, extent: tuple[float, float], n_points: int, n_threads: int
    ) -> _core.convolution.GridConvolution | None:
        def compute_sizes(spacing: float) -> list[float]:
            return [length / spacing + MARGIN_NODES for length in extent]

        spacing = self.max_spacing
        cost = math.prod(compute_sizes(spacing)) + FIXED_COST
        if not cost < self.tree_cost_per_point * n_points:  # also if `extent` has a NaN
            return None
        max_nodes = REFINED_NODES_PER_POINT * n_points
        while spacing > MIN_SPACING and math.prod(compute_sizes(spacing / 2)) < max_nodes:
            spacing /= 2
        shape = tuple(
            SIDE_MULTIPLE * fft.next_fast_len(math.ceil(size / SIDE_MULTIPLE), real=True)
            for size in compute_sizes(spacing)
        )
        cached = self._cached
        if cached is None or (cached.shape, cached.spacing) != (shape, spacing):
            self._cached = _core.convolution.GridConvolution(
                self.kernel, shape, spacing, n_threads
            )
            self._grids = _core.zeros(count_grids(n_points, math.prod(shape)), *shape)
        return self._cached

    def try_compute_forces(
        self,
        embedding: FloatArray,
        row_sums: FloatArray,
        forces: FloatArray,
        masses: FloatArray | None = None,
    ) -> bool:
        """Write each point's total pair potential, (n,), and its forces, (n, 2).

        Return False and write nothing if the cost model prefers the tree.
        """
        n_threads = self.n_threads if len(embedding) >= MIN_PARALLEL_POINTS else 1
        origin, extent = _core.mesh.compute_bounds(embedding)
        convolution = self._select_convolution(extent, len(embedding), n_threads)
        if convolution is None:
            return False
        grids, spacing = self._grids, convolution.spacing
        _core.mesh.spread_masses(embedding, *origin, spacing, masses, grids, n_threads)
        convolution.convolve_in_place(grids)
        total_mass = len(embedding) if masses is None else masses.sum(dtype=np.float64)
        offset = total_mass * convolution.min_potential - convolution.self_potential
        _core.mesh.interpolate_forces(
            embedding, *origin, spacing, grids[0], offset, row_sums, forces, n_threads
        )
        if masses is not None:
            row_sums -= (masses - 1) * convolution.self_potential
        return True
