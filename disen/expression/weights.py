"""Weights of the genes by how well they separate the labeled types."""

import numpy as np
from numpy.typing import NDArray
from scipy.sparse.csgraph import laplacian
from sklearn.metrics.pairwise import euclidean_distances
from sklearn.preprocessing import StandardScaler

from .._utils.threads import limit_blas_threads
from .._utils.validation import FeatureMatrix

# The fraction of the mean within-class variance that is added to each gene's.
VARIANCE_PRIOR = 0.2
# A pair of classes counts half if the harmonic mean of their sizes is twice this.
PRIOR_CELL_COUNT = 40
# At least this fraction of the sampling variance remains in a pair's squared distance.
MIN_NOISE_FRACTION = 0.3
# A floor, relative to the mean, that retains the genes of types that have no labels.
MIN_RELEVANCE = 0.2


def compute_gene_weights(
    X: FeatureMatrix, class_indices: NDArray[np.intp]
) -> NDArray[np.float64]:
    """Return a factor for each column of X. -1 in `class_indices` is no label.

    A gene's relevance is its fraction of the squared distance between two class means,
    summed over all pairs with weights inverse to that distance. Nearly all errors are
    between close relatives, whose few markers add little to the variance between classes.
    """
    classes, sizes = np.unique_counts(class_indices[class_indices >= 0])
    scalers = [StandardScaler(with_mean=False).fit(X[class_indices == c]) for c in classes]
    means = np.array([scaler.mean_ for scaler in scalers])
    within = np.average([scaler.var_ for scaler in scalers], 0, sizes)
    prior = VARIANCE_PRIOR * (within.mean() + 1e-3 * means.var(axis=0).mean()) or 1.0
    means = (means - means.mean(axis=0)) / np.sqrt(within + prior)
    inverse_sizes = 1 / sizes + 1 / sizes[:, None]
    noise = inverse_sizes * np.sum(within / (within + prior))
    with limit_blas_threads():
        distances = euclidean_distances(means, squared=True)
        # The 1 bounds the weight of two classes that nothing separates.
        distances = np.maximum(distances - noise, MIN_NOISE_FRACTION * noise) + 1
        pair_weights = 1 / (1 + PRIOR_CELL_COUNT * inverse_sizes) / distances**2
        contrasts = np.sum((laplacian(pair_weights) @ means) * means, axis=0).clip(0)
    relevances = np.sqrt(contrasts / (contrasts.mean() or 1)) + MIN_RELEVANCE
    return np.asarray(np.sqrt(relevances / (within + prior)))
