"""Euclidean neighbor search for dense rows, with an inverted file (IVF) index."""

import math
from dataclasses import dataclass
from typing import Any, Self, override

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from sklearn.utils import gen_batches

from .. import _core
from .._core import FloatArray
from .._core.memory import round_up
from .._utils.batches import map_batches, put_rows, take_rows
from .._utils.state import State, StateReader
from .._utils.validation import FeatureMatrix
from .base import RECALL_SAMPLE_SIZE, KNNResult, NeighborIndex, invert_permutation

# Up to this many rows, a query scans every list that could contain a neighbor.
MAX_EXACT_ROWS = 12_000
TARGET_RECALL = 0.98
MIN_MEAN_LIST_SIZE = 192
KMEANS_SAMPLES_PER_LIST = 48
KMEANS_ITERATIONS = 4
# Dot products do not resolve squared distances below this fraction of the squared norms.
CANCELLATION_RATIO = 1e-3
# Array elements per batch of queries. Bounds the memory and the latency of Ctrl-C.
BATCH_ELEMENTS = 2**23


class IVFIndex:
    """Rows grouped by k-means centroid. A query scans its `n_probes` nearest lists.

    Parameters
    ----------
    rows : array of shape (n_rows, n_dims)
    k : int
        The number of neighbors to tune `n_probes` for, counting the row itself.

    Attributes
    ----------
    centroids : array of shape (n_lists, padded n_dims)
    points : array of shape (n_rows, padded n_dims)
        The rows, sorted by list: `points[i]` is row `row_order[i]`.
    list_offsets : array of shape (n_lists + 1,)
        The boundaries of the lists in `points`.
    radii : array of shape (n_lists,)
        The largest distance from each centroid to a member of its list.
    n_probes : int
        One more than the fewest lists that reach TARGET_RECALL on a tuning sample.
    recall : float
        The fraction of the true neighbors in the probed lists, on a held-out sample.
    """

    # A second copy of the points, in the kernel's layout. It is built on demand.
    _packed_lists: _core.ivf.InvertedLists | None = None

    def __init__(
        self, rows: FloatArray, k: int, rng: np.random.RandomState, n_threads: int
    ) -> None:
        n_rows, self.n_dims = rows.shape
        points = _pad_columns(rows, n_threads)
        max_lists = n_rows // max(MIN_MEAN_LIST_SIZE, k)
        n_lists = max(min(int(2 * math.sqrt(n_rows)), max_lists), 1)
        self.centroids = points[rng.choice(n_rows, n_lists, replace=False)]
        permutation = rng.permutation(n_rows)
        sample = points[permutation[: KMEANS_SAMPLES_PER_LIST * n_lists]]
        for _ in range(KMEANS_ITERATIONS):
            self._update_centroids(sample, n_threads)
        assignments, squared_distances = self._assign_lists(points, n_threads)
        keys = assignments.astype(np.min_scalar_type(n_lists))  # allows a radix sort
        self.row_order = np.argsort(keys, kind="stable").astype(np.int32)
        self.list_offsets = np.searchsorted(
            assignments[self.row_order], np.arange(n_lists + 1)
        )
        self.points = take_rows(points, self.row_order, n_threads)
        self.radii = np.zeros(n_lists)
        np.maximum.at(
            self.radii, assignments, np.sqrt(squared_distances).astype(np.float64)
        )
        self.n_probes, self.recall = n_lists, 1.0
        if n_rows > MAX_EXACT_ROWS:
            self._tune_n_probes(sample[:RECALL_SAMPLE_SIZE], assignments, k, n_threads)
        if self.n_probes < n_lists and k > 1:
            held_out = points[permutation[len(sample) :][:RECALL_SAMPLE_SIZE]]
            ranks = self._compute_probe_ranks(held_out, assignments, k, n_threads)
            # Column 0 is the query itself, which the first probe always finds.
            self.recall = float(np.mean(ranks[:, 1:] < self.n_probes))

    @property
    def n_lists(self) -> int:
        return len(self.centroids)

    def _pack_centroids(self) -> _core.ivf.InvertedLists:
        return _core.ivf.InvertedLists(
            self.centroids,
            self.n_dims,
            np.arange(self.n_lists, dtype=np.int32),
            np.array([0, self.n_lists], np.int64),
            np.zeros(1),
            1,
        )

    def _assign_lists(
        self, rows: FloatArray, n_threads: int
    ) -> tuple[NDArray[np.int32], FloatArray]:
        """Return each row's nearest centroid, and its squared distance."""
        assignments, distances = self._pack_centroids().estimate_nearest(rows, n_threads)
        squared_norms = np.einsum("ij,ij->i", self.centroids, self.centroids)
        uncertain = np.flatnonzero(
            distances < CANCELLATION_RATIO * squared_norms[assignments]
        )
        if len(uncertain):
            exact = self._search_centroids(rows[uncertain], 1, n_threads)
            assignments[uncertain], distances[uncertain] = (array[:, 0] for array in exact)
        return assignments, distances

    def _search_centroids(self, queries: FloatArray, k: int, n_threads: int) -> KNNResult:
        lists = self._pack_centroids()
        probes = np.zeros((len(queries), 1), np.int32)
        return KNNResult(
            *lists.search(queries, probes, _core.zeros(*probes.shape), k, n_threads)
        )

    def _update_centroids(self, sample: FloatArray, n_threads: int) -> None:
        """Run one Lloyd iteration. An empty cluster keeps its centroid."""
        assignments = self._assign_lists(sample, n_threads)[0]
        membership = sparse.csc_array(
            (np.ones(len(sample), sample.dtype), assignments, np.arange(len(sample) + 1)),
            shape=(self.n_lists, len(sample)),
        )
        sizes = np.bincount(assignments, minlength=self.n_lists)[:, None]
        np.divide(membership @ sample, sizes, out=self.centroids, where=sizes > 0)

    def _compute_probe_ranks(
        self, queries: FloatArray, assignments: NDArray[np.int32], k: int, n_threads: int
    ) -> NDArray[np.intp]:
        """Return the rank of each true neighbor's list in its query's probe order."""
        neighbors = self._scan_lists(queries, k, self.n_lists, n_threads).indices
        probe_order = self._search_centroids(queries, self.n_lists, n_threads).indices
        return np.take_along_axis(np.argsort(probe_order), assignments[neighbors], axis=1)

    def _tune_n_probes(
        self, queries: FloatArray, assignments: NDArray[np.int32], k: int, n_threads: int
    ) -> None:
        ranks = self._compute_probe_ranks(queries, assignments, k, n_threads)
        recalls = np.cumsum(np.bincount(ranks.ravel())) / ranks.size
        self.n_probes = min(int(np.argmax(recalls >= TARGET_RECALL)) + 2, self.n_lists)

    def _scan_lists(
        self, queries: FloatArray, k: int, n_probes: int, n_threads: int
    ) -> KNNResult:
        if self._packed_lists is None:
            self._packed_lists = _core.ivf.InvertedLists(
                self.points,
                self.n_dims,
                np.ascontiguousarray(self.row_order, np.int32),
                np.ascontiguousarray(self.list_offsets, np.int64),
                np.ascontiguousarray(self.radii, np.float64),
                n_threads,
            )
        probes = self._search_centroids(queries, n_probes, n_threads)
        return KNNResult(*self._packed_lists.search(queries, *probes, k, n_threads))

    def search(
        self, rows: FloatArray | None, k: int, n_threads: int, *, exact: bool
    ) -> KNNResult:
        """Return the `k` nearest points of each row, with squared Euclidean distances.

        None stands for the fitted rows, which are batched by list for cache locality. A
        query whose probed lists contain fewer than `k` points is repeated on all lists.
        """
        n_probes = self.n_lists if exact else self.n_probes
        n_queries = len(self.points if rows is None else rows)
        indices = np.empty((n_queries, k), np.int32)
        squared_distances = np.empty((n_queries, k), _core.real)
        batch_size = BATCH_ELEMENTS // max(k, n_probes, self.n_dims // 8) + 1
        for batch in gen_batches(n_queries, batch_size):
            queries = (
                self.points[batch] if rows is None else _pad_columns(rows[batch], n_threads)
            )
            result = self._scan_lists(queries, k, n_probes, n_threads)
            is_incomplete = result.indices[:, -1] < 0
            if is_incomplete.any():
                result.indices[is_incomplete], result.distances[is_incomplete] = (
                    self._scan_lists(queries[is_incomplete], k, self.n_lists, n_threads)
                )
            targets = self.row_order[batch] if rows is None else np.r_[batch]
            put_rows(indices, targets, result.indices, n_threads)
            put_rows(squared_distances, targets, result.distances, n_threads)
        if rows is None:
            self._packed_lists = None  # lowers the peak memory of the rest of a fit
        return KNNResult(indices, squared_distances)

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_packed_lists": None}

    def state_dict(self) -> State:
        return {
            "n_dims": self.n_dims,
            "points": self.points,
            "centroids": self.centroids,
            "row_order": self.row_order,
            "list_offsets": self.list_offsets,
            "radii": self.radii,
            "n_probes": self.n_probes,
            "recall": self.recall,
        }

    @classmethod
    def from_state_dict(cls, state: State) -> Self:
        index = cls.__new__(cls)
        with StateReader(cls.__name__, state) as reader:
            index.n_dims = reader.read_integer("n_dims", 1)
            width = round_up(index.n_dims)
            index.points = reader.read_array("points", (None, width))
            index.centroids = reader.read_array("centroids", (None, width))
            n_rows, n_lists = len(index.points), index.n_lists
            index.row_order = reader.read_array("row_order", (n_rows,), "i")
            reader.check(
                "row_order",
                np.array_equal(np.sort(index.row_order), np.arange(n_rows)),
                "be a permutation",
            )
            offsets = reader.read_array("list_offsets", (n_lists + 1,), "i")
            reader.check(
                "list_offsets",
                offsets[0] == 0
                and offsets[-1] == n_rows > 0
                and np.all(offsets[:-1] <= offsets[1:]),
                f"increase from 0 to the row count, {n_rows}",
            )
            index.list_offsets = offsets
            index.radii = reader.read_array("radii", (n_lists,))
            index.n_probes = reader.read_integer("n_probes", 1, n_lists)
            index.recall = reader.read_number("recall", 0, 1)
        return index


