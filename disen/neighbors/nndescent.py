"""Approximate neighbors of the fitted rows, by NN-descent."""

from dataclasses import dataclass
from typing import Any, override

import numpy as np
from scipy import sparse

from .. import _core
from .._utils.optional import import_optional
from .._utils.state import State, StateReader
from .._utils.validation import FeatureMatrix
from .base import RECALL_SAMPLE_SIZE, KNNResult, compute_overlap
from .brute_force import BruteForceIndex, is_numba_function
from .metric_transform import MAX_DISTANCE

# A graph of lower degree is too poorly connected for NN-descent to converge.
MIN_GRAPH_DEGREE = 30


@dataclass(eq=False, kw_only=True)
class NNDescentIndex(BruteForceIndex):
    """Uses pynndescent in `kneighbors`, which also sets `recall`.

    `query` stays exact, and so does `kneighbors` under a metric that pynndescent lacks.
    """

    seed: int

    @override
    def _search_fitted(self, X: FeatureMatrix, k: int, n_threads: int) -> KNNResult:
        rows = self.points
        if not self._supports_metric():
            return self._search(rows, k, n_threads)
        neighbors = self._run_nndescent(rows, k)
        sample = np.arange(0, self.n_rows, max(self.n_rows // RECALL_SAMPLE_SIZE, 1))
        expected = self._search(rows[sample], k, n_threads).drop_self(sample)
        overlap = compute_overlap(neighbors.indices[sample], expected.indices)
        self.recall = float(overlap.mean())
        return neighbors

    def _supports_metric(self) -> bool:
        if callable(self.metric):
            return is_numba_function(self.metric)
        if sparse.issparse(self.points):
            module = import_optional("pynndescent.sparse", "neighbors")
            return self.metric in module.sparse_named_distances
        module = import_optional("pynndescent.distances", "neighbors")
        return self.metric in module.named_distances

    def _run_nndescent(self, rows: FeatureMatrix, k: int) -> KNNResult:
        index = import_optional("pynndescent", "neighbors").NNDescent(
            sparse.csr_matrix(rows) if sparse.issparse(rows) else rows,
            metric=self.metric,
            metric_kwds=self.params,
            n_neighbors=max(k, MIN_GRAPH_DEGREE),
            random_state=self.seed,
            n_jobs=1,  # its result depends on the thread count
        )
        indices, distances = (array[:, :k] for array in index.neighbor_graph)
        distances = (distances / self.distance_scale).clip(0, MAX_DISTANCE)
        distances = np.where(indices < 0, np.inf, distances).astype(_core.real)
        if self.metric_transform.is_euclidean:
            distances = self.metric_transform.to_metric_distances(distances**2)
        return KNNResult(indices.astype(np.int32), distances)

    @override
    def state_dict(self) -> State:
        return super().state_dict() | {"seed": self.seed}

    @classmethod
    @override
    def _read_fields(cls, reader: StateReader) -> dict[str, Any]:
        return super()._read_fields(reader) | {"seed": reader.read_integer("seed")}
