"""Factorized distributions over latent graphs: edge expectations and sampling.

A graph is a sparse matrix whose entry (i, j) is the number of edges from i to j.
"""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import sparse
from sklearn.utils import check_random_state

from .._utils.errors import InputError
from .._utils.validation import check_choice, check_integer
from ..coupling.affinity import draw_targets
from ..coupling.model import PRIORS, Prior
from ..graph import CSRArray
from ..graph.csr import MAX_NODES, get_coo_rows
from ..graph.laplacian import Float64Array
from .validation import RandomStateLike, validate_weights

# Sampling takes about 60 bytes per edge, which is 6 GB at this limit.
MAX_EDGES = 100_000_000
# The relative rounding error of expectations that were summed in float32.
ROUNDING_TOLERANCE = 1e-5


def edge_means(weights: Any, prior: Prior, degree: ArrayLike = 1) -> CSRArray:
    """Return the expected number of edges from i to j under a factorized distribution.

    Parameters
    ----------
    weights : sparse or dense matrix of shape (n, n)
        pi for a prior, or pi K for a posterior. The diagonal is ignored.
    prior : {"bernoulli", "fixed_degree", "fixed_edges"}
        Independent edges, a fixed out-degree per node, or a fixed number of edges.
    degree : float or array of shape (n,), default=1
        The out-degrees. "fixed_edges" uses only their sum. "bernoulli" ignores them, and
        interprets `weights` as odds.

    Returns
    -------
    sparse matrix of shape (n, n)
        The expectations, with an empty diagonal.

    Examples
    --------
    >>> from disen.generative import edge_means
    >>> edge_means([[0, 1, 3], [1, 0, 1], [1, 0, 0]], "fixed_degree").toarray()[0]
    array([0.  , 0.25, 0.75])
    """
    check_choice("prior", prior, PRIORS)
    matrix = validate_weights(weights, "weights")
    degrees, rows = _validate_degrees(degree, matrix.shape[0]), get_coo_rows(matrix)
    if prior == "bernoulli":
        matrix.data /= 1 + matrix.data
    elif prior == "fixed_degree":
        matrix.data = degrees[rows] * (matrix.data / matrix.sum(axis=1)[rows])
    else:
        matrix.data = degrees.sum() * (matrix.data / matrix.sum())
    return matrix


def sample_graph(
    means: Any, prior: Prior, *, random_state: RandomStateLike = None
) -> CSRArray:
    """Sample a graph from a factorized distribution, in linear time.

    Parameters
    ----------
    means : sparse or dense matrix of shape (n, n)
        The edge expectations, as returned by `edge_means`. A non-integer degree or
        edge count is rounded stochastically, which preserves them.
    prior : {"bernoulli", "fixed_degree", "fixed_edges"}
        Independent edges, a fixed out-degree per node, or a fixed number of edges.
    random_state : int, RandomState or None, default=None
        Seeds the sample.

    Returns
    -------
    sparse matrix of shape (n, n)
        Entry (i, j) is the number of edges from i to j.

    Examples
    --------
    >>> import numpy as np
    >>> from disen.generative import edge_means, sample_graph
    >>> means = edge_means(np.ones((3, 3)), "fixed_degree", 2)
    >>> sample_graph(means, "fixed_degree").sum(axis=1)
    array([2., 2., 2.])
    """
    expectations = validate_expectations(means, prior)
    return draw_graph(expectations, prior, check_random_state(random_state))


def sample_prior(
    n_nodes: int,
    prior: Prior,
    degree: ArrayLike = 1,
    *,
    random_state: RandomStateLike = None,
) -> CSRArray:
    """Sample a graph with uniformly distributed targets, in time linear in the edges.

    Parameters
    ----------
    n_nodes : int
        The number of nodes, at least 2.
    prior : {"bernoulli", "fixed_degree", "fixed_edges"}
        Independent edges, a fixed out-degree per node, or a fixed number of edges.
    degree : float or array of shape (n_nodes,), default=1
        The out-degrees: exact under "fixed_degree", and in expectation under the other
        priors. The Bernoulli odds are degree / (n_nodes - 1 - degree).
    random_state : int, RandomState or None, default=None
        Seeds the sample.

    Returns
    -------
    sparse matrix of shape (n_nodes, n_nodes)
        Entry (i, j) is the number of edges from i to j.

    Examples
    --------
    >>> from disen.generative import sample_prior
    >>> float(sample_prior(50, "fixed_edges", 2).sum())
    100.0
    """
    check_integer("n_nodes", n_nodes, 2, MAX_NODES)
    check_choice("prior", prior, PRIORS)
    degrees, rng = _validate_degrees(degree, n_nodes), check_random_state(random_state)
    _check_edge_count(degrees.sum())
    n_targets = n_nodes - 1
    if prior != "bernoulli":
        sources = draw_sources(degrees, prior, rng)
        targets = rng.randint(n_targets, size=len(sources))
    elif degrees.max() > n_targets:
        raise InputError(
            f"degree must be at most {n_targets} for a Bernoulli graph of {n_nodes} "
            f"nodes, got {degrees.max():g}."
        )
    else:
        counts = rng.binomial(n_targets, degrees / n_targets)
        sources = np.repeat(np.arange(n_nodes), counts)
        # RandomState.choice would permute all nodes on every call; Generator's does not.
        choice = np.random.default_rng(rng.randint(2**31)).choice
        targets = np.concatenate([choice(n_targets, k, replace=False) for k in counts])
    targets = targets + (targets >= sources)  # skip the diagonal
    return build_multigraph(sources, targets, (n_nodes, n_nodes))


