"""The few pairs per node that are worth scoring for a recommendation."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from .._core import FloatArray
from ..graph.csr import CSRArray, get_coo_rows
from ..graph.pairs import PairGraph, Pairs
from ..neighbors.ivf import IVFIndex

type Indices = NDArray[np.intp]

# A common neighbor proposes at most this many of its own neighbors.
MAX_FANOUT = 128
# The lists of the embedding's index that a query scans, each of 200 nodes or more.
MAX_PROBES = 12
# The candidates beyond the requested edges: at distance 2, at distance 3, and by embedding.
N_EXTRA_TWO_HOP, N_EXTRA_THREE_HOP, N_EXTRA_NEAREST = 30, 15, 15
# The nodes at distance 2 whose neighbors are the candidates at distance 3.
N_EXPANDED_NODES = 24
# Walks and candidates per batch of sources.
BATCH_COST = 2**19
# A component is bipartite by design if it has this many independent cycles, all even.
MIN_EVEN_CYCLES = 20


def _enumerate_ranges(counts: NDArray[np.integer]) -> tuple[Indices, Indices]:
    """Return the group of each element, and its rank, for groups of sizes `counts`."""
    groups = np.repeat(np.arange(len(counts)), counts)
    return groups, np.arange(len(groups)) - (np.cumsum(counts) - counts)[groups]


def select_top(groups: NDArray[np.integer], scores: FloatArray, count: int) -> Indices:
    """Return the indices of each group's `count` highest scores, by group and by score."""
    order = np.lexsort([-scores, groups])
    return order[_enumerate_ranges(np.bincount(groups))[1] < count]


def _keep_top_entries(matrix: CSRArray, count: int) -> CSRArray:
    """Return the `count` highest entries of each row, which stay in descending order."""
    top = select_top(get_coo_rows(matrix), matrix.data, count)
    indptr = np.cumulative_sum(np.diff(matrix.indptr).clip(max=count), include_initial=True)
    return sparse.csr_array((matrix.data[top], matrix.indices[top], indptr), matrix.shape)


def find_bipartite_sides(adjacency: CSRArray) -> Indices:
    """Return a key per node, which only the nodes on one side of a component share."""
    n_nodes = adjacency.shape[0]
    # The double cover of a bipartite component falls into two parts.
    cover = sparse.block_array([[None, adjacency], [adjacency, None]], format="csr")
    sides, opposites = connected_components(cover, directed=False)[1].reshape(2, n_nodes)
    components = np.minimum(sides, opposites)
    cycle_counts = np.bincount(components, np.diff(adjacency.indptr) / 2 - 1) + 1
    is_bipartite = (sides != opposites) & (cycle_counts[components] >= MIN_EVEN_CYCLES)
    return np.where(is_bipartite, sides, -1 - np.arange(n_nodes))


