"""A trained network with its preprocessing: the interface for other packages."""

from dataclasses import dataclass, replace
from itertools import compress
from typing import Any, Protocol, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.utils.validation import check_is_fitted

from .._core import FloatArray
from .._utils.errors import InputError
from .._utils.state import State, StateReader
from .._utils.threads import get_thread_count, limit_blas_threads
from ..ensemble.ensemble import Ensemble
from ..ensemble.fitted_labels import FittedLabels
from ..ensemble.members import InputShape
from ..ensemble.neighborhoods import N_HOPS
from ..ensemble.pooling import NETWORK
from ..factors import RoutingPrior
from ..graph.formats import is_range, to_object_array
from ..graph.identity import find_node_indices, get_query_ids
from ..links.imputation import RelationImputer
from ..nn.config import ModelConfig
from ..nn.data import GraphData
from ..nn.network import Network, build_parameter_layout
from ..nn.parameters import ParameterLayout
from ..preprocessing import Preprocessor
from ..preprocessing.frames import encode_query_features
from ..training.subgraph import Subgraph
from .heads import ClassificationHead, Head, RegressionHead
from .predictor import Decoder, Predictor

SIGNALS = ("features", "graph", "labels")


@dataclass(frozen=True)
class FittedModel[H: Head]:
    """All that a prediction depends on.

    Attributes
    ----------
    config : ModelConfig
    weights : array
        The flat weights. `get_parameters` names their matrices.
    preprocessor : Preprocessor
    routing_prior : RoutingPrior or None
        If latent factors were found.
    head : ClassificationHead or RegressionHead
    ensemble : Ensemble or None
        None if the network's outputs are used as they are.
    fitted_labels : FittedLabels or None
        If the predictions depend on the training labels.
    label_free_head : like `head`, or None
        Calibrated for nodes that are not near any recognized node.
    relation_imputer : RelationImputer or None
        If some of the fitted edges had a relation and others had none.
    """

    config: ModelConfig
    weights: FloatArray
    preprocessor: Preprocessor
    routing_prior: RoutingPrior | None
    head: H
    ensemble: Ensemble | None = None
    fitted_labels: FittedLabels | None = None
    label_free_head: H | None = None
    relation_imputer: RelationImputer | None = None

    @property
    def has_features(self) -> bool:
        return self.preprocessor.n_input_features is not None

    @property
    def n_hops(self) -> int:
        """The radius of the neighborhood that a prediction reads."""
        is_pooled = self.ensemble is not None or self.fitted_labels is not None
        return max(self.config.n_hops, N_HOPS * is_pooled)

    @property
    def network_weight(self) -> float:
        """The factor of the network's outputs in the pooled outputs."""
        return 1.0 if self.ensemble is None else float(self.ensemble.weights[0])

    @property
    def needs_labels(self) -> bool:
        """Whether a member reads labels, or a featureless node needs a path to one."""
        members = () if self.ensemble is None else self.ensemble.members.values()
        return (
            self.config.uses_labels
            or not self.has_features
            or any("labels" in member.signals for member in members)
        )

    @property
    def predictor(self) -> Predictor[H]:
        return Predictor(
            self.config, self.weights, self.head, self.ensemble, self.label_free_head
        )

    def get_shares(self) -> dict[str, float]:
        """Return the share of each member that contributes to the predictions."""
        shares = {NETWORK: 1.0} if self.ensemble is None else self.ensemble.get_shares()
        return {name: share for name, share in shares.items() if share > 0}

    def get_signals(self) -> tuple[str, ...]:
        """Return the `SIGNALS` that those members read."""
        signals: set[str] = set()
        for name in self.get_shares():
            if self.ensemble is not None and name != NETWORK:
                signals.update(self.ensemble.members[name].signals)
            else:
                # Without X, the network's features are the rows of the adjacency matrix.
                uses_graph = self.config.n_layers > 0 or not self.has_features
                signals.update(
                    compress(SIGNALS, (True, uses_graph, self.config.uses_labels))
                )
        return tuple(name for name in SIGNALS[not self.has_features :] if name in signals)

    def get_parameters(self) -> dict[str, FloatArray]:
        """Return views of the weight matrices, by name."""
        layout = _build_layout(self.config, self.preprocessor, self.head.n_outputs)
        return layout.split(self.weights)

    def build_network(self, data: GraphData, n_threads: int) -> Network:
        """Return the network on `data`, for inference with `weights`."""
        return Network(
            self.config, data, self.head.n_outputs, n_threads, requires_grad=False
        )

    def attach_labels(
        self, data: GraphData, fitted_indices: NDArray[np.intp] | None = None
    ) -> GraphData:
        """Return `data` with the training labels of the nodes that it recognizes."""
        if self.fitted_labels is None or data.fitted_indices is not None:
            return data
        if fitted_indices is None:
            fitted_indices = self.fitted_labels.match_nodes(data)
        return self.fitted_labels.attach(data, fitted_indices)

    def _extract_neighborhood(self, data: GraphData, nodes: NDArray[np.intp]) -> Subgraph:
        """Return the subgraph that owns `nodes`. If possible, recognize only its nodes."""
        recognizer = self.fitted_labels and self.fitted_labels.recognizer
        if not (recognizer and recognizer.is_local):
            return Subgraph(self.attach_labels(data)).extract_k_hop(nodes, self.n_hops)
        ids = data.graph.node_ids
        if ids is not None and is_range(ids):  # a subset of these would look like ids
            data = replace(data, graph=replace(data.graph, node_ids=None))
        subgraph = Subgraph(data).extract_k_hop(nodes, self.n_hops + 1)
        return replace(subgraph, data=self.attach_labels(subgraph.data))

    def compute_outputs(self, subgraph: Subgraph, n_threads: int) -> FloatArray:
        """Return the pooled outputs before the head, (n_outputs, n_owned_nodes).

        They use the labels that are attached to the subgraph's data.
        """
        return self.predictor.compute_outputs(subgraph, n_threads).outputs

    def predict(
        self,
        data: GraphData,
        n_threads: int,
        nodes: Any = None,
        decoder: Decoder[H] | None = None,
    ) -> NDArray[Any]:
        """Return the head's prediction for each input row, or for a user's `nodes`.

        `decoder` is the method of the head to use in place of `predict`.
        """
        subgraph = (
            Subgraph(self.attach_labels(data))
            if nodes is None
            else self._extract_neighborhood(data, find_nodes(nodes, data))
        )
        predictor = self.predictor
        values = predictor.decode(predictor.compute_outputs(subgraph, n_threads), decoder)
        return data.to_input_order(values) if nodes is None else values

    def encode(self, data: GraphData, n_threads: int) -> FloatArray:
        """Return the embedding of each input row."""
        embedding = self.predictor.run_network(Subgraph(data), True, n_threads).embedding
        assert embedding is not None
        return data.to_input_order(embedding)

    def state_dict(self) -> State:
        return {
            "config": self.config,
            "parameters": self.get_parameters(),
            "preprocessor": self.preprocessor,
            "routing_prior": self.routing_prior,
            "head": self.head,
            "ensemble": self.ensemble,
            "fitted_labels": self.fitted_labels,
            "label_free_head": self.label_free_head,
            "relation_imputer": self.relation_imputer,
        }

    @classmethod
    def from_state_dict(cls, state: State) -> Self:
        with StateReader("FittedModel", state) as reader:
            config = reader.read("config", ModelConfig)
            head = reader.read_any("head")
            is_head = isinstance(head, ClassificationHead | RegressionHead)
            reader.check("head", is_head, "be a head")
            preprocessor = reader.read("preprocessor", Preprocessor)  # type: ignore[type-abstract]
            prior = reader.read_optional("routing_prior", RoutingPrior)
            reader.check(
                "routing_prior",
                prior is None or prior.block_model.n_channels == config.n_channels,
                f"have {config.n_channels} channels",
            )
            layout = _build_layout(config, preprocessor, head.n_outputs)
            weights = layout.join(reader.read("parameters", dict))
            label_free_head = reader.read_optional("label_free_head", type(head))
            reader.check(
                "label_free_head",
                (label_free_head or head).n_outputs == head.n_outputs,
                f"have {head.n_outputs} outputs",
            )
            labels = reader.read_optional("fitted_labels", FittedLabels)
            reader.check(
                "fitted_labels",
                labels is None or labels.labels.values.shape[1] == head.n_outputs,
                f"have {head.n_outputs} columns",
            )
            ensemble = reader.read_optional("ensemble", Ensemble)
            shape = InputShape(
                preprocessor.n_features,
                preprocessor.n_plain_features * (preprocessor.n_input_features is not None),
                preprocessor.graph_schema.n_message_types,
                head.n_outputs,
                0 if labels is None else len(labels.is_informative),
            )
            reader.check(
                "ensemble", not ensemble or ensemble.accepts(shape), f"fit {shape}"
            )
            imputer = reader.read_optional("relation_imputer", RelationImputer)
            reader.check(
                "relation_imputer",
                imputer is None or imputer.accepts(preprocessor),
                "fit the preprocessor's features and relations",
            )
        return cls(
            config,
            weights,
            preprocessor,
            prior,
            head,
            ensemble,
            labels,
            label_free_head,
            imputer,
        )


