import numpy as np
from numpy.typing import NDArray

from . import FloatArray

def count_paths(
    indptr: NDArray[np.int64],
    indices: NDArray[np.int32],
    neighbor_weights: NDArray[np.float64],
    path_weights: NDArray[np.float64],
    pairs: NDArray[np.int32],
    group_offsets: NDArray[np.int64],
    is_neighbor: NDArray[np.uint8],
    walks: NDArray[np.float64],
    out: NDArray[np.float64],
    n_threads: int,
) -> None: ...
def compute_channel_dots(
    rows: FloatArray, pairs: NDArray[np.int32], out: FloatArray, n_threads: int
) -> None: ...
def backward_channel_dots(
    rows: FloatArray,
    pairs: NDArray[np.int32],
    grad_dots: FloatArray,
    grad_rows: FloatArray,
    n_threads: int,
) -> None: ...
def sum_over_triangles(
    indptr: NDArray[np.int64],
    indices: NDArray[np.int32],
    edge_indices: NDArray[np.int32],
    similarities: FloatArray,
    values: FloatArray,
    pairs: NDArray[np.int32],
    max_samples: int,
    out: FloatArray,
    n_threads: int,
) -> None: ...
