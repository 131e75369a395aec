"""The matrix normal distribution of X given a graph: row precision L, column precision R.

`graph` is a sparse or dense square matrix, a NetworkX graph, or an edge list. Matrices and
NetworkX graphs keep their weights, and a directed graph is symmetrized as (A + A') / 2.
An edge list is undirected and normalized to a mean weight of 1, as elsewhere in disen.
"""

import math
from collections.abc import Iterator
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike
from scipy import linalg, sparse
from scipy.sparse.csgraph import connected_components
from sklearn.covariance import shrunk_covariance
from sklearn.utils import check_random_state, gen_batches

from .._utils.errors import InputError
from .._utils.threads import limit_blas_threads
from .._utils.validation import (
    FeatureMatrix,
    check_choice,
    check_finite,
    check_integer,
    check_number,
    is_auto,
)
from ..graph import CSRArray, get_node_ids
from ..graph.csr import invert_or_zero, scale_rows
from ..graph.identity import select_rows
from ..graph.laplacian import Float64Array, compute_laplacian
from ..graph.validation import check_raw_adjacency
from .laplacian_solver import LaplacianSolver
from .validation import RandomStateLike, validate_matrix

type Weighting = Literal["plain", "degree"]

# R is dense, and inverting it takes cubic time.
MAX_FEATURES = 10_000
ELEMENTS_PER_BATCH = 2**22


def laplacian(graph: Any, *, weighting: Weighting = "plain") -> CSRArray:
    """Return the row precision L = D - S, where S = (A + A') / 2.

    Parameters
    ----------
    graph : square matrix, NetworkX graph or edge list
        A matrix or a NetworkX graph keeps its weights. An edge list is undirected, and
        its weights are divided by their mean.
    weighting : {"plain", "degree"}, default="plain"
        With "degree", each weight of S is divided by the harmonic mean of its
        endpoints' degrees, which gives the symmetrized random-walk Laplacian.

    Returns
    -------
    sparse matrix of shape (n, n)
        Symmetric and positive semi-definite.

    Examples
    --------
    >>> from disen.generative import laplacian, sample_prior
    >>> laplacian(sample_prior(2, "fixed_degree")).toarray()
    array([[ 1., -1.],
           [-1.,  1.]])
    """
    return compute_laplacian(_build_adjacency(graph, weighting))


def sample_rows(
    graph: Any,
    precision: int | ArrayLike,
    *,
    weighting: Weighting = "plain",
    means: ArrayLike | None = None,
    random_state: RandomStateLike = None,
) -> Float64Array:
    """Sample X of shape (n, p), with row covariance pinv(L) and column covariance inv(R).

    Parameters
    ----------
    graph : square matrix, NetworkX graph or edge list
        As in `laplacian`.
    precision : int or array of shape (p, p)
        R, or the number of columns p for R = I.
    weighting : {"plain", "degree"}, default="plain"
        As in `laplacian`.
    means : array of shape (p,) or (n, p), optional
        L does not constrain the mean of a connected component. That mean is set to the
        average of `means` over the component, or to 0.
    random_state : int, RandomState or None, default=None
        Seeds the sample.

    Returns
    -------
    array of shape (n, p)
        One row per node.

    Examples
    --------
    >>> from disen.generative import sample_prior, sample_rows
    >>> sample_rows(sample_prior(50, "fixed_degree"), 3).shape
    (50, 3)
    """
    checked, rng = check_raw_adjacency(graph, None), check_random_state(random_state)
    adjacency = _weight_adjacency(checked.adjacency, weighting)
    if hasattr(means, "columns"):
        means = select_rows(means, checked.node_ids, "means")
    with limit_blas_threads():
        if np.ndim(precision) == 0:
            check_integer("A scalar precision", precision, 1)
            cholesky, n_features = None, int(precision)  # type: ignore[arg-type]
        else:
            cholesky = _factorize_precision(precision)
            n_features = len(cholesky)
        shape = adjacency.shape[0], n_features
        row_means = _validate_means(means, shape)
        # For white noise z on the edges, B' z has covariance B' B = L.
        incidence, rhs = _build_incidence(adjacency), np.zeros(shape)
        for batch in _get_edge_batches(incidence, shape):
            noise = rng.normal(size=(batch.stop - batch.start, n_features))
            rhs += incidence[batch].T @ noise
        X = LaplacianSolver(adjacency).solve(rhs)
        if cholesky is not None:
            X = linalg.solve_triangular(cholesky, X.T).T
    components = connected_components(adjacency, directed=False)[1]
    indicator = sparse.csr_array((np.ones(shape[0]), (components, np.arange(shape[0]))))
    offsets = indicator @ (row_means - X) / indicator.sum(axis=1)[:, None]
    shifted: Float64Array = X + offsets[components]
    return shifted


