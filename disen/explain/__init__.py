"""Explanations of predictions and of channels."""

from .channels import ChannelReport, explain_channels, verdict
from .importances import Importances, compute_importances
from .node import NodeReport, explain_node

__all__ = [
    "ChannelReport",
    "Importances",
    "NodeReport",
    "compute_importances",
    "explain_channels",
    "explain_node",
    "verdict",
]
