"""Global importances: the mean absolute effects over a sample of the nodes."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from sklearn.utils import check_random_state

from .._utils.threads import get_thread_count
from .._utils.validation import check_integer
from ..ipgdn import prepare_data
from .attribution import Attribution, Effects, Values, attribute_predictions
from .names import NodeEstimator, get_feature_names, get_relations

DEFAULT_SAMPLE_COUNT = 500


class Importances(NamedTuple):
    """Mean absolute effects, in the units of `NodeReport.effects`.

    Attributes
    ----------
    features, relations : lists
        Named as in `NodeReport`, the most important first. Those without any effect on
        the sampled nodes are omitted.
    feature_importances, relation_importances : arrays
    graph_importance : float
        Of removing all of a node's edges.
    """

    features: list[Any]
    feature_importances: Values
    relations: list[Any]
    relation_importances: Values
    graph_importance: float


def compute_importances(
    model: NodeEstimator,
    X: Any,
    *,
    graph: Any = None,
    n_samples: int = DEFAULT_SAMPLE_COUNT,
    random_state: int | np.random.RandomState | None = 0,
) -> Importances:
    """Rank the features and the relations by their mean absolute effect.

    Parameters
    ----------
    model : IPGDNClassifier or IPGDNRegressor
        A fitted estimator.
    X : array-like, sparse matrix or DataFrame of shape (n_nodes, n_features), or None
        The features, as in the model's `predict`.
    graph : sparse matrix, array or DataFrame of edges, graph object or dict, default=None
        The edges, as in the model's `predict`.
    n_samples : int, default=500
        The number of random nodes to explain, at least 1. The time is proportional to it.
        Raise it to rank rare features.
    random_state : int, RandomState or None, default=0
        The seed of that sample.

    Returns
    -------
    Importances
        The features and the relations, the most important first.

    Examples
    --------
    >>> import numpy as np
    >>> from disen import IPGDNClassifier
    >>> from disen.explain import compute_importances
    >>> X = np.random.default_rng(0).normal(size=(100, 3))
    >>> edges = np.column_stack([np.arange(99), np.arange(1, 100)])
    >>> model = IPGDNClassifier(
    ...     network="residual", n_layers=1, ensemble=(), max_iter=30, random_state=0
    ... ).fit(X, X[:, 2] > 0, graph=edges)
    >>> compute_importances(model, X, graph=edges, n_samples=20).features[0]
    2
    """
    check_integer("n_samples", n_samples, 1)
    data = prepare_data(model, X, graph)
    nodes = check_random_state(random_state).permutation(data.node_indices)[:n_samples]
    n_threads = get_thread_count(model.n_jobs)
    attributions = attribute_predictions(model.model_, data, nodes, None, n_threads)
    return average_attributions(
        attributions, get_feature_names(model), get_relations(model)
    )


def average_attributions(
    attributions: Sequence[Attribution],
    feature_names: Sequence[Any],
    relation_names: Sequence[Any],
) -> Importances:
    return Importances(
        *_rank_mean_effects([each.features for each in attributions], feature_names),
        *_rank_mean_effects([each.relations for each in attributions], relation_names),
        float(np.mean([abs(each.graph_effect) for each in attributions])),
    )


def _rank_mean_effects(
    effects: Sequence[Effects], names: Sequence[Any]
) -> tuple[list[Any], Values]:
    indices, values = map(np.concatenate, zip(*effects, strict=True))
    means = np.bincount(indices, np.abs(values)) / len(effects)
    order = np.argsort(-means, kind="stable")[: np.count_nonzero(means)]
    return [names[index] for index in order], means[order]
