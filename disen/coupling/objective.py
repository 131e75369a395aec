"""The loss -sum P log K + A(K), as an attraction, a repulsion and a density term."""

from copy import copy
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray

from .. import _core
from .._core import FloatArray
from .._core.memory import round_up
from ..graph import CSRArray, to_kernel_csr
from ..graph.csr import KernelCSR, view_kernel_csr
from ..neighbors.base import invert_permutation
from .affinity import symmetrize_matrix
from .backends import FFTBackend, RepulsionBackend, TreeBackend
from .density import DensityTarget, DensityTerm
from .descent import LOW_DEGREE_FRACTION
from .mesh import ParticleMesh
from .model import Coupling, Kernel
from .normalization import NORMALIZATIONS, Normalization

# Below this many points, the tree traversal costs more than the pairs that it skips.
MIN_TREE_POINTS = 400
# Edges below this fraction of the smaller degree of their endpoints are sampled.
SAMPLING_THRESHOLD = 0.01
# A reordered copy of P halves the time of the exact attraction, and gives the same result.
# Above this size it would set the peak memory of the fit.
MAX_COPIED_EDGES = 2**25
# The optimizer's approximations fade in between these point counts. A small fit is fast
# without them, and more sensitive to local minima.
COARSENESS_RAMP = (800, 2500)
MIN_POINT_WEIGHT = 1e-3


def to_padded_embedding(embedding: FloatArray) -> FloatArray:
    """Return an aligned copy in the kernels' precision, with an even column count."""
    padded = _core.zeros(len(embedding), round_up(embedding.shape[1], 2))
    padded[:, : embedding.shape[1]] = embedding
    return padded


def compute_degrees(affinities: CSRArray, n_threads: int) -> NDArray[np.float64]:
    """Return the row sums of `affinities`."""
    matrix = _core.attraction.AffinityMatrix(*view_kernel_csr(affinities), n_threads)
    return matrix.compute_row_sums()


class Attraction:
    """The term -sum P_ij log K(y_i, z_j), over the nonzeros of P.

    Parameters
    ----------
    affinities : KernelCSR
        P. It must be symmetric unless there is a `reference`.
    kernel : Kernel
    n_threads : int
    reference : padded array, optional
        The fixed points z. By default z is the embedding y itself.
    is_coarse : bool
        Whether the forces may use a fast estimate of the kernel's power.
    order : array of shape (n_points,), optional
        Point i is row and column order[i] of P. It excludes a `reference`.
    """

    def __init__(
        self,
        affinities: KernelCSR,
        kernel: Kernel,
        n_threads: int,
        reference: FloatArray | None = None,
        is_coarse: bool = False,
        order: NDArray[np.integer] | None = None,
    ) -> None:
        self._reference = reference
        self._inverse_order = None if order is None else invert_permutation(order)
        self._edges = _core.attraction.Attraction(
            *affinities, kernel, n_threads, is_coarse, order
        )

    @cached_property
    def weighted_degrees(self) -> NDArray[np.float64]:
        return self._edges.compute_row_sums()

    def _get_targets(self, embedding: FloatArray) -> FloatArray:
        if self._inverse_order is not None:
            return embedding.take(self._inverse_order, axis=0)
        return embedding if self._reference is None else self._reference

    def combine_forces(
        self,
        embedding: FloatArray,
        forces: FloatArray,
        repulsion_scale: float,
        exaggeration: float = 1.0,
    ) -> None:
        """Turn the repulsive `forces` into the gradient of both terms, in one pass.

        The result is 4 (exaggeration * attractive forces - repulsion_scale * forces).
        """
        targets = self._get_targets(embedding)
        self._edges.compute_forces(
            embedding, targets, 4 * exaggeration, -4 * repulsion_scale, forces
        )

    def compute_row_values(self, embedding: FloatArray) -> FloatArray:
        """Return each row's part of the term, of shape (n_points,)."""
        values = _core.zeros(len(embedding))
        self._edges.compute_losses(embedding, self._get_targets(embedding), values)
        return values

    def compute_value(self, embedding: FloatArray) -> float:
        return float(self.compute_row_values(embedding).sum(dtype=np.float64))


