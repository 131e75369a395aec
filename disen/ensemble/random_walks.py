"""Personalized PageRank from the labeled nodes."""

import numpy as np

from .. import _core
from .._core import FloatArray
from .neighborhoods import Neighborhoods, pad_columns

CONTINUATION_PROBABILITY = 0.9
N_STEPS = 16
# A node with less mass is beyond the reach of the steps, or of float32.
MIN_MASS = 1e-25


def propagate_labels(neighborhoods: Neighborhoods) -> FloatArray:
    """Return the weighted sum of the labels that reach each node, and then the weight."""
    data, mean = neighborhoods.data, neighborhoods.mean
    assert data.label_inputs is not None
    nodes = data.label_inputs.node_indices
    labels = data.label_inputs.to_matrix(data.graph.n_nodes)[nodes].toarray()
    # Dividing by the degree gives the walks from each label the same total mass.
    sources = pad_columns(labels / mean.degrees[nodes].clip(1))
    scores = _core.zeros(data.graph.n_nodes, sources.shape[1])
    scores[nodes] = sources
    for _ in range(N_STEPS):
        scores = mean @ scores
        scores *= CONTINUATION_PROBABILITY
        scores[nodes] += sources
    scores = scores[:, : labels.shape[1]].copy()
    _copy_nearest_scores(scores, neighborhoods)
    return scores


def _copy_nearest_scores(scores: FloatArray, neighborhoods: Neighborhoods) -> None:
    """Give each node that the walks missed the mean label of the nearest reached node."""
    is_reached = scores[:, -1] >= MIN_MASS
    scores[~is_reached] = 0
    if is_reached.all():
        return
    nearest = np.where(is_reached, np.arange(len(scores)), -1).astype(np.int32)
    indptr, indices, _ = neighborhoods.mean.csr
    _core.subgraphs.find_nearest_sources(indptr, indices, nearest, np.empty_like(nearest))
    missed = np.flatnonzero(~is_reached & (nearest >= 0))
    sources = scores[nearest[missed]]
    scores[missed] = sources / sources[:, -1:] * MIN_MASS
