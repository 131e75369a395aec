"""Repulsion backends: sums of the similarity kernel and its forces over all pairs."""

import math
from typing import Protocol

from .. import _core
from .._core import FloatArray
from .mesh import ParticleMesh
from .model import Kernel, compute_kernel_curvature

# About 100 times the mesh's interpolation error in a point's similarity to itself.
MIN_MESH_ROW_SUM = 0.1
# About 100 times the FFT's rounding error, relative to the largest row sum.
MIN_MESH_ROW_SUM_RATIO = 1e-5


class RepulsionBackend(Protocol):
    """An algorithm for the all-pairs sums."""

    def compute_forces(
        self,
        embedding: FloatArray,
        row_sums: FloatArray,
        forces: FloatArray,
        *,
        masses: FloatArray | None = None,
        logarithm: bool = False,
        angle_multiplier: float = 1.0,
    ) -> None:
        """Write sum_j K_ij to `row_sums`, and the unnormalized forces to `forces`.

        Parameters
        ----------
        embedding, forces : padded arrays of shape (n_points, width)
        row_sums : array of shape (n_points,)
        masses : array of shape (n_points,), optional
            The weight of each point j in the sums. The default is 1.
        logarithm : bool
            If the kernel has odds, write sum_j log(1 + odds K_ij). Without `logarithm`,
            `row_sums` is unspecified for such a kernel; with it, `forces` is.
        angle_multiplier : float
            Above 1, allows a faster and less accurate approximation.
        """


class TreeBackend:
    """Barnes-Hut summation. At `angle=0` it is the exact sum over all pairs."""

    def __init__(
        self, n_points: int, n_dims: int, kernel: Kernel, angle: float, n_threads: int
    ) -> None:
        softening = 0.5 * kernel["offset"] / math.sqrt(compute_kernel_curvature(kernel))
        self.tree = _core.repulsion.BarnesHutTree(
            n_points, max(n_dims, 2), kernel, angle, softening, n_threads
        )

    def compute_forces(
        self,
        embedding: FloatArray,
        row_sums: FloatArray,
        forces: FloatArray,
        *,
        masses: FloatArray | None = None,
        logarithm: bool = False,
        angle_multiplier: float = 1.0,
    ) -> None:
        self.tree.update(embedding, masses)
        self.tree.compute_forces(
            row_sums, forces, logarithm=logarithm, angle_multiplier=angle_multiplier
        )


class FFTBackend:
    """The particle-mesh method, or `fallback` where that is faster or more accurate.

    Parameters
    ----------
    mesh : ParticleMesh
    fallback : RepulsionBackend
    divides_by_row_sums : bool
        Whether every row sum needs a small relative error. The mesh's errors are absolute,
        so it is then used only while no point is isolated. A call with `masses` uses the
        method of the call before it.
    """

    def __init__(
        self, mesh: ParticleMesh, fallback: RepulsionBackend, divides_by_row_sums: bool
    ) -> None:
        self.mesh, self.fallback = mesh, fallback
        self.divides_by_row_sums, self._is_accurate = divides_by_row_sums, True

    def compute_forces(
        self,
        embedding: FloatArray,
        row_sums: FloatArray,
        forces: FloatArray,
        *,
        masses: FloatArray | None = None,
        logarithm: bool = False,
        angle_multiplier: float = 1.0,
    ) -> None:
        if (masses is None or self._is_accurate) and self.mesh.try_compute_forces(
            embedding, row_sums, forces, masses
        ):
            if masses is None and self.divides_by_row_sums:
                limit = max(
                    MIN_MESH_ROW_SUM, MIN_MESH_ROW_SUM_RATIO * float(row_sums.max())
                )
                self._is_accurate = bool(row_sums.min() > limit)
            if self._is_accurate:
                return
        self.fallback.compute_forces(
            embedding,
            row_sums,
            forces,
            masses=masses,
            logarithm=logarithm,
            angle_multiplier=angle_multiplier,
        )
