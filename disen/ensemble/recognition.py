"""Recognizing the fitted nodes in a graph, so that their labels can be inputs.

A node whose features are unique is recognized by them, and by one of two fitted neighbors.
Any other node needs its whole 3-hop neighborhood, apart from nodes that are new. Where
both graphs have ids, the ids must agree too. Only hashes of the features are stored.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.utils import gen_batches

from .._utils.state import State, StateReader
from ..graph import CSRArray
from ..graph.formats import is_range
from ..neighbors.duplicates import find_hashes
from ..nn.data import GraphData

type Hashes = NDArray[np.uint64]
type Indices = NDArray[np.intp]

N_HOPS = 3
# Scaled features are rounded to this many steps per unit, so that their hashes survive a
# change of precision or of CPU.
FEATURE_RESOLUTION = 2**13
# The fraction of the fitted nodes whose hash repeats estimates the probability that a node
# of another graph matches by chance. Above this, such hashes do not identify nodes.
MAX_REPEATED_FRACTION = 0.1
BATCH_ROWS, BATCH_EDGES = 1024, 2**18


def _mix_bits(values: Hashes) -> Hashes:
    """Return the SplitMix64 finalizer of each value."""
    values = (values ^ (values >> 30)) * np.uint64(0xBF58476D1CE4E5B9)
    values = (values ^ (values >> 27)) * np.uint64(0x94D049BB133111EB)
    return np.asarray(values ^ (values >> 31), np.uint64)


def _hash_features(data: GraphData, n_columns: int) -> Hashes:
    """Hash the rounded rows by a linear map modulo 2^64. 0 stands for an absent node."""
    columns = np.arange(min(n_columns, data.features.n_columns), dtype=np.uint64)
    multipliers, sums = _mix_bits(columns + np.uint64(1)), []
    for batch in gen_batches(data.graph.n_nodes, BATCH_ROWS):
        rows: Any = data.features.take(batch).rows[:, :n_columns] * FEATURE_RESOLUTION
        rounded = np.rint(rows) if isinstance(rows, np.ndarray) else rows.rint()
        sums.append(rounded.astype(np.int64) @ multipliers.view(np.int64))
    return _mix_bits(np.concatenate(sums).view(np.uint64)) | np.uint64(1)


def _reduce_neighbors(ufunc: np.ufunc, adjacency: CSRArray, values: Hashes) -> Hashes:
    """Reduce `values` over each node's neighbors. A node without neighbors gets 0."""
    reduced, indptr = np.zeros_like(values), adjacency.indptr
    nodes = np.flatnonzero(np.diff(indptr))
    for batch in np.array_split(nodes, adjacency.nnz // BATCH_EDGES + 1):
        if len(batch):
            start, stop = indptr[batch[0]], indptr[batch[-1] + 1]
            neighbor_values = values[adjacency.indices[start:stop]]
            reduced[batch] = ufunc.reduceat(neighbor_values, indptr[batch] - start)
    return reduced


def _hash_neighborhoods(adjacency: CSRArray, hashes: Hashes) -> Hashes:
    """Run Weisfeiler-Lehman refinement among the nodes whose hash is not 0."""
    is_present = hashes != 0
    for _ in range(N_HOPS):
        sums = _reduce_neighbors(np.add, adjacency, _mix_bits(hashes))
        hashes = _mix_bits(hashes + _mix_bits(sums)) * is_present
    return hashes


def _hash_wiring(adjacency: CSRArray, fitted_indices: Indices) -> Hashes:
    """Hash which fitted nodes, by index, are in each node's neighborhood."""
    return _hash_neighborhoods(adjacency, (fitted_indices + 1).astype(np.uint64))


def _get_unique_mask(hashes: Hashes) -> NDArray[np.bool_]:
    _, inverse, counts = np.unique(hashes, return_inverse=True, return_counts=True)
    return np.asarray(counts[inverse] == 1)


def _add_occurrence_counts(hashes: Hashes) -> Hashes:
    """Make equal hashes distinct, so that indistinguishable nodes match in row order."""
    order = np.argsort(hashes, kind="stable")
    ordered, counts = hashes[order], np.empty_like(hashes)
    counts[order] = np.arange(len(hashes)) - np.searchsorted(ordered, ordered)
    return hashes + counts


def _format_ids(node_ids: Any) -> NDArray[np.str_] | None:
    """Return the ids as text, or None if there are none or they only number the rows."""
    if node_ids is None or is_range(node_ids):
        return None
    return np.array([str(node_id) for node_id in np.asarray(node_ids).tolist()])


@dataclass(frozen=True)
class NodeRecognizer:
    """The hashes of a fitted graph's nodes, each of shape (n_fitted_nodes,).

    Attributes
    ----------
    n_columns : int
        The number of leading feature columns that are hashed.
    ids : array of text or None
    feature_hashes : array
    neighbor_hashes : array of shape (2, n_fitted_nodes)
        The lowest and the highest feature hash among a node's neighbors, or 0.
    neighborhood_hashes, wiring_hashes : arrays
        Of the features, and of the indices, in a node's neighborhood.
    """

    n_columns: int
    ids: NDArray[np.str_] | None
    feature_hashes: Hashes
    neighbor_hashes: Hashes
    neighborhood_hashes: Hashes
    wiring_hashes: Hashes

    @classmethod
    def fit(cls, data: GraphData, n_columns: int) -> Self:
        adjacency, hashes = data.graph.adjacency, _hash_features(data, n_columns)
        extremes = (np.minimum, np.maximum)
        return cls(
            n_columns,
            _format_ids(data.graph.node_ids),
            hashes,
            np.array([_reduce_neighbors(each, adjacency, hashes) for each in extremes]),
            _hash_neighborhoods(adjacency, hashes),
            _hash_wiring(adjacency, np.arange(len(hashes))),
        )

    @cached_property
    def _has_unique_features(self) -> NDArray[np.bool_]:
        is_unique = _get_unique_mask(self.feature_hashes)
        return is_unique & (np.mean(~is_unique) <= MAX_REPEATED_FRACTION)

    @property
    def is_local(self) -> bool:
        """Whether `match` needs only a node's neighbors, and not the order of all rows."""
        return bool(self._has_unique_features.all())

    def match(self, data: GraphData) -> Indices:
        """Return each node's index in the fitted graph, or -1."""
        adjacency, hashes = data.graph.adjacency, _hash_features(data, self.n_columns)
        ids = None if self.ids is None else _format_ids(data.graph.node_ids)
        if ids is not None:
            indices = find_hashes(ids, self.ids)  # type: ignore[arg-type]
            indices[self.feature_hashes[indices] != hashes] = -1
            is_same = _hash_wiring(adjacency, indices) == self.wiring_hashes[indices]
            is_same |= self._confirm_by_neighbor(adjacency, hashes, indices)
            return np.where(is_same, indices, -1)
        indices = find_hashes(hashes, self.feature_hashes)  # type: ignore[arg-type]
        is_same = self._confirm_by_neighbor(adjacency, hashes, indices)
        if self.is_local:
            return np.where(is_same, indices, -1)
        others = self._match_leading_rows(adjacency, hashes)
        if others is None:
            others = self._match_neighborhoods(adjacency, hashes * (indices >= 0))
        return np.where(is_same, indices, others)

    def _confirm_by_neighbor(
        self, adjacency: CSRArray, hashes: Hashes, indices: Indices
    ) -> NDArray[np.bool_]:
        """Return whether a node has unique features, and one of its stored neighbors."""
        expected, degrees = self.neighbor_hashes[:, indices], np.diff(adjacency.indptr)
        is_confirmed = expected[0] == 0
        batch_size = len(hashes) // (adjacency.nnz // BATCH_EDGES + 1) + 1
        for batch in gen_batches(len(hashes), batch_size):
            rows = np.repeat(np.arange(batch.start, batch.stop), degrees[batch])
            entries = slice(adjacency.indptr[batch.start], adjacency.indptr[batch.stop])
            actual = hashes[adjacency.indices[entries]]
            for stored in expected:
                is_confirmed[rows[actual == stored[rows]]] = True
        return np.asarray(
            is_confirmed & (indices >= 0) & self._has_unique_features[indices]
        )

    def _match_leading_rows(self, adjacency: CSRArray, hashes: Hashes) -> Indices | None:
        """Match by position, if the graph begins with the whole fitted graph."""
        n_fitted = len(self.feature_hashes)
        if not np.array_equal(hashes[:n_fitted], self.feature_hashes):
            return None
        indices = np.arange(len(hashes))
        indices[n_fitted:] = -1
        wiring = _hash_wiring(adjacency, indices)[:n_fitted]
        return indices if np.array_equal(wiring, self.wiring_hashes) else None

    def _match_neighborhoods(self, adjacency: CSRArray, hashes: Hashes) -> Indices:
        if np.mean(~_get_unique_mask(self.neighborhood_hashes)) > MAX_REPEATED_FRACTION:
            return np.full(len(hashes), -1)
        return find_hashes(
            _add_occurrence_counts(_hash_neighborhoods(adjacency, hashes)),  # type: ignore[arg-type]
            _add_occurrence_counts(self.neighborhood_hashes),  # type: ignore[arg-type]
        )

    def state_dict(self) -> State:
        return {
            "n_columns": self.n_columns,
            "ids": self.ids,
            "feature_hashes": self.feature_hashes,
            "neighbor_hashes": self.neighbor_hashes,
            "neighborhood_hashes": self.neighborhood_hashes,
            "wiring_hashes": self.wiring_hashes,
        }

    @classmethod
    def from_state_dict(cls, state: State) -> Self:
        with StateReader("NodeRecognizer", state) as reader:
            feature_hashes = reader.read_array("feature_hashes", (None,), "u")
            shape = feature_hashes.shape
            reader.check("feature_hashes", len(feature_hashes) > 0, "not be empty")
            return cls(
                reader.read_integer("n_columns"),
                None if reader.is_none("ids") else reader.read_array("ids", shape, "U"),
                feature_hashes,
                reader.read_array("neighbor_hashes", (2, *shape), "u"),
                reader.read_array("neighborhood_hashes", shape, "u"),
                reader.read_array("wiring_hashes", shape, "u"),
            )
