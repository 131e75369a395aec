"""Queries about pairs of nodes in an undirected graph."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from .. import _core
from .._core import FloatArray
from .csr import CSRArray, KernelCSR, get_coo_rows, to_kernel_csr, view_kernel_csr

# Node indices of shape (n_pairs, 2).
type Pairs = NDArray[np.int32]

# A node's weight as an inner node of a 3-path falls linearly to 0 at this degree, which
# bounds the work per edge.
MAX_PATH_DEGREE = 1024
MAX_TRIANGLE_SAMPLES = 64
# Bounds the memory of temporary arrays and the latency of KeyboardInterrupt.
PAIRS_PER_BATCH = 2**16


class PathCounts(NamedTuple):
    """Arrays of shape (n_pairs,). The degrees exclude an edge between the pair itself."""

    low_degree: FloatArray
    high_degree: FloatArray
    common_neighbors: FloatArray
    adamic_adar: FloatArray
    resource_allocation: FloatArray
    three_paths: FloatArray
    normalized_three_paths: FloatArray

    @property
    def jaccard(self) -> FloatArray:
        """The Jaccard index of the neighborhoods, with one pseudo-count."""
        union = self.low_degree + self.high_degree - self.common_neighbors
        return np.asarray((self.common_neighbors + 1) / (union + 2))


def split_into_batches(n_pairs: int) -> list[slice]:
    """Return slices that cover `n_pairs`; one empty slice if there are none."""
    starts = range(0, max(n_pairs, 1), PAIRS_PER_BATCH)
    return [slice(start, start + PAIRS_PER_BATCH) for start in starts]


def compute_pair_dots(
    rows: FloatArray, pairs: Pairs, n_threads: int, stride: int = 1
) -> FloatArray:
    """Return the dot products, (n_pairs, stride), of padded, interleaved channels."""
    dots = _core.zeros(len(pairs), stride)
    _core.pairs.compute_channel_dots(rows, np.ascontiguousarray(pairs), dots, n_threads)
    return dots


class PairGraph:
    """A symmetric adjacency matrix with sorted rows, whose edges are numbered.

    Attributes
    ----------
    adjacency : csr_array of shape (n_nodes, n_nodes)
    degrees : array of shape (n_nodes,)
        The number of neighbors. Path counts ignore the edge weights.
    """

    def __init__(self, adjacency: CSRArray, n_threads: int) -> None:
        self.adjacency, self.n_threads = adjacency, n_threads
        self.n_nodes, self.n_edges = adjacency.shape[0], adjacency.nnz // 2
        self._csr = view_kernel_csr(adjacency)
        self.degrees = np.diff(self._csr.indptr)

    @cached_property
    def edges(self) -> Pairs:
        """Each edge once, with the lower index first, in lexicographic order."""
        entries = np.column_stack([get_coo_rows(self.adjacency), self._csr.indices])
        return np.asarray(entries[entries[:, 0] < entries[:, 1]], np.int32)

    @cached_property
    def _edge_keys(self) -> NDArray[np.int64]:
        return np.append(self._compute_keys(self.edges), self.n_nodes**2)

    def _compute_keys(self, pairs: NDArray[np.integer]) -> NDArray[np.int64]:
        sources, targets = pairs.T.astype(np.int64)
        low, high = np.minimum(sources, targets), np.maximum(sources, targets)
        return np.asarray(low * self.n_nodes + high)

    def find_edges(self, pairs: NDArray[np.integer]) -> NDArray[np.intp]:
        """Return each pair's index in `edges`, or -1."""
        keys = self._compute_keys(pairs)
        indices = np.searchsorted(self._edge_keys, keys)
        return np.where(self._edge_keys[indices] == keys, indices, -1)

    @cached_property
    def entry_edges(self) -> NDArray[np.int32]:
        """The index in `edges` of each stored entry of `adjacency`."""
        entries = np.column_stack([get_coo_rows(self.adjacency), self._csr.indices])
        return self.find_edges(entries).astype(np.int32)

    @cached_property
    def incidence(self) -> CSRArray:
        """The 0/1 matrix of shape (n_nodes, n_edges)."""
        ones = np.ones(self.adjacency.nnz, _core.real)
        return sparse.csr_array(
            (ones, self.entry_edges, self._csr.indptr), (self.n_nodes, self.n_edges)
        )

    def select_edges(self, is_kept: NDArray[np.bool_]) -> PairGraph:
        """Return the graph of the same nodes and of the edges in the mask `is_kept`."""
        entry_mask = is_kept[self.entry_edges]
        indptr = np.cumulative_sum(entry_mask, include_initial=True)[self._csr.indptr]
        adjacency = sparse.csr_array(
            (self._csr.values[entry_mask], self._csr.indices[entry_mask], indptr),
            self.adjacency.shape,
        )
        return PairGraph(adjacency, self.n_threads)

    def sample_non_edges(self, n_draws: int, rng: np.random.Generator) -> Pairs:
        """Draw uniform pairs, and return those that are neither edges nor self-loops."""
        pairs = rng.integers(self.n_nodes, size=(n_draws, 2), dtype=np.int32)
        return np.asarray(
            pairs[(pairs[:, 0] != pairs[:, 1]) & (self.find_edges(pairs) < 0)]
        )

    def _order_by_degree(self, pairs: Pairs) -> Pairs:
        """Put the node of lower degree first, so that results are exactly symmetric."""
        ranks = self.degrees[pairs] * self.n_nodes + pairs
        is_reversed = ranks[:, :1] > ranks[:, 1:]
        return np.ascontiguousarray(np.where(is_reversed, pairs[:, ::-1], pairs))

    @cached_property
    def _node_weights(self) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        degrees = self.degrees.clip(2).astype(np.float64)
        taper = (1 - degrees / MAX_PATH_DEGREE).clip(0)
        return (
            np.column_stack([np.ones(self.n_nodes), 1 / np.log(degrees), 1 / degrees]),
            np.column_stack([taper, taper / degrees]),
        )

    def count_paths(self, pairs: Pairs, *, share_sources: bool = False) -> PathCounts:
        """Count the paths of length 2 and 3 between the nodes of each pair.

        The time is O(lower degree) per pair, plus O(degree * MAX_PATH_DEGREE) per node.
        With `share_sources`, many pairs have the same first node. Only its neighborhood is
        then expanded, unless the second node is a hub.
        """
        oriented = self._order_by_degree(pairs)
        degrees = self.degrees[oriented.T]
        if share_sources:
            is_hub = self.degrees[pairs[:, 1:]] > MAX_PATH_DEGREE
            oriented = np.where(is_hub, oriented, pairs[:, ::-1])
        pairs = oriented
        order = np.argsort(pairs[:, 1], kind="stable")
        is_neighbor = np.zeros((self.n_threads, self.n_nodes), np.uint8)
        walks = np.zeros((self.n_threads, self.n_nodes, 2))
        sums = np.empty((6, len(pairs)), _core.real)
        for batch in split_into_batches(len(pairs)):
            grouped = np.ascontiguousarray(pairs[order[batch], ::-1])
            offsets = np.flatnonzero(np.diff(grouped[:, 0], prepend=-1, append=-1))
            out = np.zeros((len(grouped), 6))
            _core.pairs.count_paths(
                self._csr.indptr,
                self._csr.indices,
                *self._node_weights,
                grouped,
                offsets,
                is_neighbor,
                walks,
                out,
                self.n_threads,
            )
            sums[:, order[batch]] = out.clip(0).T  # a difference may round below 0
        return PathCounts(*(degrees - sums[5]).astype(_core.real), *sums[:5])

    @cached_property
    def edge_paths(self) -> PathCounts:
        """The path counts of `edges`."""
        return self.count_paths(self.edges)

    def sum_over_triangles(self, values: FloatArray, pairs: Pairs) -> FloatArray:
        """Sum `values`, (n_edges, n_columns), over the edges that close a triangle.

        For the pair (u, v), the edge u-w is weighted by the squared Jaccard index of v-w:
        if v and w have the same neighbors, u probably has the same relation to both.
        """
        values, similarities = np.ascontiguousarray(values, _core.real), self._similarities
        sums = _core.zeros(len(pairs), values.shape[1])
        for batch in split_into_batches(len(pairs)):
            _core.pairs.sum_over_triangles(
                self._csr.indptr,
                self._csr.indices,
                self.entry_edges,
                similarities,
                values,
                self._order_by_degree(pairs[batch]),
                MAX_TRIANGLE_SAMPLES,
                sums[batch],
                self.n_threads,
            )
        return sums

    @cached_property
    def _similarities(self) -> FloatArray:
        return np.asarray(self.edge_paths.jaccard**2, _core.real)

    @cached_property
    def _triangle_values(self) -> FloatArray:
        sizes = np.log1p(self.edge_paths.common_neighbors)
        columns = [np.ones_like(sizes), self.edge_paths.jaccard, sizes, sizes**2]
        return np.stack(columns, axis=1, dtype=_core.real)

    def summarize_triangles(self, pairs: Pairs) -> list[FloatArray]:
        """Describe the edges from each pair to its common neighbors.

        Returns their total weight in `sum_over_triangles`, their mean Jaccard index, and
        the mean and the deviation of the logarithm of their own common neighbors. Edges
        that agree in these probably belong to one group, which then holds the pair too.
        """
        total, *sums = self.sum_over_triangles(self._triangle_values, pairs).T
        jaccard, size, squared_size = (values / (total + 1e-6) for values in sums)
        return [total, jaccard, size, np.sqrt((squared_size - size**2).clip(0) + 0.01)]

    def smooth(self, rows: FloatArray, n_hops: int) -> FloatArray:
        """Multiply padded `rows` by the power `n_hops` of D^-1/2 (A + I) D^-1/2."""
        buffers = [_core.zeros(*rows.shape) for _ in range(min(n_hops, 2))]
        for hop in range(n_hops):
            out = buffers[hop % 2]
            _core.linalg.spmm(*self._normalized, rows, out, 0, 0, False, self.n_threads)
            rows = out
        return rows

    @cached_property
    def _normalized(self) -> KernelCSR:
        matrix = sparse.csr_array(self.adjacency + sparse.eye_array(self.n_nodes))
        factors = matrix.sum(axis=1) ** -0.5
        matrix.data *= factors[get_coo_rows(matrix)] * factors[matrix.indices]
        return to_kernel_csr(matrix)
