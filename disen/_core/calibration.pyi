from . import FloatArray

def calibrate_bandwidths(
    shifted_distances: FloatArray,
    target: float,
    use_perplexity: bool,
    weights: FloatArray,
    precisions: FloatArray,
    n_threads: int,
) -> None: ...
