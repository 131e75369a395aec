"""Plots of graphs, embeddings, predictions and explanations, with matplotlib."""

from .explanations import plot_explanation, plot_importances
from .factors import plot_channels, plot_edge_factors
from .history import HistoryDisplay
from .labels import (
    ClassMetricsDisplay,
    ConfusionDisplay,
    DoubtDisplay,
    PrecisionRecallDisplay,
    UncertaintyDisplay,
)
from .layout import LayoutDisplay, plot_layout
from .network import plot_network

__all__ = [
    "ClassMetricsDisplay",
    "ConfusionDisplay",
    "DoubtDisplay",
    "HistoryDisplay",
    "LayoutDisplay",
    "PrecisionRecallDisplay",
    "UncertaintyDisplay",
    "plot_channels",
    "plot_edge_factors",
    "plot_explanation",
    "plot_importances",
    "plot_layout",
    "plot_network",
]
