from . import FloatArray

def compute_probabilities(
    logits: FloatArray,
    scale: float,
    bias: FloatArray,
    group_size: int,
    out: FloatArray,
    n_threads: int,
) -> None: ...
def compute_loss_gradient(
    values: FloatArray,
    labels: FloatArray,
    targets: FloatArray,
    node_weights: FloatArray,
    consistency: float,
    losses: FloatArray,
    n_threads: int,
) -> None: ...
