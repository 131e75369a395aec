from . import FloatArray

type Pair = tuple[float, float]

def compute_bounds(positions: FloatArray) -> tuple[Pair, Pair]: ...
def spread_masses(
    positions: FloatArray,
    x_min: float,
    y_min: float,
    spacing: float,
    masses: FloatArray | None,
    grids: FloatArray,
    n_threads: int,
) -> None: ...
def interpolate_forces(
    positions: FloatArray,
    x_min: float,
    y_min: float,
    spacing: float,
    potential: FloatArray,
    constant: float,
    sums: FloatArray,
    forces: FloatArray,
    n_threads: int,
) -> None: ...
