from . import FloatArray

def apply_dropout(
    values: FloatArray, out: FloatArray, rate: float, seed: int, n_threads: int
) -> None: ...
def drop_rows(values: FloatArray, rate: float, seed: int, n_threads: int) -> None: ...
def axpby(
    a_weight: float,
    a: FloatArray,
    b_weight: float,
    b: FloatArray,
    out: FloatArray,
    n_threads: int,
) -> None: ...
def standardize_columns(
    values: FloatArray, parameters: FloatArray, out: FloatArray
) -> None: ...
def apply_bias_activation(
    values: FloatArray, bias: FloatArray, lower_bound: float, n_threads: int
) -> None: ...
def backward_bias_activation(
    values: FloatArray,
    lower_bound: float,
    gradient: FloatArray,
    partial_sums: FloatArray,
    n_threads: int,
) -> None: ...
