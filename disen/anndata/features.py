"""Features of a reference and a query in one space."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from .._utils.errors import InputError
from .._utils.formatting import format_count, format_list
from .._utils.validation import FeatureMatrix
from ..expression.genes import find_empty_cells, match_genes, to_dense
from ..expression.normalization import Expression, check_centering, have_comparable_totals
from ..expression.projection import (
    ExpressionProjection,
    fit_projection,
    get_representation,
)

# A fraction of the shorter gene list. A smaller overlap indicates two naming schemes.
MIN_GENE_NAME_OVERLAP = 0.1


class SharedFeatures(NamedTuple):
    """`is_empty` marks the query's cells that express none of the shared genes."""

    reference: FeatureMatrix
    query: FeatureMatrix
    is_empty: NDArray[np.bool_]
    projection: ExpressionProjection


def compute_shared_features(
    reference: Any,
    query: Any,
    class_indices: NDArray[np.intp],
    use_rep: str | None,
    layer: str | None,
    notes: list[str],
) -> SharedFeatures:
    """Return `obsm[use_rep]` of both objects, or components of their shared genes."""
    if use_rep in (None, "X"):
        return _project_shared_genes(reference, query, class_indices, layer, notes)
    X, projection = get_representation(reference, use_rep, layer, notes)
    # anndata.concat drops the loadings. A part of a joint PCA is not centered, though.
    has_loadings = "PCs" in reference.varm and "PCs" in query.varm
    if (
        use_rep in query.obsm
        and not has_loadings
        and not (_is_centered(X) and _is_centered(query.obsm[use_rep]))
    ):
        projection = ExpressionProjection(use_rep)
    X_query = projection.apply(query, [])
    return SharedFeatures(X, X_query, find_empty_cells(query, None), projection)


def _is_centered(X: FeatureMatrix) -> bool:
    X = to_dense(X)
    return bool(np.abs(X.mean(axis=0)).max() < 1e-4 * np.abs(X).mean())


def _project_shared_genes(
    reference: Any,
    query: Any,
    class_indices: NDArray[np.intp],
    layer: str | None,
    notes: list[str],
) -> SharedFeatures:
    fitted = Expression.read_uncentered(reference, layer, "The reference's X", notes)
    new = Expression.read_uncentered(query, layer, "The query's X", notes)
    query_columns = match_genes(fitted.genes, new.genes)
    shared = np.flatnonzero(query_columns >= 0)
    if len(shared) < max(MIN_GENE_NAME_OVERLAP * min(len(fitted.genes), len(new.genes)), 2):
        raise InputError(
            "The reference and the query share only "
            f"{format_count(len(shared), 'gene name')}. The reference has "
            f"{format_list([*fitted.genes])}; the query has {format_list([*new.genes])}."
        )
    check_centering(fitted.units is None, new.units is None)
    notes.append(f"Matched {format_count(len(shared), 'gene')} by name")
    fitted = fitted.select_genes(shared)
    new = replace(new.select_genes(query_columns[shared]), genes=fitted.genes)
    fractions = fitted.compute_present_fraction(), new.compute_present_fraction()
    if fitted.units is not None and new.units is not None:
        notes.append(f"The query has {new.describe_units().lower()}")
        if (fitted.is_subset or new.is_subset) and have_comparable_totals(*fractions):
            notes.append("Totals: over all genes, also those removed after normalization")
        else:
            fitted, new = fitted.restrict_totals(), new.restrict_totals()
    X, projection = fit_projection(fitted, notes, class_indices=class_indices)
    is_empty = sparse.csr_array(new.values).count_nonzero(axis=1) == 0
    X_query = projection.transform_expression(new, [])
    return SharedFeatures(X, X_query, is_empty, replace(projection, layer=layer))
