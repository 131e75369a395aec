"""The interface of the neighbor-search backends, and their result type."""

from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from .._core import FloatArray
from .._utils.state import State, StateReader
from .._utils.validation import FeatureMatrix
from ..graph.csr import CSRArray
from .errors import UndefinedDistanceError
from .metric_transform import Metric, MetricParams, MetricTransform

# The number of queries that an approximate backend compares with an exact search.
RECALL_SAMPLE_SIZE = 300


class KNNResult(NamedTuple):
    """The nearest neighbors of each query, in order of increasing distance.

    Attributes
    ----------
    indices : array of shape (n_queries, k)
        Padded with -1 where a query has fewer than k neighbors.
    distances : array of shape (n_queries, k)
        Padded with infinity. Equal to the metric's distances up to one constant factor
        per index.
    """

    indices: NDArray[np.int32]
    distances: FloatArray

    def truncate(self, k: int) -> KNNResult:
        """Return the first `k` neighbors of each query."""
        return KNNResult(self.indices[:, :k], self.distances[:, :k])

    def drop_self(self, query_indices: NDArray[np.intp]) -> KNNResult:
        """Remove `query_indices[i]` from row i, in place, and return a narrower view.

        Duplicate rows can displace that index. The last neighbor is then removed instead.
        """
        rows = np.flatnonzero(self.indices[:, 0] != query_indices)
        keep_mask = self.indices[rows] != query_indices[rows, None]
        keep_mask[keep_mask.all(axis=1), -1] = False
        for array in self:
            array[rows, 1:] = array[rows][keep_mask].reshape(len(rows), array.shape[1] - 1)
        return KNNResult(self.indices[:, 1:], self.distances[:, 1:])

    def to_csr(self, values: FloatArray, n_columns: int, *, copy: bool = True) -> CSRArray:
        """Return the nonzero `values` at the neighbors' columns, in order of distance.

        Without `copy`, the result takes over the memory of `values`.
        """
        n_rows, k = values.shape
        data, indices = np.array(values, order="C", copy=copy or None), self.indices.copy()
        if k and indices[:, -1].min(initial=0) < 0:
            data[indices < 0] = 0
            np.maximum(indices, 0, out=indices)
        indptr = k * np.arange(
            n_rows + 1, dtype=np.int32 if data.size < 2**31 else np.int64
        )
        matrix = sparse.csr_array(
            (data.ravel(), indices.ravel(), indptr), (n_rows, n_columns)
        )
        matrix.eliminate_zeros()
        return matrix

    def to_adjacency(self, n_columns: int) -> CSRArray:
        """Return the directed graph with an edge of weight 1 to each neighbor."""
        return self.to_csr(np.ones(self.indices.shape), n_columns)


