import numpy as np
from numpy.typing import NDArray

type NodeArray = NDArray[np.int32]
type DoubleArray = NDArray[np.float64]

class ResistanceMatrix:
    log_pdet: float
    def __init__(self, n: int) -> None: ...
    def add_edges(self, sources: NodeArray, targets: NodeArray) -> None: ...
    def compute_log_gains_without(
        self, source: int, target: int, log_gains: DoubleArray
    ) -> None: ...
    def resample_targets(
        self,
        sources: NodeArray,
        targets: NodeArray,
        uniforms: DoubleArray,
        base_expectations: DoubleArray,
        power: float,
        expectations: DoubleArray,
    ) -> None: ...
    def swap_edges(
        self,
        sources: NodeArray,
        targets: NodeArray,
        new_sources: NodeArray,
        new_targets: NodeArray,
        uniforms: DoubleArray,
        power: float,
    ) -> None: ...
    def resample_pairs(
        self,
        source: int,
        present: NDArray[np.uint8],
        uniforms: DoubleArray,
        base_expectations: DoubleArray,
        power: float,
        expectations: DoubleArray,
    ) -> None: ...
