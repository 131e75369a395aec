"""Conversion of expression matrices, whatever their units, to one normalization."""

import math
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse

from .._core import FloatArray
from .._utils.errors import InputError
from .._utils.state import State, StateReader
from .._utils.validation import FeatureMatrix
from ..graph import CSRArray
from .genes import get_expression_matrix, match_genes, to_dense
from .units import Units, compute_dynamic_range, infer_units, undo_logarithm

# The target sum is this multiple of the median number of detected genes. That is about the
# depth of droplet data, and unlike the depth it is known in any units. A higher target
# would amplify the noise of single counts.
COUNTS_PER_DETECTED_GENE = 4
# Totals over all genes are comparable if the shared genes' fractions of them, in the two
# data sets, are within this ratio.
MAX_FRACTION_RATIO = 1.5
# Base 2 read as the natural logarithm gives a ratio of 1.44.
MAX_DYNAMIC_RANGE_RATIO = 1.25


@dataclass(frozen=True)
class Expression:
    """An expression matrix with the logarithm undone.

    Attributes
    ----------
    values : csr_array or array of shape (n_cells, n_genes)
        Linear values, or the stored ones if they are centered.
    genes : pandas.Index
    units : Units or None
        None for centered values, which cannot be converted.
    totals : array of shape (n_cells,)
        Each cell's linear sum over all of its genes, including any that were removed.
    """

    values: FeatureMatrix
    genes: pd.Index[Any]
    units: Units | None
    totals: NDArray[np.float64]

    @classmethod
    def from_matrix(
        cls, X: FeatureMatrix, genes: pd.Index[Any], recorded_log_scale: float | None = None
    ) -> Self:
        if X.shape[0] == 0 or X.shape[1] == 0:
            raise InputError(f"X must have cells and genes; got the shape {X.shape}.")
        if X.min() < 0:
            return cls(X, genes, None, np.ones(X.shape[0]))
        values: CSRArray = sparse.csr_array(X).astype(np.float32)
        values.eliminate_zeros()
        units = infer_units(values, recorded_log_scale)
        values.data = undo_logarithm(values.data, units.log_scale)
        sums = _sum_rows(values)
        totals = np.full_like(sums, units.target_sum) if units.target_sum else sums
        return cls(values, genes, units, totals)

    @classmethod
    def from_anndata(cls, adata: Any, layer: str | None) -> Self:
        """Read X or `layer`."""
        record = adata.uns.get("log1p")
        log_scale = None if record is None else math.log(record.get("base") or math.e)
        return cls.from_matrix(
            get_expression_matrix(adata, layer), adata.var_names, log_scale
        )

    @classmethod
    def read_uncentered(
        cls, adata: Any, layer: str | None, subject: str, notes: list[str]
    ) -> Self:
        """Read X or `layer`, and replace a centered X by `raw` or `layers["counts"]`.

        Centered values are relative to their own data set's means, so do not transfer.
        """
        expression = cls.from_anndata(adata, layer)
        if expression.units is None and layer is None:
            if adata.raw is not None:
                notes.append(f"{subject} is centered, so its raw is used")
                raw = get_expression_matrix(adata.raw, None)
                return cls.from_matrix(raw, adata.raw.var_names)
            if "counts" in adata.layers:
                notes.append(f"{subject} is centered, so layers['counts'] is used")
                return cls.from_anndata(adata, "counts")
        return expression

    @property
    def is_subset(self) -> bool:
        """Whether genes were removed after normalization, and `totals` includes them."""
        return self.units is not None and self.units.target_sum is not None

    def select_genes(self, columns: NDArray[np.intp]) -> Self:
        """Return some genes, with the same `totals`."""
        return replace(self, values=self.values[:, columns], genes=self.genes[columns])

    def restrict_totals(self) -> Self:
        """Return the expression with `totals` taken over its present genes only."""
        if self.units is None:
            return self
        units = self.units._replace(target_sum=None)
        return replace(self, units=units, totals=_sum_rows(self.values))

    def compute_present_fraction(self) -> float:
        """Return the fraction of a cell's total in the present genes, on average."""
        is_nonempty = (sums := _sum_rows(self.values)) > 0
        fractions = sums[is_nonempty] / self.totals[is_nonempty]
        return float(fractions.mean()) if len(fractions) else 1.0

    def scale_totals(self, target_sum: float) -> CSRArray:
        """Return the linear values, scaled so that each cell's total is `target_sum`."""
        X: CSRArray = sparse.csr_array(self.values, copy=True)
        factors = target_sum / np.where(self.totals > 0, self.totals, 1)
        X.data *= np.repeat(factors.astype(np.float32), np.diff(X.indptr))
        return X

    def normalize(self, target_sum: float, log_scale: float = 1.0) -> FeatureMatrix:
        """Return log1p(scale_totals(target_sum)) / log_scale, or centered values as is."""
        if self.units is None:
            return self.values
        X = self.scale_totals(target_sum)
        if log_scale:
            X.data = np.log1p(X.data) / np.float32(log_scale)
        return X

    def describe_units(self) -> str:
        """Return the inferred units, as the start of a line of the summary."""
        if self.units is None:
            return "Centered values"
        if self.units.log_scale:
            base = f"{math.exp(self.units.log_scale):.3g}"
            suffix = "" if self.units.is_verified else " (assumed)"
            return f"Logarithms to base {base}{suffix}"
        is_normalized = np.ptp(self.totals) < 1e-3 * self.totals.max()
        return (
            "Normalized counts" if is_normalized and len(self.totals) > 1 else "Raw counts"
        )


