"""One preprocessor for each combination of features and graph that `fit` accepts."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from sklearn.preprocessing import normalize

from .. import _core
from .._utils.errors import InputError
from .._utils.state import State, StateReader
from .._utils.validation import FeatureMatrix, format_preview
from ..graph import Graph, GraphSchema, check_graph
from ..neighbors import KNNGraph
from ..nn.data import GraphData
from ..nn.features import Features
from .frames import FrameEncoder
from .scaler import FeatureScaler


class Preprocessor(ABC):
    """The fitted state that turns a user's input into `GraphData`."""

    graph_schema: GraphSchema
    frame_encoder: FrameEncoder | None = None  # if `fit` was given a DataFrame

    @property
    @abstractmethod
    def n_features(self) -> int:
        """The number of columns that the network reads."""

    @property
    def n_plain_features(self) -> int:
        """The number of leading columns that suffice for trees and linear models."""
        return self.n_features

    @property
    def n_input_features(self) -> int | None:
        """The number of columns of X, or None if X must be None."""
        return None

    @property
    def normalizes_rows(self) -> bool:
        """Whether X has a bag of words, whose lengths are discarded."""
        return False

    @abstractmethod
    def transform(
        self, X: FeatureMatrix | None, graph: Any, row_ids: Any, n_threads: int
    ) -> GraphData:
        """Preprocess a validated X, with its `row_ids`, and a user's graph."""


class FeaturePreprocessor(Preprocessor):
    """The base class of the preprocessors that take features."""

    scaler: FeatureScaler

    @property
    def n_features(self) -> int:
        return self.scaler.n_features

    @property
    def n_plain_features(self) -> int:
        return self.scaler.n_plain_features

    @property
    def n_input_features(self) -> int:
        encoder = self.frame_encoder
        return self.scaler.n_input_features if encoder is None else len(encoder.kinds)

    @property
    def normalizes_rows(self) -> bool:
        return self.scaler.counts.norm_exponent > 0

    @property
    def source_columns(self) -> NDArray[np.intp]:
        """The index in X of the column that each of the network's columns encodes."""
        encoder, columns = self.frame_encoder, self.scaler.source_columns
        return columns if encoder is None else encoder.source_columns[columns]

    def get_feature_names(self, column_names: Sequence[Any]) -> list[Any]:
        """Name what the scaler reads: columns of X, or terms such as "town: oslo".

        `scaler.source_columns` indexes the result.
        """
        encoder = self.frame_encoder
        return (
            [*column_names] if encoder is None else encoder.get_feature_names(column_names)
        )

    def read_encoders(self, reader: StateReader) -> None:
        """Restore `scaler` and `frame_encoder` from a saved state."""
        self.scaler = reader.read("scaler", FeatureScaler)
        self.frame_encoder = encoder = reader.read_optional("frame_encoder", FrameEncoder)
        reader.check(
            "frame_encoder",
            encoder is None or len(encoder.source_columns) == self.scaler.n_input_features,
            f"output {self.scaler.n_input_features} columns",
        )


class AttributedGraphPreprocessor(FeaturePreprocessor):
    """Scale the features when `fit` is given both features and a graph."""

    def __init__(self, scaler: FeatureScaler, graph_schema: GraphSchema) -> None:
        self.scaler, self.graph_schema = scaler, graph_schema

    def transform(
        self, X: FeatureMatrix | None, graph: Any, row_ids: Any, n_threads: int
    ) -> GraphData:
        if X is None or graph is None:
            raise InputError(
                "This model was fitted on features and a graph, and needs both: pass X, "
                "and graph= with the edges among its rows. `transduction_` holds the "
                "labels of the fitted nodes."
            )
        checked = check_graph(
            graph, X.shape[0], row_ids, schema=self.graph_schema, allow_shared_memory=True
        )
        return self.build_data(X, checked)

    def build_data(self, X: FeatureMatrix, graph: Graph) -> GraphData:
        """Return the data of validated features and their checked graph."""
        return GraphData(
            self.scaler.transform_lazily(X),
            graph.astype(_core.real),  # the same precision for every form of the graph
            np.arange(X.shape[0]),
            graph.node_ids,
            has_continuous_features=self.scaler.continuous_fraction > 0.5,
        )

    def state_dict(self) -> State:
        return {
            "scaler": self.scaler,
            "frame_encoder": self.frame_encoder,
            "graph_schema": self.graph_schema,
        }

    @classmethod
    def from_state_dict(cls, state: State) -> Self:
        preprocessor = cls.__new__(cls)
        with StateReader("AttributedGraphPreprocessor", state) as reader:
            preprocessor.read_encoders(reader)
            preprocessor.graph_schema = reader.read("graph_schema", GraphSchema)
        return preprocessor


