import numpy as np
from numpy.typing import NDArray

from . import FloatArray

class InvertedLists:
    def __init__(
        self,
        points: FloatArray,
        n_dims: int,
        indices: NDArray[np.int32],
        offsets: NDArray[np.int64],
        radii: NDArray[np.float64],
        n_threads: int,
    ) -> None: ...
    def search(
        self,
        queries: FloatArray,
        probed_lists: NDArray[np.int32],
        centroid_sq_distances: FloatArray,
        k: int,
        n_threads: int,
    ) -> tuple[NDArray[np.int32], FloatArray]: ...
    def estimate_nearest(
        self, queries: FloatArray, n_threads: int
    ) -> tuple[NDArray[np.int32], FloatArray]: ...
