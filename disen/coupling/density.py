"""The loss term that preserves local density, as densMAP (Narayan et al., 2021) does."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from .. import _core
from .._core import FloatArray
from ..graph.csr import KernelCSR, invert_or_zero
from ..neighbors import KNNResult

N_RADIUS_NEIGHBORS = 15
# The term's weight per expected edge at `density_weight=1`.
WEIGHT_PER_EDGE = 1.25
# In the embedding, a neighbor's weight is its affinity / (1 + sharpness * distance^2).
SHARPNESS = 1.0
# Under the Student kernel, the neighbors are several times as far apart.
STUDENT_SHARPNESS = 0.1
# Added to the squared radii of the embedding. It bounds the curvature of their logarithm.
MIN_SQUARED_RADIUS = 0.5
# Added to the variance of the embedding's log radii. It rewards a visible contrast.
VARIANCE_SHIFT = 0.3
OUTLIER_QUANTILE = 0.002


class DensityTarget(NamedTuple):
    """The result of `compute_log_radii`, and the estimator's `density_weight`."""

    log_radii: NDArray[np.float64]
    weight: float


def compute_log_radii(neighbors: KNNResult) -> NDArray[np.float64]:
    """Return the standardized log mean squared distance to each row's nearest neighbors.

    A row without a neighbor at a positive distance has no measurable radius. It gets the
    smallest one if it has neighbors, else the largest.
    """
    distances = neighbors.distances[:, :N_RADIUS_NEIGHBORS].astype(np.float64)
    is_known = np.isfinite(distances)
    counts = is_known.sum(axis=1)
    squared_radii = np.sum(distances**2, axis=1, where=is_known) / counts.clip(1)
    positive = squared_radii[squared_radii > 0]
    if len(positive) == 0:
        return np.zeros(len(distances))
    bounds = np.quantile(positive, [OUTLIER_QUANTILE, 1 - OUTLIER_QUANTILE])
    log_radii = np.log(np.where(counts > 0, squared_radii, np.inf).clip(*bounds))
    # The lower bound keeps the rounding errors of equal radii from being amplified.
    standardized: NDArray[np.float64] = (log_radii - log_radii.mean()) / max(
        log_radii.std(), 1e-3
    )
    return standardized


class DensityTerm:
    """The term -weight * correlation(log radii in the data, log radii in the embedding).

    Parameters
    ----------
    affinities : KernelCSR
        Symmetric.
    log_radii : array of shape (n_points,)
        The result of `compute_log_radii`.
    weight : float
        In units of `density_weight`.
    kernel_name : str
        `Coupling.kernel`.
    n_threads : int
    """

    def __init__(
        self,
        affinities: KernelCSR,
        log_radii: NDArray[np.float64],
        weight: float,
        kernel_name: str,
        n_threads: int,
    ) -> None:
        n_edges = float(affinities.values.sum(dtype=np.float64))
        self.log_radii, self.weight = log_radii, WEIGHT_PER_EDGE * n_edges * weight
        self._sharpness = STUDENT_SHARPNESS if kernel_name == "student" else SHARPNESS
        self._radii = _core.attraction.LocalRadii(*affinities, self._sharpness, n_threads)
        self._sums = _core.zeros(len(log_radii), 2)

    def _evaluate(self, embedding: FloatArray) -> tuple[float, NDArray[np.float64]]:
        """Return the term, and its derivatives as `LocalRadii.add_forces` expects them."""
        self._radii.compute_sums(embedding, self._sums)
        weighted_distances, total_weights = self._sums.T.astype(np.float64)
        inverse_weights = invert_or_zero(total_weights)
        squared_radii = weighted_distances * inverse_weights
        deviations = np.log(squared_radii + MIN_SQUARED_RADIUS)
        deviations -= deviations.mean()
        variance = np.mean(deviations**2) + VARIANCE_SHIFT
        covariance = np.mean(deviations * self.log_radii)
        scale = -self.weight / math.sqrt(variance)
        derivatives = self.log_radii - covariance / variance * deviations
        derivatives *= scale / len(deviations) * inverse_weights
        derivatives *= (1 + self._sharpness * squared_radii) / (
            squared_radii + MIN_SQUARED_RADIUS
        )
        return float(scale * covariance), derivatives

    def compute_value(self, embedding: FloatArray) -> float:
        return self._evaluate(embedding)[0]

    def add_gradient(
        self, embedding: FloatArray, gradient: FloatArray, scale: float
    ) -> None:
        """Add `scale` times the term's gradient to `gradient`. Both arrays are padded."""
        self._sums[:, 0] = scale * self._evaluate(embedding)[1].clip(-1e15, 1e15)
        self._radii.add_forces(embedding, self._sums, gradient)
