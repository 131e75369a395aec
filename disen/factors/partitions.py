"""The block model's search without labels, for factors that partition the nodes."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._core import FloatArray
from ..graph import CSRArray
from ..graph.pairs import PairGraph
from ..nn.hsic import compute_hsic_matrix
from .block_model import BlockModel
from .diagnostics import (
    MIN_DISTINCTNESS,
    MIN_LOG_LIKELIHOOD,
    MIN_REPRODUCIBILITY,
    correlate_channels,
    find_active_channels,
)
from .search import fit_block_models

# Without labels the block model has more local optima. A search is repeated while the
# stored edges of all repetitions stay within the budget.
MAX_ATTEMPTS, RETRY_BUDGET = 4, 50_000
# Two fits that disagree, with log-likelihoods within this fraction, show that the
# partitions are not identifiable. More attempts could only pass the tests by chance.
LIKELIHOOD_TOLERANCE = 0.02
# Relative to the rate of a random graph with the same degrees.
MIN_COMMUNITY_RATE = 0.2


class Partitions(NamedTuple):
    """A block model, and the tests of its channels as arrays of shape (n_channels,)."""

    block_model: BlockModel
    is_factor: NDArray[np.bool_]
    reproducibility: FloatArray


def fit_unlabeled(
    graph: PairGraph, n_channels: int, seed: int
) -> tuple[BlockModel, BlockModel]:
    """Return two independent fits to a graph with edges, the more likely one first."""
    return fit_block_models(
        graph.adjacency,
        np.zeros(0, np.intp),
        np.zeros((0, 1), bool),  # no node has a label
        n_channels,
        seed,
        graph.n_threads,
        "Use a lower `n_channels=`, or give the relations of some edges.",
    )


def find_partitions(
    graph: PairGraph, n_channels: int, single_partition: BlockModel, seed: int
) -> Partitions | None:
    """Return a model with two factors or more that is likelier than `single_partition`.

    Two coarse partitions can encode one fine partition, but do not improve on it.
    """
    models: list[BlockModel] = []
    for attempt in range(min(1 + RETRY_BUDGET // graph.adjacency.nnz, MAX_ATTEMPTS)):
        fits = fit_unlabeled(graph, n_channels, seed + attempt)
        models += map(_remove_idle_communities, fits)
        models.sort(key=lambda model: -model.log_likelihood)
        if models[0].log_likelihood <= single_partition.log_likelihood + MIN_LOG_LIKELIHOOD:
            break
        partitions = _test_partitions(graph.adjacency, *models[:2])
        if partitions.is_factor.sum() >= 2:
            return partitions
        if models[1].log_likelihood > (1 - LIKELIHOOD_TOLERANCE) * models[0].log_likelihood:
            break
    return None


def _remove_idle_communities(model: BlockModel) -> BlockModel:
    """Drop the communities without edges, which keep the parts of a partition apart."""
    is_active = model.rates >= MIN_COMMUNITY_RATE
    return (
        model.select_communities(is_active).prune_and_merge() if is_active.any() else model
    )


def _test_partitions(
    adjacency: CSRArray, model: BlockModel, replicate: BlockModel
) -> Partitions:
    weights = model.compute_routing_weights(adjacency)
    reproducibility = correlate_channels(
        weights, replicate.compute_routing_weights(adjacency)
    )
    is_factor = find_active_channels(model, weights)
    is_factor &= reproducibility >= MIN_REPRODUCIBILITY
    # A partition must be independent of those of the earlier candidates.
    hsic = np.tril(compute_hsic_matrix(model.get_channel_beliefs()), -1)
    is_factor &= (hsic * is_factor).max(axis=1) <= 1 - MIN_DISTINCTNESS
    return Partitions(model, is_factor, reproducibility)