@dataclass(eq=False, kw_only=True)
class IVFNeighborIndex(NeighborIndex):
    """The backend for dense rows under a metric that reduces to the Euclidean one."""

    ivf: IVFIndex
    exact: bool

    @override
    def get_fitted_rows(self, n_threads: int = 1) -> FloatArray:
        ranks = invert_permutation(self.ivf.row_order)
        return take_rows(self.ivf.points, ranks, n_threads)[:, : self.ivf.n_dims]

    @override
    def get_row_order(self) -> NDArray[np.int32]:
        return self.ivf.row_order

    @override
    def accepts_n_features(self, n_features: int) -> bool:
        return self.metric_transform.matches_dimensions(n_features, self.ivf.n_dims)

    @override
    def _search(self, queries: FeatureMatrix | None, k: int, n_threads: int) -> KNNResult:
        rows = None if queries is None else np.asarray(queries)
        indices, squared_distances = self.ivf.search(rows, k, n_threads, exact=self.exact)
        return KNNResult(
            indices, self.metric_transform.to_metric_distances(squared_distances)
        )

    @override
    def _search_fitted(self, X: FeatureMatrix, k: int, n_threads: int) -> KNNResult:
        return self._search(None, k, n_threads)

    @override
    def state_dict(self) -> State:
        return super().state_dict() | {"ivf": self.ivf, "exact": self.exact}

    @classmethod
    @override
    def _read_fields(cls, reader: StateReader) -> dict[str, Any]:
        fields = super()._read_fields(reader)
        ivf, n_rows = reader.read("ivf", IVFIndex), fields["n_rows"]
        axes = fields["metric_transform"].pca_axes
        reader.check("ivf", len(ivf.points) == n_rows, f"have {n_rows} rows")
        reader.check(
            "ivf",
            axes is None or axes.shape[1] == ivf.n_dims,
            "have one dimension per principal axis",
        )
        return fields | {"ivf": ivf, "exact": reader.read_flag("exact")}


def _pad_columns(rows: FloatArray, n_threads: int) -> FloatArray:
    """Return an aligned copy, zero-padded to a multiple of the SIMD width."""
    padded = _core.zeros(len(rows), round_up(rows.shape[1]))
    map_batches(
        lambda batch: np.copyto(padded[batch, : rows.shape[1]], rows[batch]),
        rows.shape,
        n_threads,
    )
    return padded
