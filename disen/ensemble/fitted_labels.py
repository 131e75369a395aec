"""The training labels that a model keeps, and finding their nodes in a graph."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray
from scipy.sparse.csgraph import connected_components

from .._utils.state import State, StateReader
from ..nn.data import GraphData, LabelInputs
from .neighborhoods import N_HOPS, NodeIndices
from .recognition import NodeRecognizer


@dataclass(frozen=True)
class FittedLabels:
    """The labels of the fitted graph, as an input at prediction.

    Attributes
    ----------
    labels : LabelInputs
    recognizer : NodeRecognizer or None
        None if the preprocessor guarantees that the fitted nodes come first.
    is_informative : array of shape (n_fitted_nodes,)
        Without features, whether a node has a path to a label. The other nodes count as
        not recognized, so that they get the label-free prediction.
    """

    labels: LabelInputs
    recognizer: NodeRecognizer | None
    is_informative: NDArray[np.bool_]

    @classmethod
    def fit(
        cls,
        data: GraphData,
        labels: LabelInputs,
        recognizer: NodeRecognizer | None,
        has_features: bool,
    ) -> Self:
        if has_features:
            return cls(labels, recognizer, np.ones(data.graph.n_nodes, bool))
        components = connected_components(data.graph.adjacency, directed=False)[1]
        return cls(labels, recognizer, np.isin(components, components[labels.node_indices]))

    def match_nodes(self, data: GraphData) -> NodeIndices:
        """Return each node's index in the fitted graph, or -1."""
        if self.recognizer is not None:
            return self.recognizer.match(data)
        indices = np.arange(data.graph.n_nodes)
        indices[len(self.is_informative) :] = -1
        return indices

    def attach(self, data: GraphData, fitted_indices: NodeIndices) -> GraphData:
        """Return `data` with the labels of the nodes that have `fitted_indices`."""
        indices = np.where(self.is_informative[fitted_indices], fitted_indices, -1)
        return replace(data, label_inputs=self.labels.take(indices), fitted_indices=indices)

    def state_dict(self) -> State:
        return {
            "node_indices": self.labels.node_indices,
            "values": self.labels.values,
            "recognizer": self.recognizer,
            "is_informative": self.is_informative,
        }

    @classmethod
    def from_state_dict(cls, state: State) -> Self:
        with StateReader("FittedLabels", state) as reader:
            is_informative = reader.read_array("is_informative", (None,), "b")
            nodes = reader.read_indices("node_indices", None, len(is_informative))
            reader.check(
                "node_indices", len(nodes) > 0 and np.all(np.diff(nodes) > 0), "increase"
            )
            values = reader.read_csr("values", (len(nodes), None))
            recognizer = reader.read_optional("recognizer", NodeRecognizer)
            reader.check(
                "recognizer",
                recognizer is None or len(recognizer.feature_hashes) == len(is_informative),
                f"have {len(is_informative)} nodes",
            )
        return cls(LabelInputs(nodes, values), recognizer, is_informative)


def find_label_free_nodes(data: GraphData) -> NDArray[np.bool_]:
    """Return whether each node has no recognized node within `N_HOPS`."""
    if data.fitted_indices is None:
        return np.zeros(data.graph.n_nodes, bool)
    is_near = data.fitted_indices >= 0
    for _ in range(N_HOPS):
        if is_near.any() and not is_near.all():
            is_near |= data.graph.adjacency @ is_near.astype(np.float32) > 0
    return ~is_near
