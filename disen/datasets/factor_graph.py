"""Synthetic graphs with known latent factors."""

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from sklearn.utils import Bunch, check_random_state

from .._utils.memory import check_memory
from .._utils.validation import check_integer, check_number
from ..graph.csr import MAX_NODES

MAX_FACTORS = 64
# The keys, the endpoints and the matrices that exist at once.
BYTES_PER_EDGE = 100


def make_factor_graph(
    n_nodes: int = 1000,
    n_factors: int = 4,
    n_communities: int = 16,
    *,
    mean_degree: float = 40.0,
    across: float | None = None,
    n_features: int = 0,
    noise: float = 1.0,
    random_state: int | np.random.RandomState | None = None,
) -> Bunch:
    """Generate the union of several planted-partition graphs on the same nodes.

    Each factor independently partitions the nodes into equal-sized communities, and
    connects random pairs within them. Time and memory are linear in the edges.

    Parameters
    ----------
    n_nodes : int, default=1000
        The number of nodes, at least 2.
    n_factors : int, default=4
        The number of partitions, in [1, 64]. More factors are harder to separate.
    n_communities : int, default=16
        The number of communities per factor, in [1, n_nodes / 2].
    mean_degree : float, default=40.0
        The expected within-community degree, summed over the factors before duplicate
        edges are merged. It is at most ``n_factors * (n_nodes / n_communities - 1)``, so
        lower it for a small graph.
    across : float, default=None
        The edge probability between communities (p_out), per factor, in [0, 1]. None is
        0.03 / n_nodes. Raise it for a noisier graph.
    n_features : int, default=0
        The number of features per factor. Each community has a standard normal centroid.
    noise : float, default=1.0
        The standard deviation of the Gaussian noise added to the centroids.
    random_state : int, RandomState or None, default=None
        Pass an int for a reproducible graph.

    Returns
    -------
    sklearn.utils.Bunch
        The graph and its ground truth.

        graph : csr_array of shape (n_nodes, n_nodes)
            Symmetric and binary.
        edges : ndarray of shape (n_edges, 2)
            In the order of `IPGDNClassifier.edge_factors`.
        factors : ndarray of shape (n_edges, n_factors)
            True where a factor generated the edge.
        edge_factor : ndarray of shape (n_edges,)
            The index of that factor, or -1 if several factors generated the edge.
        communities : ndarray of shape (n_nodes, n_factors)
            Each node's community in each factor.
        X : ndarray of shape (n_nodes, n_factors * n_features) or None
            None if `n_features` is 0.

    Examples
    --------
    >>> from disen.datasets import make_factor_graph
    >>> data = make_factor_graph(200, 2, 4, mean_degree=10, n_features=3, random_state=0)
    >>> data.graph.shape, data.communities.shape, data.X.shape
    ((200, 200), (200, 2), (200, 6))
    """
    check_integer("n_nodes", n_nodes, 2, MAX_NODES)
    check_integer("n_factors", n_factors, 1, MAX_FACTORS)
    check_integer("n_communities", n_communities, 1, n_nodes // 2)
    check_integer("n_features", n_features, 0)
    check_number("noise", noise, 0)
    n_community_peers = n_nodes / n_communities - 1
    check_number("mean_degree", mean_degree, 0, n_factors * n_community_peers)
    p_out = 0.03 / n_nodes if across is None else across
    check_number("across", p_out, 0, 1)
    n_edges = n_nodes * (mean_degree + n_factors * p_out * n_nodes) / 2
    check_memory(
        BYTES_PER_EDGE * n_edges + 16 * n_nodes * n_factors * (1 + n_features),
        f"Generating {n_nodes:,} nodes and {n_edges:,.0f} edges",
        "Lower n_nodes, mean_degree or across.",
    )
    rng = np.random.default_rng(check_random_state(random_state).randint(2**31))

    communities = np.column_stack(
        [rng.permutation(n_nodes) % n_communities for _ in range(n_factors)]
    )
    p_in = mean_degree / (n_factors * n_community_peers)
    factor_edge_keys = [
        _sample_factor_edges(partition, p_in, p_out, rng) for partition in communities.T
    ]
    edge_keys = np.unique(np.concatenate(factor_edge_keys))
    factors = np.column_stack([np.isin(edge_keys, keys) for keys in factor_edge_keys])
    edges = np.column_stack(np.divmod(edge_keys, n_nodes))
    upper = sparse.csr_array((np.ones(len(edges)), tuple(edges.T)), shape=(n_nodes,) * 2)
    X = None
    if n_features:
        centroids = rng.standard_normal((n_factors, n_communities, n_features))
        X = centroids[np.arange(n_factors), communities].reshape(n_nodes, -1)
        X += rng.normal(scale=noise, size=X.shape)
    return Bunch(
        graph=(upper + upper.T).tocsr(),
        edges=edges,
        factors=factors,
        edge_factor=np.where(factors.sum(axis=1) == 1, factors.argmax(axis=1), -1),
        communities=communities,
        X=X,
    )


def _sample_factor_edges(
    partition: NDArray[np.int64], p_in: float, p_out: float, rng: np.random.Generator
) -> NDArray[np.int64]:
    """Return one factor's edges, encoded as low * n_nodes + high with low < high."""
    order = np.argsort(partition, kind="stable")
    members = np.split(order, np.cumsum(np.bincount(partition))[:-1])
    low, high = _sample_pairs(np.arange(len(partition)), p_out, rng)
    is_between = partition[low] != partition[high]
    endpoints = [(low[is_between], high[is_between])] + [
        _sample_pairs(nodes, p_in, rng) for nodes in members
    ]
    return np.concatenate([low * len(partition) + high for low, high in endpoints])


def _sample_pairs(
    nodes: NDArray[np.int64], probability: float, rng: np.random.Generator
) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    # Sampling the full matrix and keeping its upper triangle keeps the pairs independent.
    n_entries = len(nodes) ** 2
    flat_indices = rng.choice(
        n_entries, rng.binomial(n_entries, probability), replace=False
    )
    rows, columns = np.divmod(flat_indices, len(nodes))
    return nodes[rows[rows < columns]], nodes[columns[rows < columns]]
