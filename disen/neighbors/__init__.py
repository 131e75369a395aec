"""Nearest-neighbor search."""

from .base import KNNResult, NeighborIndex
from .factory import build_neighbor_index
from .knn_graph import KNNGraph, QueryEdges

__all__ = ["KNNGraph", "KNNResult", "NeighborIndex", "QueryEdges", "build_neighbor_index"]
