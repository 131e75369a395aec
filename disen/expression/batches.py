"""Removal of batch offsets from the features of partly labeled rows.

The model is row = class mean + batch offset. A translation preserves the distances within
a batch, so it cannot merge a class that only one batch has into another.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import normalize
from sklearn.utils import check_random_state

from .._core import FloatArray
from .._utils.threads import limit_blas_threads
from .._utils.validation import FeatureMatrix, check_finite
from ..ipgdn.prototypes import compute_group_means
from .genes import to_dense
from .search import Indices

# The labels of a batch determine its offset if it has this many.
MIN_LABELS_PER_BATCH = 30
N_BACKFITTING_ITERATIONS, N_EM_ITERATIONS = 20, 6
MAX_SAMPLE_SIZE = 5000
# The L2 penalty of the logistic regression, on rows of unit length.
PENALTY = 1 / 30
# A class with n rows in a batch has the weight n / (n + PRIOR_ROW_COUNT) in its offset.
PRIOR_ROW_COUNT = 10
# The offset of a batch of one class cannot be told from a difference between classes. So
# an offset applies from not at all to fully as the batch's variance between the class
# means rises between these fractions of the labeled rows'.
MIN_DIVERSITY, FULL_DIVERSITY = 0.2, 0.45

type Array = NDArray[np.float64]


def align_batches(
    X: FeatureMatrix,
    batches: Indices,
    class_indices: Indices,
    random_state: int | np.random.RandomState | None,
) -> FloatArray:
    """Return X with its batches aligned. -1 means no label, and in `batches` no change."""
    check_finite(X, "The features")
    rng, points = check_random_state(random_state), to_dense(X).astype(np.float32)
    is_labeled = (class_indices >= 0) & (batches >= 0)
    if not is_labeled.any():
        return points
    label_counts = np.bincount(batches[is_labeled], minlength=batches.max() + 1)
    is_anchor = label_counts >= min(MIN_LABELS_PER_BATCH, int(label_counts.max()))
    anchors = np.flatnonzero((batches >= 0) & is_anchor[batches])
    labeled = anchors[is_labeled[anchors]]
    with limit_blas_threads():
        offsets = _fit_labeled_offsets(
            points[labeled], batches[labeled], class_indices[labeled]
        )
        points[anchors] -= offsets[np.unique_inverse(batches[anchors]).inverse_indices]
        other_batches = np.intersect1d(np.flatnonzero(~is_anchor), batches)
        labeled = rng.permutation(labeled)[:MAX_SAMPLE_SIZE]
        if len(other_batches) == 0 or np.ptp(class_indices[labeled]) == 0:
            return points
        model = _ClassModel.fit(points[labeled].astype(np.float64), class_indices[labeled])
        for batch in other_batches:
            members = np.flatnonzero(batches == batch)
            sample = rng.permutation(members)[:MAX_SAMPLE_SIZE]
            points[members] -= model.estimate_offset(points[sample].astype(np.float64))
    return points


def _fit_labeled_offsets(
    points: FloatArray, batches: Indices, class_indices: Indices
) -> Array:
    """Return the least-squares offsets of the sorted batches, by backfitting."""
    batches, classes = (
        np.unique_inverse(v).inverse_indices for v in (batches, class_indices)
    )
    offsets = np.zeros((batches.max() + 1, points.shape[1]))
    for _ in range(N_BACKFITTING_ITERATIONS if len(offsets) > 1 else 0):
        class_means = compute_group_means(points - offsets[batches], classes)
        offsets = compute_group_means(points - class_means[classes], batches)
    return offsets


@dataclass(frozen=True)
class _ClassModel:
    """The labeled rows' classes, against which an unlabeled batch's offset is estimated.

    Attributes
    ----------
    classifier : LogisticRegression
        On the directions from `center`.
    center : array of shape (n_features,)
    class_means : array of shape (n_classes, n_features)
    axes : array of shape (n_features, n_axes)
        An orthonormal basis of the centered class means.
    variance : float
        Of the labeled rows along `axes`.
    """

    classifier: LogisticRegression
    center: Array
    class_means: Array
    axes: Array
    variance: float

    @classmethod
    def fit(cls, points: Array, class_indices: Indices) -> Self:
        _, _, classes, sizes = np.unique_all(class_indices)
        center, class_means = points.mean(axis=0), compute_group_means(points, classes)
        classifier = LogisticRegression(alpha=PENALTY, max_iter=1000).fit(
            normalize(points - center), classes, np.sqrt(sizes.mean() / sizes)[classes]
        )
        axes = (
            np.linalg.svd(class_means - center, full_matrices=False).Vh[: len(sizes) - 1].T
        )
        variance = float((points @ axes).var(axis=0).sum())
        return cls(classifier, center, class_means, axes, variance)

    def estimate_offset(self, points: Array) -> Array:
        """Return the offset of one batch: the better of two runs of EM, shrunk."""
        diversity = (points @ self.axes).var(axis=0).sum() / (self.variance or np.inf)
        fraction = float(np.interp(diversity, [MIN_DIVERSITY, FULL_DIVERSITY], [0, 1]))
        starts = np.zeros_like(self.center), points.mean(axis=0) - self.center
        runs = [self._run_em(points, start) for start in starts]
        offset = min(runs, key=lambda run: run[1])[0]
        return offset * fraction * len(points) / (len(points) + PRIOR_ROW_COUNT)

    def _run_em(self, points: Array, offset: Array) -> tuple[Array, float]:
        """Return the offset, and the mean squared residual along `axes`.

        The offset is a robust mean over the classes and not over the rows, so that neither
        a dominant class nor one that absorbs an unlabeled class determines it.
        """
        for iteration in range(N_EM_ITERATIONS):
            directions = normalize(points - offset - self.center)
            posteriors = self.classifier.predict_proba(directions)
            residuals, sizes = (
                points - posteriors @ self.class_means,
                posteriors.sum(axis=0),
            )
            class_offsets = normalize(posteriors.T, "l1") @ residuals
            weights = sizes / (sizes + PRIOR_ROW_COUNT)
            errors = ((class_offsets - offset) ** 2).sum(axis=1)
            scale = np.quantile(errors, 0.5, weights=weights, method="inverted_cdf")
            if iteration and scale:
                weights /= 1 + errors / scale
            offset = np.average(class_offsets, 0, weights)
        return offset, float(np.mean(((residuals - offset) @ self.axes) ** 2))
