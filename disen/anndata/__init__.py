"""Embedding and classification of AnnData objects, with results stored as scanpy does."""

from .annotation import explain, spread_labels, transfer_labels
from .embedding import embed, project
from .models import CellClassifier, CellEmbedding

__all__ = [
    "CellClassifier",
    "CellEmbedding",
    "embed",
    "explain",
    "project",
    "spread_labels",
    "transfer_labels",
]
