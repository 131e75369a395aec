"""Detection of cell populations that the reference lacks.

One cell of a new type is often within the noise of a related type, so the test pools the
evidence of neighboring cells. A batch effect changes every type and a new type only the
class that it resembles, so each statistic is relative to the batch's other classes. No
statistic compares abundances, so the query can have any composition.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from sklearn.preprocessing import normalize
from sklearn.utils.extmath import row_norms

from .._core import FloatArray
from ..graph import CSRArray
from ..prediction_analysis import MIN_NODE_SCORE
from .search import MAX_CLASS_SAMPLE, CellSearch, Indices

N_POOLED_CELLS, N_MATCHED_CELLS = 20, 10
# The components that the test reads, that define neighbors, and that separate the types.
N_COMPONENTS, N_POOLING_COMPONENTS, N_LEADING_COMPONENTS = 50, 30, 10

# A neighborhood is novel if its weighted shift and its mean surprisal add up to more.
# Depth alone can raise the surprisal of a known type to about 5.
MAX_EVIDENCE, SHIFT_WEIGHT = 5.5, 3.3
# A cell whose -log(score) exceeds MAX_SURPRISAL is novel, and adds only that to the mean.
# If the other classes exceed MAX_BASELINE_SURPRISAL, as in a shallow batch, surprisals are
# divided by their excess.
MAX_SURPRISAL, MAX_BASELINE_SURPRISAL = 8.0, 2.0
# A shift is relative to its sampling variance plus the batch effect, which is the shift of
# the n cells of other classes plus BASELINE_ERROR / n. The effect on a single class can be
# MAX_BATCH_EFFECT_RATIO times as large.
BASELINE_ERROR, MAX_BATCH_EFFECT_RATIO = 2.0, 5.0
# In fewer effective dimensions, a squared distance often far exceeds its expectation.
MIN_NOISE_DIMENSION = 25
# The cells of one type can be divided among several classes, which are then no baseline for
# each other. So the baseline counts from not at all to fully between these variances of the
# cells' directions.
MIN_DIVERSITY, FULL_DIVERSITY = 0.25, 0.6
# Without a baseline, the limit of the mean surprisal falls between these values as the
# squared shift in the leading components rises to this fraction of their variance.
SURPRISAL_LIMITS, FULL_SHIFT_FRACTION = (6.0, 3.8), 0.15
# The penalty and the iteration count of the robust regression of the batch effect.
RIDGE_PENALTY, N_REWEIGHTING_STEPS = 0.1, 4

type Vector = NDArray[np.float64]


class Shifts(NamedTuple):
    """Squared distances from each cell's neighborhood to its nearest reference cells.

    Attributes
    ----------
    raw, corrected : arrays of shape (n_cells,)
        Before and after the batch effect is removed, in units of a cell's variance.
    leading : array of shape (n_cells,)
        In the leading components, as a fraction of the reference's variance in them.
    sampling_variances : array of shape (n_cells,)
        In the units of `raw`.
    """

    raw: Vector
    corrected: Vector
    leading: Vector
    sampling_variances: Vector


class MeanComparison(NamedTuple):
    """Unbiased squared distances of means, a cell's variance, and 1 / n + 1 / m."""

    distances: Vector
    cell_variances: Vector
    inverse_sizes: Vector