class CandidateGenerator:
    """Propose non-neighbors by paths of length 2 and 3, by embedding and by degree.

    In a bipartite graph, only the paths of length 3 end on the other side, and no
    node on the same side is proposed.
    """

    def __init__(self, graph: PairGraph, embedding: FloatArray, seed: int) -> None:
        self.graph, self.embedding = graph, embedding
        rng = np.random.RandomState(seed)
        self._index = IVFIndex(embedding, 1, rng, graph.n_threads)
        self._index.n_probes = min(self._index.n_lists, MAX_PROBES)
        self._nodes_by_degree = np.argsort(-graph.degrees, kind="stable")
        adjacency, degrees = graph.adjacency, graph.degrees
        # A hub proposes its neighbors of highest degree.
        rows = get_coo_rows(adjacency)
        entries = select_top(rows, degrees[adjacency.indices].astype(float), MAX_FANOUT)
        self._proposals = sparse.csr_array(
            (1 / degrees[rows[entries]], (rows[entries], adjacency.indices[entries])),
            adjacency.shape,
        )
        self._neighbors = adjacency.astype(bool)
        self._sides = find_bipartite_sides(self._neighbors)
        fanouts = degrees.clip(max=MAX_FANOUT)
        n_two_hop_walks = self._neighbors @ fanouts
        mean_fanout = int(fanouts @ degrees) // max(adjacency.nnz, 1)
        n_expanded = n_two_hop_walks.clip(max=N_EXPANDED_NODES)
        self._costs = n_two_hop_walks + mean_fanout * n_expanded

    def iterate_batches(
        self, sources: Indices, n_edges: int
    ) -> Iterator[tuple[Indices, Pairs]]:
        """Yield unique candidates, and the position of each one's source in `sources`.

        A source gets at least `n_edges` of them, if it has that many non-neighbors. In a
        bipartite graph it may get fewer.
        """
        n_nearest = min(n_edges + N_EXTRA_NEAREST + 1, self.graph.n_nodes)
        batch_indices = np.cumsum(self._costs[sources] + 5 * n_nearest) // BATCH_COST
        starts = np.flatnonzero(np.diff(batch_indices, prepend=-1)).tolist()
        for start, stop in zip(starts, [*starts[1:], len(sources)], strict=False):
            batch = sources[start:stop]
            parts = [
                *self._propose_by_paths(batch, n_edges),
                self._propose_by_embedding(batch, n_nearest),
                self._propose_by_degree(batch, n_edges),
            ]
            keys = np.concatenate(
                [rows * self.graph.n_nodes + ends for rows, ends in parts]
            )
            keys.sort()  # faster than the hash table of np.unique
            keys = keys[np.diff(keys, prepend=-1) > 0]
            positions, targets = np.divmod(keys, self.graph.n_nodes)
            is_allowed = self._sides[batch[positions]] != self._sides[targets]
            positions, targets = positions[is_allowed], targets[is_allowed]
            pairs = np.stack([batch[positions], targets], axis=1, dtype=np.int32)
            yield start + positions, pairs

    def _is_non_edge(
        self, sources: Indices, positions: Indices, targets: NDArray[np.integer]
    ) -> NDArray[np.bool_]:
        pairs = np.column_stack([sources[positions], targets])
        return np.asarray((pairs[:, 0] != pairs[:, 1]) & (self.graph.find_edges(pairs) < 0))

    def _propose_by_paths(
        self, sources: Indices, n_edges: int
    ) -> list[tuple[Indices, Indices]]:
        two_hop = self._keep_top_non_edges(
            sources, self._neighbors[sources] @ self._proposals, n_edges + N_EXTRA_TWO_HOP
        )
        expanded = _keep_top_entries(two_hop, N_EXPANDED_NODES)
        three_hop = self._keep_top_non_edges(
            sources, expanded @ self._proposals, n_edges + N_EXTRA_THREE_HOP
        )
        return [
            (get_coo_rows(scores), scores.indices.astype(np.intp))
            for scores in (two_hop, three_hop)
        ]

    def _keep_top_non_edges(
        self, sources: Indices, scores: CSRArray, count: int
    ) -> CSRArray:
        scores.data *= self._is_non_edge(sources, get_coo_rows(scores), scores.indices)
        scores.eliminate_zeros()
        return _keep_top_entries(scores, count)

    def _propose_by_embedding(
        self, sources: Indices, count: int
    ) -> tuple[Indices, Indices]:
        nearest = self._index.search(
            self.embedding[sources], count, self.graph.n_threads, exact=False
        )
        positions = np.repeat(np.arange(len(sources)), count)
        targets = nearest.indices.ravel().astype(np.intp)
        is_new = self._is_non_edge(sources, positions, targets)
        return positions[is_new], targets[is_new]

    def _propose_by_degree(self, sources: Indices, count: int) -> tuple[Indices, Indices]:
        counts = (self.graph.degrees[sources] + count + 1).clip(max=self.graph.n_nodes)
        positions, ranks = _enumerate_ranges(counts)
        targets = self._nodes_by_degree[ranks]
        is_new = self._is_non_edge(sources, positions, targets)
        positions, targets = positions[is_new], targets[is_new]
        is_leading = _enumerate_ranges(np.bincount(positions))[1] < count
        return positions[is_leading], targets[is_leading]
