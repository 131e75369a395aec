"""The user's names for the indices of an `Attribution`."""

from typing import Any

from ..ipgdn import IPGDNClassifier, IPGDNRegressor
from ..preprocessing import FeaturePreprocessor

type NodeEstimator = IPGDNClassifier | IPGDNRegressor


def get_feature_names(model: NodeEstimator) -> list[Any]:
    """Return column names, terms such as "town: oslo", or indices of unnamed columns."""
    preprocessor = model.model_.preprocessor
    if not isinstance(preprocessor, FeaturePreprocessor):
        return []
    if hasattr(model, "feature_names_in_"):
        return preprocessor.get_feature_names(model.feature_names_in_.tolist())
    return preprocessor.get_feature_names(range(preprocessor.n_input_features))


def get_relations(model: NodeEstimator) -> list[Any]:
    """Return the relation of each edge type. The unknown relation is None."""
    schema = model.model_.preprocessor.graph_schema
    return [*(schema.relations or ()), *[None] * schema.has_unknown_relation]