@dataclass(frozen=True)
class AttractionBuilder:
    """Builds the attraction of symmetric `affinities`, whose row order[i] is point i."""

    affinities: CSRArray
    order: NDArray[np.integer] | None
    kernel: Kernel
    n_threads: int

    def build_exact(self) -> Attraction:
        if self.order is not None and self.affinities.nnz <= MAX_COPIED_EDGES:
            return Attraction(self._sample_edges(0), self.kernel, self.n_threads)
        edges = view_kernel_csr(self.affinities)
        return Attraction(edges, self.kernel, self.n_threads, order=self.order)

    def build_sampled(self, threshold: float) -> Attraction:
        """Return an estimate that samples the edges below `threshold` times the degree."""
        edges = self._sample_edges(threshold)
        return Attraction(edges, self.kernel, self.n_threads, is_coarse=True)

    def _sample_edges(self, threshold: float) -> KernelCSR:
        """Return a copy in the order of the points. At 0, it has every edge."""
        edges = view_kernel_csr(self.affinities)
        thresholds = _core.zeros(self.affinities.shape[0])
        if threshold > 0:
            thresholds[:] = threshold * compute_degrees(self.affinities, self.n_threads)
        matrix = _core.attraction.AffinityMatrix(*edges, self.n_threads, self.order)
        return KernelCSR(*matrix.sample_edges(thresholds))


class Repulsion:
    """The term A(K): the all-pairs sums of `backend`, under `normalization`."""

    def __init__(self, backend: RepulsionBackend, normalization: Normalization) -> None:
        self.backend, self.normalization = backend, normalization
        self._row_sums = _core.zeros(len(normalization.degrees))

    def compute_forces(
        self, embedding: FloatArray, forces: FloatArray, angle_multiplier: float = 1.0
    ) -> float:
        """Write sum_j Q_ij c_ij (y_i - y_j) to `forces`, up to the scale that is returned.

        c_ij is the derivative of -log K_ij with respect to the squared distance.
        """
        self.backend.compute_forces(
            embedding, self._row_sums, forces, angle_multiplier=angle_multiplier
        )
        return self.normalization.normalize_forces(
            self.backend, embedding, self._row_sums, forces, angle_multiplier
        )

    def compute_value(self, embedding: FloatArray) -> float:
        self.backend.compute_forces(
            embedding, self._row_sums, _core.zeros(*embedding.shape), logarithm=True
        )
        return self.normalization.compute_log_partition(self._row_sums.astype(np.float64))

    def compute_normalization_constant(self, embedding: FloatArray) -> float:
        """Return the normalizer that all pairs share, or 1 if there is none."""
        if not self.normalization.has_global_normalizer:
            return 1.0
        return self.compute_forces(embedding, _core.zeros(*embedding.shape))


class Objective:
    """The sum of the loss terms, as a function of a padded embedding.

    Parameters
    ----------
    attraction_builder : AttractionBuilder
    repulsion : Repulsion
    affinity_values : array of shape (nnz,)
        The nonzeros of P, for the constant of the KL divergence.
    n_dims : int
    is_exact : bool
        Whether to set `coarseness` to 0.
    density : DensityTerm, optional
        It is not a part of the KL divergence.

    Attributes
    ----------
    n_edges : float
        The expected number of edges, sum P.
    coarseness : float
        In [0, 1]. The degree to which the optimizer may trade accuracy for speed.
    kl_offset : float
        The KL divergence times `n_edges`, minus the attraction and the repulsion.
    gradient : padded array
        The result of the last `compute_gradient`.
    """

    def __init__(
        self,
        attraction_builder: AttractionBuilder,
        repulsion: Repulsion,
        affinity_values: FloatArray,
        n_dims: int,
        is_exact: bool,
        density: DensityTerm | None = None,
    ) -> None:
        self._attraction_builder = attraction_builder
        self.attraction = attraction_builder.build_exact()
        self.repulsion, self.density = repulsion, density
        self.normalization = repulsion.normalization
        self.kernel, self.n_edges = self.normalization.kernel, self.normalization.n_edges
        self.gradient = _core.zeros(len(self.normalization.degrees), round_up(n_dims, 2))
        self.kl_offset = 0.0
        if self.n_edges > 0:
            self.kl_offset = self.normalization.compute_kl_offset(
                affinity_values, attraction_builder.n_threads
            )
        ramp = np.interp(len(self.gradient), COARSENESS_RAMP, (0, 1))
        self.coarseness, self.angle_multiplier = 0.0 if is_exact else float(ramp), 1.0

    @cached_property
    def point_weights(self) -> NDArray[np.float64]:
        """In (0, 1]. Each point's degree as a fraction of a low degree, or 1 above that."""
        degrees = self.attraction.weighted_degrees
        return (degrees / (LOW_DEGREE_FRACTION * degrees.mean())).clip(MIN_POINT_WEIGHT, 1)

    def sparsify(self) -> Self:
        """Return a faster approximation, which shares `gradient` with this objective."""
        if self.coarseness == 0:
            return self
        coarse, threshold = copy(self), self.coarseness * SAMPLING_THRESHOLD
        # Under a Gaussian kernel, a weak but long edge still has a large force.
        if not self.kernel["gaussian"]:
            coarse.attraction = self._attraction_builder.build_sampled(threshold)
        coarse.angle_multiplier = (
            self.normalization.coarse_angle_multiplier**self.coarseness
        )
        return coarse

    def compute_gradient(
        self,
        embedding: FloatArray,
        exaggeration: float = 1.0,
        density_scale: float = 1.0,
    ) -> FloatArray:
        """Overwrite and return `gradient`.

        `exaggeration` multiplies the attraction, and `density_scale` the density term.
        """
        scale = self.repulsion.compute_forces(
            embedding, self.gradient, self.angle_multiplier
        )
        self.attraction.combine_forces(embedding, self.gradient, scale, exaggeration)
        if self.density is not None and density_scale > 0:
            self.density.add_gradient(embedding, self.gradient, density_scale)
        return self.gradient

    def compute_value(self, embedding: FloatArray) -> float:
        density = 0.0 if self.density is None else self.density.compute_value(embedding)
        return self._compute_coupling_loss(embedding) + density

    def _compute_coupling_loss(self, embedding: FloatArray) -> float:
        attraction = self.attraction.compute_value(embedding)
        return attraction + self.repulsion.compute_value(embedding)

    def compute_kl_divergence(self, embedding: FloatArray) -> float:
        """Return the KL divergence between the two posteriors, per expected edge."""
        # It can be negative only by rounding.
        return max(
            (self._compute_coupling_loss(embedding) + self.kl_offset) / self.n_edges, 0.0
        )