def log_density(
    X: Any,
    graph: Any,
    precision: ArrayLike | None = None,
    *,
    weighting: Weighting = "plain",
) -> float:
    """Return log P(X | graph), with X centered within each connected component.

    The pseudo-determinant of L is exact if at most 4,000 nodes remain after eliminating
    low-degree nodes. Otherwise it is estimated from random probe vectors with a fixed seed.

    Parameters
    ----------
    X : array or sparse matrix of shape (n, p)
        One row per node.
    graph : square matrix, NetworkX graph or edge list
        A matrix or a NetworkX graph keeps its weights. An edge list is undirected, and
        its weights are divided by their mean.
    precision : array of shape (p, p), optional
        R, which must be positive definite. The default is the identity.
    weighting : {"plain", "degree"}, default="plain"
        As in `laplacian`.

    Returns
    -------
    float
        The natural logarithm of the density.

    Examples
    --------
    >>> from disen.generative import log_density, sample_prior, sample_rows
    >>> graph = sample_prior(300, "fixed_degree", random_state=0)
    >>> X = sample_rows(graph, [[4, 0], [0, 1]], random_state=0)
    >>> log_density(X, graph, [[4, 0], [0, 1]]) > log_density(X, graph)
    True
    """
    features, adjacency = _validate_inputs(X, graph, weighting)
    n_features = features.shape[1]
    component_sizes = np.bincount(connected_components(adjacency, directed=False)[1])
    rank = features.shape[0] - len(component_sizes)
    with limit_blas_threads():
        cholesky = None if precision is None else _factorize_precision(precision)
        if cholesky is not None and len(cholesky) != n_features:
            raise InputError(
                f"precision has shape {cholesky.shape}, but X has {n_features} columns."
            )
        quadratic_form = 0.0
        for differences in _iterate_edge_differences(features, adjacency):
            with np.errstate(over="ignore"):  # overflow means a density of 0
                whitened = differences if cholesky is None else differences @ cholesky.T
                quadratic_form += float((whitened**2).sum())
        # Matrix-tree theorem: a component's pdet is its size times any cofactor.
        log_cofactor = LaplacianSolver(adjacency).compute_log_determinant()
        log_pdet = log_cofactor + np.log(component_sizes).sum()
    log_det_r = 0 if cholesky is None else 2 * np.log(np.diag(cholesky)).sum()
    row_normalizer = log_det_r - n_features * math.log(2 * math.pi)
    return float(n_features * log_pdet + rank * row_normalizer - quadratic_form) / 2


def estimate_precision(
    X: Any,
    graph: Any,
    *,
    shrinkage: float | Literal["auto"] = "auto",
    weighting: Weighting = "plain",
) -> Float64Array:
    """Estimate R as the inverse of X' L X / rank(L), after shrinking the correlations.

    A column that is constant along every edge is assigned the mean variance of the others.

    Parameters
    ----------
    X : array or sparse matrix of shape (n, p)
        One row per node, with at most 10,000 columns.
    graph : square matrix, NetworkX graph or edge list
        A matrix or a NetworkX graph keeps its weights. An edge list is undirected, and
        its weights are divided by their mean.
    shrinkage : float or "auto", default="auto"
        From 0 (maximum likelihood) to 1 (diagonal R). "auto" is the oracle
        approximating shrinkage [1]_.
    weighting : {"plain", "degree"}, default="plain"
        As in `laplacian`.

    Returns
    -------
    array of shape (p, p)
        The column precision R.

    References
    ----------
    .. [1] Chen, Wiesel, Eldar and Hero (2010). Shrinkage algorithms for MMSE covariance
       estimation. IEEE Transactions on Signal Processing 58.

    Examples
    --------
    >>> from disen.generative import estimate_precision, sample_prior, sample_rows
    >>> graph = sample_prior(300, "fixed_degree", random_state=0)
    >>> X = sample_rows(graph, [[4, 0], [0, 1]], random_state=0)
    >>> estimate_precision(X, graph).diagonal().round()
    array([4., 1.])
    """
    if not is_auto(shrinkage):
        check_number("shrinkage", shrinkage, 0, 1)
    features, adjacency = _validate_inputs(X, graph, weighting)
    n_features = features.shape[1]
    if n_features > MAX_FEATURES:
        raise InputError(
            f"R is dense, so X must have at most {MAX_FEATURES} columns, got {n_features}."
        )
    rank = features.shape[0] - connected_components(adjacency, directed=False)[0]
    with limit_blas_threads():
        scatter = np.zeros((n_features, n_features))
        with np.errstate(over="ignore", invalid="ignore"):
            for differences in _iterate_edge_differences(features, adjacency):
                gram = differences.T @ differences
                scatter += gram if isinstance(gram, np.ndarray) else gram.toarray()
        variances = np.diag(scatter) / max(rank, 1)
        has_variance = variances > 1e-290
        if not (np.isfinite(scatter).all() and has_variance.any()):
            raise InputError(
                "Cannot estimate R: X is constant along every edge, or its squared "
                "differences overflow float64."
            )
        scales = np.where(has_variance, variances, variances[has_variance].mean()) ** -0.5
        correlations = scatter / rank * scales * scales[:, None]
        np.fill_diagonal(correlations, 1)
        if shrinkage == "auto":
            block = correlations[np.ix_(has_variance, has_variance)]
            shrinkage = _compute_oas_shrinkage(block, rank)
        eigenvalues, eigenvectors = np.linalg.eigh(
            shrunk_covariance(correlations, shrinkage)
        )
        if eigenvalues[0] < 1e-12 * eigenvalues[-1]:
            raise InputError(
                "X' L X is singular: the columns of X are linearly dependent, or the graph "
                "has too few edges. Increase `shrinkage=`."
            )
        factor = eigenvectors * scales[:, None] / np.sqrt(eigenvalues)
        precision: Float64Array = factor @ factor.T
    return precision


