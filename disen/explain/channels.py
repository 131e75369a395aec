"""Describing the channels of a fitted classifier."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from sklearn.utils.validation import check_is_fitted

from .._core import FloatArray
from .._utils.threads import get_thread_count, limit_blas_threads
from .._utils.validation import FeatureMatrix, check_integer, format_preview
from ..graph.csr import get_coo_rows
from ..ipgdn import prepare_data
from ..ipgdn.edge_factors import get_factor_relations
from ..nn.hsic import compute_hsic_matrix
from ..preprocessing import FeaturePreprocessor
from .names import NodeEstimator, get_feature_names

# Below this, a node's routing weights differ from the mean by rounding errors only.
MIN_TYPICAL_SCORE = 1e-4


class ChannelReport(NamedTuple):
    """The channels of a classifier, on one graph.

    Attributes
    ----------
    found, verdict : bool, str
        Whether the channels are latent factors of the graph, and a summary sentence. If
        they are not, the other fields describe the network only, and not the graph.
    edge_shares : array of shape (n_channels,)
        The mean routing weight of each channel.
    features : list of lists
        For each channel, the names or indices of the columns of X that covary with it most.
    nodes : list of lists
        For each channel, the indices of the rows whose edges favor it most. It is empty
        if the routing weights are uniform.
    dependence : array of shape (n_channels, n_channels)
        Normalized HSIC, from 0 for independent channels to 1 for identical ones.
    """

    found: bool
    verdict: str
    edge_shares: FloatArray
    features: list[list[str | int]]
    nodes: list[list[int]]
    dependence: FloatArray


def verdict(model: NodeEstimator) -> tuple[bool, str]:
    """Return whether a fitted model routes its edges by latent factors.

    Parameters
    ----------
    model : IPGDNClassifier or IPGDNRegressor
        A fitted estimator.

    Returns
    -------
    found : bool
        True only after a fit with ``learn_factors=True`` whose factors passed the tests.
    summary : str
        One sentence with the reason.

    Examples
    --------
    >>> import numpy as np
    >>> from disen import IPGDNClassifier
    >>> from disen.explain import verdict
    >>> X = np.random.default_rng(0).normal(size=(100, 3))
    >>> edges = np.column_stack([np.arange(99), np.arange(1, 100)])
    >>> model = IPGDNClassifier(
    ...     network="residual", n_layers=1, ensemble=(), max_iter=30, random_state=0
    ... ).fit(X, X[:, 2] > 0, graph=edges)
    >>> verdict(model)
    (False, 'No factors were found: ...')
    """
    check_is_fitted(model)
    factors, prefix = getattr(model, "factors_", None), "No factors were found: "
    if factors is None and (relations := get_factor_relations(model.model_)):
        return False, f"The edges are described by relations: {format_preview(relations)}."
    if factors is None:
        return False, prefix + (
            "without `learn_factors=True` the channels are trained for the labels only, "
            "and are not latent factors of the edges."
        )
    metrics = (
        f"the routing weights' reproducibility is {factors.reproducibility:.2f}, and the "
        f"channels' distinctness {factors.distinctness:.2f}"
    )
    if not factors.found:
        return False, prefix + metrics + ", on a scale from 0 to 1."
    if not (model.chosen_["n_layers"] and model.chosen_["n_routing_iter"]):
        return False, prefix + "the graph has some, but this network's routing is off."
    return True, f"Factors were found: {metrics}."


def explain_channels(
    model: NodeEstimator, X: Any, *, graph: Any = None, n_top: int = 10
) -> ChannelReport:
    """Describe each channel by its strongest features and its most typical nodes.

    Parameters
    ----------
    model : IPGDNClassifier or IPGDNRegressor
        A fitted estimator.
    X : array-like, sparse matrix or DataFrame of shape (n_nodes, n_features), or None
        The features, as in the model's `predict`.
    graph : sparse matrix, array or DataFrame of edges, graph object or dict, default=None
        The edges, as in the model's `predict`.
    n_top : int, default=10
        The number of features, and of nodes, to list for each channel; at least 1.

    Returns
    -------
    ChannelReport
        The description, and whether the channels are latent factors.

    Examples
    --------
    >>> import numpy as np
    >>> from disen import IPGDNClassifier
    >>> from disen.explain import explain_channels
    >>> X = np.random.default_rng(0).normal(size=(100, 3))
    >>> edges = np.column_stack([np.arange(99), np.arange(1, 100)])
    >>> model = IPGDNClassifier(
    ...     network="residual", n_layers=1, ensemble=(), max_iter=30, random_state=0
    ... ).fit(X, X[:, 2] > 0, graph=edges)
    >>> report = explain_channels(model, X, graph=edges, n_top=2)
    >>> report.found, [len(names) for names in report.features]
    (False, [2, 2, 2, 2])
    """
    check_integer("n_top", n_top, 1)
    found, summary = verdict(model)
    data = prepare_data(model, X, graph)
    adjacency, n_channels = data.graph.adjacency, model.model_.config.n_channels
    with limit_blas_threads():
        network = model.model_.build_network(data, get_thread_count(model.n_jobs))
        network.forward(model.model_.weights)
        routing_weights = network.encoder.compute_routing_weights()
        channels = network.get_embedding().reshape(data.graph.n_nodes, n_channels, -1)
        top_features: list[list[str | int]] = [[] for _ in range(n_channels)]
        if isinstance(preprocessor := model.model_.preprocessor, FeaturePreprocessor):
            names = get_feature_names(model)
            for channel, scores in enumerate(_score_features(data.features.rows, channels)):
                column_scores = np.zeros(len(names))
                np.maximum.at(column_scores, preprocessor.scaler.source_columns, scores)
                top_features[channel] = [
                    names[index] for index in _get_top_indices(column_scores, n_top)
                ]
        hsic = compute_hsic_matrix(channels)
    mean_weights = (
        routing_weights.mean(axis=0, dtype=np.float64).astype(routing_weights.dtype)
        if adjacency.nnz
        else np.full(n_channels, 1 / n_channels)
    )
    edge_rows, degrees = get_coo_rows(adjacency), np.diff(adjacency.indptr)
    top_nodes = []
    for deviations in (routing_weights - mean_weights).T:
        # Divided by sqrt(degree), so that neither hubs nor leaves rank first by chance.
        scores = np.bincount(edge_rows, deviations, len(degrees)) / np.sqrt(degrees.clip(1))
        scores = scores[data.node_indices]
        n_typical = min(n_top, int(np.sum(scores > MIN_TYPICAL_SCORE)))
        top_nodes.append(_get_top_indices(scores, n_typical).tolist())
    return ChannelReport(found, summary, mean_weights, top_features, top_nodes, hsic)


def _get_top_indices(scores: FloatArray, n_top: int) -> NDArray[np.intp]:
    return np.argsort(-scores, kind="stable")[:n_top]


def _score_features(rows: FeatureMatrix, channels: FloatArray) -> FloatArray:
    """Return the norm of each covariance of a channel and a column, (channel, column)."""
    centered = (channels - channels.mean(axis=0)).reshape(len(channels), -1)
    covariances = (rows.T @ centered).reshape(rows.shape[1], *channels.shape[1:])
    squares = rows.multiply(rows) if sparse.issparse(rows) else rows**2
    variances = (squares.mean(axis=0) - rows.mean(axis=0) ** 2).clip(0)
    # Adding half the mean variance keeps a rare feature from ranking first by chance.
    deviations = np.sqrt(variances + variances.mean() / 2 + 1e-12)
    scores: FloatArray = np.linalg.norm(covariances, axis=2).T / deviations
    return scores
