from . import FloatArray

def normalize(
    hidden: FloatArray,
    column_mask: FloatArray,
    normalized: FloatArray,
    inverse_deviations: FloatArray,
    n_threads: int,
) -> None: ...
def backward_normalize(
    normalized: FloatArray,
    column_mask: FloatArray,
    inverse_deviations: FloatArray,
    gradient: FloatArray,
    grad_hidden: FloatArray,
    n_threads: int,
) -> None: ...
def project(
    hidden: FloatArray,
    column_mask: FloatArray,
    weight: FloatArray,
    offsets: FloatArray | None,
    stride: int,
    norm_offset: float,
    normalized: FloatArray,
    inverse_deviations: FloatArray,
    channels: FloatArray,
    inverse_norms: FloatArray,
    n_threads: int,
) -> None: ...
def backward_project(
    column_mask: FloatArray,
    weight: FloatArray,
    stride: int,
    normalized: FloatArray,
    inverse_deviations: FloatArray,
    channels: FloatArray,
    inverse_norms: FloatArray,
    grad_channels: FloatArray,
    grad_normalized: FloatArray,
    grad_hidden: FloatArray,
    grad_offsets: FloatArray | None,
    partial_sums: FloatArray,
    n_threads: int,
) -> None: ...
def update(
    inputs: FloatArray,
    weight: FloatArray,
    rate: float,
    seed: int,
    hidden: FloatArray,
    slopes: FloatArray,
    n_threads: int,
) -> None: ...
def backward_update(
    inputs: FloatArray,
    weight: FloatArray,
    slopes: FloatArray,
    grad_hidden: FloatArray,
    grad_first_input: FloatArray,
    partial_sums: FloatArray,
    n_threads: int,
) -> None: ...