@dataclass(eq=False, kw_only=True)
class NeighborIndex:
    """The base class of the search backends. `build_neighbor_index` selects one.

    Attributes
    ----------
    n_rows : int
        The number of fitted rows.
    k : int
        The number of neighbors that `kneighbors` returns, in [0, n_rows).
    metric_transform : MetricTransform
        Applied to the fitted rows and to every query.
    params : dict
        The keyword arguments of `metric`.
    distance_scale : float
        Distances are divided by this, so that they fit in the kernels' precision.
    recall : float
        The fraction of the true neighbors that `kneighbors` returns, estimated on a
        sample of the rows. 1 for an exact search.
    """

    n_rows: int
    k: int
    metric_transform: MetricTransform
    params: MetricParams
    distance_scale: float = 1.0
    recall: float = 1.0

    @property
    def metric(self) -> Metric:
        """The metric between transformed rows."""
        transform = self.metric_transform
        return "euclidean" if transform.is_euclidean else transform.metric

    def kneighbors(self, X: FeatureMatrix, n_threads: int) -> KNNResult:
        """Return the `k` nearest other rows of each fitted row. X is the fitted matrix.

        A row that shares no nonzero column with another is equally far from all of them
        under some metrics. It then has no neighbors, and is no row's neighbor.
        """
        neighbors = self._search_fitted(X, self.k + 1, n_threads)
        neighbors = neighbors.drop_self(np.arange(self.n_rows))
        if not (is_disjoint := self._get_disjoint_mask(neighbors)).any():
            return neighbors
        is_removed = is_disjoint[:, None] | is_disjoint[neighbors.indices]
        neighbors.indices[is_removed], neighbors.distances[is_removed] = -1, np.inf
        order = np.argsort(is_removed, axis=1, kind="stable")
        return KNNResult(
            np.take_along_axis(neighbors.indices, order, 1),
            np.take_along_axis(neighbors.distances, order, 1),
        )

    def _get_disjoint_mask(self, neighbors: KNNResult) -> NDArray[np.bool_]:
        """Return whether each query's nearest neighbor shares no nonzero column with it."""
        distance = self.metric_transform.disjoint_distance
        if distance is None or neighbors.distances.shape[1] == 0:
            return np.zeros(len(neighbors.distances), bool)
        return np.isclose(
            neighbors.distances[:, 0], distance / self.distance_scale, 1e-6, 0
        )

    def query(self, X: FeatureMatrix, k: int, n_threads: int) -> KNNResult:
        """Return the `k` nearest fitted rows of each row of X, independently per row."""
        queries = self.metric_transform.transform(X, n_threads)
        neighbors = self._search(queries, min(k, self.n_rows), n_threads)
        if (is_disjoint := self._get_disjoint_mask(neighbors)).any():
            raise UndefinedDistanceError(
                "shares no nonzero column with any fitted row, so it has no nearest "
                "neighbors. Remove such rows.",
                int(is_disjoint.argmax()),
            )
        return neighbors

    def get_fitted_rows(self, n_threads: int = 1) -> FeatureMatrix | None:
        """Return the transformed fitted rows, or None for precomputed distances."""
        return None

    def get_row_order(self) -> NDArray[np.signedinteger[Any]] | None:
        """Return a permutation of the rows that keeps neighbors close, if one is known."""
        return None

    def accepts_n_features(self, n_features: int) -> bool:
        """Return whether the stored arrays match queries with `n_features` columns."""
        raise NotImplementedError

    def _search(self, queries: FeatureMatrix, k: int, n_threads: int) -> KNNResult:
        """Return the `k` nearest fitted rows of each transformed query."""
        raise NotImplementedError

    def _search_fitted(self, X: FeatureMatrix, k: int, n_threads: int) -> KNNResult:
        """Like `_search`, where the queries are the rows of the fitted matrix X."""
        rows = self.get_fitted_rows()
        return self._search(X if rows is None else rows, k, n_threads)

    def state_dict(self) -> State:
        return {
            "n_rows": self.n_rows,
            "k": self.k,
            "metric_transform": self.metric_transform,
            "params": self.params,
            "distance_scale": self.distance_scale,
            "recall": self.recall,
        }

    @classmethod
    def from_state_dict(cls, state: State) -> Self:
        with StateReader(cls.__name__, state) as reader:
            return cls(**cls._read_fields(reader))

    @classmethod
    def _read_fields(cls, reader: StateReader) -> dict[str, Any]:
        """Return the validated constructor arguments. A backend adds its own."""
        n_rows = reader.read_integer("n_rows", 1)
        distance_scale = reader.read_number("distance_scale")
        reader.check("distance_scale", distance_scale > 0, "be positive")
        return {
            "n_rows": n_rows,
            "k": reader.read_integer("k", 0, n_rows - 1),
            "metric_transform": reader.read("metric_transform", MetricTransform),
            "params": reader.read("params", dict),
            "distance_scale": distance_scale,
            "recall": reader.read_number("recall", 0, 1),
        }


def invert_permutation(order: NDArray[np.integer]) -> NDArray[np.intp]:
    """Return the index of each value in `order`, in linear time."""
    inverse = np.empty(len(order), np.intp)
    inverse[order] = np.arange(len(order))
    return inverse


def compute_overlap(
    actual: NDArray[np.int32], expected: NDArray[np.int32]
) -> NDArray[np.float64]:
    """Return, per row, the fraction of the indices in `expected` that are in `actual`."""
    merged = np.sort(np.hstack([actual, expected]), axis=1)
    is_repeated = (merged[:, 1:] == merged[:, :-1]) & (merged[:, 1:] >= 0)
    fractions: NDArray[np.float64] = is_repeated.sum(axis=1) / expected.shape[1]
    return fractions
