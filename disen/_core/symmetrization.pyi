import numpy as np
from numpy.typing import NDArray

from . import FloatArray

class Symmetrizer:
    def __init__(
        self,
        indptr: NDArray[np.int64],
        indices: NDArray[np.int32],
        values: FloatArray,
        rule: str,
    ) -> None: ...
    def compute_rows(
        self, start: int, stop: int
    ) -> tuple[NDArray[np.int64], NDArray[np.int32], FloatArray]: ...
