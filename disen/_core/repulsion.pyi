from collections.abc import Mapping

from . import FloatArray

class BarnesHutTree:
    def __init__(
        self,
        n_points: int,
        n_dims: int,
        kernel: Mapping[str, object],
        angle: float,
        softening_length: float,
        n_threads: int,
    ) -> None: ...
    def get_mean_list_length(self) -> float: ...
    def update(self, positions: FloatArray, masses: FloatArray | None = None) -> None: ...
    def compute_forces(
        self,
        sums: FloatArray,
        forces: FloatArray,
        query_points: FloatArray | None = None,
        logarithm: bool = False,
        angle_multiplier: float = 1,
    ) -> None: ...