def _sum_rows(X: FeatureMatrix) -> NDArray[np.float64]:
    return np.asarray(X @ np.ones(X.shape[1]), dtype=np.float64)


def have_comparable_totals(first_fraction: float, second_fraction: float) -> bool:
    """Compare two results of `compute_present_fraction` for the same genes."""
    low, high = sorted([first_fraction, second_fraction])
    return high <= MAX_FRACTION_RATIO * low


@dataclass(frozen=True)
class Normalizer:
    """The units of a reference, and the statistics that convert new cells to them.

    Attributes
    ----------
    genes : array of shape (n_genes,)
        All genes of the reference.
    profile : array of shape (n_genes,)
        Each gene's mean fraction of a cell's total. For centered values, its minimum,
        which is the value of a count of zero and so identifies the centering.
    target_sum : float or None
        None for centered values.
    log_scale, is_verified
        See `Units`.
    is_subset : bool
        See `Expression`.
    dynamic_range : float
    """

    genes: NDArray[np.object_]
    profile: FloatArray
    target_sum: float | None
    log_scale: float = 1.0
    is_verified: bool = True
    is_subset: bool = False
    dynamic_range: float = 0.0

    @classmethod
    def fit(cls, reference: Expression, *, keep_units: bool = False) -> Self:
        """Choose a normalization for `reference`, or with `keep_units` adopt its own."""
        genes, units = np.asarray(reference.genes, dtype=object), reference.units
        if units is None:
            return cls(genes, np.ravel(to_dense(reference.values.min(axis=0))), None)
        fractions = reference.scale_totals(1.0)
        detected_counts = np.diff(fractions.indptr)
        detected_counts = detected_counts[detected_counts > 0]
        if len(detected_counts) == 0:
            raise InputError("Every value of the expression matrix is zero.")
        profile = fractions.sum(axis=0, dtype=np.float64) / len(detected_counts)
        target_sum = COUNTS_PER_DETECTED_GENE * np.median(detected_counts) / profile.sum()
        return cls(
            genes,
            profile,
            float(reference.totals.mean() if keep_units else target_sum),
            units.log_scale if keep_units else 1.0,
            units.is_verified,
            reference.is_subset,
            compute_dynamic_range(fractions),
        )

    def transform(self, query: Expression) -> tuple[FeatureMatrix, pd.Index[Any]]:
        """Return the query's values in the reference's units, and their genes."""
        columns = match_genes(self.genes, query.genes)
        is_shared = columns >= 0
        query, profile = query.select_genes(columns[is_shared]), self.profile[is_shared]
        genes = pd.Index(self.genes[is_shared])
        check_centering(self.target_sum is None, query.units is None)
        if self.target_sum is None or query.units is None:
            minima = np.ravel(to_dense(query.values.min(axis=0)))
            if np.isclose(minima, profile, rtol=1e-4, atol=1e-6).mean() < 0.1:
                raise InputError(
                    "The reference and these cells were centered separately, so their "
                    "values are not comparable. Pass counts or logarithms for both (in X, "
                    "raw or layers['counts']), or a shared `use_rep=`."
                )
            return query.values, genes
        if not (self.is_verified and query.units.is_verified):
            self._check_dynamic_range(sparse.csr_array(query.values))
        fraction = float(profile.sum())
        if (self.is_subset or query.is_subset) and have_comparable_totals(
            fraction, query.compute_present_fraction()
        ):
            return query.normalize(self.target_sum, self.log_scale), genes
        query = query.restrict_totals()
        return query.normalize(self.target_sum * fraction, self.log_scale), genes

    def _check_dynamic_range(self, linear: CSRArray) -> None:
        low, high = sorted([self.dynamic_range, compute_dynamic_range(linear)])
        if high > MAX_DYNAMIC_RANGE_RATIO * low:
            subject = "these cells" if self.is_verified else "the reference"
            raise InputError(
                f"The units of {subject} cannot be recovered: the values are not counts, "
                "and as natural logarithms they do not match the other data set. Pass "
                "counts, or record the logarithm's base as uns['log1p'] = {'base': 2}."
            )

    def state_dict(self) -> State:
        return {
            "genes": self.genes,
            "profile": self.profile,
            "target_sum": self.target_sum,
            "log_scale": self.log_scale,
            "is_verified": self.is_verified,
            "is_subset": self.is_subset,
            "dynamic_range": self.dynamic_range,
        }

    @classmethod
    def from_state_dict(cls, state: State) -> Self:
        with StateReader(cls.__name__, state) as reader:
            genes = reader.read_array("genes", (None,), "O")
            return cls(
                genes,
                reader.read_array("profile", (len(genes),)),
                None
                if reader.is_none("target_sum")
                else reader.read_number("target_sum", 0),
                reader.read_number("log_scale", 0),
                reader.read_flag("is_verified"),
                reader.read_flag("is_subset"),
                reader.read_number("dynamic_range", 0),
            )


def check_centering(is_reference_centered: bool, is_query_centered: bool) -> None:
    """Raise an error if only one of the two data sets is centered."""
    if is_reference_centered != is_query_centered:
        kinds = ["counts or their logarithms", "centered values"]
        raise InputError(
            f"The model was fitted on {kinds[is_reference_centered]}, but these cells have "
            f"{kinds[is_query_centered]}. Centering cannot be undone: pass counts or "
            "logarithms for both, in X, raw or layers['counts']."
        )
