"""What the quantiles of continuous columns say about their scale and their shape."""

from functools import cached_property

import numpy as np
from scipy.special import ndtri
from scipy.stats import rankdata

from ..graph.csr import invert_or_zero
from .blending import Doubles, compute_ramp

TAIL_PROBABILITY = 0.005
# Between these correlations with its normal scores, a column comes to be replaced by them.
# A uniform distribution has 0.98, and an exponential one 0.90.
SYMMETRIC_CORRELATION, SKEWED_CORRELATION = 0.97, 0.90


class ColumnDistributions:
    """Robust statistics of columns that are not constant.

    Parameters
    ----------
    quantiles : array of shape (n_columns, n_quantiles + 2)
        From `compute_quantiles`.

    Attributes
    ----------
    bounds : array of shape (2, n_columns)
        Values are clipped to these, so that outliers neither set a column's scale nor
        dominate their rows.
    values : array of shape (n_columns, n_quantiles)
        The clipped quantiles.
    means, deviations : arrays of shape (n_columns,)
    standardized : array of shape (n_columns, n_quantiles)
    """

    def __init__(self, quantiles: Doubles) -> None:
        values = quantiles[:, 1:-1].copy()
        # In a nearly constant column, the exceptions can fall between the quantiles.
        is_flat = values[:, 0] == values[:, -1]
        values[is_flat, 0], values[is_flat, -1] = quantiles[is_flat][:, [0, -1]].T
        n_tail = int(np.ceil(TAIL_PROBABILITY * (values.shape[1] - 1)))
        low, high = values[:, n_tail], values[:, -1 - n_tail]
        low, high = np.where(high > low, [low, high], values[:, [0, -1]].T)
        ranges = high - low
        self.bounds = np.array([low - ranges, high + ranges])
        self.values = values.clip(*self.bounds[:, :, None])
        self.means = self.values.mean(axis=1)
        # Divided by the range first, so that the squares cannot overflow.
        relative = (self.values - self.means[:, None]) / ranges[:, None]
        self.deviations = relative.std(axis=1) * ranges
        self.standardized = relative * (ranges / self.deviations)[:, None]

    @cached_property
    def normal_scores(self) -> Doubles:
        """The standardized Gaussian quantile of each of `values`. Ties share their mean."""
        scores = ndtri((rankdata(self.values, axis=1) - 0.5) / self.values.shape[1])
        scores -= scores.mean(axis=1, keepdims=True)
        return np.asarray(scores * invert_or_zero(scores.std(axis=1, keepdims=True)))

    @cached_property
    def skew_weights(self) -> Doubles:
        """How far each column is from a Gaussian shape, in [0, 1]."""
        correlations = np.mean(self.standardized * self.normal_scores, axis=1)
        return compute_ramp(correlations, SYMMETRIC_CORRELATION, SKEWED_CORRELATION)

    @cached_property
    def target_variances(self) -> Doubles:
        """The variance of a 0/1 column that leaves its median as often, at most 1/4.

        A continuous column thus weighs as much as a frequent word, and a nearly constant
        one as little as a rare word.
        """
        medians = self.values[:, self.values.shape[1] // 2, None]
        fractions = np.mean(self.values != medians, axis=1).clip(max=0.5)
        return np.asarray(fractions * (1 - fractions))


def detect_embedding(distributions: ColumnDistributions) -> tuple[Doubles, Doubles]:
    """Find the columns that share a unit, and whose relative scales therefore matter.

    These are principal components (adjacent, centered, of decreasing variance), or a wide
    embedding (many roughly centered, symmetric columns of similar variance).

    Returns
    -------
    memberships : array of shape (n_columns,)
        In [0, 1].
    relative_scales : array of shape (n_columns,)
        The standard deviation to give each column. It is 1 outside an embedding.
    """
    offsets = np.abs(distributions.means) / distributions.deviations
    log_scales = np.log(distributions.deviations)

    # A heavy tail also makes the mean small against the deviation, so check the signs.
    has_both_signs = (distributions.values[:, 0] < 0) & (distributions.values[:, -1] > 0)
    is_centered = compute_ramp(offsets, 0.3, 0.15) * has_both_signs
    component_logs, spread = _center_log_scales(log_scales, is_centered)
    components = (
        is_centered
        * compute_ramp(is_centered[1:] @ is_centered[:-1], 3, 7)
        * compute_ramp(_correlate_with_position(log_scales, is_centered), -0.6, -0.9)
        * compute_ramp(spread, np.log(15), np.log(5))
    )

    skewness = np.abs(np.mean(distributions.standardized**3, axis=1))
    is_typical = compute_ramp(offsets, 2, 1) * compute_ramp(skewness, 2, 1)
    coordinate_logs, spread = _center_log_scales(log_scales, is_typical)
    coordinates = (
        (1 - components)
        * is_typical
        * compute_ramp(is_typical.sum(), 16, 48)
        * compute_ramp(spread, np.log(4), np.log(2))
    )

    # Without an order as evidence, no single column may dominate.
    log_ratios = components * component_logs + coordinates * coordinate_logs.clip(
        max=np.log(4)
    )
    memberships, ratios = components + coordinates, np.exp(log_ratios)
    if memberships.any():
        ratios /= np.average(ratios**2, weights=memberships) ** (memberships / 2)
    return memberships, ratios


def _center_log_scales(log_scales: Doubles, weights: Doubles) -> tuple[Doubles, float]:
    """Return the differences from the weighted median, and their median absolute value.

    A column that is hundreds of times off has another unit, and gets a difference of 0.
    """
    if not weights.any():
        return np.zeros_like(log_scales), 0.0
    differences = log_scales - _compute_median(log_scales, weights)
    shares_unit = compute_ramp(np.abs(differences), np.log(1000), np.log(100))
    return differences * shares_unit, _compute_median(np.abs(differences), weights)


def _compute_median(values: Doubles, weights: Doubles) -> float:
    return float(np.quantile(values, 0.5, weights=weights, method="inverted_cdf"))


def _correlate_with_position(values: Doubles, weights: Doubles) -> float:
    """Return the weighted rank correlation of `values` with their indices."""
    if np.count_nonzero(weights) < 2:
        return 0.0
    order, ranks = np.argsort(values, kind="stable"), np.empty_like(values)
    ranks[order] = np.cumsum(weights[order]) - weights[order] / 2
    covariance = np.cov(ranks, np.cumsum(weights) - weights / 2, aweights=weights, ddof=0)
    return float(covariance[0, 1] / np.sqrt(covariance[0, 0] * covariance[1, 1]))
