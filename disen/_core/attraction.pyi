from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from . import FloatArray

class AffinityMatrix:
    def __init__(
        self,
        indptr: NDArray[np.int64],
        indices: NDArray[np.int32],
        weights: FloatArray,
        n_threads: int,
        order: NDArray[np.integer] | None = None,
    ) -> None: ...
    def compute_row_sums(self) -> NDArray[np.float64]: ...
    def sample_edges(
        self, thresholds: FloatArray
    ) -> tuple[NDArray[np.int64], NDArray[np.int32], FloatArray]: ...

class Attraction(AffinityMatrix):
    def __init__(
        self,
        indptr: NDArray[np.int64],
        indices: NDArray[np.int32],
        weights: FloatArray,
        kernel: Mapping[str, object],
        n_threads: int,
        is_coarse: bool = False,
        order: NDArray[np.integer] | None = None,
    ) -> None: ...
    def compute_forces(
        self,
        positions: FloatArray,
        reference_positions: FloatArray,
        scale: float,
        out_scale: float,
        out: FloatArray,
    ) -> None: ...
    def compute_losses(
        self, positions: FloatArray, reference_positions: FloatArray, out: FloatArray
    ) -> None: ...

class LocalRadii(AffinityMatrix):
    def __init__(
        self,
        indptr: NDArray[np.int64],
        indices: NDArray[np.int32],
        weights: FloatArray,
        sharpness: float,
        n_threads: int,
    ) -> None: ...
    def compute_sums(self, positions: FloatArray, sums: FloatArray) -> None: ...
    def add_forces(
        self, positions: FloatArray, derivatives: FloatArray, out: FloatArray
    ) -> None: ...
