"""Explaining the predictions of nodes, in the user's names and ids."""

from collections.abc import Hashable
from typing import Any, NamedTuple, overload

import numpy as np
from numpy.typing import NDArray

from .._core import FloatArray
from .._utils.errors import InputError
from .._utils.threads import get_thread_count, limit_blas_threads
from .._utils.validation import check_integer, format_preview
from ..ipgdn import IPGDNClassifier, prepare_data
from ..ipgdn.edge_factors import get_factor_relations
from ..ipgdn.fitted_model import FittedModel, find_nodes
from ..nn.data import GraphData
from ..nn.relation_prior import compute_relation_weights
from ..training.subgraph import Subgraph
from .ablations import NO_INDICES, Indices, get_row_entries
from .attribution import Attribution, Values, attribute_predictions
from .channels import verdict
from .names import NodeEstimator, get_feature_names, get_relations

# The reported neighbors and features account for this fraction of the total effect.
REPORTED_EFFECT_FRACTION = 0.9
MAX_REPORTED_FEATURES = 10


class NodeReport(NamedTuple):
    """The explanation of one node's prediction.

    An effect is a signed contribution to the label's logit margin, or to a regressor's
    prediction in the target's unit. The strongest support of a label comes first, and the
    strongest opposition last. A regressor's effects are ordered by magnitude.

    Attributes
    ----------
    label, probability
        For a regressor, the predicted value and None.
    neighbors : array
        The neighbors that support the label, strongest first: ids, or row indices without
        ids. It is empty if the node's own features determined the label. For a regressor,
        the neighbors that move the prediction in either direction.
    effects : array
        Each of those edges' contribution: the mean of its marginal effects given all of
        the node's other edges, and given none.
    shares : array of shape (len(neighbors), n_channels or n_relations)
        The weights of those edges, with the columns of the model's `edge_factors`: its
        `relations_` if it has several and no latent factors, or else its channels.
    channels : array of shape (n_channels,)
        Each channel's contribution to the margin, or to a regressor's standardized output.
        They cover only the network, while the effects are those of the whole model.
    found, verdict : bool, str
        Whether the channels are latent factors. The other fields hold either way.
    features : list
        Up to 10 column names, terms such as "town: oslo", or indices of unnamed columns.
    feature_effects : array
        The loss from replacing each of them by its mean, in the node and in its strongest
        neighbors.
    own_feature_effects : array
        The same, in the node alone.
    relations, relation_effects : list, array
        The relations of the node's edges, with None for unknown, and the contribution of
        each one's edges together.
    opposing_neighbors, opposing_effects : arrays
        Like `neighbors` and `effects`, for the neighbors that oppose the label.
    graph_effect : float
        The contribution of all of the node's edges together.
    """

    label: Any
    probability: float | None
    neighbors: NDArray[Any]
    effects: Values
    shares: FloatArray
    channels: FloatArray
    found: bool
    verdict: str
    features: list[Any]
    feature_effects: Values
    own_feature_effects: Values
    relations: list[Any]
    relation_effects: Values
    opposing_neighbors: NDArray[Any]
    opposing_effects: Values
    graph_effect: float


