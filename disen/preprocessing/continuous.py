"""Dense encoding of continuous columns: standardization, normal scores and bins."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.special import ndtr
from sklearn.utils import gen_batches

from .. import _core
from .._core import FloatArray
from .._utils.state import State, StateReader
from .._utils.validation import FeatureMatrix
from .blending import Doubles, compute_ramp
from .chunks import Indices, select_dense
from .distributions import ColumnDistributions, detect_embedding

KNOT_PROBABILITIES = ndtr(np.linspace(-3.2, 3.2, 33))
MAX_BINS_PER_COLUMN, MAX_BINS = 32, 512
LABELS_PER_BIN = 10
# The columns beside an embedding get their proportion of `MAX_BINS`, but at least this.
MIN_BIN_FRACTION = 0.125
# Between these numbers of bins per column, the bins' weight rises from 0 to 1.
FEW_BINS, MANY_BINS = 3, 8
# The total variance of a column's bins, relative to the column's own.
BIN_VARIANCE_RATIO = 1.0
BATCH_ROWS = 4096


@dataclass(frozen=True)
class ContinuousEncoder:
    """Compute (clip(x, low, high) - mean) * factor, plus a piecewise-linear correction.

    The first outputs span one column each. The last `n_bins` span one quantile interval
    each, as a piecewise-linear encoding.

    Attributes
    ----------
    columns : array of shape (n_outputs,)
        The input column of each output.
    parameters : array of shape (4, n_outputs)
        The rows are low, high, mean and factor.
    skewed_outputs : array of shape (n_skewed,)
    knots, corrections : arrays of shape (n_skewed, n_knots)
        Values of x, and what is added to the output there to make it a normal score.
    n_bins : int
    """

    columns: Indices
    parameters: Doubles
    skewed_outputs: Indices
    knots: Doubles
    corrections: Doubles
    n_bins: int = 0

    @classmethod
    def from_parameters(cls, columns: Indices, parameters: Doubles) -> Self:
        """Return an encoder without corrections or bins."""
        no_knots = np.zeros((0, len(KNOT_PROBABILITIES)))
        return cls(columns, parameters, np.zeros(0, np.intp), no_knots, no_knots)

    def multiply(self, gain: float) -> Self:
        """Return an encoder whose outputs are `gain` times as large."""
        parameters = self.parameters * np.array([[1], [1], [1], [gain]])
        return replace(self, parameters=parameters, corrections=self.corrections * gain)

    def transform(self, rows: FeatureMatrix) -> FloatArray:
        encoded = _core.zeros(rows.shape[0], len(self.columns))
        for batch in gen_batches(len(encoded), BATCH_ROWS) if len(encoded) else ():
            values, outputs = select_dense(rows[batch], self.columns), encoded[batch]
            _core.rowwise.standardize_columns(values, self.parameters, outputs)
            for index, knots, corrections in zip(
                self.skewed_outputs, self.knots, self.corrections, strict=True
            ):
                outputs[:, index] += np.interp(values[:, index], knots, corrections)
        return encoded

    def state_dict(self) -> State:
        return {
            "columns": self.columns,
            "parameters": self.parameters,
            "skewed_outputs": self.skewed_outputs,
            "knots": self.knots,
            "corrections": self.corrections,
            "n_bins": self.n_bins,
        }

    @classmethod
    def from_state_dict(cls, state: State) -> Self:
        with StateReader(cls.__name__, state) as reader:
            columns = reader.read_array("columns", (None,), "i")
            parameters = reader.read_array("parameters", (4, len(columns)))
            skewed_outputs = reader.read_indices("skewed_outputs", None, len(columns))
            knots = reader.read_array("knots", (len(skewed_outputs), None))
            reader.check(
                "knots", knots.shape[1] > 0 and np.all(np.diff(knots) >= 0), "be sorted"
            )
            return cls(
                columns,
                np.ascontiguousarray(parameters, np.float64),
                skewed_outputs,
                knots,
                reader.read_array("corrections", knots.shape),
                reader.read_integer("n_bins", 0, len(columns)),
            )


def fit_continuous_encoder(
    columns: Indices,
    distributions: ColumnDistributions,
    weights: Doubles,
    n_labeled: int,
    keep_ratios: bool,
) -> tuple[ContinuousEncoder, float]:
    """Return an encoder, and the total variance of its outputs.

    Parameters
    ----------
    weights : array of shape (n_columns,)
        Factors of the columns' variances.
    keep_ratios : bool
        Whether the columns of an embedding keep their relative scales.
    """
    memberships, ratios = detect_embedding(distributions)
    scales = np.sqrt(distributions.target_variances * weights)
    if keep_ratios:
        scales *= ratios
    skew_weights = distributions.skew_weights * (1 - memberships)
    skewed = np.flatnonzero(skew_weights)
    ranks = (KNOT_PROBABILITIES * distributions.values.shape[1]).astype(np.intp)
    encoder = ContinuousEncoder(
        columns,
        np.array(
            [
                *distributions.bounds,
                distributions.means,
                scales * (1 - skew_weights) / distributions.deviations,
            ]
        ),
        skewed,
        distributions.values[skewed][:, ranks],
        (scales * skew_weights)[skewed, None]
        * distributions.normal_scores[skewed][:, ranks],
    )
    bin_weights = compute_ramp(weights * (1 - memberships), 0.5, 1)
    bin_indices, bin_parameters, bin_variance = _fit_bins(
        distributions.values, bin_weights, scales**2, n_labeled
    )
    encoder = replace(
        encoder,
        columns=np.append(columns, columns[bin_indices]),
        parameters=np.hstack([encoder.parameters, bin_parameters]),
        n_bins=len(bin_indices),
    )
    return encoder, float(scales @ scales) + bin_variance


def _fit_bins(
    quantiles: Doubles, weights: Doubles, variances: Doubles, n_labeled: int
) -> tuple[Indices, Doubles, float]:
    """Return the row of `quantiles` and the parameters of each bin, and their variance.

    Bins add parameters to the network, so their number grows with the number of labels.
    """
    candidates = np.flatnonzero(weights)
    fraction = max(len(candidates) / max(len(weights), 1), MIN_BIN_FRACTION)
    budget = min(fraction * MAX_BINS, n_labeled / LABELS_PER_BIN) / max(len(candidates), 1)
    strength = BIN_VARIANCE_RATIO * compute_ramp(budget, FEW_BINS, MANY_BINS)
    n_edges = int(min(budget, MAX_BINS_PER_COLUMN)) + 1
    ranks = np.linspace(0, quantiles.shape[1] - 1, n_edges).round().astype(np.intp)
    indices, blocks, total_variance = [], [np.zeros((4, 0))], 0.0
    for index in candidates if strength else ():
        edges = np.unique(quantiles[index, ranks])
        if len(edges) < 3:
            continue
        low, high = edges[:-1], edges[1:]
        fractions = (quantiles[index, :, None].clip(low, high) - low) / (high - low)
        variance = strength * weights[index] * variances[index]
        factors = np.sqrt(variance / fractions.var(axis=0).sum()) / (high - low)
        means = low + fractions.mean(axis=0) * (high - low)
        blocks.append(np.array([low, high, means, factors]))
        indices += [index] * len(low)
        total_variance += float(variance)
    return np.array(indices, np.intp), np.hstack(blocks), total_variance
