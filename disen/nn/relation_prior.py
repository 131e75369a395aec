"""Tying the channels of a routing network to the relations of a graph's edges."""

import numpy as np

from .. import _core
from .._core import FloatArray
from ..graph import Graph
from ..graph.csr import find_entries

# Added to each channel's prior, so that a wrongly inferred relation excludes no channel.
MIN_PRIOR_WEIGHT = 0.01


def compute_relation_weights(graph: Graph) -> FloatArray:
    """Return each stored edge's weight fraction by relation, (nnz, n_relations).

    An edge whose relation is unknown, and has not been inferred, gets zeros.
    """
    n_relations, n_directions = len(graph.relations or ()), 1 + graph.is_directed
    weights = _core.zeros(graph.adjacency.nnz, n_relations)
    for index, matrix in enumerate(graph.typed_adjacencies[: n_relations * n_directions]):
        entries = find_entries(graph.adjacency, matrix)
        weights[entries, index // n_directions] += matrix.data
    weights /= weights.sum(axis=1, keepdims=True).clip(np.finfo(weights.dtype).tiny)
    return weights


def compute_relation_prior(graph: Graph, n_channels: int) -> FloatArray | None:
    """Return the prior routing weights, (nnz, n_channels); None without several relations.

    Channel c is tied to relation c modulo the number of relations. With more relations
    than channels, relation r is tied to channel r modulo `n_channels`.
    """
    n_relations = len(graph.relations or ())
    if n_relations < 2 or not graph.schema.has_relation_prior:
        return None
    indices = np.arange(max(n_relations, n_channels))
    is_tied = _core.zeros(n_relations, n_channels)
    is_tied[indices % n_relations, indices % n_channels] = 1
    prior = compute_relation_weights(graph) @ is_tied + MIN_PRIOR_WEIGHT
    return np.asarray(prior / prior.sum(axis=1, keepdims=True))
