"""Gene expression matrices: reading, and matching of gene names."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse

from .._core import FloatArray
from .._utils.errors import InputError
from .._utils.formatting import format_list
from .._utils.validation import FeatureMatrix, check_finite, is_dask_array, validate_csr

type GeneNames = Iterable[str]


def get_expression_matrix(adata: Any, layer: str | None) -> FeatureMatrix:
    """Return X or a layer, validated and in memory, of shape (n_cells, n_genes)."""
    if layer is not None and layer not in adata.layers:
        available = format_list([name for name in adata.layers if name]) or "none"
        raise InputError(f"There is no layer {layer!r}. The layers are: {available}.")
    X = adata.X if layer is None else adata.layers[layer]
    if X is None:
        raise InputError("The AnnData has no X. Fit with `use_rep=` or `layer=`.")
    X = X.to_memory() if hasattr(X, "to_memory") else X
    X = X.compute() if is_dask_array(X) else X
    matrix: FeatureMatrix = validate_csr(X, "X") if sparse.issparse(X) else np.asarray(X)
    check_finite(matrix, layer or "X")
    return matrix


def to_dense(X: Any) -> FloatArray:
    """Return a dense or sparse array as a dense one."""
    return np.asarray(X.toarray() if sparse.issparse(X) else X)


def stack_rows(first: FeatureMatrix, second: FeatureMatrix) -> FeatureMatrix:
    """Return the features of a reference's cells, and then those of a query's."""
    if first.shape[1] != second.shape[1]:
        raise InputError(
            f"The reference's representation has {first.shape[1]} columns, and the "
            f"query's has {second.shape[1]}."
        )
    if sparse.issparse(first) or sparse.issparse(second):
        blocks = [sparse.csr_array(first), sparse.csr_array(second)]
        return sparse.vstack(blocks, format="csr")
    return np.vstack([first, second])


def find_empty_cells(adata: Any, layer: str | None) -> NDArray[np.bool_]:
    """Return a mask of the cells whose expression values are all zero.

    A matrix that is absent, not in memory or entirely zero is a placeholder next to a
    representation in `obsm`, and marks no cell.
    """
    X = adata.layers.get(layer) if layer else adata.X
    if sparse.issparse(X):
        is_empty = np.ravel(sparse.csr_array(X).count_nonzero(axis=1)) == 0
    else:
        is_empty = (
            ~X.any(axis=1) if isinstance(X, np.ndarray) else np.ones(adata.n_obs, bool)
        )
    return np.asarray(is_empty & ~is_empty.all())


def match_genes(genes: GeneNames, available_genes: GeneNames) -> NDArray[np.intp]:
    """Return the index of each gene in `available_genes`, or -1.

    An exact match takes precedence over a case-insensitive one.
    """
    queries, available = (
        pd.Index(list(genes), dtype="str"),
        pd.Index(list(available_genes), dtype="str"),
    )
    if available.equals(queries):
        return np.arange(len(available))
    indices = np.full(len(queries), -1)
    casefolded = queries.str.casefold(), available.str.casefold()
    for keys, names in casefolded, (queries, available):
        # A duplicate name is ambiguous, so it matches nothing.
        unique_indices = np.flatnonzero(~names.duplicated(keep=False))
        matches = names[unique_indices].get_indexer(keys)
        indices[matches >= 0] = unique_indices[matches[matches >= 0]]
    return indices
