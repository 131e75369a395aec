"""A loss term for the descent, which arranges the clusters by their distances.

The coupling loss barely depends on the relative positions of separate clusters. Without
this term they result from the path of the descent.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn.metrics import euclidean_distances
from sklearn.utils.extmath import row_norms, safe_sparse_dot

from .. import _core
from .._core import FloatArray
from .._utils.batches import map_batches
from .._utils.validation import FeatureMatrix
from ..graph import CSRArray
from ..neighbors.metric_transform import (
    MAX_DISTANCE,
    compute_row_max_abs,
    estimate_scale,
)

N_GROUPS = 100
SAMPLE_ROWS_PER_GROUP = 20
# Distances are clipped to this multiple of their median, so that outliers do not dominate.
MAX_RELATIVE_DISTANCE = 4.0
# The forces are recomputed after this many calls. The group centroids move slowly.
REFRESH_INTERVAL = 6
# A group of this fraction of the mean size gets half of its force. The edges of a few
# points could not hold them against the full force.
SMALL_GROUP_FRACTION = 0.2


class PointGroups(NamedTuple):
    """A partition of the points by their nearest landmark.

    Attributes
    ----------
    labels : array of shape (n_points,)
    distances : array of shape (n_groups, n_groups)
        The root mean squared distance in the data between the points of two groups.
    """

    labels: NDArray[np.intp]
    distances: NDArray[np.float64]


def build_averaging_matrix(labels: NDArray[np.intp], n_groups: int) -> CSRArray:
    """Return the (n_groups, n_points) matrix that maps rows to their groups' means."""
    weights = 1 / np.bincount(labels)[labels]
    indptr = np.arange(len(labels) + 1)
    return sparse.csc_array((weights, labels, indptr), (n_groups, len(labels))).tocsr()


def compute_point_groups(
    X: FeatureMatrix, rng: np.random.RandomState, n_threads: int
) -> PointGroups:
    """Partition the rows of X by at most `N_GROUPS` random rows."""
    sample_indices = rng.permutation(X.shape[0])[: N_GROUPS * SAMPLE_ROWS_PER_GROUP]
    landmarks: FeatureMatrix = X[sample_indices[:N_GROUPS]].astype(np.float64)
    center: Any = np.median(landmarks, axis=0) if isinstance(landmarks, np.ndarray) else 0
    scale = estimate_scale(compute_row_max_abs(landmarks - center))

    def normalize_rows(rows: FeatureMatrix) -> FeatureMatrix:
        normalized: FeatureMatrix = (rows.astype(np.float64) - center) / scale
        values = normalized if isinstance(normalized, np.ndarray) else normalized.data
        values.clip(-MAX_DISTANCE, MAX_DISTANCE, out=values)
        return normalized

    landmarks = normalize_rows(landmarks)
    half_squared_norms = row_norms(landmarks, squared=True) / 2
    labels = np.empty(X.shape[0], np.intp)

    def assign_rows(batch: slice) -> None:
        scores = safe_sparse_dot(normalize_rows(X[batch]), landmarks.T, dense_output=True)
        scores -= half_squared_norms
        labels[batch] = scores.argmax(axis=1)

    map_batches(assign_rows, (len(labels), max(X.shape[1], N_GROUPS)), n_threads)
    # Even a duplicate of another landmark has its own group, so that none is empty.
    labels[sample_indices[:N_GROUPS]] = np.arange(landmarks.shape[0])
    sample = normalize_rows(X[sample_indices])
    averaging = build_averaging_matrix(labels[sample_indices], landmarks.shape[0])
    centroids = averaging @ sample
    variances = averaging @ row_norms(sample, squared=True)
    variances = np.maximum(variances - row_norms(centroids, squared=True), 0)
    distances = np.sqrt(
        euclidean_distances(centroids, squared=True) + variances + variances[:, None]
    )
    limit = MAX_RELATIVE_DISTANCE * np.median(distances)
    return PointGroups(labels, distances.clip(max=limit))


class GroupDistanceTerm:
    """Minus the correlation of the groups' distances in the data and in the embedding.

    Each pair of groups is weighted by its number of point pairs. The term is multiplied by
    `weight` / 2, and vanishes in an embedding far smaller than the kernel's length scale.
    `point_weights`, of shape (n_points,) and in [0, 1], scale the forces on the points.
    """

    def __init__(
        self, groups: PointGroups, weight: float, point_weights: NDArray[np.float64]
    ) -> None:
        self._labels, n_groups = groups.labels, len(groups.distances)
        self._averaging = build_averaging_matrix(groups.labels, n_groups).astype(_core.real)
        self._fractions = np.bincount(groups.labels) / len(groups.labels)
        deviations = groups.distances - self._average_pairs(groups.distances)
        self._targets = deviations / (math.sqrt(self._average_pairs(deviations**2)) or 1)
        self._point_weight, self._n_calls = weight / len(groups.labels), 0
        damping = self._fractions / (self._fractions + SMALL_GROUP_FRACTION / n_groups)
        factors = (point_weights * damping[groups.labels]).astype(_core.real)
        self._broadcast = sparse.csr_array(
            (factors, groups.labels, np.arange(len(factors) + 1)), (len(factors), n_groups)
        )

    def _average_pairs(self, values: NDArray[np.float64]) -> float:
        return float(self._fractions @ values @ self._fractions)

    def compute_group_gradients(self, embedding: FloatArray) -> NDArray[np.float64]:
        """Return the gradient at each point of a group, of shape (n_groups, width)."""
        centroids = (self._averaging @ embedding).astype(np.float64)
        distances = cdist(centroids, centroids)
        deviations = distances - self._average_pairs(distances)
        variance = self._average_pairs(deviations**2) + 1e-30
        slope = self._average_pairs(deviations * self._targets) / variance
        std = math.sqrt(variance)
        coefficients = (slope * deviations - self._targets) / (distances + 1e-3 * std)
        # Groups that overlap in the embedding could be arranged only by tearing it apart.
        spread = float(np.vdot(embedding, embedding)) / len(embedding)
        spread = max(spread - self._fractions @ row_norms(centroids, squared=True), 0)
        scale = self._point_weight * std / (1 + variance + spread)
        coefficients *= self._fractions * scale
        gradients: NDArray[np.float64] = (
            coefficients.sum(axis=1, keepdims=True) * centroids - coefficients @ centroids
        )
        return gradients

    def add_gradient(self, embedding: FloatArray, gradient: FloatArray) -> None:
        """Add the scaled gradient, as of at most `REFRESH_INTERVAL` calls ago."""
        if self._n_calls % REFRESH_INTERVAL == 0:
            gradients = self.compute_group_gradients(embedding).astype(_core.real)
            self._gradient = self._broadcast @ gradients
        self._n_calls += 1
        gradient += self._gradient
