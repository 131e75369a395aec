"""Quality metrics for embeddings, clusterings and predicted probabilities."""

from .embedding import (
    distance_correlation,
    false_neighbors,
    neighbor_recall,
    rnx_area,
    rnx_curve,
)
from .labels import calibration_error, cluster_embedding, clustering_scores

__all__ = [
    "calibration_error",
    "cluster_embedding",
    "clustering_scores",
    "distance_correlation",
    "false_neighbors",
    "neighbor_recall",
    "rnx_area",
    "rnx_curve",
]