@dataclass(frozen=True)
class PopulationTest:
    """A test of one batch at a time against a sample of the labeled cells.

    Attributes
    ----------
    reference : array of shape (n_reference_cells, n_components)
        Centered principal components.
    reference_classes : array of shape (n_reference_cells,)
    search : CellSearch
    """

    reference: FloatArray
    reference_classes: Indices
    search: CellSearch

    def compute_ratios(
        self, points: FloatArray, classes: Indices, scores: Vector
    ) -> Vector:
        """Return each cell's evidence of a new type, divided by its threshold.

        `classes` are the predicted ones, and `scores` are those of single cells.
        """
        directions = normalize(points[:, :N_POOLING_COMPONENTS])
        pooling = self.search.build_mean_operator(directions, directions, N_POOLED_CELLS)
        surprisals = -np.log(scores)
        pooled = pooling @ surprisals.clip(max=MAX_SURPRISAL)
        excesses = (_compute_baselines(pooled, classes) / MAX_BASELINE_SURPRISAL).clip(1)
        shifts = self._measure_shifts(points, directions, classes)
        other_counts = (len(classes) - np.bincount(classes)[classes]).clip(1)
        effects = _compute_baselines(shifts.raw, classes) + BASELINE_ERROR / other_counts
        noise = shifts.sampling_variances * self._noise_factor
        evidence = SHIFT_WEIGHT * shifts.corrected / (effects + noise) + pooled / excesses
        # The regression absorbs a part of a large population's shift, so the raw shift
        # finds closer relatives if the batch effect is small.
        relative = np.maximum(
            evidence / MAX_EVIDENCE, shifts.raw / (MAX_BATCH_EFFECT_RATIO * effects + noise)
        )
        # The components may not separate a new type, whose neighbors then dilute its mean.
        relative = np.maximum(relative, surprisals / excesses / MAX_SURPRISAL)
        limits = np.interp(shifts.leading, [0, FULL_SHIFT_FRACTION], SURPRISAL_LIMITS)
        diversity = normalize(pooling @ points[:, :N_LEADING_COMPONENTS]).var(axis=0).sum()
        weight = np.interp(diversity, [MIN_DIVERSITY, FULL_DIVERSITY], [0, 1])
        ratios = weight * relative + (1 - weight) * pooled / limits
        # A single outlier is novel if its surprisal is a multiple of its neighbors'.
        outlier_ratios = surprisals / pooled.clip(1) / -math.log(MIN_NODE_SCORE)
        return np.asarray(np.maximum(ratios, outlier_ratios))

    @cached_property
    def _noise_factor(self) -> float:
        """MIN_NOISE_DIMENSION over the noise's participation ratio, and at least 1."""
        residuals = self.reference - self._match_cells(self.reference) @ self.reference
        scatter = residuals.T @ residuals
        inverse_dimension = np.sum((scatter / (np.trace(scatter) or np.inf)) ** 2)
        return max(MIN_NOISE_DIMENSION * float(inverse_dimension), 1.0)

    def _measure_shifts(
        self, points: FloatArray, directions: FloatArray, classes: Indices
    ) -> Shifts:
        """Compare each neighborhood with its nearest reference cells.

        The neighborhoods are in a bounded sample. In a denser one, neighbors would share
        more of their noise, which is a shift too.
        """
        sample = self.search.sample_groups(classes, MAX_CLASS_SAMPLE)
        pooling = self.search.build_mean_operator(
            directions[sample], directions, N_POOLED_CELLS
        )
        weights, query, reference = pooling[sample], points[sample], self.reference
        matches = self._match_cells(query)
        moved = query - self._fit_batch_effect(query, query - matches @ reference, weights)
        raw = _compare_means(query, weights, reference, weights @ matches)
        corrected = _compare_means(
            moved, weights, reference, weights @ self._match_cells(moved)
        )
        query, reference = (
            query[:, :N_LEADING_COMPONENTS],
            reference[:, :N_LEADING_COMPONENTS],
        )
        leading = _compare_means(query, weights, reference, weights @ matches)
        statistics = (
            _divide(raw.distances, raw.cell_variances),
            _divide(corrected.distances, corrected.cell_variances),
            leading.distances / (reference.var(axis=0).sum() or np.inf),
            raw.inverse_sizes,
        )
        return Shifts(*((pooling @ values).clip(0) for values in statistics))

    def _fit_batch_effect(
        self, points: FloatArray, offsets: Vector, pooling: CSRArray
    ) -> FloatArray:
        """Return the part of `offsets` that is an affine function of the pooled `points`.

        A protocol multiplies each gene by a factor, so its effect differs between types and
        no translation removes it. Cauchy weights keep a new type out of the regression.
        """
        radius = math.sqrt(row_norms(self.reference, squared=True).mean()) or 1.0
        design = np.column_stack([np.ones(len(points)), pooling @ points / radius])
        penalty = RIDGE_PENALTY * np.eye(design.shape[1])
        weights = np.ones(len(points))
        for _ in range(N_REWEIGHTING_STEPS):
            weighted = design.T * (weights / weights.sum())
            effects = design @ np.linalg.solve(
                weighted @ design + penalty, weighted @ offsets
            )
            errors = row_norms(pooling @ (offsets - effects), squared=True)
            weights = 1 / (1 + (errors / (np.median(errors) or np.inf)) ** 2)
        return np.asarray(effects, dtype=np.float32)

    def _match_cells(self, points: FloatArray) -> CSRArray:
        """Return the matrix that averages over each point's nearest reference cells.

        The cosine distance ignores the depth of sequencing. A cell whose nearest class is
        rare has no more matches than that class has cells.
        """
        neighbors = self.search.find_neighbors(
            normalize(self.reference), normalize(points), N_MATCHED_CELLS
        )
        classes = self.reference_classes
        limits = np.bincount(classes)[classes[neighbors.indices[:, :1]]]
        is_match = np.arange(neighbors.indices.shape[1]) < limits
        return neighbors.to_csr(normalize(is_match, "l1"), len(classes))


def _compute_baselines(values: Vector, classes: Indices) -> Vector:
    """Return, for each cell, the median value of the other classes' cells, or 0."""
    medians = np.zeros(classes.max() + 1)
    for index in np.unique(classes) if np.ptp(classes) else ():
        medians[index] = np.median(values[classes != index])
    return medians[classes]


def _divide(numerators: Vector, denominators: Vector) -> Vector:
    """Return the quotients, and 0 where duplicate cells make the denominator 0."""
    return numerators / np.where(denominators > 0, denominators, np.inf)


def _compare_means(
    query: FloatArray,
    query_weights: CSRArray,
    reference: FloatArray,
    reference_weights: CSRArray,
) -> MeanComparison:
    """Compare the weighted means of `query` and `reference`, for each row of weights."""
    means, scatters = [], []
    for points, weights in (query, query_weights), (reference, reference_weights):
        means.append(weights @ points)
        squared_norms = (points.astype(np.float64) ** 2).sum(axis=1)
        scatters.append(weights @ squared_norms - (means[-1] ** 2).sum(axis=1))
    inverse_sizes = query_weights.power(2).sum(axis=1) + reference_weights.power(2).sum(
        axis=1
    )
    variances = _divide(scatters[0] + scatters[1], 2 - inverse_sizes)
    distances = ((means[0] - means[1]) ** 2).sum(axis=1) - variances * inverse_sizes
    return MeanComparison(distances, variances, inverse_sizes)
