"""Sparse encoding of mostly zero columns: words, one-hot categories and other counts."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from .._utils.state import State, StateReader
from .._utils.validation import FeatureMatrix
from ..graph import CSRArray
from ..graph.csr import get_coo_rows, invert_or_zero
from .blending import Doubles, compute_ramp
from .chunks import Indices, reduce_chunks, select_sparse

# Between these densities, a column's weight moves from counts to continuous values.
COUNT_DENSITY, CONTINUOUS_DENSITY = 0.7, 0.95
# Between these numbers of count columns, they become a bag of words.
FEW_COLUMNS, MANY_COLUMNS = 20, 100
# Values above this multiple of the typical count grow logarithmically.
LINEAR_LIMIT = 8.0
# Between these ratios to the median column, a column comes to have a unit of its own.
LARGE_UNIT_RATIOS, SMALL_UNIT_RATIOS = (5, 12), (1 / 32, 1 / 128)


class CountStatistics(NamedTuple):
    """Which columns hold counts. Each field has one entry for each of `columns`.

    Attributes
    ----------
    weights : array
        In (0, 1]. The rest of a column's weight goes to the continuous encoding.
    magnitudes : array
        The geometric mean of the absolute nonzero values.
    """

    columns: Indices
    weights: Doubles
    magnitudes: Doubles


def find_count_columns(X: FeatureMatrix, n_nonzeros: NDArray[np.int64]) -> CountStatistics:
    """Select the binary columns, and the mostly zero ones if there are many of them."""
    densities = n_nonzeros / X.shape[0]
    columns = np.flatnonzero((n_nonzeros > 0) & (densities < CONTINUOUS_DENSITY))
    if len(columns) == 0:
        return CountStatistics(columns, np.zeros(0), np.zeros(0))

    def summarize(rows: FeatureMatrix) -> tuple[Doubles, Doubles, Doubles]:
        values = select_sparse(rows, columns)
        minima, maxima = np.full(len(columns), np.inf), np.full(len(columns), -np.inf)
        np.minimum.at(minima, values.indices, values.data)
        np.maximum.at(maxima, values.indices, values.data)
        logarithms = np.log(np.abs(values.data))
        return minima, maxima, np.bincount(values.indices, logarithms, len(columns))

    minima, maxima, log_sums = reduce_chunks(
        X,
        summarize,
        lambda a, b: (np.minimum(a[0], b[0]), np.maximum(a[1], b[1]), a[2] + b[2]),
    )
    is_binary = minima == maxima
    weights = compute_ramp(densities[columns], CONTINUOUS_DENSITY, COUNT_DENSITY)
    # A few mostly zero columns are amounts, whose size a row normalization would discard.
    weights *= compute_ramp(weights[~is_binary].sum(), FEW_COLUMNS, MANY_COLUMNS)
    weights[is_binary] = 1
    magnitudes = np.where(is_binary, np.abs(maxima), np.exp(log_sums / n_nonzeros[columns]))
    is_count = weights > 0
    return CountStatistics(columns[is_count], weights[is_count], magnitudes[is_count])


class CountMoments(NamedTuple):
    """Means over the training rows."""

    squared_norm: float
    n_nonzeros: float
    row: Doubles


@dataclass(frozen=True)
class CountEncoder:
    """Scale columns to a common unit, compress large values, and normalize the rows.

    Attributes
    ----------
    columns : array of shape (n_outputs,)
        The input column of each output.
    scale_factors : array of shape (n_outputs,)
    linear_limit : float or None
        Scaled values above it grow logarithmically.
    norm_exponent : float
        Each row is divided by its L2 norm to this power, in [0, 1].
    gain : float
        The last factor.
    """

    columns: Indices
    scale_factors: Doubles
    linear_limit: float | None = None
    norm_exponent: float = 0.0
    gain: float = 1.0

    @classmethod
    def from_statistics(cls, statistics: CountStatistics, keep_ratios: bool) -> Self:
        """Return an encoder under which a typical nonzero value is 1.

        With `keep_ratios`, columns of similar magnitude share one factor, which preserves
        term weights such as TF-IDF.
        """
        columns, weights, units = statistics
        if keep_ratios and len(columns):
            log_ratios = np.log(units / np.median(units))
            has_own_unit = compute_ramp(
                log_ratios, *np.log(LARGE_UNIT_RATIOS)
            ) + compute_ramp(log_ratios, *np.log(SMALL_UNIT_RATIOS))
            units = np.median(units) * np.exp(has_own_unit * log_ratios)
        norm_exponent = float(compute_ramp(weights.sum(), FEW_COLUMNS, MANY_COLUMNS))
        return cls(columns, np.sqrt(weights) / units, LINEAR_LIMIT, norm_exponent)

    def _encode(self, rows: FeatureMatrix) -> tuple[CSRArray, Doubles]:
        """Return the encoded rows, and their squared norms before the normalization."""
        counts = select_sparse(rows, self.columns)
        values, limit = counts.data, self.linear_limit
        with np.errstate(over="ignore"):
            values *= self.scale_factors[counts.indices]
        if limit is not None:
            large = np.flatnonzero(np.abs(values) > limit)
            ratios = np.nan_to_num(values[large]) / limit
            values[large] = np.copysign(limit * (1 + np.log(np.abs(ratios))), ratios)
        counts.eliminate_zeros()
        squared_norms = np.bincount(get_coo_rows(counts), counts.data**2, counts.shape[0])
        factors = self.gain * invert_or_zero(np.sqrt(squared_norms) ** self.norm_exponent)
        counts.data *= np.repeat(factors, np.diff(counts.indptr))
        return counts, squared_norms

    def transform(self, rows: FeatureMatrix) -> CSRArray:
        return self._encode(rows)[0]

    def restore_mean_norm(self, X: FeatureMatrix) -> tuple[Self, CountMoments]:
        """Return an encoder whose normalization keeps the rows' mean squared norm."""
        if len(self.columns) == 0:
            return self, CountMoments(0.0, 0.0, np.zeros(0))

        def summarize(rows: FeatureMatrix) -> Doubles:
            counts, squared_norms = self._encode(rows)
            totals = [squared_norms.sum(), np.sum(counts.data**2), counts.nnz]
            return np.append(totals, counts.sum(axis=0))

        means = reduce_chunks(X, summarize, lambda a, b: a + b) / X.shape[0]
        gain = float(np.sqrt(means[0] / means[1]))
        return replace(self, gain=gain), CountMoments(means[0], means[2], gain * means[3:])

    def state_dict(self) -> State:
        return {
            "columns": self.columns,
            "scale_factors": self.scale_factors,
            "linear_limit": self.linear_limit,
            "norm_exponent": self.norm_exponent,
            "gain": self.gain,
        }

    @classmethod
    def from_state_dict(cls, state: State) -> Self:
        with StateReader(cls.__name__, state) as reader:
            columns = reader.read_array("columns", (None,), "i")
            reader.check("columns", np.all(np.diff(columns) > 0), "be increasing")
            has_limit = not reader.is_none("linear_limit")
            return cls(
                columns,
                reader.read_array("scale_factors", columns.shape),
                reader.read_number("linear_limit", 1) if has_limit else None,
                reader.read_number("norm_exponent", 0, 1),
                reader.read_number("gain", 0),
            )