def build_embedding_kernel(coupling: Coupling, affinities: CSRArray, n_dims: int) -> Kernel:
    """Return the kernel of `coupling` at the mean degree of `affinities`."""
    n_points = affinities.shape[0]
    mean_degree = float(affinities.data.sum(dtype=np.float64)) / n_points or 1.0
    return coupling.build_embedding_kernel(n_dims, n_points, mean_degree)


def build_tree_backend(
    n_points: int, n_dims: int, kernel: Kernel, angle: float, n_threads: int
) -> TreeBackend:
    """Return a Barnes-Hut backend, or an exact one below `MIN_TREE_POINTS`."""
    angle = 0 if n_points < MIN_TREE_POINTS else angle
    return TreeBackend(n_points, n_dims, kernel, angle, n_threads)


def build_repulsion(
    normalization: Normalization, n_dims: int, angle: float, n_threads: int
) -> Repulsion:
    """Return the repulsion term with the fastest backend that applies."""
    kernel, n_points = normalization.kernel, len(normalization.degrees)
    tree = build_tree_backend(n_points, n_dims, kernel, angle, n_threads)
    # At offset 0 the kernel is singular at distance 0, which a grid cannot resolve.
    if n_dims == 2 and angle > 0 and kernel["offset"]:
        mesh = ParticleMesh(kernel, angle, n_threads)
        backend = FFTBackend(mesh, tree, normalization.divides_by_row_sums)
        return Repulsion(backend, normalization)
    return Repulsion(tree, normalization)


def build_objective(
    coupling: Coupling,
    affinities: CSRArray,
    n_dims: int,
    angle: float,
    n_threads: int,
    order: NDArray[np.integer] | None = None,
    density_target: DensityTarget | None = None,
) -> Objective:
    """Return the loss of `coupling` for the joint `affinities`.

    With an `order`, row i of the embedding corresponds to row order[i] of `affinities`.
    """
    rows = slice(None) if order is None else order
    degrees = compute_degrees(affinities, n_threads)[rows]
    kernel = coupling.build_embedding_kernel(
        n_dims, len(degrees), float(degrees.mean()) or 1.0
    )
    symmetric = affinities
    if coupling.symmetrise == "none":
        # A directed edge contributes to the gradient at both of its endpoints.
        symmetric = symmetrize_matrix(affinities, "mean")
    normalization = NORMALIZATIONS[coupling.layout_prior](degrees, kernel)
    density = None
    if density_target is not None:
        log_radii, weight = density_target
        density = DensityTerm(
            to_kernel_csr(symmetric, order),
            log_radii[rows],
            weight,
            coupling.kernel,
            n_threads,
        )
    return Objective(
        AttractionBuilder(symmetric, order, kernel, n_threads),
        build_repulsion(normalization, n_dims, angle, n_threads),
        affinities.data,
        n_dims,
        angle == 0,
        density,
    )
