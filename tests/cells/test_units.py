"""A reference and a query reach one normalization, whatever their units."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import disen
from disen.anndata.features import compute_shared_features
from disen.expression import projection as projection_module
from disen.expression.normalization import Expression
from disen.expression.projection import fit_projection
from disen.expression.units import infer_units

from ..helpers import compute_1nn_accuracy
from .simulation import (
    N_GENES,
    SHORT_FIT_OPTIONS,
    get_predicted_types,
    make_cells,
    normalize_total,
    simulate_counts,
)

TYPES = np.arange(200) % 4
REFERENCE, QUERY = simulate_counts(TYPES, 1), simulate_counts(TYPES, 2)


def make_fractional(counts):
    return counts * np.random.default_rng(0).uniform(0.9, 1, counts.shape).astype("f")


FULL_UNITS = {
    "counts": lambda X: X,
    "fractional": make_fractional,
    "sum 1": lambda X: normalize_total(X, 1),
    "per million": lambda X: normalize_total(X, 1e6),
    "log counts": np.log1p,
    "log": lambda X: np.log1p(normalize_total(X)),
    "log2": lambda X: np.log2(1 + normalize_total(X, 1e6)),
    "log10": lambda X: np.log10(1 + normalize_total(X, 731)),
    "log3": lambda X: np.log1p(normalize_total(X)) / np.float32(np.log(3)),
    "log2 fractional": lambda X: np.log2(1 + normalize_total(make_fractional(X))),
}
SUBSET_UNITS = {
    f"{name} subset": lambda X, name=name: FULL_UNITS[name](X)[:, :120]
    for name in ("counts", "log", "log10")
}
UNITS = FULL_UNITS | SUBSET_UNITS


def read_expression(X):
    return Expression.from_matrix(X, pd.Index([f"g{index}" for index in range(X.shape[1])]))


@cache
def read_units(name, is_query):
    return read_expression(UNITS[name](QUERY if is_query else REFERENCE))


def get_exact_counterpart(name):
    """Return the simplest units that hold the same genes and the same totals."""
    if name not in SUBSET_UNITS:
        return "counts"
    return name if name == "counts subset" else "log subset"


@pytest.mark.parametrize("name", FULL_UNITS)
def test_saved_projection_converts_any_units(name):
    _, projection = fit_projection(read_units(name, False), [])
    expected = projection.transform_expression(read_units("counts", True), [])
    for other_name in FULL_UNITS:
        actual = projection.transform_expression(read_units(other_name, True), [])
        tolerance = 0.25 if "fractional" in other_name else 2e-3
        np.testing.assert_allclose(actual, expected, atol=tolerance, err_msg=other_name)


@pytest.mark.parametrize(("name", "target_sum"), [("log", 1e4), ("log10", 731)])
def test_target_sum_of_a_gene_subset_is_recovered(name, target_sum):
    units = infer_units(sparse.csr_array(FULL_UNITS[name](REFERENCE)[:, :120]))
    assert units.target_sum == pytest.approx(target_sum, rel=1e-4)


def test_components_represent_types_that_alternate(monkeypatch):
    """Every second cell, or every fourth, would miss the markers of the other types."""
    monkeypatch.setattr(projection_module, "MAX_PCA_CELLS", 60)
    X, _ = fit_projection(read_units("counts", False), [])
    assert compute_1nn_accuracy(X[:, :3], TYPES) > 0.95
    assert np.abs(X.mean(axis=0)).max() < 0.3 * X[:, 0].std()


@pytest.mark.parametrize("reference_units", UNITS)
def test_every_pair_of_units_gives_the_same_values_and_labels(reference_units, monkeypatch):
    """The labels are from one cheap classifier, the nearest class mean."""
    monkeypatch.setattr(projection_module, "N_COMPONENTS", N_GENES)  # skips the PCA
    monkeypatch.setattr(Expression, "read_uncentered", lambda name, *_: read_units(*name))

    @cache
    def convert(reference_units, query_units):
        X, X_query, *_ = compute_shared_features(
            (reference_units, False), (query_units, True), TYPES, None, None, []
        )
        means = np.array([X[index == TYPES].mean(axis=0) for index in range(4)])
        return X_query, np.linalg.norm(X_query[:, None] - means, axis=2).argmin(axis=1)

    expected_labels = convert("counts", "counts")[1]
    assert np.mean(expected_labels == TYPES) > 0.95
    for query_units in UNITS:
        pair = reference_units, query_units
        values, labels = convert(*pair)
        assert np.mean(labels == expected_labels) >= 0.98, pair
        expected = convert(*map(get_exact_counterpart, pair))[0]
        is_fractional = any("fractional" in name for name in pair)
        tolerance = 0.15 if is_fractional else 2e-3
        np.testing.assert_allclose(values, expected, atol=tolerance, err_msg=str(pair))


def test_transfer_is_invariant_to_units():
    labels = []
    for reference_units, query_units in ("counts", "counts"), ("log2", "fractional"):
        query = make_cells(UNITS[query_units](QUERY), TYPES)
        reference = make_cells(UNITS[reference_units](REFERENCE), TYPES)
        disen.anndata.transfer_labels(reference, query, "type", **SHORT_FIT_OPTIONS)
        labels.append(get_predicted_types(query))
    assert np.mean(labels[0] == labels[1]) >= 0.98


def test_totals_include_genes_that_were_removed():
    # Among the first 25 genes, type 0 differs from type 1 only by its total.
    types = TYPES % 2
    reference = make_cells(UNITS["log"](simulate_counts(types, 1))[:, :25], types)
    query = make_cells(simulate_counts(types, 2), types)
    disen.anndata.transfer_labels(
        reference, query, "type", min_confidence=0, **SHORT_FIT_OPTIONS
    )
    assert np.mean(get_predicted_types(query) == query.obs["type"]) > 0.95


def test_unknown_base_needs_a_record():
    reference = make_cells(REFERENCE, TYPES)
    query = make_cells(
        np.log10(1 + normalize_total(make_fractional(QUERY)))[:, :200], TYPES
    )
    with pytest.raises(ValueError, match="cannot be recovered"):
        disen.anndata.transfer_labels(reference, query, "type", **SHORT_FIT_OPTIONS)
    query.uns["log1p"] = {"base": 10}
    disen.anndata.transfer_labels(reference, query, "type", **SHORT_FIT_OPTIONS)
    assert np.mean(get_predicted_types(query) == query.obs["type"]) > 0.85


def test_centered_values_transfer_only_if_centered_together():
    def standardize(X):
        return (X - X.mean(axis=0)) / (X.std(axis=0) + 1e-9)

    X = UNITS["log"](np.vstack([REFERENCE, QUERY]))
    reference, query = (make_cells(standardize(part), TYPES) for part in np.split(X, 2))
    with pytest.raises(ValueError, match="centered separately"):
        disen.anndata.transfer_labels(reference, query, "type", **SHORT_FIT_OPTIONS)
    reference, query = (make_cells(part, TYPES) for part in np.split(standardize(X), 2))
    disen.anndata.transfer_labels(reference, query, "type", **SHORT_FIT_OPTIONS)
    assert np.mean(get_predicted_types(query) == query.obs["type"]) > 0.85
