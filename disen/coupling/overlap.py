"""The overlap between the neighbor distributions of the data and of an embedding."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn.utils import gen_batches

from .. import _core
from .._core import FloatArray
from .._utils.validation import FeatureMatrix
from ..graph import CSRArray
from ..neighbors import KNNResult, NeighborIndex, brute_force
from ..neighbors.metric_transform import MAX_DISTANCE, estimate_scale
from .affinity import Bandwidth

# Maps row indices to their distances to all rows, with infinity where unknown.
type DistanceFunction = Callable[[NDArray[np.intp]], FloatArray]

N_PERPLEXITIES = 4
# Lower perplexities would reward the fragmentation of clusters by a narrow kernel.
MIN_PERPLEXITY = 25
MAX_PERPLEXITY = 10_000
MIN_ROWS_PER_PERPLEXITY = 7


class AffinityOverlapScorer:
    """Scores embeddings of X, all on one random sample of `n_queries` rows.

    A query row's neighbor has the distribution p given the data, and q given the
    embedding. Their maximal coupling selects the same neighbor with probability
    sum min(p, q). Both are fixed-degree posteriors with a Gaussian kernel, at perplexities
    that depend only on the row count, so the score is independent of the embedding method.
    """

    def __init__(
        self,
        X: FeatureMatrix,
        index: NeighborIndex,
        n_queries: int,
        rng: np.random.RandomState,
        n_threads: int,
    ) -> None:
        self.n_rows, self.n_threads = X.shape[0], n_threads
        self.query_indices = np.sort(rng.permutation(self.n_rows)[:n_queries])
        max_perplexity = min((self.n_rows - 1) / MIN_ROWS_PER_PERPLEXITY, MAX_PERPLEXITY)
        if index.metric == "precomputed" and sparse.issparse(X):
            # Half the stored distances per row, so that the kernel decays within them.
            n_stored = float(np.median(np.diff(sparse.csr_array(X).indptr)))
            max_perplexity = min(max_perplexity, n_stored / 2)
            compute_distances = _build_distance_lookup(X, index)
        else:
            compute_distances = _build_distance_function(X, index)
        max_perplexity = max(max_perplexity, 1)
        perplexities = np.geomspace(
            min(MIN_PERPLEXITY, max_perplexity), max_perplexity, N_PERPLEXITIES
        )
        self.bandwidths = [
            Bandwidth("fixed_degree", [perplexity], 0)
            for perplexity in np.unique(perplexities)
        ]
        neighbors = self._find_neighbors(compute_distances)
        self.distributions = [
            self._compute_distribution(neighbors, bandwidth)
            for bandwidth in self.bandwidths
        ]

    def _find_neighbors(self, compute_distances: DistanceFunction) -> KNNResult:
        n_queries, k = len(self.query_indices), min(self.bandwidths[-1].k, self.n_rows - 1)
        neighbors = KNNResult(
            np.empty((n_queries, k), np.int32), np.empty((n_queries, k), _core.real)
        )
        for batch in gen_batches(n_queries, brute_force.BATCH_DISTANCES // self.n_rows + 1):
            queries = self.query_indices[batch]
            distances = compute_distances(queries).astype(_core.real)
            distances[np.arange(len(queries)), queries] = np.inf
            nearest = np.argsort(distances, axis=1)[:, :k]
            neighbors.indices[batch] = nearest
            neighbors.distances[batch] = np.take_along_axis(distances, nearest, axis=1)
        return neighbors

    def _compute_distribution(self, neighbors: KNNResult, bandwidth: Bandwidth) -> CSRArray:
        neighbors = neighbors.truncate(bandwidth.k)
        return neighbors.to_csr(
            bandwidth.compute_affinities(neighbors.distances, self.n_threads), self.n_rows
        )

    def score_embedding(self, embedding: FloatArray) -> float:
        """Return sum min(p, q), averaged over the query rows and the perplexities."""
        points = embedding.astype(np.float64)
        points /= estimate_scale(np.diff(points[self.query_indices], axis=0))
        points = points.clip(-MAX_DISTANCE, MAX_DISTANCE)
        neighbors = self._find_neighbors(lambda queries: cdist(points[queries], points))
        overlaps = []
        for p, bandwidth in zip(self.distributions, self.bandwidths, strict=True):
            q = self._compute_distribution(neighbors, bandwidth)
            overlaps.append(p.minimum(q).data.sum(dtype=np.float64))
        return min(float(np.mean(overlaps)) / len(self.query_indices), 1.0)


def _build_distance_function(X: FeatureMatrix, index: NeighborIndex) -> DistanceFunction:
    fitted_rows = index.get_fitted_rows()
    points = X if fitted_rows is None else fitted_rows

    def compute_distances(queries: NDArray[np.intp]) -> FloatArray:
        distances = brute_force.compute_distances(
            points[queries], points, index.metric, index.params
        )
        if index.metric_transform.is_euclidean:
            distances = index.metric_transform.to_metric_distances(
                np.square(distances, dtype=np.float64)
            )
        return np.asarray(np.minimum(distances / index.distance_scale, MAX_DISTANCE))

    return compute_distances


def _build_distance_lookup(X: FeatureMatrix, index: NeighborIndex) -> DistanceFunction:
    def look_up_distances(queries: NDArray[np.intp]) -> FloatArray:
        entries = sparse.coo_array(X[queries])
        distances = np.full(entries.shape, np.inf)
        distances[entries.coords] = np.minimum(
            entries.data / index.distance_scale, MAX_DISTANCE
        )
        return distances

    return look_up_distances
