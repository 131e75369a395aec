"""One class per layout prior: how similarities K become edge expectations Q."""

import math
from abc import ABC, abstractmethod
from typing import ClassVar, override

import numpy as np
from numpy.typing import NDArray
from scipy.special import xlogy

from .. import _core
from .._core import FloatArray
from .._utils.batches import map_batches
from .backends import RepulsionBackend
from .model import Kernel, Prior

# Keeps the inverse of a row sum, times the point count of a tree node, finite in float32.
MIN_ROW_SUM = 1e-25
MIN_PROBABILITY = 1e-37


class Normalization(ABC):
    """The log-partition function A(K) of a layout prior, and the scaling of its forces.

    Parameters
    ----------
    degrees : array of shape (n_points,)
        The row sums of the affinities P.
    kernel : Kernel
    """

    # Whether a row sum close to 0 needs a small relative error.
    divides_by_row_sums: ClassVar[bool] = False
    # Whether all pairs share one normalizer, which out-of-sample points then reuse.
    has_global_normalizer: ClassVar[bool] = False
    # The factor on the Barnes-Hut angle before the refinement. Under a normalized prior,
    # a larger one would distort one-dimensional structures.
    coarse_angle_multiplier: ClassVar[float] = 1.4
    # Whether the embedding keeps growing long after its clusters have formed.
    expands_slowly: ClassVar[bool] = False

    def __init__(self, degrees: NDArray[np.float64], kernel: Kernel) -> None:
        self.degrees, self.kernel = degrees, kernel
        self.n_edges = float(degrees.sum())

    @abstractmethod
    def normalize_forces(
        self,
        backend: RepulsionBackend,
        embedding: FloatArray,
        row_sums: FloatArray,
        forces: FloatArray,
        angle_multiplier: float,
    ) -> float:
        """Normalize the backend's `forces` in place, up to the scale that is returned."""

    def normalize_query_forces(self, row_sums: FloatArray, forces: FloatArray) -> None:  # noqa: B027
        """Apply the per-row normalizer, if any, to the forces on out-of-sample points."""

    @abstractmethod
    def compute_log_partition(self, row_sums: NDArray[np.float64]) -> float:
        """Return A(K) from the backend's `row_sums`, computed with `logarithm=True`."""

    @abstractmethod
    def compute_kl_offset(self, affinities: FloatArray, n_threads: int) -> float:
        """Return the KL divergence minus the loss, from the nonzero values of P."""


class BernoulliNormalization(Normalization):
    """Independent edges, as in UMAP and LargeVis: Q = odds K / (1 + odds K)."""

    coarse_angle_multiplier = 2.0  # the repulsion is weak and smooth

    @override
    def normalize_forces(
        self,
        backend: RepulsionBackend,
        embedding: FloatArray,
        row_sums: FloatArray,
        forces: FloatArray,
        angle_multiplier: float,
    ) -> float:
        return 1.0

    @override
    def compute_log_partition(self, row_sums: NDArray[np.float64]) -> float:
        return float(row_sums.sum())

    @override
    def compute_kl_offset(self, affinities: FloatArray, n_threads: int) -> float:
        negative_entropy = _sum_xlogx(affinities, n_threads)
        negative_entropy += _sum_xlogx(affinities, n_threads, complement=True)
        return negative_entropy - self.n_edges * math.log(self.kernel["odds"])


class FixedEdgesNormalization(Normalization):
    """A fixed edge count m, as in t-SNE: Q = m K / sum K."""

    has_global_normalizer = True
    expands_slowly = True

    @override
    def normalize_forces(
        self,
        backend: RepulsionBackend,
        embedding: FloatArray,
        row_sums: FloatArray,
        forces: FloatArray,
        angle_multiplier: float,
    ) -> float:
        return self.n_edges / max(float(row_sums.sum()), MIN_ROW_SUM)

    @override
    def compute_log_partition(self, row_sums: NDArray[np.float64]) -> float:
        return self.n_edges * math.log(max(row_sums.sum(), MIN_ROW_SUM))

    @override
    def compute_kl_offset(self, affinities: FloatArray, n_threads: int) -> float:
        return _sum_xlogx(affinities, n_threads) - self.n_edges * math.log(self.n_edges)


class FixedDegreeNormalization(Normalization):
    """A fixed degree d_i per row, as in SNE: Q_ij = d_i K_ij / sum_k K_ik."""

    divides_by_row_sums = True
    _buffers: tuple[FloatArray, FloatArray] | None = None  # allocated on first use

    @override
    def normalize_forces(
        self,
        backend: RepulsionBackend,
        embedding: FloatArray,
        row_sums: FloatArray,
        forces: FloatArray,
        angle_multiplier: float,
    ) -> float:
        if self._buffers is None:
            self._buffers = _core.zeros(*row_sums.shape), _core.zeros(*forces.shape)
        row_normalizers, transposed_forces = self._buffers
        row_sums.clip(MIN_ROW_SUM, out=row_sums)
        np.divide(self.degrees, row_sums, out=row_normalizers)
        forces *= row_normalizers[:, None]
        # Q is asymmetric. A second pass, with the normalizers as masses, sums over Q_ji.
        backend.compute_forces(
            embedding,
            row_sums,
            transposed_forces,
            masses=row_normalizers,
            angle_multiplier=angle_multiplier,
        )
        forces += transposed_forces
        return 0.5

    @override
    def normalize_query_forces(self, row_sums: FloatArray, forces: FloatArray) -> None:
        degrees = self.degrees.astype(row_sums.dtype)
        forces *= (degrees / row_sums.clip(MIN_ROW_SUM))[:, None]

    @override
    def compute_log_partition(self, row_sums: NDArray[np.float64]) -> float:
        return float(np.sum(self.degrees * np.log(row_sums.clip(MIN_ROW_SUM))))

    @override
    def compute_kl_offset(self, affinities: FloatArray, n_threads: int) -> float:
        degree_term = float(xlogy(self.degrees, self.degrees).sum())
        return _sum_xlogx(affinities, n_threads) - degree_term


NORMALIZATIONS: dict[Prior, type[Normalization]] = {
    "bernoulli": BernoulliNormalization,
    "fixed_edges": FixedEdgesNormalization,
    "fixed_degree": FixedDegreeNormalization,
}


def _sum_xlogx(values: FloatArray, n_threads: int, *, complement: bool = False) -> float:
    """Return the sum of x log x, where x is `values`, or with `complement` 1 - `values`."""

    def sum_batch(batch: slice) -> float:
        x = (1 - values[batch] if complement else values[batch]).clip(MIN_PROBABILITY)
        return float(np.sum(x * np.log(x), dtype=np.float64))

    return sum(map_batches(sum_batch, values.shape, n_threads))