def _compute_oas_shrinkage(correlations: Float64Array, n_samples: int) -> float:
    """Under the model, X' L X is the scatter matrix of rank(L) independent samples."""
    n_features, squared_norm = len(correlations), float(np.sum(correlations**2))
    denominator = (n_samples + 1) * (squared_norm - n_features)
    return min((squared_norm + n_features**2) / denominator, 1) if denominator > 0 else 1


def _build_adjacency(
    graph: Any, weighting: Weighting, X: Any = None, n_rows: int | None = None
) -> CSRArray:
    """Return the symmetric weight matrix S, with its nodes in the row order of `X`."""
    checked = check_raw_adjacency(graph, n_rows, get_node_ids(X))
    return _weight_adjacency(checked.adjacency, weighting)


def _weight_adjacency(adjacency: CSRArray, weighting: Weighting) -> CSRArray:
    check_choice("weighting", weighting, ("plain", "degree"))
    if adjacency.shape[0] == 0:
        raise InputError("graph has no nodes.")
    if weighting == "degree":
        transitions = scale_rows(adjacency, invert_or_zero(adjacency.sum(axis=1)))
        adjacency = (transitions + transitions.T) / 2
    adjacency.eliminate_zeros()
    return sparse.csr_array(adjacency)


def _validate_inputs(
    X: Any, graph: Any, weighting: Weighting
) -> tuple[FeatureMatrix, CSRArray]:
    features = validate_matrix(X).astype(np.float64, copy=False)
    return features, _build_adjacency(graph, weighting, X, features.shape[0])


def _factorize_precision(precision: ArrayLike) -> Float64Array:
    """Validate R, and return the upper triangular U with R = U' U."""
    matrix = np.asarray(precision, dtype=np.float64)
    if matrix.ndim != 2 or matrix.shape[0] != matrix.shape[1] or matrix.size == 0:
        raise InputError(f"precision must be a square matrix, got shape {matrix.shape}.")
    check_finite(matrix, "precision")
    if not np.allclose(matrix, matrix.T, atol=1e-8 * np.abs(matrix).max()):
        raise InputError("precision must be symmetric.")
    try:
        cholesky: Float64Array = linalg.cholesky(matrix)
    except linalg.LinAlgError as error:
        raise InputError("precision must be positive definite.") from error
    return cholesky


def _validate_means(means: ArrayLike | None, shape: tuple[int, int]) -> Float64Array:
    values = np.zeros(shape[1]) if means is None else np.asarray(means, dtype=np.float64)
    if values.shape not in (shape, shape[1:]):
        raise InputError(
            f"means must have shape {shape} or {shape[1:]}, got {values.shape}."
        )
    check_finite(np.atleast_2d(values), "means")
    return values


def _build_incidence(adjacency: CSRArray) -> CSRArray:
    """Return the weighted incidence matrix B, shape (n_edges, n_nodes), with B' B = L."""
    edges = sparse.triu(adjacency, format="coo")
    values = np.sqrt(edges.data)[:, None] * [1, -1]
    indices, indptr = np.column_stack(edges.coords), 2 * np.arange(edges.nnz + 1)
    return sparse.csr_array(
        (values.ravel(), indices.ravel(), indptr), shape=(edges.nnz, adjacency.shape[0])
    )


def _get_edge_batches(incidence: CSRArray, shape: tuple[int, int]) -> list[slice]:
    """Return edge slices whose dense blocks are about as large as `shape`."""
    batch_size = max(shape[0], ELEMENTS_PER_BATCH // shape[1])
    return list(gen_batches(incidence.shape[0], batch_size)) if incidence.shape[0] else []


def _iterate_edge_differences(
    features: FeatureMatrix, adjacency: CSRArray
) -> Iterator[FeatureMatrix]:
    """Yield row blocks of B X. Unlike X' (L X), this is accurate under a large offset."""
    incidence = _build_incidence(adjacency)
    for batch in _get_edge_batches(incidence, features.shape):
        yield incidence[batch] @ features
