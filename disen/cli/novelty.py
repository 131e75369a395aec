"""The label "unknown" in the predictions of `disen predict`, and of `classify` on cells."""

import sys
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from .._utils.formatting import format_count
from .._utils.validation import FeatureMatrix
from ..expression.annotation import (
    DEFAULT_MIN_CONFIDENCE,
    CellPredictions,
    annotate_fitted_cells,
)
from ..expression.batches import align_batches
from ..expression.genes import find_empty_cells
from ..expression.pooling import Probabilities
from ..expression.search import Indices
from ..io import Dataset, FileModel
from ..io.labels import normalize_label
from ..prediction_analysis import (
    MIN_CELL_SCORE,
    MIN_NODE_SCORE,
    UNKNOWN_LABEL,
    PredictionAnalysis,
)
from ..report import Report
from .cells import read_cell_batches
from .console import Summary
from .output import PROBABILITY_DECIMALS, OutputWriter
from .reasons import ExplainedTable


class Novelty(NamedTuple):
    """The nodes' scores, and the thresholds for the label "unknown".

    Attributes
    ----------
    scores : array of shape (n_nodes,) or None
        None for a model of format 1.
    is_novel : array of shape (n_nodes,)
    default_min_confidence : float
        Applies without --min-confidence and --threshold.
    """

    scores: NDArray[np.float64] | None
    is_novel: NDArray[np.bool_]
    default_min_confidence: float = 0.0


def split_cell_predictions(predictions: CellPredictions) -> tuple[Probabilities, Novelty]:
    """Return the final probabilities and the novelty, as `disen.anndata` writes them."""
    scores = predictions.scores
    novelty = Novelty(scores, scores < MIN_CELL_SCORE, DEFAULT_MIN_CONFIDENCE)
    return predictions.discount_novel_cells(), novelty


class NewCells(NamedTuple):
    """The input of `disen predict`, for a classifier with a `cell_reference`.

    Attributes
    ----------
    X : array or csr_array of shape (n_cells, n_features)
        With --batch-key, the aligned features.
    batches : array of shape (n_cells,) or None
    class_indices : array of shape (n_cells,) or None
        The labels, if they are those of the fitted cells.
    """

    X: FeatureMatrix
    batches: Indices | None
    class_indices: Indices | None

    @classmethod
    def from_dataset(
        cls, model: FileModel, data: Dataset, X: FeatureMatrix, batch_key: str | None
    ) -> Self:
        """Recognize the fitted file, and align it as `classify` did."""
        reference, estimator = model.cell_reference, model.estimator
        assert reference is not None
        batches = read_cell_batches(data, batch_key, model.encoder.layer)
        class_indices, aligned = _read_class_indices(model, data), X
        if batches is not None:
            aligned = align_batches(X, batches, class_indices, estimator.random_state)
        if reference.is_sample_of(aligned, class_indices):
            return cls(aligned, batches, class_indices)
        if batches is not None:
            X = reference.align_new_cells(estimator, X, batches)
        return cls(X, batches, None)


def _read_class_indices(model: FileModel, data: Dataset) -> Indices:
    """Return the index in `model.classes` of each value of the label column, or -1."""
    assert model.classes is not None
    if (column := data.table.find_column(str(model.roles.label))) is None:
        return np.full(len(data.ids), -1)
    indices, spellings = pd.factorize(np.asarray(data.table.get_text(column)))
    keys = pd.Index([normalize_label(name) for name in model.classes])
    return keys.get_indexer(pd.Index([normalize_label(x) for x in spellings]))[indices]


def score_new_nodes(
    model: FileModel,
    data: Dataset,
    table: ExplainedTable,
    probabilities: Probabilities,
    cells: NewCells | None,
    *,
    pool_cells: bool,
) -> tuple[Probabilities, Novelty]:
    """Return the final probabilities and the novelty of the nodes of `data`."""
    estimator, rows = model.estimator, table.row_indices
    is_empty = np.zeros(len(data.ids), bool)
    if data.cells is not None:
        is_empty = find_empty_cells(data.cells, model.encoder.layer)
    if not estimator.can_score_samples:
        return probabilities, Novelty(None, is_empty)
    scores = estimator.score_samples(table.X, graph=table.graph)[rows]
    if data.cells is None:
        fitted = estimator.label_distributions_
        is_fitted = fitted.shape == probabilities.shape and np.allclose(
            fitted, probabilities, atol=1e-4
        )
        # The fitted nodes keep their labels of `classify`.
        threshold = sys.float_info.min if is_fitted else MIN_NODE_SCORE
        return probabilities, Novelty(scores, scores < threshold)
    predictions = CellPredictions.from_outputs(probabilities, scores, is_empty)
    if cells is None or (reference := model.cell_reference) is None:
        return split_cell_predictions(predictions)
    X, batches, class_indices = cells
    if not pool_cells:
        predictions = reference.annotate_separate_cells(estimator, X, predictions)
    elif class_indices is None:
        predictions = reference.annotate_new_cells(estimator, X, batches, predictions)
    else:
        # `FileModel.inputs` replaces a missing graph by one of the unique rows.
        graph = table.graph if isinstance(rows, slice) else None
        predictions = annotate_fitted_cells(
            estimator, X, graph, class_indices, batches, predictions
        )
    return split_cell_predictions(predictions)


def mark_unknown_nodes(
    ids: NDArray[np.object_],
    classes: NDArray[np.object_],
    analysis: PredictionAnalysis,
    novelty: Novelty,
    min_confidence: float | None,
    output: OutputWriter,
    report: Report | None,
    summary: Summary,
) -> None:
    """Add novelty.csv, and replace the labels of novel, empty and uncertain nodes."""
    is_novel = novelty.is_novel & (min_confidence != 0)
    if min_confidence is None:
        min_confidence = 0.0 if analysis.threshold else novelty.default_min_confidence
    is_unknown = is_novel | (analysis.confidence < min_confidence)
    labels = np.where(is_unknown, UNKNOWN_LABEL, classes[analysis.y_pred])
    output.add_prediction_columns({"label": labels})
    values = None
    if novelty.scores is None:
        summary.add_line("No novelty scores: the model is of format 1. Refit it for them")
    else:
        values = (1 - novelty.scores).round(PROBABILITY_DECIMALS)
        output.add_novelty(ids, values)
    if report is not None:
        report.add_novelty(values, is_unknown)
    if is_unknown.any():
        summary.add_line(
            f"Labeled {format_count(int(is_unknown.sum()), 'node')} {UNKNOWN_LABEL!r}, of "
            f"which {is_novel.sum():,} unlike the labeled nodes. With --min-confidence 0, "
            "all get a class"
        )