def validate_expectations(means: Any, prior: Prior) -> CSRArray:
    """Validate a public `means` argument for `prior`, and return it in CSR format."""
    check_choice("prior", prior, PRIORS)
    expectations = validate_weights(means, "means")
    if prior == "bernoulli" and expectations.max() > 1 + ROUNDING_TOLERANCE:
        raise InputError(
            f"Bernoulli means must be probabilities, got {expectations.max():g}. Convert "
            "odds with edge_means."
        )
    _check_edge_count(expectations.sum())
    return expectations


def draw_graph(
    expectations: CSRArray, prior: Prior, rng: np.random.RandomState
) -> CSRArray:
    """Sample a graph from validated edge expectations."""
    return build_multigraph(*draw_edges(expectations, prior, rng), expectations.shape)


def draw_edges(
    expectations: CSRArray, prior: Prior, rng: np.random.RandomState
) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """Sample edges, and return their sources in ascending order and their targets."""
    if prior == "bernoulli":
        is_present = rng.rand(expectations.nnz) < expectations.data
        targets = expectations.indices[is_present].astype(np.intp)
        return get_coo_rows(expectations)[is_present], targets
    sources = draw_sources(expectations.sum(axis=1, dtype=np.float64), prior, rng)
    return sources, draw_targets(expectations, sources, rng)


def draw_sources(
    degrees: Float64Array, prior: Prior, rng: np.random.RandomState
) -> NDArray[np.intp]:
    """Sample the sorted source of every edge, given the expected out-degrees."""
    if prior == "fixed_degree" or not degrees.any():
        counts = _round_stochastically(degrees, rng)
    else:
        n_edges = _round_stochastically(degrees.sum(keepdims=True), rng)[0]
        sources = rng.choice(len(degrees), n_edges, p=degrees / degrees.sum())
        counts = np.bincount(sources, minlength=len(degrees))
    return np.repeat(np.arange(len(degrees)), counts)


def build_multigraph(
    sources: NDArray[np.integer], targets: NDArray[np.integer], shape: tuple[int, ...]
) -> CSRArray:
    """Return the matrix of edge multiplicities."""
    graph: CSRArray = sparse.csr_array(
        (np.ones(len(sources)), (sources, targets)), shape=(shape[0], shape[1])
    )
    return graph


def is_near_integer(values: Float64Array) -> NDArray[np.bool_]:
    return np.isclose(values, np.round(values), rtol=ROUNDING_TOLERANCE, atol=0)


def _round_stochastically(
    values: Float64Array, rng: np.random.RandomState
) -> NDArray[np.intp]:
    rounded = np.floor(values + rng.rand(len(values)))
    return np.where(is_near_integer(values), np.round(values), rounded).astype(np.intp)


def _validate_degrees(degree: ArrayLike, n_nodes: int) -> Float64Array:
    degrees = np.asarray(degree, dtype=np.float64)
    is_in_range = np.all((degrees >= 0) & (degrees <= MAX_EDGES))
    if degrees.shape not in ((), (n_nodes,)) or not is_in_range:
        raise InputError(
            f"degree must be a scalar or have shape ({n_nodes},), with values in "
            f"[0, {MAX_EDGES}]."
        )
    return np.broadcast_to(degrees, n_nodes)


def _check_edge_count(n_edges: float) -> None:
    if n_edges > MAX_EDGES:
        raise InputError(
            f"The expected edge count, {n_edges:.3g}, exceeds the limit of {MAX_EDGES}."
        )
