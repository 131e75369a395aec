"""The validated graph that every estimator consumes."""

from dataclasses import dataclass, replace
from functools import cached_property, reduce
from operator import add
from typing import Any

from numpy.typing import DTypeLike

from .csr import MAX_NODES, CSRArray
from .sampling import NeighborSampler, NodeIndices
from .schema import PLAIN_SCHEMA, GraphSchema, Relation


@dataclass(frozen=True)
class Graph:
    """A graph in canonical form, as `check_graph` returns it.

    Attributes
    ----------
    adjacency : csr_array of shape (n_nodes, n_nodes)
        All relations and both directions, merged. Row i lists the sources of node i's
        messages. Rows are sorted, and there are no self-loops and no duplicate entries.
    node_ids : array, pandas index or None
        The id of each node. None if the nodes are identified by their row indices.
    schema : GraphSchema
    split_adjacencies : tuple of csr_array
        The value of `typed_adjacencies`, or empty if there is only one message type.
    """

    adjacency: CSRArray
    node_ids: Any = None
    schema: GraphSchema = PLAIN_SCHEMA
    split_adjacencies: tuple[CSRArray, ...] = ()

    @property
    def n_nodes(self) -> int:
        return self.adjacency.shape[0]

    @property
    def is_directed(self) -> bool:
        return self.schema.is_directed

    @property
    def relations(self) -> tuple[Relation, ...] | None:
        return self.schema.relations

    @property
    def typed_adjacencies(self) -> tuple[CSRArray, ...]:
        """One matrix per message type, in the form of `adjacency`.

        They are ordered by relation, with the unknown relation last. In a directed graph
        each relation has two: row i lists the nodes with an edge to i, then from i.
        """
        return self.split_adjacencies or (self.adjacency,)

    def astype(self, dtype: DTypeLike) -> Graph:
        """Return the graph with weights of `dtype`. Matrices of that dtype are shared."""
        matrices = (self.adjacency, *self.split_adjacencies)
        adjacency, *split = (matrix.astype(dtype, copy=False) for matrix in matrices)
        return replace(self, adjacency=adjacency, split_adjacencies=tuple(split))

    @cached_property
    def _samplers(self) -> list[NeighborSampler]:
        return list(map(NeighborSampler, (self.adjacency, *self.split_adjacencies)))

    def induce_subgraph(
        self, sorted_nodes: NodeIndices, max_degree: int = MAX_NODES, seed: int = 0
    ) -> Graph:
        """Return the subgraph of unique nodes, with weights in the kernels' precision.

        After the first call, the time is linear in the nodes' degrees, plus one bit per
        node of this graph and message type. A `max_degree` breaks the symmetry. With
        several relations it applies to each type, and `adjacency` keeps their union.
        """
        merged_sampler, *samplers = self._samplers
        split = [
            each.induce_subgraph(sorted_nodes, max_degree, seed)[0] for each in samplers
        ]
        if max_degree < MAX_NODES and len(self.relations or ()) > 1:
            is_sampled = reduce(add, (matrix.astype(bool) for matrix in split))
            adjacency = merged_sampler.induce_subgraph(sorted_nodes)[0] * is_sampled
        else:
            adjacency = merged_sampler.induce_subgraph(sorted_nodes, max_degree, seed)[0]
        node_ids = None if self.node_ids is None else self.node_ids[sorted_nodes]
        return Graph(adjacency, node_ids, self.schema, tuple(split))
