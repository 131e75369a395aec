"""The search for latent factors of the edges without labels, one channel at a time."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from .._core import FloatArray
from ..graph.csr import CSRArray, average_edge_directions
from ..graph.pairs import Pairs
from .block_model import BlockModel
from .descriptors import EdgeDescriber
from .diagnostics import MIN_REPRODUCIBILITY, correlate_channels
from .edge_types import EdgeTypeModel, cluster_nodes
from .held_out import MIN_HELD_OUT_EDGES, HeldOutPairs, compute_channel_gains
from .partitions import find_partitions, fit_unlabeled
from .profiles import ProfiledGraph, draw_random_profiles
from .routing_prior import RoutingPrior

HELD_OUT_FRACTION, MAX_HELD_OUT_EDGES = 0.2, 10_000
# At this gain over large communities, in nats per edge, descriptors get half the variance.
HALF_VARIANCE_GAIN = 0.35

type FactorModel = RoutingPrior | EdgeTypeModel


class ChannelTests(NamedTuple):
    """Arrays of shape (n_channels,). See `report.Factor` for the metrics."""

    is_factor: NDArray[np.bool_]
    reproducibility: FloatArray
    held_out_gain: FloatArray


def compute_factor_weights(model: FactorModel, data: ProfiledGraph) -> FloatArray:
    """Return each edge's distribution over the channels, (n_edges, n_channels)."""
    if isinstance(model, EdgeTypeModel):
        return model.compute_weights(EdgeDescriber(data), data.graph.edges)
    adjacency = data.graph.adjacency
    weights = model.compute_routing_weights(adjacency, data.profiles)
    return average_edge_directions(adjacency, weights)[1]


def discover_factors(
    data: ProfiledGraph, n_channels: int, seed: int
) -> tuple[FactorModel, ChannelTests]:
    """Return the block model if two of its channels are factors, or else edge types.

    The null hypothesis of both is a single degree-corrected partition of the nodes.
    """
    graph, rng = data.graph, np.random.default_rng(seed)
    n_held_out = min(int(HELD_OUT_FRACTION * graph.n_edges), MAX_HELD_OUT_EDGES)
    if n_channels == 1 or n_held_out < MIN_HELD_OUT_EDGES:
        no_factors = ChannelTests(np.zeros(n_channels, bool), *np.zeros((2, n_channels)))
        return EdgeTypeModel.create_uniform(n_channels, data.profiles.shape[1]), no_factors
    is_held_out = rng.permutation(graph.n_edges) < n_held_out
    single_partition = fit_unlabeled(graph, 1, seed)[0]
    partitions = find_partitions(graph, n_channels, single_partition, seed)
    if partitions is None:
        return _find_edge_types(data, n_channels, is_held_out, single_partition, rng)
    prior = RoutingPrior(
        partitions.block_model, data.profiles if data.has_features else None
    )
    channels = compute_factor_weights(prior, data).argmax(axis=1)
    gains = compute_channel_gains(graph, channels, is_held_out, n_channels, rng)
    values = np.array([gain.value for gain in gains])
    return prior, ChannelTests(partitions.is_factor, partitions.reproducibility, values)


def _find_edge_types(
    data: ProfiledGraph,
    n_channels: int,
    is_held_out: NDArray[np.bool_],
    single_partition: BlockModel,
    rng: np.random.Generator,
) -> tuple[EdgeTypeModel, ChannelTests]:
    edges, remainder = data.graph.edges, data.select_edges(~is_held_out)
    fraction = _select_descriptor_fraction(remainder, edges[is_held_out], n_channels, rng)
    describer, remainder_describer = EdgeDescriber(data), EdgeDescriber(remainder)
    model = EdgeTypeModel.fit(describer, n_channels, fraction, rng)
    # The channels are assigned without the held-out edges.
    channels = model.compute_weights(remainder_describer, edges).argmax(axis=1)
    gains = compute_channel_gains(data.graph, channels, is_held_out, n_channels, rng)
    if not data.has_features:  # the replicate must not share the random profiles
        profiles = draw_random_profiles(data.graph.n_nodes, int(rng.integers(2**32)))
        remainder_describer = EdgeDescriber(ProfiledGraph(remainder.graph, profiles, False))
    replicate = EdgeTypeModel.fit(remainder_describer, n_channels, fraction, rng)
    reproducibility = correlate_channels(
        model.compute_weights(describer, edges),
        replicate.compute_weights(remainder_describer, edges),
    )
    # Assigning edges by their triangles or by their communities makes them predictable
    # under the null hypothesis too, so the graph as a whole must reject it.
    communities = single_partition.get_map_assignments()[:, 0]
    communities = 2 * communities + _find_sides(data.graph.adjacency)
    held_out = HeldOutPairs.sample(edges[is_held_out], rng, communities)
    paths = held_out.count_paths(remainder.graph)
    is_factor = (
        np.array([gain.is_significant for gain in gains])
        & (reproducibility >= MIN_REPRODUCIBILITY)
        & held_out.compute_gain(paths, np.zeros_like(paths)).is_significant
    )
    values = np.array([gain.value for gain in gains])
    return model, ChannelTests(is_factor, reproducibility, values)


def _find_sides(adjacency: CSRArray) -> NDArray[np.bool_]:
    """Return each node's side in a bipartite component, and False in any other one."""
    double_cover = sparse.block_array([[None, adjacency], [adjacency, None]])
    first, second = connected_components(double_cover, directed=False)[1].reshape(2, -1)
    return np.asarray(first < second)


def _select_descriptor_fraction(
    remainder: ProfiledGraph, edges: Pairs, n_channels: int, rng: np.random.Generator
) -> float:
    """Weight the descriptors by their gain on held-out `edges` over large communities.

    If one community per channel explains the edges, their descriptors are sampling noise.
    """
    held_out = HeldOutPairs.sample(edges, rng)
    sources, targets = cluster_nodes(remainder, n_channels, rng)[held_out.pairs.T]
    is_within = (sources == targets).astype(np.float64)[:, None]
    cosines = remainder.compare_features(held_out.pairs)[0]
    inputs = np.column_stack([is_within, held_out.count_paths(remainder.graph), cosines])
    gain = held_out.compute_gain(inputs, is_within).value
    return gain**2 / (gain**2 + HALF_VARIANCE_GAIN**2)
