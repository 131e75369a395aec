"""The storage of predicted types in an AnnData."""

from typing import Any

import pandas as pd

from ..expression.annotation import CellPredictions
from ..expression.slots import escape_column_name
from ..prediction_analysis import MIN_CELL_SCORE, UNKNOWN_LABEL
from .models import CellClassifier
from .obs import CellLabels


def write_predictions(
    adata: Any,
    key: str,
    model: CellClassifier,
    labels: CellLabels,
    predictions: CellPredictions,
    min_confidence: float,
) -> str:
    """Write to `obs` and `obsm`, in the order of `labels`. Return lines of the summary."""
    columns = pd.Index(model.classes_).get_indexer(pd.Index(labels.names))
    probabilities = predictions.discount_novel_cells()[:, columns]
    codes, confidence = probabilities.argmax(axis=1), probabilities.max(axis=1)
    categories = labels.classes
    note = (
        f"Wrote obs[{key!r}], with _confidence and _novelty, and "
        f"obsm['{key}_probabilities']"
    )
    if min_confidence:
        categories = list(dict.fromkeys([*labels.names, UNKNOWN_LABEL]))
        is_novel = predictions.scores < MIN_CELL_SCORE
        is_unknown = is_novel | (confidence < min_confidence)
        codes[is_unknown] = categories.index(UNKNOWN_LABEL)
        note += (
            f"\n{is_unknown.sum():,} {UNKNOWN_LABEL!r}: {is_novel.sum():,} empty or "
            f"unlike the labeled cells, the others below confidence {min_confidence}"
        )
    adata.obs[key] = pd.Categorical.from_codes(codes, pd.Index(categories))
    adata.obs[f"{key}_confidence"] = confidence
    adata.obs[f"{key}_novelty"] = 1 - predictions.scores
    names = pd.Index([escape_column_name(name) for name in labels.names])
    adata.obsm[f"{key}_probabilities"] = pd.DataFrame(probabilities, adata.obs_names, names)
    return note
