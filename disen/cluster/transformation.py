"""Transforming more rows than fit in one machine's memory."""

from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from sklearn.utils import check_random_state, gen_batches
from sklearn.utils.validation import check_is_fitted

from .._core import FloatArray
from .._utils.errors import InputError, InputTypeError
from .._utils.optional import import_optional
from .._utils.validation import (
    FeatureMatrix,
    check_integer,
    is_dask_array,
    load_rows,
    validate_csr,
)
from ..coupling import CouplingSNE
from ..ipgdn import IPGDNClassifier, IPGDNRegressor
from ..ipgdn.base import BaseIPGDN
from .classification import map_partitions
from .validation import check_model_type

# The block size for input that is not a Dask array.
BLOCK_ROWS = 50_000


def _transform_block(
    rows: FeatureMatrix, model: CouplingSNE | BaseIPGDN[Any, Any], empty: FloatArray
) -> FloatArray:
    return np.asarray(model.transform(rows)) if rows.shape[0] else empty


def transform(
    model: CouplingSNE | BaseIPGDN[Any, Any],
    X: Any,
    *,
    graph: Any = None,
    n_parts: int | None = None,
) -> Any:
    """Transform rows lazily, by partitions of a graph or by blocks of rows.

    Parameters
    ----------
    model : CouplingSNE, IPGDNClassifier or IPGDNRegressor
        A fitted estimator.
    X : array-like, sparse matrix, DataFrame or Dask array, or None
        The rows; None if the fit had no features.
    graph : sparse matrix, array or DataFrame of edges, graph object or dict, default=None
        The edges among the rows, for a classifier or a regressor. Without it, each block of
        `X` is a task.
    n_parts : int, default=None
        The number of partitions of `graph`, as in `predict`.

    Returns
    -------
    dask.array.Array
        The values of ``model.transform``.

    Examples
    --------
    >>> from disen import IPGDNClassifier, cluster
    >>> from disen.datasets import make_factor_graph
    >>> data = make_factor_graph(40, 1, 2, mean_degree=6, n_features=2, random_state=0)
    >>> model = IPGDNClassifier(n_layers=1, max_iter=2)
    >>> model = model.fit(data.X, data.communities[:, 0], graph=data.graph)
    >>> embedding = cluster.transform(model, data.X, graph=data.graph).compute()
    >>> embedding.shape == model.embedding_.shape
    True
    """
    check_model_type(model, "transform", CouplingSNE, IPGDNClassifier, IPGDNRegressor)
    check_is_fitted(model)
    if graph is not None:
        if not isinstance(model, BaseIPGDN):
            raise InputTypeError(f"{type(model).__name__}.transform takes no graph.")
        return map_partitions(model, "transform", X, graph, n_parts)
    empty = model.embedding_[:0].copy()
    if hasattr(X, "columns"):
        return _transform_frame(model, X, empty)
    rows = _to_row_blocks(X)
    _transform_block(load_rows(rows, slice(1)), model, empty)  # validates the columns now
    delayed_model = import_optional("dask", "cluster").delayed(model, traverse=False)
    chunks = (rows.chunks[0], empty.shape[1])
    return rows.map_blocks(
        _transform_block, delayed_model, empty, chunks=chunks, meta=empty
    )


def _transform_frame(
    model: CouplingSNE | BaseIPGDN[Any, Any], X: Any, empty: FloatArray
) -> Any:
    """Send a DataFrame in blocks of rows, which keep their column names and dtypes."""
    dask_array = import_optional("dask.array", "cluster")
    delayed = partial(import_optional("dask", "cluster").delayed, traverse=False)
    model.transform(_select_frame_rows(X, slice(1)))  # validates the columns now
    delayed_model, blocks = delayed(model), []
    for batch in gen_batches(len(X), BLOCK_ROWS):
        rows = delayed(_select_frame_rows(X, batch))
        values = delayed(_transform_block)(rows, delayed_model, empty)
        shape = (batch.stop - batch.start, empty.shape[1])
        blocks.append(dask_array.from_delayed(values, shape, empty.dtype))
    return dask_array.concatenate(blocks)


def lay_out(model: CouplingSNE, X: Any, *, n_fitted: int = 200_000) -> Any:
    """Fit an embedding locally on a random sample, and transform all rows lazily.

    Parameters
    ----------
    model : CouplingSNE
        The estimator, which is fitted in place. Its `random_state` also draws the sample.
    X : array-like, sparse matrix, DataFrame or Dask array
        The rows, which need not fit in memory.
    n_fitted : int, default=200000
        The size of the sample, at least 2. Raise it to resolve rarer clusters, at the cost
        of the local fit's time and memory.

    Returns
    -------
    dask.array.Array of shape (n_rows, n_components)
        The position of each row.

    Examples
    --------
    >>> import dask.array as da
    >>> from disen import CouplingSNE, cluster
    >>> X = da.random.default_rng(0).normal(size=(200, 5), chunks=(100, 5))
    >>> cluster.lay_out(CouplingSNE(perplexity=5), X, n_fitted=50).compute().shape
    (200, 2)
    """
    check_model_type(model, "lay_out", CouplingSNE)
    check_integer("n_fitted", n_fitted, 2)
    is_frame = hasattr(X, "columns")
    rows = X if is_frame else _to_row_blocks(X)
    rng = np.random.default_rng(check_random_state(model.random_state).randint(2**31))
    sample = np.sort(rng.choice(rows.shape[0], min(n_fitted, rows.shape[0]), replace=False))
    model.fit(_select_frame_rows(X, sample) if is_frame else load_rows(rows, sample))
    return transform(model, rows)


def _select_frame_rows(frame: Any, row_indices: slice | NDArray[np.integer]) -> Any:
    """Select rows of a pandas or polars DataFrame by position."""
    return getattr(frame, "iloc", frame)[row_indices]


def _to_row_blocks(X: Any) -> Any:
    """Return X as a Dask array whose blocks hold whole rows."""
    dask_array = import_optional("dask.array", "cluster")
    if sparse.issparse(X):
        return dask_array.from_array(validate_csr(X, "X"), (BLOCK_ROWS, -1), asarray=False)
    rows = dask_array.asarray(X)
    if rows.ndim != 2 or np.isnan(rows.shape).any():
        raise InputError(f"X must be a matrix of known size; its shape is {rows.shape}.")
    return rows.rechunk({1: -1} if is_dask_array(X) else (BLOCK_ROWS, -1))
