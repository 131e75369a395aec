"""The k-nearest-neighbor graph of a feature matrix."""

from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from .._utils.state import State, StateReader
from .._utils.validation import FeatureMatrix
from ..graph.csr import CSRArray
from ..graph.validation import check_graph
from .base import NeighborIndex
from .duplicates import find_hashes, find_unique_rows, hash_rows
from .factory import build_neighbor_index

N_NEIGHBORS = 10


class QueryEdges(NamedTuple):
    """The nodes that a query matrix adds to a `KNNGraph`.

    Attributes
    ----------
    node_indices : array of shape (n_queries,)
        The node of each query row. New nodes are numbered after the fitted nodes.
    new_rows : array of shape (n_new,)
        The query row of each new node.
    edges : csr_array of shape (n_new, n_fitted_nodes)
        The nearest fitted nodes of each new node.
    """

    node_indices: NDArray[np.intp]
    new_rows: NDArray[np.intp]
    edges: CSRArray


class KNNGraph:
    """An undirected graph with one node per unique row of X, joined to its nearest rows.

    `column_weights` multiply the columns' squared differences.

    Attributes
    ----------
    unique_rows : array of shape (n_nodes,)
        The first row of X that equals each node.
    inverse_indices : array of shape (n_rows,)
        The node of each row of X.
    row_hashes : array of shape (n_nodes,)
    index : NeighborIndex
    adjacency : csr_array of shape (n_nodes, n_nodes)
    """

    def __init__(
        self,
        X: FeatureMatrix,
        rng: np.random.RandomState,
        n_threads: int,
        column_weights: NDArray[np.float64] | None = None,
    ) -> None:
        hashes = hash_rows(X)
        self.unique_rows, self.inverse_indices = find_unique_rows(hashes)
        self.row_hashes, points = hashes[self.unique_rows], X[self.unique_rows]
        self.index = build_neighbor_index(
            points, N_NEIGHBORS, rng, n_threads, metric_params={"w": column_weights}
        )
        directed = self.index.kneighbors(points, n_threads).to_adjacency(self.n_nodes)
        self.adjacency = check_graph(directed, self.n_nodes).adjacency

    @property
    def n_nodes(self) -> int:
        return len(self.row_hashes)

    def connect_queries(self, X: FeatureMatrix, n_threads: int) -> QueryEdges:
        """Map fitted rows to their nodes, and connect other rows to fitted nodes only."""
        X = self.index.metric_transform.match_fitted_format(X)
        hashes = hash_rows(X)
        node_indices = find_hashes(hashes, self.row_hashes)
        unmatched_rows = np.flatnonzero(node_indices < 0)
        if len(unmatched_rows) == 0:
            no_edges = sparse.csr_array((0, self.n_nodes))
            return QueryEdges(node_indices, unmatched_rows, no_edges)
        unique_rows, inverse_indices = find_unique_rows(hashes[unmatched_rows])
        node_indices[unmatched_rows] = self.n_nodes + inverse_indices
        new_rows = unmatched_rows[unique_rows]
        neighbors = self.index.query(X[new_rows], N_NEIGHBORS, n_threads)
        return QueryEdges(node_indices, new_rows, neighbors.to_adjacency(self.n_nodes))

    def state_dict(self) -> State:
        return {
            "unique_rows": self.unique_rows,
            "inverse_indices": self.inverse_indices,
            "row_hashes": self.row_hashes,
            "index": self.index,
            "adjacency": self.adjacency,
        }

    @classmethod
    def from_state_dict(cls, state: State) -> Self:
        graph = cls.__new__(cls)
        with StateReader(cls.__name__, state) as reader:
            graph.index = reader.read("index", NeighborIndex)
            n_nodes = graph.index.n_rows
            graph.row_hashes = reader.read_array("row_hashes", (n_nodes,), "S")
            graph.inverse_indices = reader.read_indices("inverse_indices", None, n_nodes)
            n_rows = len(graph.inverse_indices)
            graph.unique_rows = reader.read_indices("unique_rows", n_nodes, n_rows)
            graph.adjacency = reader.read_csr("adjacency", (n_nodes, n_nodes))
        return graph
