"""Neighborhood sampling and subgraph extraction."""

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from .. import _core
from .csr import MAX_NODES, CSRArray, view_kernel_csr

type NodeIndices = NDArray[np.int32]

# The most neighbors sampled per node. Earlier hops take their part of the budget first.
MAX_FANOUT = 25
# Sampling stops when the remaining budget per frontier node is below this.
MIN_FANOUT = 2


class NeighborSampler:
    """Breadth-first queries whose cost follows the subgraph, plus one bit per node."""

    def __init__(self, graph: CSRArray) -> None:
        self.n_nodes = graph.shape[0]
        self.indptr, self.indices, self.weights = view_kernel_csr(graph)

    def get_degrees(self, nodes: NodeIndices) -> NDArray[np.int64]:
        """Return the number of neighbors of each node."""
        degrees: NDArray[np.int64] = self.indptr[nodes + 1] - self.indptr[nodes]
        return degrees

    def _create_bitset(self, nodes: NodeIndices) -> NDArray[np.uint64]:
        bitset = np.zeros(self.n_nodes // 64 + 1, np.uint64)
        np.bitwise_or.at(bitset, nodes >> 6, np.uint64(1) << (nodes & 63).astype(np.uint64))
        return bitset

    def _expand_frontier(
        self, frontier: NodeIndices, fanout: int, seed: int, visited: NDArray[np.uint64]
    ) -> NodeIndices:
        """Return the unvisited among `fanout` neighbors per node, and mark them visited."""
        capacity = min(self.get_degrees(frontier).clip(max=fanout).sum(), self.n_nodes)
        next_frontier = np.empty(capacity, np.int32)
        node_count = _core.subgraphs.expand_frontier(
            self.indptr, self.indices, frontier, fanout, seed, visited, next_frontier
        )
        return next_frontier[:node_count]

    def get_k_hop_nodes(
        self, seed_nodes: NDArray[np.integer], n_hops: int, max_nodes: float = np.inf
    ) -> NodeIndices:
        """Return the sorted nodes within `n_hops` of `seed_nodes`.

        After the second hop, the search stops before a hop that would exceed `max_nodes`.
        """
        frontiers = [np.unique(seed_nodes).astype(np.int32)]
        visited = self._create_bitset(frontiers[0])
        for hop in range(n_hops):
            frontier = self._expand_frontier(frontiers[-1], self.n_nodes, 0, visited)
            if hop >= 2 and sum(map(len, frontiers)) + len(frontier) > max_nodes:
                break
            frontiers.append(frontier)
        return np.sort(np.concatenate(frontiers))

    def sample_neighborhood(
        self, seed_nodes: NDArray[np.integer], n_hops: int, max_nodes: int, seed: int
    ) -> tuple[NodeIndices, NodeIndices]:
        """Sample a neighborhood of `seed_nodes` with at most about `max_nodes` nodes.

        Returns
        -------
        nodes : array
            The sampled nodes, sorted.
        expanded_nodes : array
            Those whose own neighbors were sampled, or `seed_nodes` if there are none.
        """
        frontiers = [np.unique(seed_nodes).astype(np.int32)]
        visited = self._create_bitset(frontiers[0])
        while len(frontiers) <= n_hops and len(frontiers[-1]):
            remaining_budget = max_nodes - sum(map(len, frontiers))
            fanout = min(remaining_budget // len(frontiers[-1]), MAX_FANOUT)
            if fanout < MIN_FANOUT:
                break
            frontiers.append(self._expand_frontier(frontiers[-1], fanout, seed, visited))
        expanded_nodes = np.concatenate(frontiers[:-1] or frontiers)
        return np.sort(np.concatenate(frontiers)), expanded_nodes

    def induce_subgraph(
        self, nodes: NodeIndices, max_degree: int = MAX_NODES, seed: int = 0
    ) -> tuple[CSRArray, NDArray[np.int64]]:
        """Return the subgraph of sorted, unique `nodes`, and its indices in `weights`.

        Each row keeps a uniform sample of at most `max_degree` of its entries.
        """
        nodes = nodes.astype(np.int32, copy=False)
        bitset, degrees = self._create_bitset(nodes), self.get_degrees(nodes)
        capacity = degrees.clip(max=max_degree).sum() + degrees.max(initial=0)
        bit_counts = np.bitwise_count(bitset)
        word_ranks = np.cumsum(bit_counts, dtype=np.int32) - bit_counts
        indptr = np.zeros(len(nodes) + 1, np.int64)
        indices, edges = np.empty(capacity, np.int32), np.empty(capacity, np.int64)
        _core.subgraphs.induce_subgraph(
            self.indptr,
            self.indices,
            nodes,
            bitset,
            word_ranks,
            max_degree,
            seed,
            indptr,
            indices,
            edges,
        )
        indices, edges = indices[: indptr[-1]], edges[: indptr[-1]]
        offsets = indptr.astype(np.int32) if len(edges) < 2**31 else indptr
        subgraph = sparse.csr_array(
            (self.weights[edges], indices, offsets), shape=(len(nodes), len(nodes))
        )
        return subgraph, edges
