import numpy as np
from numpy.typing import NDArray

from . import FloatArray

N_BINS: int

def grow_tree(
    bins: NDArray[np.uint8],
    bin_counts: NDArray[np.int32],
    candidates: NDArray[np.int32],
    rows: NDArray[np.int32],
    derivatives: FloatArray,
    l2_penalty: float,
    min_hessian: float,
    scratch: FloatArray,
) -> tuple[NDArray[np.int32], NDArray[np.int32], NDArray[np.int32]]: ...
def sum_by_leaf(
    values: FloatArray, leaves: NDArray[np.int32], n_leaves: int
) -> FloatArray: ...
def add_leaf_values(
    table: FloatArray,
    columns: NDArray[np.int32],
    thresholds: FloatArray,
    leaf_values: FloatArray,
    out: FloatArray,
    n_threads: int,
) -> None: ...
