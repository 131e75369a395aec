"""A method-independent quality score for embeddings."""

from typing import Any

import numpy as np
from sklearn.utils import check_consistent_length, check_random_state

from .._utils.errors import InputTypeError
from .._utils.threads import get_thread_count, limit_blas_threads
from .._utils.validation import check_integer
from ..coupling.overlap import AffinityOverlapScorer
from ..graph import align_node_arguments
from ..neighbors import build_neighbor_index
from ..neighbors.metric_transform import Metric
from ..neighbors.precomputed import check_distances
from .validation import RandomStateLike, validate_matrix


def coupling_score(
    X: Any,
    Z: Any,
    *,
    metric: Metric = "euclidean",
    metric_params: dict[str, Any] | None = None,
    n_samples: int = 500,
    random_state: RandomStateLike = 0,
    n_jobs: int | None = None,
) -> float:
    """Return the overlap between the neighbor distributions given X and given Z.

    It is the probability that their maximal coupling selects the same neighbor, averaged
    over random rows and over perplexities from 25 to n / 7. Unlike `kl_divergence_`, it is
    comparable across couplings and perplexities.

    Parameters
    ----------
    X : array or sparse matrix of shape (n, n_features)
        The data, or with ``metric="precomputed"`` its distances.
    Z : array of shape (n, n_components)
        The embedding, from any library. Its distances are Euclidean.
    metric : str or callable, default="euclidean"
        The distance between rows of X, as in `CouplingSNE`.
    metric_params : dict, optional
        The keyword arguments of `metric`.
    n_samples : int, default=500
        The number of rows to average over. Time is proportional to it.
    random_state : int, RandomState or None, default=0
        Seeds the sample of rows.
    n_jobs : int, optional
        The number of threads; by default one per core. The result does not depend on
        it.

    Returns
    -------
    float
        In [0, 1]. It is 1 if Z preserves all distances up to scale.

    Examples
    --------
    >>> import numpy as np
    >>> from disen.generative import coupling_score
    >>> X = np.random.default_rng(0).normal(size=(40, 4))
    >>> round(coupling_score(X, 2 * X), 2)
    1.0
    """
    X, Z = align_node_arguments(None, X=X, Z=Z).values
    features, embedding = validate_matrix(X), validate_matrix(Z, "Z")
    if not isinstance(embedding, np.ndarray):
        raise InputTypeError("Z must be a dense array of coordinates.")
    check_consistent_length(features, embedding)
    check_integer("n_samples", n_samples, 1)
    if metric == "precomputed":
        check_distances(features, square=True)
    rng, n_threads = check_random_state(random_state), get_thread_count(n_jobs)
    with limit_blas_threads():
        index = build_neighbor_index(
            features, 1, rng, n_threads, metric=metric, metric_params=metric_params
        )
        scorer = AffinityOverlapScorer(features, index, n_samples, rng, n_threads)
        return scorer.score_embedding(embedding)
