"""Cross-validated metrics of a classifier, beside those of baselines."""

from collections import defaultdict
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._core import FloatArray
from ..graph import check_graph
from ..ipgdn import IPGDNClassifier
from ..prediction_analysis import PredictionAnalysis
from .baselines import (
    TREES_BASELINE,
    GraphBaseline,
    can_fit_trees,
    predict_class_frequencies,
    predict_from_features,
    predict_with_trees,
)
from .decisions import Decision
from .folds import MODEL_NAME, FoldRunner, scale_for_baseline

FEATURES_BASELINE = "logistic regression on the features alone"
GRAPH_BASELINE = "the graph alone"
MAJORITY_BASELINE = "the majority class"
BASELINES_HINT = (
    "The same held-out labels for each. The graph alone is a logistic regression on the "
    "labels around a node, and on its degrees."
)
# The report lists every class, and the summary only up to this many.
MAX_PRINTED_CLASSES = 10


class CrossValidationResult(NamedTuple):
    """Out-of-fold predictions.

    Attributes
    ----------
    analysis : PredictionAnalysis
        Has a row for every node, and only the held-out labels.
    baselines : dict of str to PredictionAnalysis
        Each has a row for every held-out node.
    classes : array of str
    positive_class : int or None
        The class whose average precision is the first metric.
    """

    analysis: PredictionAnalysis
    baselines: dict[str, PredictionAnalysis]
    classes: NDArray[np.object_]
    positive_class: int | None

    def format_metrics(self) -> dict[str, dict[str, str]]:
        """Return each metric by model. The classifier is the first model."""
        analyses = {MODEL_NAME: self.analysis, **self.baselines}
        metrics = {}
        if (positive := self.positive_class) is not None:
            metrics[f"average precision for {self.classes[positive]}"] = {
                name: f"{each.compute_precision_recall(positive).average_precision:.1%}"
                for name, each in analyses.items()
            }
        metrics["accuracy"] = {
            name: f"{each.compute_accuracy():.1%}" for name, each in analyses.items()
        }
        return metrics

    def format_summary(self) -> list[str]:
        counts, recalls, precisions = self.analysis.compute_class_metrics()
        n_labels = counts.sum()
        # The Agresti-Coull estimate, whose standard error is positive at an accuracy of 1.
        proportion = (self.analysis.compute_accuracy() * n_labels + 2) / (n_labels + 4)
        standard_error = np.sqrt(proportion * (1 - proportion) / (n_labels + 4))
        lines = []
        for metric, values in self.format_metrics().items():
            line = f"{metric[0].upper()}{metric[1:]} on {n_labels:,} held-out labels: "
            line += values.pop(MODEL_NAME)
            line += f" (standard error {standard_error:.1%})" * (metric == "accuracy")
            lines.append("; ".join([line, *map(": ".join, values.items())]))
        class_indices = np.flatnonzero(counts)
        class_indices = class_indices[np.argsort(recalls[class_indices], kind="stable")]
        for index in class_indices[:MAX_PRINTED_CLASSES]:
            precision = f"precision {precisions[index]:.1%}"
            lines.append(
                f"Class {self.classes[index]}: recall {recalls[index]:.1%}, "
                + ("never predicted" if np.isnan(precisions[index]) else precision)
            )
        if (n_omitted := len(class_indices) - MAX_PRINTED_CLASSES) > 0:
            lines.append(f"Classes with at least that recall: {n_omitted:,} more")
        return lines


def cross_validate(
    model: IPGDNClassifier,
    y: NDArray[np.intp],
    runner: FoldRunner,
    classes: NDArray[np.object_],
    decision: Decision,
) -> CrossValidationResult | None:
    """Refit clones of the fitted `model`, each without one fold of the labels `y`.

    `y` has a class index per node, or -1. Returns None if too few labels can be held out.
    """
    X = None if runner.X is None else scale_for_baseline(runner.X, model.scale)
    graph_baseline, weight = None, model.class_weight
    if runner.graph is not None:
        schema = model.model_.preprocessor.graph_schema
        graph = check_graph(runner.graph, len(y), schema=schema)
        graph_baseline = GraphBaseline(graph, len(classes), runner.seed)
    probabilities, y_held_out = model.label_distributions_.copy(), np.full(len(y), -1)
    baselines: defaultdict[str, list[FloatArray]] = defaultdict(list)
    fold_labels = []
    # The only label of a class is never held out.
    node_indices = np.flatnonzero((y >= 0) & (np.bincount(y + 1)[y + 1] > 1))
    for test_mask, y_train, fold_model in runner.fit_folds(model, y, node_indices):
        probabilities[test_mask] = fold_model.label_distributions_[test_mask]
        y_held_out[test_mask] = y[test_mask]
        fold_labels.append(y[test_mask])
        if X is not None:
            values = predict_from_features(X, y_train, test_mask, weight)
            baselines[FEATURES_BASELINE].append(values)
            if can_fit_trees(X, len(node_indices), len(classes)):
                values = predict_with_trees(X, y_train, test_mask, weight)
                baselines[TREES_BASELINE].append(values)
        if graph_baseline is not None:
            values = graph_baseline.predict(y_train, test_mask, weight)
            baselines[GRAPH_BASELINE].append(values)
        # From all labels, or the differences between the folds would rank the nodes.
        baselines[MAJORITY_BASELINE].append(predict_class_frequencies(y, test_mask))
    if not fold_labels:
        return None
    labels = np.concatenate(fold_labels)
    analyses = {
        name: PredictionAnalysis(
            np.vstack(values),
            labels,
            None if name == MAJORITY_BASELINE else decision.threshold,
        )
        for name, values in baselines.items()
    }
    return CrossValidationResult(
        PredictionAnalysis(probabilities, y_held_out, decision.threshold),
        analyses,
        classes,
        decision.positive_class if decision.positive_class in labels else None,
    )