class FeaturelessPreprocessor(Preprocessor):
    """Use each node's row of A + I, over the fitted nodes, as features when `X=None`."""

    def __init__(self, graph: Graph) -> None:
        self.graph, self.graph_schema = Graph(graph.adjacency, graph.node_ids), graph.schema

    @property
    def n_features(self) -> int:
        return self.graph.n_nodes

    def build_data(self, graph: Graph) -> GraphData:
        """Return the data of `graph`, whose first nodes must be the fitted ones."""
        rows = (graph.adjacency + sparse.eye_array(graph.n_nodes)).tocsr()
        rows = rows[:, np.arange(self.n_features)]
        rows.sort_indices()
        features = Features(normalize(rows).astype(_core.real), 0.5)
        return GraphData(features, graph, np.arange(graph.n_nodes), graph.node_ids)

    def transform(
        self, X: FeatureMatrix | None, graph: Any, row_ids: Any, n_threads: int
    ) -> GraphData:
        if X is not None or graph is None:
            raise InputError(
                "This model was fitted without features: pass X=None, and graph= with the "
                "fitted graph or an extension of it."
            )
        n_fitted = self.graph.n_nodes
        extended = check_graph(
            graph, None, self.graph.node_ids, schema=self.graph_schema, min_nodes=n_fitted
        )
        has_edge = extended.adjacency[:n_fitted, :n_fitted].astype(bool)
        missing = self.graph.adjacency.astype(bool) > has_edge
        if missing.nnz:
            endpoints = np.column_stack(sparse.triu(missing).coords)
            pairs = np.fromiter(map(tuple, endpoints.tolist()), dtype=object)
            raise InputError(
                "This model was fitted without features, so it takes only the fitted graph "
                "or an extension of it. This one lacks the edges between the rows "
                f"{format_preview(pairs)}."
            )
        return self.build_data(extended)

    def state_dict(self) -> State:
        return {
            "adjacency": self.graph.adjacency,
            "node_ids": self.graph.node_ids,
            "graph_schema": self.graph_schema,
        }

    @classmethod
    def from_state_dict(cls, state: State) -> Self:
        with StateReader("FeaturelessPreprocessor", state) as reader:
            n_nodes = reader.read_csr("adjacency", (None, None)).shape[0]
            node_ids = reader.read_any("node_ids")
            reader.check(
                "node_ids",
                node_ids is None or np.shape(node_ids) == (n_nodes,),
                f"have {n_nodes} entries",
            )
            adjacency = reader.read_csr("adjacency", (n_nodes, n_nodes))
            return cls(Graph(adjacency, node_ids, reader.read("graph_schema", GraphSchema)))


class KNNGraphPreprocessor(FeaturePreprocessor):
    """Build a k-nearest-neighbor graph when `fit` is called with `graph=None`.

    At prediction time, edges run only from training nodes to query nodes, so a prediction
    does not depend on the other rows of X.

    Attributes
    ----------
    scaler : FeatureScaler
    knn_graph : KNNGraph
    rows : array or csr_array of shape (n_nodes, n_features)
        The unique scaled training rows.
    """

    def __init__(
        self,
        X: FeatureMatrix,
        scaler: FeatureScaler,
        rng: np.random.RandomState,
        n_threads: int,
    ) -> None:
        self.scaler, self.graph_schema = scaler, GraphSchema(weight_scale=1.0)
        scaled = self.scaler.transform(X)
        self.knn_graph = KNNGraph(scaled, rng, n_threads)
        self.rows = scaled[self.knn_graph.unique_rows]

    def build_training_data(self, row_ids: Any) -> GraphData:
        """Return the data of the training rows."""
        return GraphData(
            self.scaler.wrap_rows(self.rows),
            Graph(self.knn_graph.adjacency),
            self.knn_graph.inverse_indices,
            row_ids,
        )

    def transform(
        self, X: FeatureMatrix | None, graph: Any, row_ids: Any, n_threads: int
    ) -> GraphData:
        if X is None:
            raise InputError("This model was fitted on features, so X cannot be None.")
        if graph is not None:
            preprocessor = AttributedGraphPreprocessor(self.scaler, self.graph_schema)
            return preprocessor.transform(X, graph, row_ids, n_threads)
        scaled = self.scaler.transform(X)
        queries = self.knn_graph.connect_queries(scaled, n_threads)
        edges = sparse.vstack([self.knn_graph.adjacency, queries.edges], format="csr")
        n_nodes = edges.shape[0]
        adjacency = sparse.csr_array(
            (edges.data, edges.indices, edges.indptr), shape=(n_nodes, n_nodes)
        )
        stack: Any = sparse.vstack if sparse.issparse(scaled) else np.vstack
        features = self.scaler.wrap_rows(stack([self.rows, scaled[queries.new_rows]]))
        return GraphData(features, Graph(adjacency), queries.node_indices, row_ids)

    def state_dict(self) -> State:
        return {
            "scaler": self.scaler,
            "frame_encoder": self.frame_encoder,
            "knn_graph": self.knn_graph,
            "rows": self.rows,
            "graph_schema": self.graph_schema,
        }

    @classmethod
    def from_state_dict(cls, state: State) -> Self:
        preprocessor = cls.__new__(cls)
        with StateReader("KNNGraphPreprocessor", state) as reader:
            preprocessor.read_encoders(reader)
            preprocessor.graph_schema = reader.read("graph_schema", GraphSchema)
            preprocessor.knn_graph = knn_graph = reader.read("knn_graph", KNNGraph)
            n_features = preprocessor.n_features
            preprocessor.rows = reader.read_matrix("rows", (knn_graph.n_nodes, n_features))
            reader.check(
                "knn_graph",
                knn_graph.index.accepts_n_features(n_features),
                f"index rows of {n_features} features",
            )
        return preprocessor
