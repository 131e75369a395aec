"""Filling in the unknown relations of a graph, for the node classifier and regressor."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy import sparse

from .._utils.state import State, StateReader
from ..graph.csr import get_coo_rows
from ..nn.data import GraphData
from ..preprocessing import Preprocessor
from .inputs import InputEncoder
from .relations import RelationModel


@dataclass(frozen=True)
class RelationImputer:
    """Move each edge of unknown relation to the message types of its probable relations."""

    input_encoder: InputEncoder
    relation_model: RelationModel

    @classmethod
    def fit(
        cls, data: GraphData, has_features: bool, seed: int, n_threads: int
    ) -> Self | None:
        """Return None unless the graph has several relations, and edges without any."""
        schema = data.graph.schema
        if not schema.has_unknown_relation or len(schema.relations or ()) < 2:
            return None
        rng = np.random.default_rng(seed)
        input_encoder = InputEncoder.fit(data, has_features, seed, rng)
        relational = input_encoder.transform(data, n_threads)
        return cls(input_encoder, RelationModel.fit(relational, rng))

    def transform(self, data: GraphData, n_threads: int) -> GraphData:
        """Give an edge its most probable relation, and each other one above one half."""
        graph, n_directions = data.graph, 1 + data.graph.is_directed
        typed, unknown = (
            graph.typed_adjacencies[:-n_directions],
            graph.typed_adjacencies[-n_directions:],
        )
        relational = self.input_encoder.transform(data, n_threads)
        matrices = list(typed)
        for direction, matrix in enumerate(unknown):
            pairs = np.stack([get_coo_rows(matrix), matrix.indices], axis=1, dtype=np.int32)
            # Both directions of an edge share one prediction, so the result is symmetric.
            edge_indices, inverse = np.unique(
                relational.data.graph.find_edges(pairs), return_inverse=True
            )
            probabilities = self.relation_model.predict_proba(
                relational, relational.data.graph.edges[edge_indices]
            )
            thresholds = probabilities.max(axis=1, keepdims=True).clip(max=0.5)
            for relation, is_member in enumerate((probabilities >= thresholds).T):
                mask, index = is_member[inverse], relation * n_directions + direction
                coordinates = pairs[mask, 0], pairs[mask, 1]
                added = sparse.csr_array((matrix.data[mask], coordinates), matrix.shape)
                matrices[index] = sparse.csr_array(matrices[index].maximum(added))
        matrices += [sparse.csr_array(m.shape, dtype=m.dtype) for m in unknown]
        return replace(data, graph=replace(graph, split_adjacencies=tuple(matrices)))

    def accepts(self, preprocessor: Preprocessor) -> bool:
        """Return whether the imputer fits the output of `preprocessor`."""
        schema = preprocessor.graph_schema
        return (
            self.input_encoder.accepts(preprocessor)
            and schema.has_unknown_relation
            and len(schema.relations or ()) == len(self.relation_model.intercepts)
        )

    def state_dict(self) -> State:
        return {"input_encoder": self.input_encoder, "relation_model": self.relation_model}

    @classmethod
    def from_state_dict(cls, state: State) -> Self:
        with StateReader(cls.__name__, state) as reader:
            return cls(
                reader.read("input_encoder", InputEncoder),
                reader.read("relation_model", RelationModel),
            )
