"""The properties of a training graph that every prediction must reuse."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from .._utils.state import State, StateReader

type Relation = str | int

# Each message type has its own index array over all nodes.
MAX_RELATIONS = 256


@dataclass(frozen=True)
class GraphSchema:
    """How `check_graph` reads edges. The default reads an undirected, untyped graph.

    Attributes
    ----------
    is_directed : bool
    relations : tuple or None
        The sorted relation names. If None, the edges' relations are ignored.
    has_unknown_relation : bool
        Whether edges without a relation have a message type, after those of `relations`.
    weight_scale : float or None
        The divisor of the edge weights. If None, each graph's own mean weight.
    relation_frequencies : tuple of float
        Each relation's fraction of the training edges. Without `has_unknown_relation`,
        the weight of an edge that has no relation is divided in these proportions.
    has_relation_prior : bool
        Whether several relations are the routing prior of a network without message types.
        False for a model from a file of format 2, which was trained without that prior.
    """

    is_directed: bool = False
    relations: tuple[Relation, ...] | None = None
    has_unknown_relation: bool = False
    weight_scale: float | None = None
    relation_frequencies: tuple[float, ...] = ()
    has_relation_prior: bool = True

    @property
    def n_edge_types(self) -> int:
        """The number of relations, including the unknown one."""
        if self.relations is None:
            return 1
        return len(self.relations) + self.has_unknown_relation

    @property
    def n_message_types(self) -> int:
        """The length of `Graph.typed_adjacencies`."""
        return self.n_edge_types * (1 + self.is_directed)

    def state_dict(self) -> State:
        return {
            "is_directed": self.is_directed,
            "relations": self.relations,
            "has_unknown_relation": self.has_unknown_relation,
            "weight_scale": self.weight_scale,
            "relation_frequencies": np.array(self.relation_frequencies),
            "has_relation_prior": self.has_relation_prior,
        }

    @classmethod
    def from_state_dict(cls, state: State) -> Self:
        with StateReader("GraphSchema", state) as reader:
            relations = reader.read_optional("relations", tuple)
            reader.check(
                "relations",
                relations is None
                or (
                    all(isinstance(name, str | int) for name in relations)
                    and 0 < len(set(relations)) == len(relations) <= MAX_RELATIONS
                ),
                f"be 1 to {MAX_RELATIONS} unique strings or integers",
            )
            frequencies = reader.read_array("relation_frequencies", (len(relations or ()),))
            reader.check(
                "relation_frequencies",
                np.all((frequencies >= 0) & (frequencies <= 1)),
                "be in [0, 1]",
            )
            has_scale = not reader.is_none("weight_scale")
            return cls(
                reader.read_flag("is_directed"),
                relations,
                reader.read_flag("has_unknown_relation"),
                reader.read_number("weight_scale", 5e-324) if has_scale else None,
                tuple(frequencies.tolist()),
                reader.read_flag("has_relation_prior"),
            )


PLAIN_SCHEMA = GraphSchema()
