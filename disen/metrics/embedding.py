"""Quality metrics for an embedding Z of data X. Distances in Z are Euclidean."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.stats import spearmanr
from sklearn.metrics import pairwise_distances
from sklearn.utils import (
    check_array,
    check_consistent_length,
    check_random_state,
    gen_batches,
)

from .._utils.errors import InputError, InputTypeError
from .._utils.threads import get_thread_count, limit_blas_threads
from .._utils.validation import (
    FeatureMatrix,
    check_integer,
    convert_input_errors,
    validate_csr,
)
from ..graph import align_node_arguments
from ..neighbors import build_neighbor_index
from ..neighbors.base import compute_overlap
from ..neighbors.metric_transform import Metric
from ..neighbors.precomputed import check_distances

# For a larger k, sorting full rows of distances is faster than a neighbor search.
MAX_SEARCH_NEIGHBORS = 200
DISTANCES_PER_BATCH = 2**23
# The limit on exact neighbor search for all rows, which takes quadratic time.
MAX_EXACT_ROWS = 20_000
N_RANKING_QUERIES = 500


def neighbor_recall(
    X: Any,
    Z: Any,
    k: int = 10,
    *,
    metric: Metric = "euclidean",
    n_samples: int | None = None,
    random_state: int | np.random.RandomState | None = 0,
    n_jobs: int | None = None,
) -> float:
    """Return the fraction of the k nearest neighbors in X that are also so in Z.

    Parameters
    ----------
    X : array or sparse matrix of shape (n_rows, n_features)
        The data, or with ``metric="precomputed"`` a dense matrix of all distances.
    Z : array of shape (n_rows, n_components)
        The embedding, from any library. Its distances are Euclidean.
    k : int, default=10
        The neighborhood size, in [1, n_rows - 1]. Larger values test larger
        structures.
    metric : str or callable, default="euclidean"
        The distance between rows of X, as in `CouplingSNE`.
    n_samples : int, optional
        The number of random query rows, whose exact neighbors are compared. The
        default is at most 20,000, or 500 if k > 200.
    random_state : int, RandomState or None, default=0
        Seeds the sample of rows.
    n_jobs : int, optional
        The number of threads; by default one per core. The result does not depend on
        it.

    Returns
    -------
    float
        The mean over the query rows, in [0, 1].

    Examples
    --------
    >>> import numpy as np
    >>> from disen.metrics import neighbor_recall
    >>> X = np.random.default_rng(0).normal(size=(100, 2))
    >>> neighbor_recall(X, 2 * X)
    1.0
    """
    X, Z = _validate_inputs(X, Z, metric)
    check_integer("k", k, 1, len(Z) - 1)
    use_ranking = k > MAX_SEARCH_NEIGHBORS
    if n_samples is None:
        n_samples = N_RANKING_QUERIES if use_ranking else MAX_EXACT_ROWS
    sample = _sample_indices(len(Z), n_samples, random_state)
    if use_ranking:
        return float(_compute_recall_curve(X, Z, metric, sample)[k - 1])
    query_indices = None if len(sample) == len(Z) <= MAX_EXACT_ROWS else sample
    x_neighbors = _find_neighbors(X, k, metric, n_jobs, query_indices)
    z_neighbors = _find_neighbors(Z, k, "euclidean", n_jobs, query_indices)
    return float(compute_overlap(x_neighbors, z_neighbors).mean())


def false_neighbors(
    X: Any,
    Z: Any,
    k: int = 10,
    *,
    tolerance: int = 5,
    metric: Metric = "euclidean",
    n_jobs: int | None = None,
) -> NDArray[np.float64]:
    """Return each point's fraction of false neighbors among its k nearest in Z.

    Color a plot by the result to locate distortions. Above 20,000 rows, the neighbor
    search is approximate.

    Parameters
    ----------
    X : array or sparse matrix of shape (n_rows, n_features)
        The data, or with ``metric="precomputed"`` a dense matrix of all distances.
    Z : array of shape (n_rows, n_components)
        The embedding, from any library. Its distances are Euclidean.
    k : int, default=10
        The neighborhood size, in [1, n_rows - 1]. Larger values test larger
        structures.
    tolerance : int, default=5
        A neighbor is false if it is not among the point's ``tolerance * k`` nearest
        rows of X. At least 1.
    metric : str or callable, default="euclidean"
        The distance between rows of X, as in `CouplingSNE`.
    n_jobs : int, optional
        The number of threads; by default one per core. The result does not depend on
        it.

    Returns
    -------
    array of shape (n_rows,)
        Fractions in [0, 1].

    Examples
    --------
    >>> import numpy as np
    >>> from disen.metrics import false_neighbors
    >>> X = np.random.default_rng(0).normal(size=(100, 2))
    >>> float(false_neighbors(X, 2 * X).max())
    0.0
    """
    X, Z = _validate_inputs(X, Z, metric)
    check_integer("k", k, 1, len(Z) - 1)
    check_integer("tolerance", tolerance, 1)
    x_neighbors = _find_neighbors(X, tolerance * k, metric, n_jobs)
    return 1 - compute_overlap(x_neighbors, _find_neighbors(Z, k, "euclidean", n_jobs))


def rnx_curve(
    X: Any,
    Z: Any,
    *,
    metric: Metric = "euclidean",
    n_samples: int = N_RANKING_QUERIES,
    random_state: int | np.random.RandomState | None = 0,
) -> NDArray[np.float64]:
    """Return the neighbor recall at every k, rescaled so that chance level is 0.

    Parameters
    ----------
    X : array or sparse matrix of shape (n_rows, n_features)
        The data, or with ``metric="precomputed"`` a dense matrix of all distances.
    Z : array of shape (n_rows, n_components)
        The embedding, from any library. Its distances are Euclidean.
    metric : str or callable, default="euclidean"
        The distance between rows of X, as in `CouplingSNE`.
    n_samples : int, default=500
        The number of random query rows, at least 3. Each is ranked against all rows.
    random_state : int, RandomState or None, default=0
        Seeds the sample of rows.

    Returns
    -------
    array of shape (n_rows - 2,)
        R_NX(k) for k = 1 to n_rows - 2. Each value is at most 1.

    References
    ----------
    .. [1] Lee, Peluffo-Ordóñez and Verleysen (2015). Multi-scale similarities in
       stochastic neighbour embedding. Neurocomputing 169.

    Examples
    --------
    >>> import numpy as np
    >>> from disen.metrics import rnx_curve
    >>> X = np.random.default_rng(0).normal(size=(100, 2))
    >>> rnx_curve(X, X[:, :1]).shape
    (98,)
    """
    X, Z = _validate_inputs(X, Z, metric)
    query_indices = _sample_indices(len(Z), n_samples, random_state)
    recall = _compute_recall_curve(X, Z, metric, query_indices)[:-1]
    chance_level = np.arange(1, len(Z) - 1) / (len(Z) - 1)
    curve: NDArray[np.float64] = (recall - chance_level) / (1 - chance_level)
    return curve


def rnx_area(
    X: Any,
    Z: Any,
    *,
    metric: Metric = "euclidean",
    n_samples: int = N_RANKING_QUERIES,
    random_state: int | np.random.RandomState | None = 0,
) -> float:
    """Return the area under `rnx_curve` over log k.

    Parameters
    ----------
    X : array or sparse matrix of shape (n_rows, n_features)
        The data, or with ``metric="precomputed"`` a dense matrix of all distances.
    Z : array of shape (n_rows, n_components)
        The embedding, from any library. Its distances are Euclidean.
    metric : str or callable, default="euclidean"
        The distance between rows of X, as in `CouplingSNE`.
    n_samples : int, default=500
        The number of random query rows, at least 3. Each is ranked against all rows.
    random_state : int, RandomState or None, default=0
        Seeds the sample of rows.

    Returns
    -------
    float
        About 0 for a random embedding, and 1 for a perfect one.

    Examples
    --------
    >>> import numpy as np
    >>> from disen.metrics import rnx_area
    >>> X = np.random.default_rng(0).normal(size=(100, 2))
    >>> round(rnx_area(X, 2 * X), 3)
    1.0
    """
    curve = rnx_curve(X, Z, metric=metric, n_samples=n_samples, random_state=random_state)
    return float(np.average(curve, weights=1 / np.arange(1, len(curve) + 1)))


def distance_correlation(
    X: Any,
    Z: Any,
    *,
    metric: Metric = "euclidean",
    n_samples: int = 1000,
    random_state: int | np.random.RandomState | None = 0,
) -> float:
    """Return Spearman's correlation between the pairwise distances in X and in Z.

    Parameters
    ----------
    X : array or sparse matrix of shape (n_rows, n_features)
        The data, or with ``metric="precomputed"`` a dense matrix of all distances.
    Z : array of shape (n_rows, n_components)
        The embedding, from any library. Its distances are Euclidean.
    metric : str or callable, default="euclidean"
        The distance between rows of X, as in `CouplingSNE`.
    n_samples : int, default=1000
        The number of random rows whose pairs are compared, at least 3. Time and memory
        are quadratic in it.
    random_state : int, RandomState or None, default=0
        Seeds the sample of rows.

    Returns
    -------
    float
        In [-1, 1]. Most pairs are distant, so it measures the global structure.

    Examples
    --------
    >>> import numpy as np
    >>> from disen.metrics import distance_correlation
    >>> X = np.random.default_rng(0).normal(size=(100, 2))
    >>> round(distance_correlation(X, 2 * X), 3)
    1.0
    """
    X, Z = _validate_inputs(X, Z, metric)
    rows = _sample_indices(len(Z), n_samples, random_state)
    pairs = np.triu_indices(len(rows), 1)
    if metric == "precomputed":
        X_sample = X[np.ix_(rows, rows)]
    else:
        X_sample = _center_columns(X[rows], metric)
    x_distances = pairwise_distances(X_sample, metric=metric)[pairs]
    z_distances = pairwise_distances(_center_columns(Z[rows], "euclidean"))[pairs]
    if np.ptp(x_distances) == 0 or np.ptp(z_distances) == 0:
        raise InputError(
            "All distances are equal in X or in Z, so the rank correlation is undefined."
        )
    return float(spearmanr(x_distances, z_distances).statistic)


def _validate_inputs(X: Any, Z: Any, metric: Metric) -> tuple[FeatureMatrix, FeatureMatrix]:
    X, Z = align_node_arguments(None, X=X, Z=Z).values
    if sparse.issparse(X):
        if metric == "precomputed":
            raise InputTypeError(
                'With metric="precomputed", X must be a dense matrix of all distances.'
            )
        X = validate_csr(X, "X")
    dtypes = [np.float64, np.float32]
    with convert_input_errors():
        X = check_array(
            X, accept_sparse="csr", dtype=dtypes, ensure_min_samples=3, input_name="X"
        )
        Z = check_array(Z, dtype=dtypes, input_name="Z")
        check_consistent_length(X, Z)
    if metric == "precomputed":
        check_distances(X, square=True)
    return X, Z


def _find_neighbors(
    X: FeatureMatrix,
    k: int,
    metric: Metric,
    n_jobs: int | None,
    query_indices: NDArray[np.intp] | None = None,
) -> NDArray[np.int32]:
    """Return the k nearest other rows of each query row, by default of every row."""
    n_threads, rng = get_thread_count(n_jobs), check_random_state(0)
    with limit_blas_threads():
        exact = X.shape[0] <= MAX_EXACT_ROWS or query_indices is not None
        index = build_neighbor_index(X, k, rng, n_threads, metric=metric, exact=exact)
        if query_indices is None:
            return index.kneighbors(X, n_threads).indices
        neighbors = index.query(X[query_indices], k + 1, n_threads)
        return neighbors.drop_self(query_indices).indices


def _sample_indices(
    n_rows: int, n_samples: int, random_state: int | np.random.RandomState | None
) -> NDArray[np.intp]:
    check_integer("n_samples", n_samples, 3)
    permutation: NDArray[np.intp] = check_random_state(random_state).permutation(n_rows)
    return permutation[:n_samples]


def _center_columns(X: FeatureMatrix, metric: Metric) -> FeatureMatrix:
    """Remove a common offset, which causes cancellation in dot-product distances."""
    if metric == "euclidean" and isinstance(X, np.ndarray):
        centered: FeatureMatrix = X - X.mean(axis=0, dtype=np.float64)
        return centered
    return X


def _argsort_distances(
    X: FeatureMatrix, query_indices: NDArray[np.intp], metric: Metric
) -> NDArray[np.intp]:
    queries = X[query_indices]
    distances = np.asarray(
        queries if metric == "precomputed" else pairwise_distances(queries, X, metric)
    )
    # Rank each query first, even if it has duplicates.
    distances[np.arange(len(query_indices)), query_indices] = -1
    return np.argsort(distances, axis=1)


def _compute_recall_curve(
    X: FeatureMatrix, Z: FeatureMatrix, metric: Metric, query_indices: NDArray[np.intp]
) -> NDArray[np.float64]:
    """Return recall for k = 1 to n - 1. A pair counts if both its ranks are at most k."""
    n_rows, n_queries = X.shape[0], len(query_indices)
    X, Z = _center_columns(X, metric), _center_columns(Z, "euclidean")
    ranks, counts = np.arange(n_rows), np.zeros(n_rows)
    x_ranks = np.empty(n_rows, np.intp)
    for batch in gen_batches(n_queries, DISTANCES_PER_BATCH // n_rows + 1):
        x_orders = _argsort_distances(X, query_indices[batch], metric)
        z_orders = _argsort_distances(Z, query_indices[batch], "euclidean")
        for x_order, z_order in zip(x_orders, z_orders, strict=True):
            x_ranks[x_order] = ranks
            counts += np.bincount(np.maximum(x_ranks[z_order], ranks), minlength=n_rows)
    curve: NDArray[np.float64] = np.cumsum(counts[1:]) / (ranks[1:] * n_queries)
    return curve
