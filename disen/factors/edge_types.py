"""A mixture model of edges, for factors that are not partitions of the nodes."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray
from scipy.cluster.vq import kmeans, vq
from scipy.linalg import block_diag
from scipy.special import softmax

from .. import _core
from .._core import FloatArray
from .._utils.state import State, StateReader
from ..graph.pairs import Pairs, split_into_batches
from .descriptors import EdgeDescriber
from .profiles import ProfiledGraph

N_FITTED_EDGES, N_RESTARTS = 5000, 10
N_DESCRIPTORS, COMMUNITY_AXES_PER_CHANNEL = 9, 2
# An axis is scaled by its variance to the power of minus this, which whitens it halfway.
WHITENING_POWER = 0.25
# Added to the variance of the descriptors' principal axes, relative to the mean one.
WHITENING_RIDGE = 0.15
# An axis has half its weight if edges differ along it by this fraction of its variance.
HALF_WEIGHT_CUT = 0.1
# The variance of every component in every direction, when the points have a total variance
# of 1. It is wide, so an edge's weights vary smoothly.
VARIANCE = 0.5


@dataclass(frozen=True)
class EdgeTypeModel:
    """Gaussian components of one variance, whose posterior is a softmax of linear logits.

    The inputs are an edge's descriptors and the mean of its endpoints' smoothed profiles,
    which locates it among the graph's large communities.

    Attributes
    ----------
    coefficients : array of shape (n_channels, n_inputs)
    intercepts : array of shape (n_channels,)
    """

    coefficients: FloatArray
    intercepts: FloatArray

    @classmethod
    def fit(
        cls,
        describer: EdgeDescriber,
        n_channels: int,
        descriptor_fraction: float,
        rng: np.random.Generator,
    ) -> Self:
        """Fit to a sample of the edges, of which there must be one at least.

        The descriptors get `descriptor_fraction` of the variance, in [0, 1], and the
        position among the communities the rest.
        """
        sample = _sample_edges(describer.data, rng)
        inputs = _compute_inputs(describer, sample).astype(np.float64)
        means = inputs.mean(axis=0)
        transform = block_diag(
            descriptor_fraction**0.5 * _fit_descriptor_axes(inputs[:, :N_DESCRIPTORS]),
            (1 - descriptor_fraction) ** 0.5
            * _fit_community_axes(describer.data, sample, n_channels),
        )
        centroids = _fit_centroids((inputs - means) @ transform, n_channels, rng)
        # A channel without a centroid gets no weight.
        coefficients = np.zeros((n_channels, len(means)))
        intercepts = np.full(n_channels, -1e3)
        coefficients[: len(centroids)] = centroids @ transform.T / VARIANCE
        intercepts[: len(centroids)] = -np.sum(centroids**2, axis=1) / (2 * VARIANCE)
        return cls(coefficients, intercepts - coefficients @ means)

    @classmethod
    def create_uniform(cls, n_channels: int, profile_dim: int) -> Self:
        """Return the model that gives every channel the same weight."""
        n_inputs = N_DESCRIPTORS + profile_dim
        return cls(np.zeros((n_channels, n_inputs)), np.zeros(n_channels))

    def compute_weights(self, describer: EdgeDescriber, pairs: Pairs) -> FloatArray:
        """Return each pair's posterior over the channels, (n_pairs, n_channels)."""
        weights = _core.zeros(len(pairs), len(self.intercepts))
        for batch in split_into_batches(len(pairs)):
            logits = _compute_inputs(describer, pairs[batch]) @ self.coefficients.T
            weights[batch] = softmax(logits + self.intercepts, axis=1)
        return weights

    @property
    def profile_dim(self) -> int:
        return int(self.coefficients.shape[1]) - N_DESCRIPTORS

    def state_dict(self) -> State:
        return {"coefficients": self.coefficients, "intercepts": self.intercepts}

    @classmethod
    def from_state_dict(cls, state: State) -> Self:
        with StateReader(cls.__name__, state) as reader:
            intercepts = reader.read_array("intercepts", (None,))
            shape = (len(intercepts), None)
            return cls(reader.read_array("coefficients", shape), intercepts)


def _compute_inputs(describer: EdgeDescriber, pairs: Pairs) -> FloatArray:
    paths, own, around = describer.describe_pairs(pairs)
    far_profiles = describer.data.smoothed[1]
    return np.column_stack(
        [
            own,
            around,
            np.log1p(paths.low_degree - paths.common_neighbors),
            (far_profiles[pairs[:, 0]] + far_profiles[pairs[:, 1]]) / 2,
        ]
    )


def cluster_nodes(
    data: ProfiledGraph, n_clusters: int, rng: np.random.Generator
) -> NDArray[np.int32]:
    """Return each node's large community, as a fit without descriptors finds them."""
    sample = _sample_edges(data, rng)
    positions = data.smoothed[1] @ _fit_community_axes(data, sample, n_clusters)
    centroids = _fit_centroids(positions[sample].mean(axis=1), n_clusters, rng)
    return np.asarray(vq(positions, centroids)[0])


def _sample_edges(data: ProfiledGraph, rng: np.random.Generator) -> Pairs:
    """Resample the edges systematically, favoring those between nodes of low degree.

    A group's edges grow with the square of its size, so in a uniform sample the largest
    group would take every channel.
    """
    edges = data.graph.edges[rng.permutation(data.graph.n_edges)]
    totals = np.cumsum(np.sqrt(np.sum(1 / data.graph.degrees[edges], axis=1)))
    quantiles = (np.arange(N_FITTED_EDGES) + 0.5) / N_FITTED_EDGES
    return np.asarray(edges[np.searchsorted(totals, quantiles * totals[-1])])


def _fit_centroids(points: FloatArray, count: int, rng: np.random.Generator) -> FloatArray:
    return np.asarray(kmeans(points, count, N_RESTARTS, rng=rng)[0])


def _scale_to_unit_variance(axes: FloatArray, rows: FloatArray) -> FloatArray:
    """Scale `axes` so that the projection of `rows` has a total variance of 1 or 0."""
    return np.asarray(axes / np.sqrt((rows @ axes).var(axis=0).sum() + 1e-9))


def _fit_descriptor_axes(descriptors: FloatArray) -> FloatArray:
    """Standardize and partly whiten, so that correlated descriptors do not dominate."""
    factors = 1 / descriptors.std(axis=0).clip(1e-3)
    variances, axes = np.linalg.eigh(np.cov((descriptors * factors).T, bias=True))
    variances = variances.clip(0) + WHITENING_RIDGE * variances.mean() + 1e-12
    axes = factors[:, None] * axes * variances**-WHITENING_POWER
    return _scale_to_unit_variance(axes, descriptors)


def _fit_community_axes(data: ProfiledGraph, edges: Pairs, n_channels: int) -> FloatArray:
    """Return the leading principal axes of the midpoints of `edges` in profile space.

    An axis that many edges cross separates no communities, and is weighted down.
    """
    sources, targets = data.smoothed[1][edges.T].astype(np.float64)
    midpoints, half_differences = (sources + targets) / 2, (sources - targets) / 2
    variances, axes = np.linalg.eigh(np.cov(midpoints.T, bias=True))
    n_axes = COMMUNITY_AXES_PER_CHANNEL * n_channels
    variances, axes = variances[-n_axes:].clip(1e-12), axes[:, -n_axes:]
    cuts = np.mean((half_differences @ axes) ** 2, axis=0) / variances
    return _scale_to_unit_variance(axes / (1 + cuts / HALF_WEIGHT_CUT), midpoints)
