from . import FloatArray

def apply_adam_step(
    values: FloatArray,
    gradient: FloatArray,
    weight_decay: float,
    exp_avg: FloatArray,
    exp_avg_sq: FloatArray,
    step_size: float,
    beta1: float,
    beta2: float,
    epsilon: float,
    n_threads: int,
) -> None: ...
def apply_momentum_step(
    positions: FloatArray,
    gradient: FloatArray,
    velocity: FloatArray,
    gains: FloatArray,
    step_sizes: FloatArray,
    momentum: float,
    max_step_norm: float,
    n_threads: int,
) -> None: ...
