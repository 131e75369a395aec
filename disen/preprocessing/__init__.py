"""From a user's features and graph to the input of a network."""

from .preprocessors import (
    AttributedGraphPreprocessor,
    FeaturelessPreprocessor,
    FeaturePreprocessor,
    KNNGraphPreprocessor,
    Preprocessor,
)
from .scaler import FeatureScaler, LazyFeatures

__all__ = [
    "AttributedGraphPreprocessor",
    "FeaturePreprocessor",
    "FeatureScaler",
    "FeaturelessPreprocessor",
    "KNNGraphPreprocessor",
    "LazyFeatures",
    "Preprocessor",
]
