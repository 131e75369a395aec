import numpy as np
from numpy.typing import NDArray

from . import FloatArray

def spmm(
    indptr: NDArray[np.int64],
    indices: NDArray[np.int32],
    values: FloatArray,
    dense: FloatArray,
    out: FloatArray,
    rate: float,
    seed: int,
    transposed: bool,
    n_threads: int,
) -> None: ...
def matmul(
    a: FloatArray,
    b: FloatArray,
    out: FloatArray,
    n_threads: int,
    transpose_a: bool = False,
    transpose_b: bool = False,
    transpose_out: bool = False,
) -> None: ...
def matmul_reduce(
    a: FloatArray,
    b: FloatArray,
    partial_sums: FloatArray,
    n_threads: int,
    transpose_a: bool = False,
) -> None: ...
