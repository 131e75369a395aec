"""The ranking of held-out edges by a link predictor, beside those of baselines."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray
from sklearn.base import clone
from sklearn.metrics import average_precision_score, roc_auc_score
from sklearn.preprocessing import normalize

from .._core import FloatArray
from .._utils.threads import get_thread_count
from ..graph.formats import EdgeList
from ..graph.pairs import PairGraph, Pairs
from ..ipgdn import IPGDNLinkPredictor
from ..report import Report
from .console import Summary
from .folds import (
    MIN_HELD_OUT_LABELS,
    MODEL_NAME,
    TARGET_HELD_OUT_LABELS,
    scale_for_baseline,
)
from .inputs import TrainingInputs
from .options import LinksOptions

METRICS = {"ROC AUC": roc_auc_score, "average precision": average_precision_score}
BASELINES_HINT = (
    "Held-out edges against as many random pairs without an edge, so a random ranking "
    "scores 50%. The features alone are their cosine, the common neighbors are weighted as "
    "by Adamic and Adar, and the degrees are multiplied."
)
# Random pairs drawn per held-out edge, since those that are edges are discarded.
DRAWS_PER_EDGE = 10


def add_link_validation(
    options: LinksOptions,
    model: IPGDNLinkPredictor,
    inputs: TrainingInputs,
    report: Report | None,
    summary: Summary,
) -> None:
    """Refit `model` without --test-fraction of the edges, and report how it ranks them."""
    if not options.test_fraction:
        return
    assert inputs.data.graph is not None
    graph = PairGraph(inputs.data.graph, get_thread_count(options.n_jobs))
    rng = np.random.default_rng(options.seed)
    n_edges = min(int(options.test_fraction * graph.n_edges), TARGET_HELD_OUT_LABELS)
    non_edges = graph.sample_non_edges(DRAWS_PER_EDGE * n_edges, rng)[:n_edges]
    if (n_edges := len(non_edges)) < MIN_HELD_OUT_LABELS:
        summary.add_line("Too few edges or non-edges to evaluate the ranking")
        return
    test_mask = rng.permutation(graph.n_edges) < n_edges
    pairs = np.vstack([graph.edges[test_mask], non_edges])
    scores = _score_held_out_pairs(model, inputs, graph, test_mask, pairs)
    is_edge = np.arange(len(pairs)) < n_edges
    metrics = {
        metric: {name: f"{compute(is_edge, values):.1%}" for name, values in scores.items()}
        for metric, compute in METRICS.items()
    }
    (_, value), *baselines = metrics["ROC AUC"].items()
    line = f"ROC AUC on {n_edges:,} held-out edges: {value}"
    summary.add_line("; ".join([line, *map(": ".join, baselines)]))
    if report is not None:
        report.add_comparison(metrics, BASELINES_HINT)


def _score_held_out_pairs(
    model: IPGDNLinkPredictor,
    inputs: TrainingInputs,
    graph: PairGraph,
    test_mask: NDArray[np.bool_],
    pairs: Pairs,
) -> dict[str, FloatArray]:
    """Return the scores of `pairs` by model. None reads the edges in `test_mask`."""
    edges = inputs.data.edges
    assert edges is not None
    # A pair leaves with all of its rows: both directions, and every relation.
    edge_indices = graph.find_edges(np.column_stack([edges.sources, edges.targets]))
    remaining = _select_rows(edges, (edge_indices < 0) | ~test_mask[edge_indices])
    scores = {MODEL_NAME: clone(model).fit(inputs.X, graph=remaining).score_edges(pairs)}
    if inputs.X is not None:
        rows = normalize(scale_for_baseline(inputs.X, model.scale))
        scores["the features alone"] = (rows[pairs[:, 0]] * rows[pairs[:, 1]]).sum(axis=1)
    paths = graph.select_edges(~test_mask).count_paths(pairs)
    return scores | {
        "the common neighbors": paths.adamic_adar,
        "the degrees": paths.low_degree * paths.high_degree,
    }


def _select_rows(edges: EdgeList, mask: NDArray[np.bool_]) -> EdgeList:
    return replace(
        edges,
        sources=edges.sources[mask],
        targets=edges.targets[mask],
        weights=None if edges.weights is None else edges.weights[mask],
        relations=None if edges.relations is None else edges.relations[mask],
    )
