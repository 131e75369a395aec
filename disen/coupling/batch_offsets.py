"""Estimation of the batches' offsets from mutual nearest neighbors.

The batches are aligned one at a time to a growing reference. Only matched rows determine
an offset, so batches may differ in composition, and a cluster without a counterpart keeps
its position relative to the rest of its batch.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from .._core import FloatArray
from ..neighbors import KNNResult
from ..neighbors.ivf import IVFIndex

# These sample sizes bound the cost of matching one batch.
MAX_BATCH_SAMPLE = 1500
MAX_REFERENCE_SAMPLE = 3000
N_MUTUAL_NEIGHBORS = 15
N_RADIUS_NEIGHBORS = 5
N_TRANSLATION_ITERATIONS = 4
N_LOCAL_ITERATIONS = 2
# The number of matched rows over which a local offset is averaged.
N_ANCHORS = 30
# An anchor's weight decays beyond this multiple of its neighborhood radius.
ANCHOR_RADIUS_MULTIPLIER = 3.0
# A pair's weight decays beyond this multiple of its rows' neighborhood radius.
MATCH_RADIUS_MULTIPLIER = 1.5
# A translation that starts from the difference of the means must match this many times
# as many rows as one that starts from zero.
MIN_MATCH_GAIN = 1.25
# A translation longer than the reference's RMS radius is accepted only if the matched
# rows have this fraction of its variance. Otherwise the batch is a cluster of its own.
MIN_MATCHED_VARIANCE = 1 / 3
# The matched rows' covariances must then also have this similarity. Otherwise two batches
# that each consist of one cluster would always be merged.
MIN_SHAPE_SIMILARITY = 0.65
# The statistics of a batch of n rows are shrunk by the factor n / (n + PRIOR_ROW_COUNT).
PRIOR_ROW_COUNT = 5


@dataclass(frozen=True)
class RowSample:
    """Rows of shape (n, n_dims), their index, and each row's neighborhood radius."""

    rows: FloatArray
    index: IVFIndex
    radii: FloatArray
    n_threads: int

    @classmethod
    def from_rows(
        cls,
        rows: FloatArray,
        rng: np.random.RandomState,
        n_threads: int,
        radii: FloatArray | None = None,
    ) -> Self:
        index = IVFIndex(rows, N_ANCHORS, rng, n_threads)
        if radii is None:
            k = min(N_RADIUS_NEIGHBORS + 1, len(rows))
            radii = np.sqrt(index.search(rows, k, n_threads, exact=True).distances[:, -1])
        return cls(rows, index, radii, n_threads)

    def search_neighbors(self, queries: FloatArray, k: int) -> KNNResult:
        """Return the at most `k` nearest rows of each query, with squared distances."""
        k = min(k, len(self.rows))
        return self.index.search(queries, k, self.n_threads, exact=True)

    def compute_variance(self) -> float:
        return compute_total_variance(self.rows, np.ones(len(self.rows)))


@dataclass(frozen=True)
class Matches:
    """For each row of a batch's sample, the mean offset to its mutual nearest neighbors.

    Attributes
    ----------
    offsets : array of shape (n, n_dims)
    weights : array of shape (n,)
        In [0, 1]. 0 for a row without a mutual neighbor at a plausible distance.
    overlap : float
        The fraction of the rows that are near a row of the reference, mutually or not.
    reference_weights : array of shape (n_reference,)
        Like `weights`, for the rows of the reference.
    """

    offsets: FloatArray
    weights: FloatArray
    overlap: float
    reference_weights: FloatArray


def compute_deviations(rows: FloatArray, weights: FloatArray) -> FloatArray:
    """Return D such that D' D is the weighted covariance, with outliers clipped."""
    clipped = rows.clip(*np.quantile(rows, [0.01, 0.99], axis=0)).astype(np.float64)
    deviations: FloatArray = clipped - np.average(clipped, 0, weights)
    deviations *= np.sqrt(weights / weights.sum())[:, None]
    return deviations


def compute_total_variance(rows: FloatArray, weights: FloatArray) -> float:
    """Return the sum of the columns' weighted variances, with outliers clipped."""
    return float(np.sum(compute_deviations(rows, weights) ** 2))


def compute_shape(rows: FloatArray, weights: FloatArray) -> FloatArray:
    """Return the covariance without its isotropic part, as a vector of norm 1 or 0."""
    deviations = compute_deviations(rows, weights)
    covariance = deviations.T @ deviations
    covariance[np.diag_indices_from(covariance)] -= covariance.diagonal().mean()
    shape: FloatArray = covariance.ravel() / (np.linalg.norm(covariance) or 1)
    return shape


def match_rows(sample: RowSample, reference: RowSample, translation: FloatArray) -> Matches:
    """Match the rows of `sample`, moved by `translation`, to those of `reference`."""
    rows = sample.rows + translation
    indices, squared_distances = reference.search_neighbors(rows, N_MUTUAL_NEIGHBORS)
    reverse = sample.search_neighbors(reference.rows - translation, N_MUTUAL_NEIGHBORS)
    is_mutual = np.any(reverse.indices[indices] == np.arange(len(rows))[:, None, None], 2)
    radii = np.minimum(sample.radii[:, None], reference.radii[indices])
    ratios = np.sqrt(squared_distances, dtype=np.float64) / radii.clip(1e-12)
    overlap = float(np.mean(np.exp(-((ratios[:, 0] / MATCH_RADIUS_MULTIPLIER) ** 4))))
    # Before the alignment all pairs are distant, so the cutoff follows their median.
    cutoff = MATCH_RADIUS_MULTIPLIER * max(np.median(ratios[is_mutual]), 1)
    pair_weights = is_mutual * np.exp(-((ratios / cutoff) ** 4))
    totals = pair_weights.sum(axis=1, keepdims=True)
    fractions = pair_weights / totals.clip(1e-30)
    offsets = np.einsum("ik,ikd->id", fractions, reference.rows[indices] - rows[:, None])
    reference_weights = np.zeros(len(reference.rows))
    np.maximum.at(reference_weights, indices, pair_weights)
    return Matches(offsets, pair_weights.max(axis=1), overlap, reference_weights)


