"""The classifier of `spread_labels` and `transfer_labels`."""

from typing import Any

import numpy as np
import pandas as pd
from sklearn.preprocessing import normalize

from .._utils.errors import InputError
from .._utils.formatting import format_list
from .._utils.threads import limit_blas_threads
from .._utils.validation import FeatureMatrix
from ..expression.classifier import get_default_params
from ..expression.projection import ExpressionProjection
from ..expression.search import Indices
from ..graph import CSRArray
from .models import CellClassifier
from .obs import CellLabels

# A cell counts in a class's mean by this power of its probability.
MEMBERSHIP_EXPONENT = 4


def create_classifier(labels: CellLabels, parameters: dict[str, Any]) -> CellClassifier:
    """Return an unfitted classifier, with the keys of `class_weight` as text."""
    defaults = get_default_params(labels.codes, parameters)
    model: CellClassifier = CellClassifier(random_state=0)
    model.set_params(**defaults | parameters)
    if isinstance(model.class_weight, dict):
        if unknown := [str(key) for key in model.class_weight if key not in labels.classes]:
            raise InputError(f"class_weight names unknown classes: {format_list(unknown)}.")
        model.class_weight = {
            labels.names[labels.classes.index(key)]: weight
            for key, weight in model.class_weight.items()
        }
    return model


def fit_classifier(
    model: CellClassifier,
    X: FeatureMatrix,
    labels: CellLabels,
    graph: CSRArray | None,
    projection: ExpressionProjection,
) -> Indices:
    """Fit `model` in place. Return each cell's index in its `classes_`, or -1."""
    targets = labels.to_targets()
    model.fit(X, targets, graph=graph)
    memberships = normalize(model.label_distributions_**MEMBERSHIP_EXPONENT, "l1", axis=0)
    with limit_blas_threads():
        model.class_means_ = np.asarray(X.T @ memberships).T
    model.projection_ = projection
    return pd.Index(model.classes_).get_indexer(pd.Index(targets))
