"""The input of a network."""

from dataclasses import dataclass
from typing import Any, Self, cast

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from .. import _core
from .._core import FloatArray
from ..graph import CSRArray, Graph
from .features import Features


@dataclass(frozen=True)
class LabelInputs:
    """The known targets that a network may read.

    Attributes
    ----------
    node_indices : array of shape (n_known,)
        Sorted and unique.
    values : csr_array of shape (n_known, n_outputs)
        One-hot classes, or a standardized value.
    """

    node_indices: NDArray[np.intp]
    values: CSRArray

    @classmethod
    def from_samples(
        cls, node_indices: NDArray[np.integer], values: CSRArray | FloatArray
    ) -> Self:
        """Sort the samples by node, and average those that share a node."""
        nodes, rows, counts = np.unique(
            node_indices, return_inverse=True, return_counts=True
        )
        means = sparse.csr_array(
            (1 / counts[rows], (rows, np.arange(len(rows)))), shape=(len(nodes), len(rows))
        )
        return cls(
            nodes.astype(np.intp), sparse.csr_array(means @ values).astype(_core.real)
        )

    def select(self, is_selected: NDArray[np.bool_]) -> LabelInputs:
        """Return the labels for which `is_selected`, of shape (n_known,), is true."""
        return LabelInputs(self.node_indices[is_selected], self.values[is_selected])

    def take(self, nodes: NDArray[np.integer]) -> LabelInputs:
        """Return the labels of a subgraph, whose sorted `nodes` are renumbered from 0."""
        positions = np.searchsorted(self.node_indices, nodes)
        local_nodes = np.flatnonzero(positions < len(self.node_indices))
        local_nodes = local_nodes[
            self.node_indices[positions[local_nodes]] == nodes[local_nodes]
        ]
        return LabelInputs(local_nodes, self.values[positions[local_nodes]])

    def to_matrix(self, n_nodes: int) -> CSRArray:
        """Return (n_nodes, n_outputs + 1). The last column is 1 where a label is known."""
        values, n_outputs = self.values, self.values.shape[1]
        row_ends, counts = values.indptr[1:], np.zeros(n_nodes + 1, np.intp)
        counts[self.node_indices + 1] = np.diff(values.indptr) + 1
        return sparse.csr_array(
            (
                np.insert(values.data, row_ends, 1),
                np.insert(values.indices, row_ends, n_outputs),
                counts.cumsum(),
            ),
            shape=(n_nodes, n_outputs + 1),
        )


@dataclass(frozen=True)
class GraphData:
    """Preprocessed features and their graph.

    Attributes
    ----------
    features : Features
    graph : Graph
    node_indices : array of shape (n_input_rows,)
        The node of each row of the user's input. Without a given graph, duplicate rows
        share a node.
    row_ids : array, pandas index or None
        The id of each row of the user's input.
    routing_prior : array of shape (n_stored_edges, n_channels), optional
        The prior routing weights of each stored edge.
    has_continuous_features : bool
        Whether the features are continuous and the graph was not built from them.
    label_inputs : LabelInputs, optional
        The labels that a network with `uses_labels` reads. None shows no label.
    parent_degrees : array of shape (n_nodes, n_message_types), optional
        For a subgraph, the degrees of its nodes in the full graph.
    sampling_factors : array of shape (n_nodes,), optional
        For a sampled subgraph, the factors that make a sum over the neighbors unbiased.
    fitted_indices : array of shape (n_nodes,), optional
        Each node's index in the fitted graph, or -1.
    """

    features: Features
    graph: Graph
    node_indices: NDArray[np.intp]
    row_ids: Any = None
    routing_prior: FloatArray | None = None
    has_continuous_features: bool = False
    label_inputs: LabelInputs | None = None
    parent_degrees: NDArray[np.integer] | None = None
    sampling_factors: FloatArray | None = None
    fitted_indices: NDArray[np.intp] | None = None

    def get_degrees(
        self, nodes: NDArray[np.integer] | slice = slice(None)
    ) -> NDArray[np.integer]:
        """Return the number of messages of each type that `nodes` get in the full graph."""
        if self.parent_degrees is not None:
            return self.parent_degrees[nodes]
        offsets = [adjacency.indptr for adjacency in self.graph.typed_adjacencies]
        return np.column_stack([each[1:][nodes] - each[:-1][nodes] for each in offsets])

    def to_input_order[T: NDArray[Any]](self, node_values: T) -> T:
        """Return the values of each row of the user's input."""
        indices = self.node_indices
        is_identity = len(node_values) == len(indices) and np.all(np.diff(indices) == 1)
        return node_values if is_identity else cast(T, node_values[indices])
