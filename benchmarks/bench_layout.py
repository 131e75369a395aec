"""asv: t-SNE of MNIST's 50 principal components, compared with scikit-learn's."""

from functools import partial

import numpy as np

from disen._utils.threads import get_thread_count
from disen.metrics import neighbor_recall

from .data import load_points
from .embedding_baselines import METHODS
from .timing import measure_median_seconds

type Metrics = dict[str, tuple[float, float]]


def run_benchmark(X: np.ndarray, methods: list[str], n_runs: int = 3) -> Metrics:
    """Return each method's median seconds after a warm-up, and its mean recall at 10."""
    embeddings: dict[str, list[np.ndarray]] = {method: [] for method in methods}
    n_jobs = get_thread_count(None)

    def run_method(method: str) -> None:
        embeddings[method].append(METHODS[method](X, len(embeddings[method]), n_jobs))

    for method in methods:
        # Enough rows that umap-learn compiles its approximate search too.
        METHODS[method](X[: 5000 if method == "umap-learn" else 500], 0, n_jobs)
    seconds = measure_median_seconds(
        {method: partial(run_method, method) for method in methods}, n_runs
    )
    return {
        method: (
            seconds[method],
            np.mean([neighbor_recall(X, Z) for Z in embeddings[method]]),
        )
        for method in methods
    }


class TenThousandDigits:
    timeout = 1200

    def setup_cache(self) -> Metrics:
        return run_benchmark(
            load_points("mnist", 10_000)[0], ["disen tsne", "scikit-learn"]
        )

    def track_speedup_over_scikit_learn(self, metrics: Metrics) -> float:
        return metrics["scikit-learn"][0] / metrics["disen tsne"][0]

    def track_recall_margin_over_scikit_learn(self, metrics: Metrics) -> float:
        return float(metrics["disen tsne"][1] - metrics["scikit-learn"][1])

    track_speedup_over_scikit_learn.unit = "speedup"
    track_recall_margin_over_scikit_learn.unit = "recall"
