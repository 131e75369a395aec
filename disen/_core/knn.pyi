import numpy as np
from numpy.typing import NDArray

from . import FloatArray

# indptr, indices, values and squared row norms
type _SparseArrays = tuple[
    NDArray[np.int64], NDArray[np.int32], NDArray[np.float64], NDArray[np.float64]
]

class KNNHeaps:
    def __init__(self, n_queries: int, k: int, n_threads: int) -> None: ...
    def scan_sparse(
        self, first_query: int, queries: _SparseArrays, columns: _SparseArrays
    ) -> None: ...
    def scan_dense(
        self,
        start: int,
        stop: int,
        queries: FloatArray,
        panels: FloatArray,
        n_points: int,
        takes_max: bool,
    ) -> None: ...
    def push_distances(self, first_query: int, distances: FloatArray) -> None: ...
    def get_sorted_neighbors(self) -> tuple[NDArray[np.int32], FloatArray]: ...
