"""A graph as one row per edge and relation, for drawing and for export."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from .csr import CSRArray
from .graph import Graph
from .schema import GraphSchema

UNKNOWN_RELATION = "unknown relation"


def get_relation_names(schema: GraphSchema) -> list[str]:
    """Return the name of each edge type, or no name if the edges have no relations."""
    names = [str(relation) for relation in schema.relations or ()]
    return names + [UNKNOWN_RELATION] * schema.has_unknown_relation


@dataclass(frozen=True)
class EdgeTable:
    """The edges of a graph. An undirected edge has one row for each of its relations.

    Attributes
    ----------
    sources, targets, weights, relation_indices : arrays of shape (n_edges,)
    relation_names : list of str
        Empty if the edges have no relations.
    n_nodes : int
    is_directed : bool
    """

    sources: NDArray[np.integer]
    targets: NDArray[np.integer]
    weights: NDArray[np.floating]
    relation_indices: NDArray[np.integer]
    relation_names: list[str]
    n_nodes: int
    is_directed: bool

    @classmethod
    def from_graph(cls, graph: Graph) -> Self:
        """List the edges of `graph`, with the weights in the input's unit."""
        if graph.is_directed:
            matrices = [outgoing.tocoo() for outgoing in graph.typed_adjacencies[1::2]]
        else:
            matrices = [sparse.triu(each, format="coo") for each in graph.typed_adjacencies]
        sources, targets = np.hstack([np.array(each.coords) for each in matrices])
        weights = np.concatenate([each.data for each in matrices])
        return cls(
            sources,
            targets,
            weights * (graph.schema.weight_scale or 1.0),
            np.repeat(np.arange(len(matrices)), [each.nnz for each in matrices]),
            get_relation_names(graph.schema),
            graph.n_nodes,
            graph.is_directed,
        )

    def __len__(self) -> int:
        return len(self.sources)

    def compute_degrees(self) -> NDArray[np.intp]:
        """Return the number of rows in which each node is an endpoint."""
        return np.bincount(np.append(self.sources, self.targets), minlength=self.n_nodes)

    def sample(self, max_edges: int) -> Self:
        """Return at most `max_edges` rows, in a fixed random order.

        An edge is kept with a probability inversely proportional to the lower degree of
        its endpoints in its relation, so that leaves and rare relations keep their edges.
        """
        rng = np.random.default_rng(0)
        kept = np.arange(len(self))
        if len(self) > max_edges:
            priorities = rng.random(len(self))
            for relation_index in range(max(len(self.relation_names), 1)):
                mask = self.relation_indices == relation_index
                endpoints = np.array([self.sources[mask], self.targets[mask]])
                priorities[mask] *= np.bincount(endpoints.ravel())[endpoints].min(axis=0)
            kept = np.sort(np.argpartition(priorities, max_edges)[:max_edges])
        kept = rng.permutation(kept)
        return replace(
            self,
            sources=self.sources[kept],
            targets=self.targets[kept],
            weights=self.weights[kept],
            relation_indices=self.relation_indices[kept],
        )

    def to_adjacency(self) -> CSRArray:
        """Return the symmetric matrix of the summed weights, relative to the largest."""
        weights = self.weights / (self.weights.max(initial=0) or 1)
        shape = self.n_nodes, self.n_nodes
        matrix = sparse.csr_array((weights, (self.sources, self.targets)), shape=shape)
        return sparse.csr_array(matrix + matrix.T)
