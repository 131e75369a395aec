"""Encoding a numeric matrix, column by column, as rows with a norm of about 1."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy import sparse
from sklearn.utils import gen_batches

from .. import _core
from .._core import FloatArray
from .._utils.errors import InputError
from .._utils.state import State, StateReader
from .._utils.validation import FeatureMatrix, check_choice, is_dask_array, load_rows
from ..nn.features import NO_DROPOUT, DropoutState, Features, RowSelection
from . import chunks
from .blending import Doubles
from .chunks import Indices
from .continuous import ContinuousEncoder, fit_continuous_encoder
from .counts import CountEncoder, find_count_columns
from .distributions import ColumnDistributions

SCALES = ("auto", "always", "never")
# Dropout may remove one value for every so many that it keeps. A high rate on few values
# leaves no signal, and continuous features are less redundant than words.
WORDS_PER_DROPPED, COLUMNS_PER_DROPPED = 6, 100
# The output is stored as CSR up to this density. The values do not depend on it.
MAX_SPARSE_DENSITY = 0.5


@dataclass(frozen=True)
class FeatureScaler:
    """The concatenation of a sparse and a dense encoding of the columns.

    Each column's weight is split between the two by a continuous function of its
    statistics, and constant columns are dropped. The statistics depend on the values alone,
    so dense and sparse input give the same result.

    Attributes
    ----------
    n_input_features : int
    counts : CountEncoder
        Gives the first outputs.
    continuous : ContinuousEncoder
        Gives the other outputs, which are centered.
    center : array of shape (n_features,) or None
        The mean output row, if there are counts.
    max_dropout : float
        See `Features`.
    continuous_fraction : float
        The fraction of a row's squared norm that is not from a bag of words.
    is_sparse : bool
        Whether `transform` returns CSR.
    """

    n_input_features: int
    counts: CountEncoder
    continuous: ContinuousEncoder
    center: FloatArray | None
    max_dropout: float
    continuous_fraction: float
    is_sparse: bool

    @classmethod
    def fit(
        cls,
        X: FeatureMatrix,
        *,
        n_labeled: int = 0,
        scale: str = "auto",
        normalize_rows: bool = True,
    ) -> Self:
        """Fit to every row of a finite matrix, in at most four passes.

        Parameters
        ----------
        n_labeled : int
            The number of training labels, which limits the number of bins.
        scale : {"auto", "always", "never"}
            "always" also equalizes the columns of an embedding or of a bag of words.
            "never" only centers the columns and applies one common factor.
        normalize_rows : bool
            Whether to discard the length of each row of a bag of words.
        """
        check_choice("scale", scale, SCALES)
        n_nonzeros = chunks.count_nonzeros(X)
        statistics = find_count_columns(X, n_nonzeros)
        weights = (n_nonzeros > 0).astype(np.float64)
        weights[statistics.columns] -= statistics.weights
        columns, distributions = _describe_varying_columns(X, np.flatnonzero(weights))
        if scale == "never":
            unit = np.append(statistics.magnitudes, distributions.deviations).max(initial=0)
            counts = CountEncoder(statistics.columns, np.sqrt(statistics.weights) / unit)
            continuous, variance = _fit_common_unit(
                columns, distributions, np.sqrt(weights[columns]) / unit
            )
        else:
            counts = CountEncoder.from_statistics(statistics, scale == "auto")
            continuous, variance = fit_continuous_encoder(
                columns, distributions, weights[columns], n_labeled, scale == "auto"
            )
        bag_weight = counts.norm_exponent
        counts = replace(counts, norm_exponent=bag_weight * normalize_rows)
        counts, moments = counts.restore_mean_norm(X)
        if len(counts.columns) + len(columns) == 0:  # the network needs one input
            counts, variance = CountEncoder(np.zeros(1, np.intp), np.zeros(1)), 1.0
            moments = moments._replace(row=np.zeros(1))

        squared_norm, n_dense = moments.squared_norm + variance, len(continuous.columns)
        gain = float(squared_norm**-0.5)
        word_fraction = bag_weight * moments.squared_norm / squared_norm
        n_words = word_fraction * moments.n_nonzeros
        n_others = weights[columns].sum() + moments.n_nonzeros - n_words
        dropout_odds = n_words / WORDS_PER_DROPPED + n_others / COLUMNS_PER_DROPPED
        center = np.pad(gain * moments.row, (0, n_dense)).astype(_core.real)
        return cls(
            X.shape[1],
            replace(counts, gain=counts.gain * gain),
            continuous.multiply(gain),
            center if len(counts.columns) else None,
            float(dropout_odds / (1 + dropout_odds)),
            float(np.clip(1 - word_fraction, 0, 1)),
            bool(0 < moments.n_nonzeros + n_dense <= MAX_SPARSE_DENSITY * len(center)),
        )

    @cached_property
    def source_columns(self) -> Indices:
        """The input column of each output column."""
        return np.append(self.counts.columns, self.continuous.columns)

    @property
    def n_features(self) -> int:
        """The number of output columns."""
        return len(self.source_columns)

    @property
    def n_plain_features(self) -> int:
        """The number of output columns before the bins, for trees and linear models."""
        return self.n_features - self.continuous.n_bins

    def transform(self, X: FeatureMatrix) -> FeatureMatrix:
        """Return the encoded rows."""
        blocks: list[FeatureMatrix] = []
        if len(self.counts.columns):
            blocks.append(self.counts.transform(X).astype(_core.real))
        if len(self.continuous.columns):
            blocks.append(self.continuous.transform(X))
        if self.is_sparse:
            matrices = [sparse.csr_array(block) for block in blocks]
            return sparse.hstack(matrices, format="csr") if blocks[1:] else matrices[0]
        arrays = [b if isinstance(b, np.ndarray) else b.toarray() for b in blocks]
        return np.hstack(arrays) if blocks[1:] else arrays[0]

    def wrap_rows(self, scaled_rows: FeatureMatrix) -> Features:
        """Return `Features` for the output of `transform`."""
        return Features(scaled_rows, self.max_dropout, self.center)

    def transform_lazily(self, X: FeatureMatrix) -> Features:
        """Return `Features` that scale a large X one chunk at a time."""
        features = LazyFeatures(X, self)
        is_large = X.shape[0] > chunks.CHUNK_ROWS or is_dask_array(X)
        return features if is_large else features.take(slice(None))

    def state_dict(self) -> State:
        return {
            "n_input_features": self.n_input_features,
            "counts": self.counts,
            "continuous": self.continuous,
            "center": self.center,
            "max_dropout": self.max_dropout,
            "continuous_fraction": self.continuous_fraction,
            "is_sparse": self.is_sparse,
        }

    @classmethod
    def from_state_dict(cls, state: State) -> Self:
        with StateReader(cls.__name__, state) as reader:
            n_inputs = reader.read_integer("n_input_features", 1)
            counts = reader.read("counts", CountEncoder)
            continuous = reader.read("continuous", ContinuousEncoder)
            columns = np.append(counts.columns, continuous.columns)
            reader.check(
                "n_input_features",
                len(columns) > 0 and np.all((columns >= 0) & (columns < n_inputs)),
                "exceed the index of every encoded column",
            )
            has_center = not reader.is_none("center")
            return cls(
                n_inputs,
                counts,
                continuous,
                reader.read_array("center", columns.shape) if has_center else None,
                reader.read_number("max_dropout", 0, 1),
                reader.read_number("continuous_fraction", 0, 1),
                reader.read_flag("is_sparse"),
            )


def _describe_varying_columns(
    X: FeatureMatrix, columns: Indices
) -> tuple[Indices, ColumnDistributions]:
    """Return those of `columns` that are not constant, and their distributions."""
    quantiles = chunks.compute_quantiles(X, columns) if len(columns) else np.zeros((0, 4))
    is_varying = quantiles[:, 0] < quantiles[:, -1]
    try:
        with np.errstate(over="raise"):
            return columns[is_varying], ColumnDistributions(quantiles[is_varying])
    except FloatingPointError:
        raise InputError(
            f"X has values of up to {np.abs(quantiles).max():.3g}, whose sums overflow. "
            "Divide the column by a constant."
        ) from None


def _fit_common_unit(
    columns: Indices, distributions: ColumnDistributions, factors: Doubles
) -> tuple[ContinuousEncoder, float]:
    """Return an encoder that centers and multiplies by `factors`, and its variance."""
    parameters = np.array([*distributions.bounds, distributions.means, factors])
    variance = float(np.sum((distributions.deviations * factors) ** 2))
    return ContinuousEncoder.from_parameters(columns, parameters), variance


class LazyFeatures(Features):
    """A large matrix, possibly memory-mapped or a Dask array, that is scaled by chunks.

    Only full-batch training reads `rows`, which makes a scaled copy.
    """

    def __init__(self, X: FeatureMatrix, scaler: FeatureScaler) -> None:
        self.X, self.scaler = X, scaler
        self._initialize((X.shape[0], scaler.n_features), scaler.max_dropout, scaler.center)

    @cached_property
    def rows(self) -> FeatureMatrix:  # type: ignore[override]
        return self.take(slice(None)).rows

    def take(self, node_indices: RowSelection) -> Features:
        return self.scaler.wrap_rows(self.scaler.transform(load_rows(self.X, node_indices)))

    def matmul(
        self,
        matrix: FloatArray,
        out: FloatArray,
        n_threads: int,
        dropout: DropoutState = NO_DROPOUT,
    ) -> None:
        if dropout != NO_DROPOUT or "rows" in vars(self):
            return super().matmul(matrix, out, n_threads, dropout)
        for chunk in gen_batches(self.n_nodes, chunks.CHUNK_ROWS):
            self.take(chunk).matmul(matrix, out[chunk], n_threads)
