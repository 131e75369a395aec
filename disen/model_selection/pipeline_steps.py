"""Fitting the steps of a pipeline on a graph of which only some nodes have a target."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import narwhals as nw
import numpy as np
from scipy import sparse
from sklearn import config_context
from sklearn.base import BaseEstimator
from sklearn.pipeline import Pipeline
from sklearn.utils import _safe_indexing, get_tags
from sklearn.utils.metadata_routing import get_routing_for_object

from ..graph import get_node_ids
from ..graph.formats import read_graph
from ..graph.identity import are_node_ids, match_endpoints
from .labeled_nodes import LabeledNodes


def iterate_steps(estimator: Any) -> Iterator[Any]:
    """Yield the steps of a pipeline and of the pipelines in it, or else `estimator`."""
    if isinstance(estimator, Pipeline):
        for _, step in estimator.steps:
            yield from iterate_steps(step)
    elif estimator not in (None, "passthrough"):
        yield estimator


def requests_graph(step: Any, method: str) -> bool:
    """Return whether `method` of `step`, or of an estimator in it, requests `graph`."""
    with config_context(enable_metadata_auto_requests=True):
        return bool(get_routing_for_object(step).consumes(method, ["graph"]))


def _is_supervised(step: Any) -> bool:
    parts = [step, *step.get_params().values()]
    # The univariate selectors do not require y, since a `score_func` may ignore it.
    return any(
        get_tags(part).target_tags.required or hasattr(part, "score_func")
        for part in parts
        if isinstance(part, BaseEstimator)
    )


def select_rows(features: Any, rows: Any) -> Any:
    """Return `rows` of an array, a sparse matrix of any format, a DataFrame or a list."""
    return _safe_indexing(features.tocsr() if sparse.issparse(features) else features, rows)


def _concatenate_rows(parts: list[Any]) -> Any:
    if sparse.issparse(parts[0]):
        return sparse.vstack(parts)
    if isinstance(parts[0], np.ndarray):
        return np.concatenate(parts)
    return nw.concat([nw.from_native(part) for part in parts]).to_native()


def _fit_transform_supervised(step: Any, features: Any, labeled: LabeledNodes) -> Any:
    # `fit_transform` differs from `transform` in a cross-fitted step like `TargetEncoder`.
    parts = [step.fit_transform(select_rows(features, labeled.rows), labeled.targets)]
    other_rows = np.setdiff1d(np.arange(labeled.n_nodes), labeled.rows)
    if len(other_rows):
        parts.append(step.transform(select_rows(features, other_rows)))
    order = np.argsort(np.concatenate([labeled.rows, other_rows]))
    return select_rows(_concatenate_rows(parts), order)


def fit_transform_step(step: Any, features: Any, labeled: LabeledNodes, graph: Any) -> Any:
    """Fit a transformer in place, and return its output for every node."""
    if requests_graph(step, "fit_transform"):
        with config_context(
            enable_metadata_routing=True, enable_metadata_auto_requests=True
        ):
            return step.fit_transform(features, labeled.expand_targets(), graph=graph)
    if _is_supervised(step):
        return _fit_transform_supervised(step, features, labeled)
    return step.fit_transform(features, None)


def match_graph_to_rows(graph: Any, features: Any, n_nodes: int, node_ids: Any) -> Any:
    """Return `graph`, by row index if a step has dropped `node_ids` from `features`."""
    index = get_node_ids(features)
    if graph is None or node_ids is None or np.array_equal(index, node_ids):
        return graph
    parts = []
    for edges in read_graph(
        graph, n_nodes, lambda ids: are_node_ids(ids, n_nodes, node_ids)
    ):
        sources, targets = match_endpoints(edges, n_nodes, node_ids)
        parts.append(
            replace(edges, sources=sources, targets=targets, n_nodes=n_nodes, node_ids=None)
        )
    return dict(zip(graph, parts, strict=True)) if isinstance(graph, Mapping) else parts[0]