@overload
def explain_node(
    model: NodeEstimator,
    X: Any,
    node: list[Any] | range | NDArray[Any],
    *,
    graph: Any = None,
    label: Any = None,
) -> list[NodeReport]: ...
@overload
def explain_node(
    model: NodeEstimator, X: Any, node: Hashable, *, graph: Any = None, label: Any = None
) -> NodeReport: ...
def explain_node(
    model: NodeEstimator, X: Any, node: Any, *, graph: Any = None, label: Any = None
) -> NodeReport | list[NodeReport]:
    """Return the features, neighbors, relations and channels behind a prediction.

    Each effect is measured by ablation of the whole model.

    Parameters
    ----------
    model : IPGDNClassifier or IPGDNRegressor
        A fitted estimator.
    X : array-like, sparse matrix or DataFrame of shape (n_nodes, n_features), or None
        The features, as in the model's `predict`.
    node : hashable, or list or array of hashable
        Node ids, or row indices if the input has no ids. Many nodes are far faster in one
        call than in a loop.
    graph : sparse matrix, array or DataFrame of edges, graph object or dict, default=None
        The edges, as in the model's `predict`. Without a graph, no neighbors are reported.
    label : hashable, default=None
        The class to explain, one of `classes_`. None explains each node's most probable
        class, and is required for a regressor.

    Returns
    -------
    NodeReport or list of NodeReport
        A list if `node` is a list or an array, with one report for each entry.

    Examples
    --------
    >>> import numpy as np
    >>> from disen import IPGDNClassifier
    >>> from disen.explain import explain_node
    >>> X = np.random.default_rng(0).normal(size=(100, 3))
    >>> edges = np.column_stack([np.arange(99), np.arange(1, 100)])
    >>> model = IPGDNClassifier(
    ...     network="residual", n_layers=1, ensemble=(), max_iter=30, random_state=0
    ... ).fit(X, X[:, 2] > 0, graph=edges)
    >>> explain_node(model, X, 7, graph=edges).features[0]
    2
    >>> len(explain_node(model, X, [7, 8, 9], graph=edges))
    3
    """
    data, n_threads = prepare_data(model, X, graph), get_thread_count(model.n_jobs)
    classes = model.classes_.tolist() if isinstance(model, IPGDNClassifier) else None
    if label is not None and label not in (classes or ()):
        expected = (
            f"one of {format_preview(classes)}" if classes else "None for a regressor"
        )
        raise InputError(f"label must be {expected}; got {label!r}.")
    is_single = isinstance(node, Hashable) and not isinstance(node, range)
    nodes = (
        data.node_indices[[_find_row(node, data)]] if is_single else find_nodes(node, data)
    )
    class_indices = None
    if classes and label is not None:
        class_indices = np.full(len(nodes), classes.index(label))
    attributions = attribute_predictions(
        model.model_, data, nodes, class_indices, n_threads
    )
    with limit_blas_threads():
        channels = _describe_channels(model.model_, data, nodes, attributions, n_threads)
    ids = (
        np.arange(data.graph.n_nodes) if data.row_ids is None else np.asarray(data.row_ids)
    )
    feature_names, relations = get_feature_names(model), get_relations(model)
    found, summary = verdict(model)

    def build_report(
        attribution: Attribution, shares: FloatArray, contributions: FloatArray
    ) -> NodeReport:
        (neighbors, effects), features = attribution.neighbors, attribution.features
        supporting = opposing = NO_INDICES
        if graph is not None:
            supporting = _select_main_effects(effects if classes else np.abs(effects))
            opposing = _select_main_effects(-effects) if classes else opposing
        main_features = _select_main_effects(np.abs(features.values))[
            :MAX_REPORTED_FEATURES
        ]
        relation_order = np.arange(len(attribution.relations.values))
        if classes:
            main_features = main_features[np.argsort(-features.values[main_features])]
            relation_order = np.argsort(-attribution.relations.values)
        return NodeReport(
            classes[attribution.class_index] if classes else attribution.prediction,
            attribution.prediction if classes else None,
            ids[neighbors[supporting]],
            effects[supporting],
            shares[supporting],
            contributions,
            found,
            summary,
            [feature_names[index] for index in features.indices[main_features]],
            features.values[main_features],
            attribution.own_feature_effects[main_features],
            [relations[index] for index in attribution.relations.indices[relation_order]],
            attribution.relations.values[relation_order],
            ids[neighbors[opposing]],
            effects[opposing],
            attribution.graph_effect,
        )

    reports = [
        build_report(attribution, *values)
        for attribution, values in zip(attributions, channels, strict=True)
    ]
    return reports[0] if is_single else reports


def _find_row(node: Any, data: GraphData) -> int:
    if data.row_ids is None:
        check_integer("node", node, 0, len(data.node_indices) - 1)
        return int(node)
    ids = data.row_ids.tolist()
    if node not in ids:
        raise InputError(f"No node has the id {node!r}. The ids are {format_preview(ids)}.")
    return int(ids.index(node))


def _describe_channels(
    model: FittedModel[Any],
    data: GraphData,
    nodes: Indices,
    attributions: list[Attribution],
    n_threads: int,
) -> list[tuple[FloatArray, FloatArray]]:
    """Return each node's routing weights, by attributed neighbor, and channel terms."""
    subgraph = Subgraph(data).extract_k_hop(nodes, max(model.config.n_hops, 1))
    network = model.build_network(subgraph.data, n_threads)
    centers, adjacency = np.asarray(subgraph.owned_nodes), subgraph.data.graph.adjacency
    contributions = network.compute_channel_contributions(model.weights)[:, :, centers]
    contributions *= model.network_weight
    routing_weights = (
        network.encoder.compute_routing_weights()
        if get_factor_relations(model) is None
        else compute_relation_weights(subgraph.data.graph)
    )
    descriptions: list[tuple[FloatArray, FloatArray]] = []
    for index, attribution in enumerate(attributions):
        entries = get_row_entries(adjacency, centers[index])
        neighbors = subgraph.to_local_indices(attribution.neighbors.indices)
        entries = entries[np.searchsorted(adjacency.indices[entries], neighbors)]
        descriptions.append(
            (routing_weights[entries], contributions[:, :, index] @ attribution.contrast)
        )
    return descriptions


def _select_main_effects(effects: Values) -> Indices:
    """Return the indices of the largest positive `effects`, in descending order."""
    order = np.argsort(-effects, kind="stable")[: np.count_nonzero(effects > 0)]
    preceding = np.cumsum(effects[order]) - effects[order]
    return order[preceding < REPORTED_EFFECT_FRACTION * effects[order].sum()]
