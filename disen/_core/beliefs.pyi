import numpy as np
from numpy.typing import NDArray

from . import FloatArray

def run_sweep(
    indptr: NDArray[np.int64],
    reverse_edge_index: NDArray[np.int64],
    nodes: NDArray[np.int32],
    degree_corrections: FloatArray,
    stride: int,
    rates: FloatArray,
    background_rate: float,
    log_odds: FloatArray,
    evidence: FloatArray,
    messages: FloatArray,
    fields: FloatArray,
    beliefs: FloatArray,
    volumes: FloatArray,
    expected_edge_counts: FloatArray,
    scratch: FloatArray,
) -> float: ...
