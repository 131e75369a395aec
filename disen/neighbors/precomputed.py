"""Neighbor search in a precomputed distance matrix."""

from typing import Any, override

import numpy as np
from scipy import linalg

from .. import _core
from .._utils.errors import InputError
from .._utils.state import StateReader
from .._utils.validation import FeatureMatrix
from ..graph.csr import CSRArray, get_coo_rows
from .base import KNNResult, NeighborIndex
from .brute_force import ROUNDING_TOLERANCE, search_brute_force
from .metric_transform import MAX_DISTANCE

# Relative to the largest distance. The square root of a float32 rounding error is smaller.
DIAGONAL_TOLERANCE = 0.01


class PrecomputedIndex(NeighborIndex):
    """Each query is a row of distances to the fitted rows.

    In a sparse matrix, only the stored entries are candidates.
    """

    @override
    def accepts_n_features(self, n_features: int) -> bool:
        return n_features >= self.n_rows  # the caller may have removed duplicate rows

    @override
    def _search(self, queries: FeatureMatrix, k: int, n_threads: int) -> KNNResult:
        if isinstance(queries, np.ndarray):
            return search_brute_force(self, queries, queries.T, k, n_threads)
        return self._search_stored_entries(queries, k)

    def _search_stored_entries(self, matrix: CSRArray, k: int) -> KNNResult:
        rows = get_coo_rows(matrix)
        order = np.lexsort((matrix.data, rows))
        ranks = np.arange(len(rows)) - matrix.indptr[rows]
        keep_mask = ranks < k
        entries, coordinates = order[keep_mask], (rows[keep_mask], ranks[keep_mask])
        indices = np.full((matrix.shape[0], k), -1, np.int32)
        distances = np.full(indices.shape, np.inf, _core.real)
        indices[coordinates] = matrix.indices[entries]
        distances[coordinates] = np.clip(
            matrix.data[entries] / self.distance_scale, 0, MAX_DISTANCE
        )
        return KNNResult(indices, distances)

    @classmethod
    @override
    def _read_fields(cls, reader: StateReader) -> dict[str, Any]:
        fields = super()._read_fields(reader)
        is_precomputed = fields["metric_transform"].metric == "precomputed"
        reader.check("metric_transform", is_precomputed, "have metric 'precomputed'")
        return fields


def check_distances(distances: FeatureMatrix, *, square: bool) -> None:
    """Validate precomputed distances: `square` in `fit`, query by fitted rows otherwise."""
    if square and distances.shape[0] != distances.shape[1]:
        raise InputError(
            f"Precomputed distances must be square; got shape {distances.shape}."
        )
    max_distance = float(distances.max())
    if distances.min() < -ROUNDING_TOLERANCE * max(max_distance, 0):
        raise InputError(
            "Negative values in data: precomputed distances must be at least 0."
        )
    if square:
        _check_distance_matrix(distances, DIAGONAL_TOLERANCE * max_distance)
    elif not isinstance(distances, np.ndarray):
        empty_rows = np.flatnonzero(np.diff(distances.indptr) == 0)
        if len(empty_rows):
            raise InputError(f"Row {empty_rows[0]} of X has no distance to a fitted row.")


def _check_distance_matrix(distances: FeatureMatrix, tolerance: float) -> None:
    """Refuse similarities, and one triangle of a matrix. Other asymmetry is allowed."""
    diagonal = distances.diagonal()
    if diagonal.max() > tolerance:
        raise InputError(
            f"Precomputed distances must have a zero diagonal, but row {diagonal.argmax()} "
            f"has {diagonal.max():g}. Convert similarities S to distances, such as 1 - S."
        )
    if isinstance(distances, np.ndarray):
        bandwidths = linalg.bandwidth(distances)
    else:
        offsets = (distances.indices - get_coo_rows(distances))[distances.data > 0]
        bandwidths = -offsets.min(initial=0), offsets.max(initial=0)
    if min(bandwidths) == 0 < max(bandwidths):
        raise InputError(
            "The precomputed distances D fill only one triangle. Pass D + D.T."
        )
