"""Inference of the units of a non-negative expression matrix from its values.

Normalization leaves two kinds of evidence. Before the logarithm, either all cells have the
same sum, or each cell's values are integer multiples of one step: the value of one count.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.optimize import brentq

from .._utils.batches import subsample_rows
from ..graph import CSRArray

type Vector = NDArray[np.float64]

N_SAMPLED_CELLS = 200
N_LEVELS = 6
# log2 of counts per million is below this.
MAX_LOG_VALUE = 21.0
# 0 means no logarithm. The others are the natural logarithms of e, 2 and 10.
COMMON_LOG_SCALES = (0.0, 1.0, math.log(2), math.log(10))
# These tolerances allow for values that were rounded to three decimals.
SUM_TOLERANCE, LEVEL_TOLERANCE = 1e-3, 0.02
MAX_TOTAL_COUNT = 100_000


class Units(NamedTuple):
    """The transformation from linear values to the stored ones.

    Attributes
    ----------
    log_scale : float
        The stored values are log1p(linear) / log_scale, or linear if this is 0.
    is_verified : bool
        False if there is no evidence, and the natural logarithm is assumed.
    target_sum : float or None
        If genes were removed after normalization, each cell's linear sum before that.
    """

    log_scale: float
    is_verified: bool = True
    target_sum: float | None = None


def undo_logarithm[T: NDArray[np.floating]](values: T, log_scale: float) -> T:
    """Return the linear values."""
    return np.expm1(values * log_scale) if log_scale else values  # type: ignore[return-value]


class _CellSample:
    """The nonzero values of some non-empty cells, and each one's lowest distinct values."""

    def __init__(self, X: CSRArray) -> None:
        nonempty: NDArray[Any] = np.flatnonzero(np.diff(X.indptr))
        X = X[np.asarray(subsample_rows(nonempty, N_SAMPLED_CELLS), np.intp)]
        self.values, self.offsets = X.data.astype(np.float64), X.indptr
        self.levels = np.full((X.shape[0], N_LEVELS), np.nan)
        for index, row in enumerate(np.split(self.values, X.indptr[1:-1])):
            distinct = np.unique(row)[:N_LEVELS]
            self.levels[index, : len(distinct)] = distinct

    def compute_sums(self, log_scale: float) -> Vector:
        return np.add.reduceat(undo_logarithm(self.values, log_scale), self.offsets[:-1])

    def compute_multiples(self, log_scale: float) -> Vector:
        """Return the higher levels in units of the lowest, for cells that have any."""
        levels = undo_logarithm(self.levels[~np.isnan(self.levels[:, 1])], log_scale)
        return np.asarray(levels[:, 1:] / levels[:, :1])

    def compute_sum_error(self, log_scale: float) -> float:
        """Return the spread of the cells' sums, in units of its tolerance."""
        sums = self.compute_sums(log_scale)
        if len(sums) < 3 or np.ptp(self.levels[:, 0]) == 0:
            return math.inf
        deviations = np.abs(sums / np.median(sums) - 1)
        return float(np.quantile(deviations, 0.9)) / SUM_TOLERANCE

    def compute_level_error(self, log_scale: float) -> float:
        """Return the levels' distance from integer multiples, in units of its tolerance."""
        multiples = self.compute_multiples(log_scale)
        if len(multiples) == 0:
            return math.inf
        errors = np.abs(multiples - multiples.round().clip(2))
        return float(np.quantile(np.nanmax(errors, axis=1), 0.25)) / LEVEL_TOLERANCE

    def compute_error(self, log_scale: float) -> float:
        return min(self.compute_sum_error(log_scale), self.compute_level_error(log_scale))

    def estimate_log_scales(self) -> list[float]:
        """Return the scales at which two counts are twice one, and the sums are equal."""
        order = np.argsort(np.diff(self.offsets), kind="stable")

        def compute_level_gap(log_scale: float) -> float:
            multiples = self.compute_multiples(log_scale)
            return float(np.median(multiples[:, 0])) - 2 if len(multiples) else 1.0

        def compute_sum_gap(log_scale: float) -> float:
            sums = np.log(self.compute_sums(log_scale))[order]
            return float(np.sum((sums - sums[::-1])[: len(sums) // 2]))

        functions: list[Callable[[float], float]] = [compute_level_gap, compute_sum_gap]
        low, high = 0.05, min(10.0, 30 / self.values.max())
        return [brentq(f, low, high) for f in functions if f(low) * f(high) < 0]

    def find_target_sum(self, log_scale: float) -> float | None:
        """Return the lowest sum at which each cell's total count is an integer, if any."""
        steps = np.unique(undo_logarithm(self.levels[:, 0], log_scale))
        steps = steps[:: len(steps) // 24 + 1]
        is_counts = (
            np.median(np.abs(undo_logarithm(self.levels[:, 0], log_scale) - 1)) < 1e-3
        )
        if is_counts or self.compute_sum_error(log_scale) < 1:
            return None
        candidates = 10.0 ** np.arange(7)
        if len(steps) >= 12:  # fewer would match some candidate by chance
            multiples = np.arange(1, MAX_TOTAL_COUNT) * steps[len(steps) // 2]
            candidates = np.concatenate([candidates, multiples])
        elif len(steps) < min(len(self.levels), 3):  # counts times a constant
            return None
        candidates = candidates[candidates > 0.999 * self.compute_sums(log_scale).max()]
        totals = candidates[:, None] / steps
        is_integer = (np.abs(totals - totals.round()) < 0.03) & (totals < 1e6)
        matches = candidates[is_integer.mean(axis=1) >= 0.8]
        return float(matches[0]) if len(matches) else None


def infer_units(X: CSRArray, recorded_log_scale: float | None = None) -> Units:
    """Infer the units of X, which is non-negative and has no stored zeros.

    `recorded_log_scale` is from scanpy's metadata. It can be stale, so it applies only if
    the values are inconclusive.
    """
    if X.nnz == 0:
        return Units(0.0)
    sample = _CellSample(X)
    if np.all(sample.values == sample.values.round()):
        return Units(0.0)
    can_be_logged = X.data.max() <= MAX_LOG_VALUE
    log_scale = min(COMMON_LOG_SCALES if can_be_logged else [0.0], key=sample.compute_error)
    if can_be_logged and sample.compute_error(log_scale) > 0.3:
        log_scale = min(
            log_scale, *sample.estimate_log_scales(), 1.0, key=sample.compute_error
        )
    if sample.compute_error(log_scale) < 1:
        return Units(log_scale, target_sum=sample.find_target_sum(log_scale))
    if not can_be_logged:
        return Units(0.0)
    # Exponentiating fractional counts would give one gene most of each cell's total.
    maxima = np.expm1(np.maximum.reduceat(sample.values, sample.offsets[:-1]))
    tail_ratios = np.log1p(maxima) * np.diff(sample.offsets) / sample.compute_sums(0.0)
    if np.median(maxima / sample.compute_sums(1.0)) > 0.3 and np.median(tail_ratios) > 3:
        return Units(0.0)
    return Units(recorded_log_scale or 1.0, recorded_log_scale is not None)


def compute_dynamic_range(linear: CSRArray) -> float:
    """Return the median log ratio between a cell's high and moderate values.

    It is nearly invariant to scale and depth, and a wrong base of the logarithm multiplies
    it by the ratio of the bases' logarithms.
    """
    sample = sparse.csr_array(subsample_rows(linear, N_SAMPLED_CELLS))
    rows = (np.sort(row)[::-1][:40] for row in np.split(sample.data, sample.indptr[1:-1]))
    ranges = [np.log(row[: len(row) // 8 + 1] / row[-1]).mean() for row in rows if len(row)]
    return float(np.median(ranges)) if ranges else 0.0
