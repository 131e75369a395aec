from ..coupling.model import Kernel
from . import FloatArray

class GridConvolution:
    shape: tuple[int, ...]
    spacing: float
    self_potential: float
    min_potential: float
    def __init__(
        self, kernel: Kernel, shape: tuple[int, ...], spacing: float, n_threads: int
    ) -> None: ...
    def convolve_in_place(self, grids: FloatArray) -> None: ...
