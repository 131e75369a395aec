"""The test of whether a fitted block model has found latent factors."""

from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import linear_sum_assignment

from .._core import FloatArray
from .._utils.state import State, StateReader
from ..graph import CSRArray
from ..nn.hsic import compute_hsic_matrix
from .block_model import BlockModel

# Below this log-likelihood per edge, a model has detected no community structure.
MIN_LOG_LIKELIHOOD = 0.1
MIN_REPRODUCIBILITY = MIN_DISTINCTNESS = 0.7
# A channel with a smaller fraction of the edges does not count as a factor.
MIN_EDGE_FRACTION = 0.05


class Factors(NamedTuple):
    """Whether a graph's edges have several latent factors, and the supporting metrics.

    Attributes
    ----------
    found : bool
        True if at least two channels have edges and both metrics are at least 0.7.
    reproducibility : float
        The correlation between the routing weights of two independently initialized fits.
    distinctness : float
        1 minus the largest normalized HSIC between the communities of two channels.
    n_communities : list of int
        The number of communities in each channel.
    """

    found: bool
    reproducibility: float
    distinctness: float
    n_communities: list[int]

    def state_dict(self) -> State:
        return {
            "found": self.found,
            "reproducibility": self.reproducibility,
            "distinctness": self.distinctness,
            "n_communities": self.n_communities,
        }

    @classmethod
    def from_state_dict(cls, state: State) -> Self:
        with StateReader("Factors", state) as reader:
            return cls(
                reader.read_flag("found"),
                reader.read_number("reproducibility"),
                reader.read_number("distinctness"),
                reader.read("n_communities", list),
            )


def compute_matched_correlation(first: FloatArray, second: FloatArray) -> float:
    """Correlate two (n_edges, n_channels) arrays under the best matching of channels."""
    first, second = (x - x.mean(axis=0, dtype=np.float64) for x in (first, second))
    covariance = first.T @ second
    trace = covariance[linear_sum_assignment(covariance, maximize=True)].sum()
    return min(float(trace / (np.linalg.norm(first) * np.linalg.norm(second) + 1e-12)), 1)


def correlate_channels(first: FloatArray, second: FloatArray) -> FloatArray:
    """Return the correlation of each channel of `first` with its match in `second`."""
    first, second = (x - x.mean(axis=0, dtype=np.float64) for x in (first, second))
    norms = np.outer(np.linalg.norm(first, axis=0), np.linalg.norm(second, axis=0))
    correlations = first.T @ second / (norms + 1e-6)
    return np.asarray(correlations[linear_sum_assignment(correlations, maximize=True)])


def find_active_channels(model: BlockModel, weights: FloatArray) -> NDArray[np.bool_]:
    """Return whether a channel has several communities and enough routing `weights`."""
    # Subtract the background, which gives equal weight to every channel, empty or not.
    edge_fractions = (weights - weights.min(axis=1, keepdims=True)).mean(axis=0)
    return np.asarray(
        (edge_fractions >= MIN_EDGE_FRACTION) & (model.count_communities() > 1)
    )


def diagnose_factors(
    adjacency: CSRArray, model: BlockModel, replicate: BlockModel
) -> Factors:
    """Evaluate `model`, given a `replicate` fitted from an independent initialization."""
    weights = model.compute_routing_weights(adjacency)
    reproducibility = compute_matched_correlation(
        weights, replicate.compute_routing_weights(adjacency)
    )
    active = np.flatnonzero(find_active_channels(model, weights))
    distinctness = 0.0
    if len(active) > 1:
        hsic = compute_hsic_matrix(model.get_channel_beliefs()[:, active])
        distinctness = float(1 - hsic[np.triu_indices(len(active), 1)].max())
    found = (
        model.log_likelihood > MIN_LOG_LIKELIHOOD
        and reproducibility >= MIN_REPRODUCIBILITY
        and distinctness >= MIN_DISTINCTNESS
    )
    return Factors(found, reproducibility, distinctness, model.count_communities().tolist())
