from . import FloatArray

def forward(
    rows: FloatArray,
    stride: int,
    norm_offset: float,
    out: FloatArray,
    inverse_norms: FloatArray,
    n_threads: int,
) -> None: ...
def backward(
    out: FloatArray,
    inverse_norms: FloatArray,
    stride: int,
    gradient: FloatArray,
    n_threads: int,
) -> None: ...
