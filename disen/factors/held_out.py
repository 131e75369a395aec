"""Comparing predictors of edges by the likelihood of held-out ones."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.linear_model import LogisticRegression

from .._core import FloatArray
from ..graph.pairs import PairGraph, Pairs

MIN_HELD_OUT_EDGES, SHUFFLED_PAIRS_PER_EDGE = 8, 2
# A gain must exceed MIN_GAIN nats per edge, and MIN_Z_SCORE standard errors.
MIN_GAIN, MIN_Z_SCORE = 0.02, 2.0


class Gain(NamedTuple):
    """A difference of log-likelihoods, in nats per held-out edge."""

    value: float
    is_significant: bool


@dataclass(frozen=True)
class HeldOutPairs:
    """Held-out edges followed by pairs of their shuffled endpoints.

    Both have the same degrees, so those alone cannot tell them apart.
    """

    pairs: Pairs
    n_edges: int

    @classmethod
    def sample(
        cls,
        edges: Pairs,
        rng: np.random.Generator,
        communities: NDArray[np.intp] | None = None,
    ) -> Self:
        """With each node's `communities`, shuffle the endpoints within those."""
        endpoints = np.tile(edges.ravel(), SHUFFLED_PAIRS_PER_EDGE)
        groups = np.zeros_like(endpoints) if communities is None else communities[endpoints]
        permutation = np.lexsort([rng.random(len(groups)), groups])
        endpoints[np.argsort(groups, kind="stable")] = endpoints[permutation]
        shuffled = endpoints.reshape(-1, 2)
        return cls(
            np.vstack([edges, shuffled[shuffled[:, 0] != shuffled[:, 1]]]), len(edges)
        )

    def count_paths(self, graph: PairGraph) -> FloatArray:
        """Return the logarithms of three path counts in `graph`, (n_pairs, 3)."""
        paths = graph.count_paths(self.pairs)
        counts = [paths.common_neighbors, 10 * paths.resource_allocation, paths.three_paths]
        return np.asarray(np.log1p(np.column_stack(counts), dtype=np.float64))

    def compute_gain(self, inputs: FloatArray, baseline: FloatArray) -> Gain:
        """Compare two logistic regressions, whose inputs have one row per pair."""
        if min(self.n_edges, len(self.pairs) - self.n_edges) < MIN_HELD_OUT_EDGES:
            return Gain(0.0, False)
        differences = self._compute_log_likelihoods(inputs)
        differences -= self._compute_log_likelihoods(baseline)
        gain = float(differences.sum() / self.n_edges)
        standard_error = differences.std() * np.sqrt(len(differences)) / self.n_edges
        return Gain(gain, bool(gain > max(MIN_GAIN, MIN_Z_SCORE * standard_error)))

    def _compute_log_likelihoods(self, inputs: FloatArray) -> NDArray[np.float64]:
        is_edge = np.arange(len(self.pairs)) < self.n_edges
        regression = LogisticRegression(max_iter=1000).fit(inputs, is_edge)
        logits = regression.decision_function(inputs)
        return np.asarray(logits * is_edge - np.logaddexp(0, logits), np.float64)


def compute_channel_gains(
    graph: PairGraph,
    channels: NDArray[np.intp],
    is_held_out: NDArray[np.bool_],
    n_channels: int,
    rng: np.random.Generator,
) -> list[Gain]:
    """Return how much better a channel's edges predict its held-out ones than others do.

    `channels` and `is_held_out` have one value per edge.
    """
    gains = [Gain(0.0, False)] * n_channels
    for channel in np.unique(channels[is_held_out]):
        is_member = channels == channel
        held_out = HeldOutPairs.sample(graph.edges[is_member & is_held_out], rng)
        gains[channel] = held_out.compute_gain(
            held_out.count_paths(graph.select_edges(is_member & ~is_held_out)),
            held_out.count_paths(graph.select_edges(~is_member & ~is_held_out)),
        )
    return gains