def refine_translation(
    sample: RowSample, reference: RowSample, translation: FloatArray
) -> tuple[FloatArray, Matches]:
    """Alternate between matching and translating, as iterative closest point does."""
    for _ in range(N_TRANSLATION_ITERATIONS):
        matches = match_rows(sample, reference, translation)
        translation = translation + np.average(matches.offsets, 0, matches.weights)
    return translation, match_rows(sample, reference, translation)


def estimate_translation(sample: RowSample, reference: RowSample) -> FloatArray | None:
    """Return the batch's translation, or None if it has no counterpart in `reference`."""
    mean_difference = reference.rows.mean(axis=0) - sample.rows.mean(axis=0)
    translation, matches = refine_translation(sample, reference, 0 * mean_difference)
    if MIN_MATCH_GAIN * matches.overlap < 1:
        other, other_matches = refine_translation(sample, reference, mean_difference)
        if other_matches.overlap > MIN_MATCH_GAIN * matches.overlap:
            translation, matches = other, other_matches
    variance = reference.compute_variance()
    if np.sum(translation**2) <= variance:
        return translation
    if (
        compute_total_variance(sample.rows, matches.weights)
        < MIN_MATCHED_VARIANCE * variance
    ):
        return None
    shape = compute_shape(sample.rows, matches.weights)
    reference_shape = compute_shape(reference.rows, matches.reference_weights)
    return translation if shape @ reference_shape >= MIN_SHAPE_SIMILARITY else None


def interpolate_offsets(
    rows: FloatArray, sample: RowSample, matches: Matches, rng: np.random.RandomState
) -> FloatArray:
    """Return, for each of `rows`, the weighted mean offset of its nearest matched rows."""
    matched = np.flatnonzero(matches.weights > 0.01)
    anchors = RowSample.from_rows(
        sample.rows[matched], rng, sample.n_threads, sample.radii[matched]
    )
    neighbors = anchors.search_neighbors(rows, N_ANCHORS)
    # An anchor counts less the farther it is, so a row far from all gets no local offset.
    scales = (ANCHOR_RADIUS_MULTIPLIER * anchors.radii[neighbors.indices]) ** 2
    weights = matches.weights[matched][neighbors.indices]
    weights *= np.exp(-neighbors.distances.astype(np.float64) / scales.clip(1e-24))
    weights /= weights.sum(axis=1, keepdims=True) + 1
    offsets: FloatArray = neighbors.to_csr(weights, len(matched)) @ matches.offsets[matched]
    return offsets


def align_batch(
    rows: FloatArray, reference: RowSample, rng: np.random.RandomState
) -> FloatArray:
    """Return the shuffled `rows` of one batch, moved to their counterparts."""
    sample = RowSample.from_rows(rows[:MAX_BATCH_SAMPLE], rng, reference.n_threads)
    translation = estimate_translation(sample, reference)
    if translation is None:
        return rows
    rows = rows + translation * (len(rows) / (len(rows) + PRIOR_ROW_COUNT))
    for _ in range(N_LOCAL_ITERATIONS):
        sample = RowSample.from_rows(
            rows[:MAX_BATCH_SAMPLE], rng, reference.n_threads, sample.radii
        )
        matches = match_rows(sample, reference, np.zeros(rows.shape[1]))
        rows = rows + interpolate_offsets(rows, sample, matches, rng)
    return rows


def remove_batch_offsets(
    points: FloatArray,
    batches: NDArray[np.intp],
    rng: np.random.RandomState,
    n_threads: int,
) -> FloatArray:
    """Return a copy of `points`, (n, n_dims), in which the batches 0, 1, ... overlap."""
    permutation = rng.permutation(len(points))
    by_batch = permutation[np.argsort(batches[permutation], kind="stable")]
    members = np.split(by_batch, np.cumsum(np.bincount(batches))[:-1])

    def estimate_diversity(indices: NDArray[np.intp]) -> float:
        rows = points[indices[:MAX_BATCH_SAMPLE]]
        shrinkage = len(indices) / (len(indices) + N_ANCHORS)
        return shrinkage * compute_total_variance(rows, np.ones(len(rows)))

    # The most diverse batch comes first, so that the others find counterparts in it.
    members.sort(key=estimate_diversity, reverse=True)
    aligned, reference_indices = points.copy(), members[0][:MAX_REFERENCE_SAMPLE]
    for indices in members[1:]:
        reference = RowSample.from_rows(aligned[reference_indices], rng, n_threads)
        aligned[indices] = align_batch(points[indices], reference, rng)
        candidates = np.concatenate([reference_indices, indices[:MAX_BATCH_SAMPLE]])
        reference_indices = rng.permutation(candidates)[:MAX_REFERENCE_SAMPLE]
    return aligned
