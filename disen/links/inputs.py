"""From preprocessed input to what the link predictor reads."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from .._core import FloatArray
from .._utils.errors import InputError, InputTypeError
from .._utils.state import State, StateReader
from ..factors.profiles import ProfiledGraph, ProfileProjection, draw_random_profiles
from ..graph.formats import to_object_array
from ..graph.identity import find_node_indices
from ..graph.pairs import PairGraph, Pairs
from ..nn.data import GraphData
from ..preprocessing import Preprocessor
from .network import EncoderInputs
from .relations import RelationalGraph, get_known_relations


@dataclass(frozen=True)
class InputEncoder:
    """The fitted state that gives the nodes of a graph their profiles.

    Attributes
    ----------
    projection : ProfileProjection or None
        None for a graph without features, whose profiles are drawn from `seed`.
    seed : int
    """

    projection: ProfileProjection | None
    seed: int

    @classmethod
    def fit(
        cls, data: GraphData, has_features: bool, seed: int, rng: np.random.Generator
    ) -> Self:
        projection = (
            ProfileProjection.fit(data.features.rows, rng) if has_features else None
        )
        return cls(projection, seed)

    def accepts(self, preprocessor: Preprocessor) -> bool:
        """Return whether the projection fits the output of `preprocessor`."""
        if self.projection is None or preprocessor.n_input_features is None:
            return self.projection is None and preprocessor.n_input_features is None
        return len(self.projection.axes) == preprocessor.n_features

    def transform(self, data: GraphData, n_threads: int) -> RelationalGraph:
        graph = PairGraph(data.graph.adjacency, n_threads)
        if self.projection is None:
            profiles = draw_random_profiles(graph.n_nodes, self.seed)
        else:
            profiles = self.projection.transform(data.features.rows)
        return RelationalGraph(
            ProfiledGraph(graph, profiles, self.projection is not None),
            get_known_relations(data.graph, graph),
        )

    def build_encoder_inputs(
        self, data: GraphData, graph: PairGraph, relation_weights: FloatArray | None
    ) -> EncoderInputs:
        """`relation_weights`, (n_edges, n_channels), becomes the routing prior."""
        return EncoderInputs(
            graph.adjacency,
            None if self.projection is None else data.features,
            data.features.n_columns,
            None if relation_weights is None else relation_weights[graph.entry_edges],
        )

    def state_dict(self) -> State:
        return {"projection": self.projection, "seed": self.seed}

    @classmethod
    def from_state_dict(cls, state: State) -> Self:
        with StateReader(cls.__name__, state) as reader:
            projection = reader.read_optional("projection", ProfileProjection)
            return cls(projection, reader.read_integer("seed", 0, 2**32 - 1))


def _to_id_column(values: Any) -> NDArray[Any]:
    """Convert ids to a vector. A list keeps each id's type: 7 differs from "7"."""
    return np.asarray(values) if hasattr(values, "dtype") else to_object_array(values)


def read_nodes(nodes: Any, n_nodes: int, node_ids: Any) -> NDArray[np.intp]:
    """Return the row of each id in `nodes`, or every row for None."""
    if nodes is None:
        return np.arange(n_nodes)
    if isinstance(nodes, str | bytes) or not np.iterable(nodes):
        nodes = [nodes]
    column = _to_id_column(nodes)
    if column.ndim != 1 or column.dtype == bool:
        raise InputError(
            f"nodes must be a list of node ids; got {column.dtype} of shape {column.shape}."
        )
    if len(column) == 0:
        return np.zeros(0, np.intp)
    return find_node_indices(column, n_nodes, node_ids, "The nodes")


def read_pairs(pairs: Any, n_nodes: int, node_ids: Any) -> Pairs:
    """Return the rows of an (m, 2) array, a list of pairs or a DataFrame of ids."""
    if hasattr(pairs, "columns"):
        names = list(pairs.columns)
        names = ["source", "target"] if {"source", "target"} <= set(names) else names
        columns = [np.asarray(pairs[name]) for name in names]
    elif isinstance(pairs, np.ndarray):
        columns = list(np.asarray(pairs).T) if pairs.ndim == 2 else []
    else:
        try:
            rows = [() if isinstance(pair, str | bytes) else tuple(pair) for pair in pairs]
        except TypeError as error:
            raise InputTypeError(
                f"pairs must be a list of pairs of nodes: {error}"
            ) from error
        is_valid = all(len(row) == 2 for row in rows)
        columns = [to_object_array(row[i] for row in rows) for i in range(2 * is_valid)]
    if len(columns) != 2:
        raise InputError(
            "pairs must have shape (n_pairs, 2), or be a DataFrame with the columns source "
            "and target."
        )
    if len(columns[0]) == 0:
        return np.zeros((0, 2), np.int32)
    indices = [find_node_indices(ids, n_nodes, node_ids, "The pairs") for ids in columns]
    return np.stack(indices, axis=1, dtype=np.int32)
