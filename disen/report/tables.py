"""The tables of a report, in the form that page.html renders."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._core import FloatArray
from ..plot.text import abbreviate_names
from ..prediction_analysis import PredictionAnalysis

MAX_LISTED_NODES = 25
MAX_CONFUSION_CLASSES = 30
MAX_LISTED_CLASSES = 200
MAX_CURVE_POINTS = 300
MAX_CHART_POINTS = 3000


class NodeLink(NamedTuple):
    """A cell that selects a node."""

    node_index: int


class Bar(NamedTuple):
    """A cell with a bar, whose length is `fraction` of the cell."""

    fraction: float
    text: str


type Cell = str | NodeLink | Bar


class Table(NamedTuple):
    """A section with one table. It is omitted if `rows` is empty."""

    title: str
    hint: str
    headings: Sequence[str]
    rows: Sequence[Sequence[Cell]]


def _build_class_rows(
    analysis: PredictionAnalysis,
    classes: Sequence[str],
    node_indices: NDArray[np.intp],
    other_classes: NDArray[np.intp],
) -> list[list[Cell]]:
    """Return a row per node: its predicted class and its entry of `other_classes`."""
    rows: list[list[Cell]] = []
    class_pairs = np.column_stack([analysis.y_pred[node_indices], other_classes])
    for index, pair in zip(node_indices.tolist(), class_pairs.tolist(), strict=True):
        rows.append([NodeLink(index)])
        for class_index in pair:
            probability = analysis.probabilities[index, class_index]
            rows[-1] += [classes[class_index], f"{probability:.0%}"]
    return rows


def rank_uncertain_nodes(analysis: PredictionAnalysis, classes: Sequence[str]) -> Table:
    nodes = analysis.rank_uncertain_nodes(MAX_LISTED_NODES)
    return Table(
        "Least certain nodes",
        "Candidates for labeling. Click an id to select it in the plot.",
        ["id", "predicted", "", "alternative", ""],
        _build_class_rows(analysis, classes, nodes, analysis.get_second_classes(nodes)),
    )


def rank_label_errors(analysis: PredictionAnalysis, classes: Sequence[str]) -> Table:
    nodes = analysis.rank_label_errors(MAX_LISTED_NODES)
    return Table(
        "Possible label errors",
        "Each prediction is from a model fitted without that label. Either the label or "
        "the prediction is wrong.",
        ["id", "predicted", "", "given", ""],
        _build_class_rows(analysis, classes, nodes, analysis.y_true[nodes]),
    )


def rank_candidates(analysis: PredictionAnalysis, name: str, class_index: int) -> Table:
    nodes = analysis.rank_candidates(class_index, 4 * MAX_LISTED_NODES).tolist()
    probabilities = analysis.probabilities[nodes, class_index].tolist()
    hint = "The unlabeled nodes, by probability."
    if np.all(analysis.y_true >= 0):
        hint = "Every node is labeled, so the model was fitted on these labels."
    rows: list[list[Cell]] = [
        [NodeLink(node), Bar(probability, f"{probability:.1%}")]
        for node, probability in zip(nodes, probabilities, strict=True)
    ]
    return Table(f"Most likely {name}", hint, ["id", "probability"], rows)


def rank_value_errors(
    nodes: NDArray[np.intp], y_true: FloatArray, y_pred: FloatArray
) -> Table:
    order = np.argsort(-np.abs(y_pred - y_true), kind="stable")[:MAX_LISTED_NODES]
    return Table(
        "Largest errors",
        "Each prediction is from a model fitted without that value.",
        ["id", "predicted", "given"],
        [[NodeLink(int(nodes[i])), f"{y_pred[i]:.6g}", f"{y_true[i]:.6g}"] for i in order],
    )


def build_prediction_error_chart(
    y_true: FloatArray, y_pred: FloatArray
) -> dict[str, object]:
    kept = np.random.default_rng(0).permutation(len(y_true))[:MAX_CHART_POINTS]
    return {"actual": y_true[kept].tolist(), "predicted": y_pred[kept].tolist()}


def build_class_metrics(analysis: PredictionAnalysis, classes: Sequence[str]) -> Table:
    """Return the recall and the precision of the most frequent held-out classes."""
    counts, recalls, precisions = analysis.compute_class_metrics()
    order = np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)]
    rows: list[list[Cell]] = [
        [classes[index], f"{counts[index]:,}"]
        + [
            "never predicted" if np.isnan(value) else Bar(value, f"{value:.1%}")
            for value in (recalls[index], precisions[index])
        ]
        for index in order[:MAX_LISTED_CLASSES]
    ]
    hint = (
        "Held-out labels. Recall is the fraction of a class that the model finds, and "
        "precision the fraction of its predictions of that class that are correct."
    )
    if len(order) > len(rows):
        hint += f" The {len(order) - len(rows):,} least frequent classes are omitted."
    return Table("Classes", hint, ["class", "labels", "recall", "precision"], rows)


def build_confusion(
    analysis: PredictionAnalysis, classes: Sequence[str]
) -> dict[str, object]:
    counts = analysis.compute_confusion_matrix()
    totals = counts.sum(axis=1)
    present = np.flatnonzero(totals + counts.sum(axis=0))
    order = np.argsort(-totals[present], kind="stable")
    class_indices = np.sort(present[order[:MAX_CONFUSION_CLASSES]])
    names = [classes[index] for index in class_indices]
    return {
        "classes": list(zip(names, abbreviate_names(names), strict=True)),
        "counts": counts[np.ix_(class_indices, class_indices)].tolist(),
        "totals": totals[class_indices].clip(1).tolist(),
        "n_omitted": len(present) - len(class_indices),
    }


def build_precision_recall_chart(
    analysis: PredictionAnalysis, class_index: int
) -> dict[str, object]:
    curve = analysis.compute_precision_recall(class_index)
    n_points = len(curve.thresholds)
    kept = np.unique(np.geomspace(1, n_points, MAX_CURVE_POINTS).round().astype(int)) - 1
    return {
        "recall": curve.recalls[kept].round(4).tolist(),
        "precision": curve.precisions[kept].round(4).tolist(),
        "thresholds": curve.thresholds[kept].astype(float).round(4).tolist(),
        "prevalence": curve.prevalence,
    }
