import numpy as np
from numpy.typing import NDArray

from . import FloatArray

def supports_layout(stride: int, width: int) -> bool: ...
def backward(
    indptr: NDArray[np.int64],
    indices: NDArray[np.int32],
    weights: FloatArray,
    inverse_temperature: float,
    restart_probability: float,
    activations: list[FloatArray],
    routing_weights: FloatArray,
    inverse_norms: FloatArray,
    grad_mean: FloatArray,
    buffers: FloatArray,
    grad_initial: FloatArray,
    n_threads: int,
) -> None: ...
