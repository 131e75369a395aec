"""Pooling of class probabilities over the unlabeled cells: priors, and graph diffusion."""

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from sklearn.preprocessing import normalize

from .._utils.validation import FeatureMatrix
from ..graph import CSRArray
from .search import CellSearch, Indices

N_EM_STEPS, PRIOR_CELL_COUNT, COUNT_EXPONENT = 10, 5, 0.25

N_COMPONENTS, N_NEIGHBORS, N_DIFFUSION_STEPS = 30, 15, 8
# The neighbors' weight falls between these as the labels, and so the classifier, improve.
# It is halfway at this number of labels per class.
MIN_NEIGHBOR_WEIGHT, MAX_NEIGHBOR_WEIGHT, HALFWAY_LABEL_COUNT = 0.6, 0.8, 10
# A mean of calibrated probabilities is underconfident, and is raised to this power.
SHARPENING_EXPONENT = 1.4

type Probabilities = NDArray[np.float64]


def raise_enriched_priors(probabilities: Probabilities, batches: Indices) -> Probabilities:
    """Adapt `probabilities`, which have a uniform prior, to each batch. -1 is no batch.

    The EM of Saerens et al. (2002) gives a class with the fraction f of a batch the prior
    f, which removes rare classes. Here it is about f ** COUNT_EXPONENT / (1 - f), so only
    a dominant class gains much, as in sorted cells.
    """
    adapted = probabilities.copy()
    for batch in np.unique(batches[batches >= 0]):
        initial = posteriors = probabilities[batches == batch]
        for _ in range(N_EM_STEPS):
            counts = posteriors.sum(axis=0)
            other_counts = len(initial) + PRIOR_CELL_COUNT - counts
            posteriors = initial * ((counts + 1) ** COUNT_EXPONENT / other_counts)
            posteriors /= posteriors.sum(axis=1, keepdims=True)
        adapted[batches == batch] = posteriors
    return adapted


def build_mutual_graph(
    X: FeatureMatrix, is_labeled: NDArray[np.bool_], search: CellSearch
) -> CSRArray:
    """Return the mutual nearest neighbors by cosine distance, with self loops.

    A rare type's other neighbors are of common types, and are seldom mutual.
    """
    points = search.project_on_components(X, np.arange(X.shape[0]), N_COMPONENTS)
    points = normalize(points - points[is_labeled].mean(axis=0))
    graph = search.build_mean_operator(points, points, N_NEIGHBORS)
    return sparse.csr_array(graph.minimum(graph.T))


def diffuse_probabilities(
    probabilities: Probabilities, class_indices: Indices, graph: CSRArray
) -> Probabilities:
    """Return personalized PageRank means for the cells whose class index is -1."""
    is_labeled = class_indices >= 0
    label_count = is_labeled.sum() / probabilities.shape[1]
    weight = MIN_NEIGHBOR_WEIGHT + (MAX_NEIGHBOR_WEIGHT - MIN_NEIGHBOR_WEIGHT) / (
        1 + (label_count / HALFWAY_LABEL_COUNT) ** 2
    )
    sources = probabilities.copy()
    sources[is_labeled] = np.eye(sources.shape[1])[class_indices[is_labeled]]
    transitions, current = normalize(graph.astype(np.float64), "l1"), sources
    for _ in range(N_DIFFUSION_STEPS):
        current = (1 - weight) * sources + weight * (transitions @ current)
    sharpened = normalize(current**SHARPENING_EXPONENT, "l1")
    return np.where(is_labeled[:, None], probabilities, sharpened)
