import numpy as np
from numpy.typing import NDArray

from . import FloatArray

class Router:
    def __init__(
        self,
        indptr: NDArray[np.int64],
        indices: NDArray[np.int32],
        weights: FloatArray,
        n_channels: int,
        stride: int,
        width: int,
        n_iterations: int,
        inverse_temperature: float,
        n_threads: int,
        prior_odds: FloatArray | None = None,
        normalize_output: bool = True,
    ) -> None: ...
    def forward(
        self,
        z: FloatArray,
        out: FloatArray,
        routing_weights: FloatArray | None = None,
        initial: FloatArray | None = None,
        restart_probability: float = 0,
        layer_mean: FloatArray | None = None,
        accumulate: bool = False,
        layer_weight: float = 1,
        inverse_norms: FloatArray | None = None,
    ) -> None: ...
    def backward(
        self,
        z: FloatArray,
        gradient: FloatArray,
        grad_z: FloatArray,
        layer_weight: float = 1,
        grad_from_next_layer: FloatArray | None = None,
        restart_probability: float = 0,
        grad_initial: FloatArray | None = None,
    ) -> None: ...