def _build_layout(
    config: ModelConfig, preprocessor: Preprocessor, n_outputs: int
) -> ParameterLayout:
    n_types = preprocessor.graph_schema.n_message_types
    return build_parameter_layout(config, preprocessor.n_features, n_outputs, n_types)


class FittedEstimator(Protocol):
    model_: FittedModel[Any]
    node_ids_: NDArray[Any] | None
    n_jobs: int | None


def find_nodes(nodes: Any, data: GraphData) -> NDArray[np.intp]:
    """Return the node index of each of a user's ids, or of row indices without ids."""
    if isinstance(nodes, str) or not hasattr(nodes, "__len__") or len(nodes) == 0:
        raise InputError(f"nodes must be a non-empty list of nodes; got {nodes!r}.")
    values = to_object_array(nodes)
    if any(isinstance(value, bool | np.bool_) for value in values):
        raise InputError("nodes must list nodes, not be a mask: pass np.flatnonzero(mask).")
    n_rows = len(data.node_indices)
    rows = find_node_indices(values, n_rows, data.row_ids, "The entries of nodes")
    return data.node_indices[rows]


def attach_routing_prior(data: GraphData, prior: RoutingPrior | None) -> GraphData:
    """Return `data` with the prior routing weights of its edges."""
    if prior is None:
        return data
    features = data.features.rows if prior.uses_features else None
    return replace(
        data, routing_prior=prior.compute_routing_weights(data.graph.adjacency, features)
    )


