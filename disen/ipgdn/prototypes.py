"""Distances to cluster means of labeled rows, which stand in for the rows themselves."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.cluster.vq import vq
from sklearn.metrics.pairwise import euclidean_distances
from sklearn.utils.extmath import randomized_svd, row_norms

from .._utils.state import State, StateReader
from .._utils.validation import FeatureMatrix

type Array = NDArray[np.float64]

MAX_COLUMNS = 4096
MAX_PROTOTYPES_PER_CLASS = 10
# A prototype is the mean of about this many nodes.
PROTOTYPE_SIZE = 60
# A smaller class has no prototype, which would disclose its rows.
MIN_PROTOTYPE_SIZE = 3
N_COMPONENTS = 20
# The fraction of the mean variance that is added to the covariance matrix's diagonal.
SHRINKAGE = 0.3
# Up to this multiple of its mean, the residual measures a row's noise, which also inflates
# the distance within the span. The distance is divided by this power of that multiple.
MIN_NOISE_RATIO, MAX_NOISE_RATIO, NOISE_EXPONENT = 0.7, 3.0, 0.8


def compute_group_means(rows: FeatureMatrix, groups: NDArray[np.intp]) -> Array:
    """Return the mean row of each group, for the consecutive group indices 0, 1, ..."""
    weights = 1 / np.bincount(groups)[groups]
    means = sparse.csc_array((weights, groups, np.arange(len(groups) + 1))) @ rows
    return np.asarray(means.toarray() if sparse.issparse(means) else means)


def _cluster_classes(
    points: Array, class_indices: NDArray[np.intp], rng: np.random.RandomState
) -> NDArray[np.intp]:
    """Split each class by k-means. Return consecutive group indices."""
    clusters = np.zeros(len(points), np.intp)
    for class_index in np.unique(class_indices):
        members = np.flatnonzero(class_indices == class_index)
        n_clusters = min(len(members) // PROTOTYPE_SIZE + 1, MAX_PROTOTYPES_PER_CLASS)
        labels = rng.permutation(len(members)) % n_clusters
        for _ in range(8 if n_clusters > 1 else 0):
            centers = compute_group_means(points[members], labels)
            sizes = np.bincount(vq(points[members], centers)[0], minlength=len(centers))
            centers = centers[sizes >= MIN_PROTOTYPE_SIZE]
            labels = np.unique_inverse(vq(points[members], centers)[0]).inverse_indices
        clusters[members] = class_index * MAX_PROTOTYPES_PER_CLASS + labels
    return np.unique_inverse(clusters).inverse_indices


@dataclass(frozen=True)
class PrototypeMetric:
    """The squared distance to the nearest prototype, in a Mahalanobis metric.

    Attributes
    ----------
    columns : array of shape (n_columns,)
        The features with the highest sums of squares. The others are in the residual.
    mean : array of shape (n_columns,)
    axes : array of shape (n_columns, n_components)
        Orthonormal.
    whitening : array of shape (n_components, n_components)
    prototypes : array of shape (n_prototypes, n_components)
        In whitened coordinates.
    scales : array of shape (n_prototypes,)
        The divisor of the squared distance to each prototype. It grows with the distance
        from the other prototypes, because outlying clusters tend to be wide.
    residual_mean, residual_dimension : float
        The mean squared distance from the span of `axes`, and the degrees of freedom of a
        chi-squared variable with its relative variance.
    """

    columns: NDArray[np.intp]
    mean: Array
    axes: Array
    whitening: Array
    prototypes: Array
    scales: Array
    residual_mean: float
    residual_dimension: float

    @classmethod
    def fit(
        cls,
        rows: FeatureMatrix,
        class_indices: NDArray[np.intp],
        rng: np.random.RandomState,
    ) -> Self:
        ranking = np.argsort(-row_norms(rows.T, squared=True), kind="stable")
        columns = np.sort(ranking[:MAX_COLUMNS])
        selected = rows[:, columns].astype(np.float64)
        mean = np.asarray(selected.mean(axis=0))
        # With nearly as many components as rows, the span would disclose the rows.
        n_components = max(min(N_COMPONENTS, rows.shape[0] // 4), 1)
        centered = selected if sparse.issparse(selected) else selected - mean
        axes = randomized_svd(centered, n_components, n_iter=3, random_state=rng)[2].T
        points, residuals = _project_rows(rows, columns, mean, axes)
        groups = _cluster_classes(points, class_indices, rng)
        centers = compute_group_means(points, groups)
        deviations = points - centers[groups]
        variances, directions = np.linalg.eigh(deviations.T @ deviations / len(points))
        floor = SHRINKAGE * variances.mean() + 1e-6 * points.var(axis=0).mean() + 1e-12
        whitening = directions / np.sqrt(variances.clip(0) + floor)
        is_large = np.bincount(groups) >= MIN_PROTOTYPE_SIZE
        prototypes = centers[is_large] if is_large.any() else np.zeros_like(centers[:1])
        prototypes = prototypes @ whitening
        offsets = prototypes - prototypes.mean(axis=0)
        scales = (
            row_norms(offsets, squared=True) + offsets.var(axis=0).sum() + len(variances)
        )
        return cls(
            columns,
            mean,
            axes,
            whitening,
            prototypes,
            scales / np.median(scales),
            float(residuals.mean() + floor),
            float(
                min(2 * residuals.mean() ** 2 / (residuals.var() + floor**2), MAX_COLUMNS)
            ),
        )

    def accepts_n_features(self, n_features: int) -> bool:
        return bool(len(self.columns) <= n_features and np.all(self.columns < n_features))

    def project_rows(self, rows: FeatureMatrix) -> Array:
        """Return the coordinates along `axes`, computed in the precision of `rows`."""
        selected = rows if len(self.columns) == rows.shape[1] else rows[:, self.columns]
        return np.asarray(selected @ self.axes.astype(rows.dtype) - self.mean @ self.axes)

    def measure_rows(self, rows: FeatureMatrix) -> tuple[Array, Array]:
        """Return the rows' distances, and their coordinates along `axes`."""
        points, residuals = _project_rows(rows, self.columns, self.mean, self.axes)
        distances = euclidean_distances(
            points @ self.whitening, self.prototypes, squared=True
        )
        ratios = residuals / self.residual_mean
        noise = ratios.clip(MIN_NOISE_RATIO, MAX_NOISE_RATIO) ** NOISE_EXPONENT
        # A residual of many dimensions, as in text, varies too little to be noise.
        weight = max(self.residual_dimension - 2 * N_COMPONENTS, 0)
        excesses = (ratios - MAX_NOISE_RATIO).clip(0) * max(self.residual_dimension, 1)
        totals = (distances / self.scales).min(axis=1) / noise + weight * ratios + excesses
        return totals / (points.shape[1] + weight), points

    def state_dict(self) -> State:
        return {
            "columns": self.columns,
            "mean": self.mean,
            "axes": self.axes,
            "whitening": self.whitening,
            "prototypes": self.prototypes,
            "scales": self.scales,
            "residual_mean": self.residual_mean,
            "residual_dimension": self.residual_dimension,
        }

    @classmethod
    def from_state_dict(cls, state: State) -> Self:
        with StateReader(cls.__name__, state) as reader:
            mean = reader.read_array("mean", (None,))
            axes = reader.read_array("axes", (len(mean), None))
            n_components = axes.shape[1]
            prototypes = reader.read_array("prototypes", (None, n_components))
            reader.check("prototypes", prototypes.size > 0, "not be empty")
            scales = reader.read_array("scales", (len(prototypes),))
            reader.check("scales", np.all(scales > 0), "be positive")
            return cls(
                reader.read_indices("columns", len(mean), 2**62),
                mean,
                axes,
                reader.read_array("whitening", (n_components, n_components)),
                prototypes,
                scales,
                reader.read_number("residual_mean", 1e-12),
                reader.read_number("residual_dimension", 0),
            )


def _project_rows(
    rows: FeatureMatrix, columns: NDArray[np.intp], mean: Array, axes: Array
) -> tuple[Array, Array]:
    """Return the centered rows' coordinates, and their squared distances from the span."""
    rows = rows.astype(np.float64)
    selected = rows if len(columns) == rows.shape[1] else rows[:, columns]
    points = selected @ axes - mean @ axes
    squared_norms = row_norms(rows, squared=True) - 2 * (selected @ mean) + mean @ mean
    return points, (squared_norms - row_norms(points, squared=True)).clip(0)
