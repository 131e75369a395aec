"""Selection of the neighbor-search backend."""

from typing import Any

import numpy as np
from scipy import sparse

from .._utils.batches import subsample_rows
from .._utils.validation import FeatureMatrix
from .base import NeighborIndex
from .brute_force import BruteForceIndex, compute_distances
from .errors import map_error_rows
from .ivf import IVFIndex, IVFNeighborIndex
from .metric_transform import (
    Metric,
    MetricParams,
    MetricTransform,
    estimate_scale,
    resolve_metric,
)
from .nndescent import NNDescentIndex
from .precomputed import PrecomputedIndex

# NN-descent replaces brute force above these row counts. Below them, comparing all pairs
# takes less time than compiling pynndescent.
MAX_PAIRWISE_ROWS = 50_000
MAX_SPARSE_EUCLIDEAN_ROWS = 150_000


def build_neighbor_index(
    X: FeatureMatrix,
    k: int,
    rng: np.random.RandomState,
    n_threads: int,
    *,
    metric: Metric = "euclidean",
    metric_params: MetricParams | None = None,
    n_pca: int | None = None,
    exact: bool = False,
) -> NeighborIndex:
    """Index the rows of X with the backend that suits its format, size and metric.

    Parameters
    ----------
    X : array or csr_array of shape (n_rows, n_features)
        Of shape (n_rows, n_rows) if `metric` is "precomputed".
    k : int
        The number of neighbors to tune the search for. Clipped to n_rows - 1.
    n_pca : int, optional
        Search among this many principal components.
    exact : bool
        Disable approximate search at every size.
    """
    n_rows, params, seed = X.shape[0], metric_params or {}, rng.randint(2**31)
    k = min(k, n_rows - 1)
    metric, params = resolve_metric(metric, params)
    transform = MetricTransform.fit(X, metric, params, n_pca, seed)
    fields: dict[str, Any] = {
        "n_rows": n_rows,
        "k": k,
        "metric_transform": transform,
        "params": {} if transform.is_euclidean else params,
    }
    if metric == "precomputed":
        distances = X.data if sparse.issparse(X) else subsample_rows(X, 64)
        return PrecomputedIndex(**fields, distance_scale=estimate_scale(distances))
    points = transform.transform(X, n_threads)
    if transform.is_euclidean and isinstance(points, np.ndarray):
        ivf = IVFIndex(points, k + 1, rng, n_threads)
        recall = 1.0 if exact else ivf.recall
        return IVFNeighborIndex(**fields, recall=recall, ivf=ivf, exact=exact)
    if not transform.is_euclidean:
        rows = np.arange(0, n_rows, max(n_rows // 32, 1))
        with map_error_rows(rows, rows):
            distances = compute_distances(points[rows], points[rows], metric, params)
        fields["distance_scale"] = estimate_scale(distances)
    max_rows = MAX_SPARSE_EUCLIDEAN_ROWS if transform.is_euclidean else MAX_PAIRWISE_ROWS
    if exact or n_rows <= max_rows:
        return BruteForceIndex(**fields, points=points.copy())
    return NNDescentIndex(**fields, points=points.copy(), seed=seed)