def preprocess_input(
    estimator: Any, preprocessor: Preprocessor, X: Any, graph: Any, node_ids: Any = None
) -> GraphData:
    """Validate a user's input against a fitted estimator, and apply its `preprocessor`."""
    features = encode_query_features(
        estimator, X, preprocessor.frame_encoder, allow_chunked=graph is not None
    )
    if node_ids is None:
        node_ids = get_query_ids(X, graph, estimator.node_ids_)
    n_threads = get_thread_count(estimator.n_jobs)
    return preprocessor.transform(features, graph, node_ids, n_threads)


def prepare_data(
    estimator: FittedEstimator,
    X: Any,
    graph: Any,
    node_ids: Any = None,
    *,
    attach_labels: bool = True,
) -> GraphData:
    """Validate a user's input against a fitted estimator, and preprocess it.

    `node_ids` is from `align_node_arguments`, if there are other per-node arguments.
    """
    check_is_fitted(estimator)
    model = estimator.model_
    with limit_blas_threads():
        data = preprocess_input(estimator, model.preprocessor, X, graph, node_ids)
        if model.relation_imputer is not None:
            data = model.relation_imputer.transform(
                data, get_thread_count(estimator.n_jobs)
            )
        data = attach_routing_prior(data, model.routing_prior)
        return model.attach_labels(data) if attach_labels else data
