"""Exact neighbor search under any metric, by comparing all pairs in batches."""

import inspect
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from dataclasses import dataclass
from functools import cache
from typing import Any, override

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from sklearn.metrics import pairwise_distances
from sklearn.utils import gen_batches

from .. import _core
from .._core import FloatArray
from .._core.memory import MAX_LANES, round_up
from .._utils.batches import subsample_rows
from .._utils.errors import InputTypeError
from .._utils.optional import import_optional
from .._utils.state import State, StateReader
from .._utils.validation import FeatureMatrix, convert_input_errors
from ..graph.csr import CSRArray
from ..graph.laplacian import Float64Array
from .base import KNNResult, NeighborIndex
from .errors import UndefinedDistanceError, map_error_rows
from .metric_transform import MAX_DISTANCE, Metric, MetricParams

# The number of pairwise distances per batch of queries.
BATCH_DISTANCES = 2**20
# A kernel computes these between dense rows, in batches that bound the latency of Ctrl-C.
KERNEL_METRICS = ("manhattan", "cityblock", "l1", "chebyshev")
BATCH_DIFFERENCES = 2**32
# Rounding can make a distance negative by this fraction of the largest, or of 1.
ROUNDING_TOLERANCE = 1e-6


@dataclass(eq=False, kw_only=True)
class BruteForceIndex(NeighborIndex):
    """Exact search for sparse rows, and for metrics that do not reduce to Euclidean.

    Attributes
    ----------
    points : array or csr_array of shape (n_rows, n_features)
        The transformed fitted rows. Sparse if `metric` is Euclidean.
    """

    points: FeatureMatrix

    @override
    def get_fitted_rows(self, n_threads: int = 1) -> FeatureMatrix:
        return self.points

    @override
    def accepts_n_features(self, n_features: int) -> bool:
        return self.metric_transform.matches_dimensions(n_features, self.points.shape[1])

    @override
    def _search(self, queries: FeatureMatrix, k: int, n_threads: int) -> KNNResult:
        if self.metric in KERNEL_METRICS and not (self.params or sparse.issparse(queries)):
            return self._search_dense(np.asarray(queries), k, n_threads)
        if not self.metric_transform.is_euclidean:
            return search_brute_force(self, queries, self.points, k, n_threads)
        assert isinstance(queries, sparse.csr_array)
        assert isinstance(self.points, sparse.csr_array)
        indices, squared_distances = _search_sparse(queries, self.points, k, n_threads)
        return KNNResult(
            indices, self.metric_transform.to_metric_distances(squared_distances)
        )

    def _search_dense(self, queries: FloatArray, k: int, n_threads: int) -> KNNResult:
        points = np.asarray(self.points)
        center = np.median(np.asarray(subsample_rows(points, 256), np.float64), axis=0)

        def to_padded_rows(rows: FloatArray) -> FloatArray:
            padded = _core.zeros(round_up(len(rows)), rows.shape[1])
            limit = MAX_DISTANCE / rows.shape[1]
            padded[: len(rows)] = ((rows - center) / self.distance_scale).clip(
                -limit, limit
            )
            return padded

        panels = to_padded_rows(points).reshape(-1, MAX_LANES, points.shape[1]).mT.copy()
        heaps, rows = (
            _core.knn.KNNHeaps(len(queries), k, n_threads),
            to_padded_rows(queries),
        )
        takes_max = self.metric == "chebyshev"
        for batch in gen_batches(
            len(queries), round_up(BATCH_DIFFERENCES // points.size + 256)
        ):
            heaps.scan_dense(batch.start, batch.stop, rows, panels, len(points), takes_max)
        return KNNResult(*heaps.get_sorted_neighbors())

    @override
    def state_dict(self) -> State:
        return super().state_dict() | {"points": self.points}

    @classmethod
    @override
    def _read_fields(cls, reader: StateReader) -> dict[str, Any]:
        fields = super()._read_fields(reader)
        transform = fields["metric_transform"]
        points = reader.read_matrix("points", (fields["n_rows"], None), "bf")
        reader.check(
            "points",
            not transform.is_euclidean or (sparse.issparse(points) and transform.is_sparse),
            "be sparse under a Euclidean metric",
        )
        return fields | {"points": points}


def search_brute_force(
    index: NeighborIndex,
    queries: FeatureMatrix,
    points: FeatureMatrix,
    k: int,
    n_threads: int,
) -> KNNResult:
    """Return the exact `k` nearest `points` of each query, under the metric of `index`."""
    heaps = _core.knn.KNNHeaps(queries.shape[0], k, 1)

    def search_batch(batch: slice) -> None:
        with map_error_rows(range(batch.start, batch.stop)):
            distances = compute_distances(
                queries[batch], points, index.metric, index.params
            )
        scaled_distances = _core.zeros(*distances.shape)
        np.minimum(distances / index.distance_scale, MAX_DISTANCE, out=scaled_distances)
        heaps.push_distances(batch.start, scaled_distances)

    batches = gen_batches(queries.shape[0], max(BATCH_DISTANCES // points.shape[0], 64))
    with ThreadPoolExecutor(n_threads) as pool:
        list(pool.map(search_batch, batches, buffersize=2 * n_threads))
    return KNNResult(*heaps.get_sorted_neighbors())


def _search_sparse(
    queries: CSRArray, points: CSRArray, k: int, n_threads: int
) -> KNNResult:
    """Return the `k` nearest `points` of each query, by squared Euclidean distance."""
    heaps = _core.knn.KNNHeaps(queries.shape[0], k, n_threads)
    point_arrays = _to_kernel_arrays(points.tocsc())
    batch_size = 32 * BATCH_DISTANCES // points.shape[0] + 32
    for batch in gen_batches(queries.shape[0], batch_size):
        heaps.scan_sparse(batch.start, _to_kernel_arrays(queries[batch]), point_arrays)
    return KNNResult(*heaps.get_sorted_neighbors())


def _to_kernel_arrays(
    matrix: CSRArray | sparse.csc_array[Any],
) -> tuple[NDArray[np.int64], NDArray[np.int32], Float64Array, Float64Array]:
    """Return the offsets, the indices, the values and the squared row norms."""
    matrix.sum_duplicates()
    indptr, indices = matrix.indptr.astype(np.int64), matrix.indices.astype(np.int32)
    return indptr, indices, matrix.data, matrix.power(2).sum(axis=1)


def compute_distances(
    queries: FeatureMatrix, points: FeatureMatrix, metric: Metric, params: MetricParams
) -> FloatArray:
    """Return the validated distance matrix, of shape (n_queries, n_points).

    If `metric` is "precomputed", `queries` is that matrix, and must be dense.
    """
    distances: FloatArray
    if metric == "precomputed":
        return np.asarray(queries).clip(0)  # `check_distances` allows rounding errors
    if is_numba_function(metric):
        if sparse.issparse(points):
            raise InputTypeError(
                "A metric compiled by numba needs dense rows, but X is sparse."
            )
        with convert_input_errors():
            call = inspect.signature(metric.py_func).bind(None, None, **params)  # type: ignore[union-attr]
        call.apply_defaults()
        distances = _compile_pairwise_loop()(metric, queries, points, call.args[2:])
    else:
        # scikit-learn validates `metric` and `params`. A user's function raises its own.
        with nullcontext() if callable(metric) else convert_input_errors():
            distances = pairwise_distances(queries, points, metric=metric, **params)
    if distances.min() >= 0 and np.isfinite(distances.max()):
        return distances
    is_finite = np.isfinite(distances)
    tolerance = ROUNDING_TOLERANCE * distances.max(initial=1, where=is_finite)
    if (is_invalid := ~is_finite | (distances < -tolerance)).any():
        row = int(is_invalid.sum(axis=1).argmax())
        fitted_row = int(is_invalid[row].argmax())
        raise UndefinedDistanceError(
            f"metric={metric!r} returned {distances[row, fitted_row]}, but distances must "
            "not be negative, NaN or infinite.",
            row,
            fitted_row,
        )
    return distances.clip(0)


def is_numba_function(metric: Metric) -> bool:
    return hasattr(metric, "py_func")


@cache
def _compile_pairwise_loop() -> Callable[..., FloatArray]:
    def compute_all_pairs(
        metric: Callable[..., float],
        queries: FloatArray,
        points: FloatArray,
        arguments: tuple[object, ...],
    ) -> FloatArray:
        distances = np.empty((len(queries), len(points)))
        for i in range(len(queries)):
            for j in range(len(points)):
                distances[i, j] = metric(queries[i], points[j], *arguments)
        return distances

    numba = import_optional("numba", "neighbors")
    compiled: Callable[..., FloatArray] = numba.njit(nogil=True)(compute_all_pairs)
    return compiled
