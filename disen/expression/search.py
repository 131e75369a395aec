"""Bounded samples, leading components and neighbor searches of cells' features."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from sklearn.utils.extmath import randomized_svd

from .._core import FloatArray
from .._utils.validation import FeatureMatrix
from ..graph import CSRArray
from ..neighbors import KNNResult, build_neighbor_index

MAX_SVD_ROWS = 5000
# The most cells of a class that are sampled, from the reference and from each batch.
MAX_CLASS_SAMPLE = 500

type Indices = NDArray[np.intp]


@dataclass(frozen=True)
class CellSearch:
    """The random state and the thread count that the steps of one annotation share."""

    rng: np.random.RandomState
    n_threads: int

    def sample_groups(self, groups: Indices, max_size: int) -> Indices:
        """Return the sorted indices of at most `max_size` random rows of each group."""
        order = np.lexsort([self.rng.random_sample(len(groups)), groups])
        ranks = np.arange(len(groups)) - np.searchsorted(groups[order], groups[order])
        return np.sort(order[ranks < max_size])

    def project_on_components(
        self, X: FeatureMatrix, fitted_rows: Indices, n_components: int
    ) -> FloatArray:
        """Return the scores of X on the leading principal axes of `X[fitted_rows]`."""
        sample = X[self.rng.permutation(fitted_rows)[:MAX_SVD_ROWS]].astype(np.float64)
        mean = np.asarray(sample.mean(axis=0))
        # Sparse rows are not centered, which costs one component.
        centered = sample if sparse.issparse(sample) else sample - mean
        axes = randomized_svd(centered, n_components, n_iter=3, random_state=self.rng)[2].T
        return np.asarray(X @ axes - mean @ axes, dtype=np.float32)

    def find_neighbors(self, points: FloatArray, queries: FloatArray, k: int) -> KNNResult:
        """Return each query's at most `k` nearest `points`."""
        index = build_neighbor_index(
            points, min(k, len(points) - 1), self.rng, self.n_threads
        )
        indices, distances = index.query(queries, k, self.n_threads)
        # An approximate search may find fewer.
        return KNNResult(np.where(indices >= 0, indices, indices[:, :1]), distances)

    def build_mean_operator(
        self, points: FloatArray, queries: FloatArray, k: int
    ) -> CSRArray:
        """Return the matrix that averages over each query's `k` nearest `points`."""
        neighbors = self.find_neighbors(points, queries, k)
        weights = np.full(neighbors.indices.shape, 1 / neighbors.indices.shape[1])
        return neighbors.to_csr(weights, len(points))
