"""Imputation and standardization that keep the geometry of a table, for embeddings.

A classifier or a regressor uses `FeatureScaler` instead.
"""

from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from .._utils.state import State, StateReader
from .blending import Doubles

# Columns have different units if a standard deviation is this multiple of the median one.
MAX_TO_MEDIAN_RATIO = 4.0
# In a narrow table a small deviation also implies another unit. In a wide one it can be
# a pixel that is almost always 0.
MAX_NARROW_COLUMNS, MAX_TO_MIN_RATIO = 30, 10.0
# A frequent word's count can be this multiple of the median word's.
MAX_COUNT_RATIO = 30.0
MIN_COUNT_COLUMNS, MAX_COUNT_DENSITY = 100, 0.5


class ColumnScaler(NamedTuple):
    """Replace NaN by `fill_values`, then apply (X - center) / scale.

    Each field has shape (n_columns,).
    """

    fill_values: Doubles
    center: Doubles
    scale: Doubles

    def transform(self, X: Doubles) -> Doubles:
        """Transform `X` in place."""
        np.copyto(X, self.fill_values, where=np.isnan(X))
        X -= self.center
        X /= self.scale
        return X

    def state_dict(self) -> State:
        return {"fill_values": self.fill_values, "center": self.center, "scale": self.scale}

    @classmethod
    def from_state_dict(cls, state: State) -> Self:
        with StateReader(cls.__name__, state) as reader:
            fill_values = reader.read_array("fill_values", (None,))
            scale = reader.read_array("scale", fill_values.shape)
            reader.check("scale", np.all(scale > 0), "be positive")
            return cls(fill_values, reader.read_array("center", fill_values.shape), scale)


def fit_column_scaler(X: Doubles, mode: str) -> ColumnScaler:
    """Fit a scaler to columns that each have at least two distinct values.

    `mode` is "never", "always", "auto" (standardize if the units differ) or "mixed"
    (standardize unless `X` holds counts).
    """
    medians = np.array([compute_fill_value(column) for column in X.T])
    means, deviations, magnitudes = np.array([_compute_moments(column) for column in X.T]).T
    zeros, ones = np.zeros_like(means), np.ones_like(means)
    if mode == "never":
        return ColumnScaler(medians, zeros, ones)
    if mode != "always" and _is_count_data(X):
        median = np.median(magnitudes)
        is_outlier = magnitudes > MAX_COUNT_RATIO * median
        return ColumnScaler(medians, zeros, np.where(is_outlier, magnitudes / median, 1))
    if mode != "auto" or _has_different_units(means, deviations):
        return ColumnScaler(medians, means, deviations)
    return ColumnScaler(medians, zeros, ones)


def compute_fill_value(column: NDArray[np.floating]) -> float:
    """Return the median of the values that are not NaN, or 0 if there are none."""
    present = column[~np.isnan(column)]
    return float(np.median(present, overwrite_input=True)) if len(present) else 0.0


def _compute_moments(column: Doubles) -> tuple[float, float, float]:
    """Return the mean, the standard deviation and the mean nonzero magnitude."""
    values = column[~np.isnan(column)]
    max_abs = np.abs(values).max()
    values /= max_abs  # so that squares cannot overflow
    magnitude = np.abs(values).sum() / np.count_nonzero(values)
    return values.mean() * max_abs, values.std() * max_abs, magnitude * max_abs


def _is_count_data(X: Doubles) -> bool:
    is_wide = X.shape[1] >= MIN_COUNT_COLUMNS
    return is_wide and bool(np.count_nonzero(X) <= MAX_COUNT_DENSITY * X.size)


def _has_different_units(means: Doubles, deviations: Doubles) -> bool:
    minimum, median = np.quantile(deviations, [0, 0.5], method="lower")
    is_wide, maximum = len(deviations) > MAX_NARROW_COLUMNS, deviations.max()
    if maximum <= MAX_TO_MEDIAN_RATIO * median and (
        is_wide or maximum <= MAX_TO_MIN_RATIO * minimum
    ):
        return False
    # Principal components are centered, and their decreasing variance must be kept.
    is_centered = np.all(np.abs(means) <= 0.1 * deviations)
    is_decreasing = np.all(deviations[1:] <= 1.1 * deviations[:-1])
    return not (is_centered and is_decreasing and len(deviations) > 2)
