"""Evaluating many ablations of many nodes in a few predictions.

Each ablation is a set of node copies that is appended to the graph. A copy receives the
messages of its original's neighbors, and sends messages only to the copies of its own
ablation. So ablations do not affect each other, and an intact copy has exactly the outputs
of its original. Only the model's outputs are read, so this works for any model.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from .._core import FloatArray
from ..graph import CSRArray, Graph
from ..nn.data import GraphData, LabelInputs
from ..nn.features import Features
from ..training.subgraph import Subgraph

type Indices = NDArray[np.intp]
type Mask = NDArray[np.bool_]

# The size of a graph counts a node as this many edges, and one more per so many features.
EDGES_PER_NODE, FEATURES_PER_EDGE = 32, 8
# A batch of copies is at most this many times the size of the graph, or the minimum size.
BATCH_TO_GRAPH_RATIO, MIN_BATCH_SIZE = 2, 2**21
NO_INDICES = np.empty(0, np.intp)


class CopiedRows(NamedTuple):
    """The copies' rows of one adjacency matrix.

    `entries` index the original matrix. At `internal_positions`, `columns` index the
    copies and not the original nodes.
    """

    counts: Indices
    entries: Indices
    columns: NDArray[np.signedinteger]
    weights: FloatArray
    internal_positions: Indices = NO_INDICES


class Copies(NamedTuple):
    """The copies of some ablations. Each ablation's first copy is in `centers`.

    Feature `ablated_features[i]` of copy `ablated_copies[i]` is replaced by its mean.
    """

    originals: Indices
    centers: Indices
    matrices: list[CopiedRows]
    ablated_copies: Indices = NO_INDICES
    ablated_features: Indices = NO_INDICES
    has_labels: bool = True


def get_matrices(graph: Graph) -> tuple[CSRArray, ...]:
    return graph.adjacency, *graph.split_adjacencies


def get_row_entries(matrix: CSRArray, node: int) -> Indices:
    return np.arange(matrix.indptr[node], matrix.indptr[node + 1])


def _split_ablations(n_ablations: int, n_edges: int) -> Iterator[slice]:
    """Split a hub's ablations, of `n_edges` each, so that each part fits in a batch."""
    # Not `gen_batches`, whose validation would take longer than the copies of most nodes.
    step = max(MIN_BATCH_SIZE // max(n_edges, 1), 1)
    return (slice(start, start + step) for start in range(0, n_ablations, step))


@dataclass(frozen=True)
class EdgeAblations:
    """Copies of one node, each with a subset of the node's edges.

    They lack the node's training label. An isolated copy would predict that label with
    certainty, and so every neighbor would seem to oppose it.

    Attributes
    ----------
    node : int
    keep_mask : array of shape (n_ablations, n_neighbors or n_message_types)
    is_by_type : bool
        Whether `keep_mask` selects message types, and not neighbors.
    has_neighbor_features : bool
        Whether feature i marks the edge to node i, as in a model without X.
    """

    node: int
    keep_mask: Mask
    is_by_type: bool = False
    has_neighbor_features: bool = False

    def __len__(self) -> int:
        return len(self.keep_mask)

    def build_copies(self, graph: Graph) -> Iterator[Copies]:
        matrices = get_matrices(graph)
        entries = [get_row_entries(matrix, self.node) for matrix in matrices]
        neighbors = graph.adjacency.indices[entries[0]]
        positions = [
            np.searchsorted(neighbors, matrix.indices[row])
            for matrix, row in zip(matrices, entries, strict=True)
        ]
        for batch in _split_ablations(len(self), len(neighbors)):
            keep_mask = self.keep_mask[batch]
            weights = [
                matrix.data[row]
                * keep_mask[:, [index - 1] if self.is_by_type else positions[index]]
                for index, (matrix, row) in enumerate(zip(matrices, entries, strict=True))
            ]
            if self.is_by_type:  # a merged edge has the largest weight among its types
                weights[0].fill(0)
                for typed, columns in zip(weights[1:], positions[1:], strict=True):
                    weights[0][:, columns] = np.maximum(weights[0][:, columns], typed)
            copied = []
            for matrix, row, values in zip(matrices, entries, weights, strict=True):
                is_kept = values > 0
                kept = np.broadcast_to(row, values.shape)[is_kept]
                counts = is_kept.sum(axis=1)
                copied.append(
                    CopiedRows(counts, kept, matrix.indices[kept], values[is_kept])
                )
            n_copies, removed = len(keep_mask), (NO_INDICES, NO_INDICES)
            if self.has_neighbor_features:
                copies, columns = np.nonzero(weights[0] == 0)
                removed = copies, neighbors[columns].astype(np.intp)
            yield Copies(
                np.full(n_copies, self.node),
                np.arange(n_copies),
                copied,
                *removed,
                has_labels=False,
            )


@dataclass(frozen=True)
class FeatureAblations:
    """Copies of some nodes, in which one group of features is replaced by its mean.

    Attributes
    ----------
    nodes : array
        The node whose outputs are read, then other nodes.
    groups : sequence of arrays
        The features of each ablation.
    """

    nodes: Indices
    groups: Sequence[Indices]

    def __len__(self) -> int:
        return len(self.groups)

    def _copy_rows(self, matrix: CSRArray) -> CopiedRows:
        rows = [get_row_entries(matrix, node) for node in self.nodes.tolist()]
        counts, entries = np.array([len(row) for row in rows]), np.concatenate(rows)
        columns, n_nodes = matrix.indices[entries], matrix.shape[0]
        positions, copies = np.nonzero(columns[:, None] == self.nodes)
        columns[positions] = n_nodes + copies
        order = np.lexsort((columns, np.repeat(np.arange(len(rows)), counts)))
        entries, columns = entries[order], columns[order]
        positions = np.flatnonzero(columns >= n_nodes)
        columns[positions] -= n_nodes
        return CopiedRows(counts, entries, columns, matrix.data[entries], positions)

    def build_copies(self, graph: Graph) -> Iterator[Copies]:
        templates = [self._copy_rows(matrix) for matrix in get_matrices(graph)]
        for batch in _split_ablations(len(self), len(templates[0].entries)):
            groups = self.groups[batch]
            centers = len(self.nodes) * np.arange(len(groups))
            copied = [_repeat_rows(template, centers) for template in templates]
            first_copies = np.repeat(centers, [len(group) for group in groups])
            yield Copies(
                np.tile(self.nodes, len(groups)),
                centers,
                copied,
                (first_copies[:, None] + np.arange(len(self.nodes))).ravel(),
                np.repeat(np.concatenate(groups), len(self.nodes)),
            )


def _repeat_rows(template: CopiedRows, first_copies: Indices) -> CopiedRows:
    """Repeat the rows of one ablation, for ablations that start at `first_copies`."""

    def repeat[T: np.generic](array: NDArray[T]) -> NDArray[T]:
        return array[None].repeat(len(first_copies), axis=0).ravel()

    row_starts = len(template.columns) * np.arange(len(first_copies))
    positions = row_starts[:, None] + template.internal_positions
    columns = repeat(template.columns)
    columns[positions] += first_copies[:, None]
    return CopiedRows(
        repeat(template.counts),
        repeat(template.entries),
        columns,
        repeat(template.weights),
        positions.ravel(),
    )


type Ablations = EdgeAblations | FeatureAblations


@dataclass(frozen=True)
class AblationEvaluator:
    """Runs a model on a graph with appended copies.

    Attributes
    ----------
    data : GraphData
    feature_columns : csr_array of shape (n_features, n_encoded_columns)
        Marks the columns of `data.features` that encode each of the user's features.
    compute_outputs : callable
        Returns the outputs, (n_outputs, n_owned_nodes), of a subgraph.
    """

    data: GraphData
    feature_columns: CSRArray
    compute_outputs: Callable[[Subgraph], FloatArray]

    def evaluate(self, ablations: Iterable[Ablations]) -> FloatArray:
        """Return the outputs of all ablations, (n_outputs, total number of ablations)."""
        graph = self.data.graph
        n_values = self.data.features.rows.size / graph.n_nodes
        node_size = EDGES_PER_NODE + int(n_values / FEATURES_PER_EDGE)
        graph_size = graph.adjacency.nnz + node_size * graph.n_nodes
        max_size = max(BATCH_TO_GRAPH_RATIO * graph_size, MIN_BATCH_SIZE)
        batch: list[Copies] = []
        outputs, size = [], 0
        for each in ablations:
            for copies in each.build_copies(graph):
                if size >= max_size:
                    outputs.append(self.compute_outputs(self._append_copies(batch)))
                    batch, size = [], 0
                batch.append(copies)
                size += len(copies.matrices[0].entries)
                size += node_size * len(copies.originals)
        return np.hstack([*outputs, self.compute_outputs(self._append_copies(batch))])

    def _append_copies(self, batch: list[Copies]) -> Subgraph:
        data, n_nodes = self.data, self.data.graph.n_nodes
        sizes = [n_nodes, *(len(copies.originals) for copies in batch)]
        offsets = np.cumsum(sizes[:-1]).tolist()
        copied = np.concatenate([copies.originals for copies in batch])
        originals = np.append(np.arange(n_nodes), copied)

        def concatenate_shifted(arrays: Iterable[Indices]) -> Indices:
            return np.concatenate(list(map(np.add, arrays, offsets, strict=True)))

        matrices = [
            _append_rows(matrix, [copies.matrices[index] for copies in batch], offsets)
            for index, matrix in enumerate(get_matrices(data.graph))
        ]
        graph = Graph(matrices[0], None, data.graph.schema, tuple(matrices[1:]))
        features = self._ablate_features(
            data.features.take(originals),
            concatenate_shifted(copies.ablated_copies for copies in batch),
            np.concatenate([copies.ablated_features for copies in batch]),
        )
        extended = GraphData(features, graph, np.arange(len(originals)))
        if (prior := data.routing_prior) is not None:
            priors = [prior[copies.matrices[0].entries] for copies in batch]
            extended = replace(extended, routing_prior=np.vstack([prior, *priors]))
        if data.fitted_indices is not None:
            extended = replace(extended, fitted_indices=data.fitted_indices[originals])
        if data.label_inputs is not None:
            has_label = np.repeat([True, *(copies.has_labels for copies in batch)], sizes)
            labels = _take_labels(data.label_inputs, originals, has_label)
            extended = replace(extended, label_inputs=labels)
        # A node at the boundary of a subgraph has more edges than the subgraph stores.
        outside_degrees = (
            data.get_degrees() - replace(data, parent_degrees=None).get_degrees()
        )
        degrees = extended.get_degrees() + outside_degrees[originals]
        centers = concatenate_shifted(copies.centers for copies in batch)
        return Subgraph(replace(extended, parent_degrees=degrees), None, centers)

    def _ablate_features(
        self, features: Features, nodes: Indices, feature_indices: Indices
    ) -> Features:
        """Replace the encoded columns by their means, in place if the rows are dense."""
        if len(nodes) == 0:
            return features
        pairs, columns = self.feature_columns[feature_indices].tocoo().coords
        rows, nodes = features.rows, nodes[pairs]
        means = get_column_means(features)[columns]
        if isinstance(rows, np.ndarray):
            rows[nodes, columns] = means
            return features
        changes = means - rows[nodes, columns]
        rows = rows + sparse.csr_array((changes, (nodes, columns)), shape=rows.shape)
        return Features(sparse.csr_array(rows), features.max_dropout, features.center)


def get_column_means(features: Features) -> FloatArray:
    """Return the training mean of each encoded column. Continuous ones are centered."""
    center = features.center
    return np.zeros(features.n_columns, np.float32) if center is None else center


def _append_rows(matrix: CSRArray, parts: list[CopiedRows], offsets: list[int]) -> CSRArray:
    counts = np.concatenate([np.diff(matrix.indptr), *(part.counts for part in parts)])
    columns = np.concatenate(
        [matrix.indices, *(part.columns for part in parts)], dtype=np.int32
    )
    start = len(matrix.indices)
    for part, offset in zip(parts, offsets, strict=True):
        columns[start + part.internal_positions] += offset
        start += len(part.columns)
    indptr = np.cumulative_sum(counts, include_initial=True)
    return sparse.csr_array(
        (
            np.concatenate([matrix.data, *(part.weights for part in parts)]),
            columns,
            indptr.astype(np.int32) if indptr[-1] < 2**31 else indptr,
        ),
        shape=(len(counts), len(counts)),
    )


def _take_labels(labels: LabelInputs, originals: Indices, has_label: Mask) -> LabelInputs:
    positions = np.full(len(originals), -1)
    positions[labels.node_indices] = np.arange(len(labels.node_indices))
    labeled_nodes = np.flatnonzero(has_label & (positions[originals] >= 0))
    return LabelInputs(labeled_nodes, labels.values[positions[originals[labeled_nodes]]])
