import numpy as np
from numpy.typing import NDArray

from . import FloatArray

def expand_frontier(
    indptr: NDArray[np.int64],
    indices: NDArray[np.int32],
    frontier: NDArray[np.int32],
    fanout: int,
    seed: int,
    bitset: NDArray[np.uint64],
    out: NDArray[np.int32],
) -> int: ...
def induce_subgraph(
    indptr: NDArray[np.int64],
    indices: NDArray[np.int32],
    nodes: NDArray[np.int32],
    bitset: NDArray[np.uint64],
    word_ranks: NDArray[np.int32],
    max_degree: int,
    seed: int,
    out_indptr: NDArray[np.int64],
    out_indices: NDArray[np.int32],
    out_edges: NDArray[np.int64],
) -> None: ...
def compute_asymmetry_checksum(
    indptr: NDArray[np.int64],
    indices: NDArray[np.int32],
    weights: FloatArray,
    start: int,
    stop: int,
) -> int: ...
def sample_edges(
    indptr: NDArray[np.int64],
    indices: NDArray[np.int32],
    weights: FloatArray,
    seed: int,
    sample_indptr: NDArray[np.int64],
    sample_indices: NDArray[np.int32],
    sample_weights: FloatArray,
) -> None: ...
def find_nearest_sources(
    indptr: NDArray[np.int64],
    indices: NDArray[np.int32],
    nearest: NDArray[np.int32],
    queue: NDArray[np.int32],
) -> None: ...
