"""A block model with one partition per channel, and its split and merge moves."""

from dataclasses import dataclass, replace
from itertools import combinations
from typing import Self

import numpy as np
from numpy.typing import NDArray
from sklearn.utils import gen_batches

from .. import _core
from .._core import FloatArray
from .._utils.state import State, StateReader
from ..graph import CSRArray
from ..graph.csr import get_coo_rows

MIN_COMMUNITY_SIZE = 2.0
# Two communities are merged if the cosine similarity of their beliefs exceeds this.
MERGE_COSINE = 0.8
# Two channels are merged if at most this fraction of the smaller one's nodes is in both.
MAX_CHANNEL_OVERLAP = 0.25
EDGES_PER_BATCH = 4096


@dataclass(frozen=True)
class BlockModel:
    """The parameters and marginals of a degree-corrected block model.

    A node belongs to at most one community per channel. The edge rate of two nodes is
    `background_rate` plus the `rates` of their common communities.

    Attributes
    ----------
    n_channels : int
    beliefs : array of shape (n_nodes, n_communities)
        The marginal probability that each node belongs to each community.
    channel_indices : array of shape (n_communities,)
        The channel of each community.
    rates : array of shape (n_communities,)
        The edge rate within each community.
    label_indices : array of shape (n_communities,)
        The label that the members of each community have, or -1.
    background_rate : float
    log_likelihood : float
        The leave-one-out log-likelihood per edge, relative to the configuration model.
    """

    n_channels: int
    beliefs: FloatArray
    channel_indices: NDArray[np.intp]
    rates: FloatArray
    label_indices: NDArray[np.intp]
    background_rate: float
    log_likelihood: float = 0.0

    def state_dict(self) -> State:
        return {
            "n_channels": self.n_channels,
            "beliefs": self.beliefs,
            "channel_indices": self.channel_indices,
            "rates": self.rates,
            "label_indices": self.label_indices,
            "background_rate": self.background_rate,
            "log_likelihood": self.log_likelihood,
        }

    @classmethod
    def from_state_dict(cls, state: State) -> Self:
        with StateReader(cls.__name__, state) as reader:
            n_channels = reader.read_integer("n_channels", 1)
            rates = reader.read_array("rates", (None,))
            n_communities = len(rates)
            reader.check("rates", n_communities > 0, "not be empty")
            background_rate = reader.read_number("background_rate")
            reader.check("background_rate", background_rate > 0, "be positive")
            return cls(
                n_channels,
                reader.read_array("beliefs", (None, n_communities)),
                reader.read_indices("channel_indices", n_communities, n_channels),
                rates,
                reader.read_array("label_indices", (n_communities,), "i"),
                background_rate,
                reader.read_number("log_likelihood"),
            )

    def select_communities(self, selection: NDArray[np.intp | np.bool_]) -> Self:
        """Return the model of the communities in `selection`, an index array or a mask."""
        return replace(
            self,
            beliefs=self.beliefs[:, selection],
            channel_indices=self.channel_indices[selection],
            rates=self.rates[selection],
            label_indices=self.label_indices[selection],
        )

    def select_nodes(self, node_indices: NDArray[np.intp]) -> Self:
        """Return the model with a copy of the beliefs of `node_indices`."""
        return replace(self, beliefs=self.beliefs[node_indices])

    def count_communities(self) -> NDArray[np.intp]:
        """Return the number of communities in each channel, shape (n_channels,)."""
        return np.bincount(self.channel_indices, minlength=self.n_channels)

    def get_local_indices(self) -> NDArray[np.intp]:
        """Return each community's index within its channel, shape (n_communities,)."""
        indicator = self.channel_indices[:, None] == np.arange(self.n_channels)
        local_indices: NDArray[np.intp] = indicator.cumsum(axis=0)[indicator] - 1
        return local_indices

    def get_channel_beliefs(self) -> FloatArray:
        """Return the beliefs, zero-padded to (n_nodes, n_channels, max_communities)."""
        max_communities = int(self.count_communities().max())
        beliefs = _core.zeros(len(self.beliefs), self.n_channels, max_communities)
        beliefs[:, self.channel_indices, self.get_local_indices()] = self.beliefs
        return beliefs

    def get_map_assignments(self) -> NDArray[np.intp]:
        """Return the most probable community of each node, shape (n_nodes, n_channels).

        An entry is an index within the channel, or -1 if no membership is most probable.
        """
        beliefs = self.get_channel_beliefs()
        is_assigned = beliefs.max(axis=2) > 1 - beliefs.sum(axis=2)
        return np.where(is_assigned, beliefs.argmax(axis=2), -1)

    def compute_routing_weights(self, adjacency: CSRArray) -> FloatArray:
        """Return the probability that a channel generated an edge, (nnz, n_channels)."""
        channel_rates = np.eye(self.n_channels, dtype=_core.real)[self.channel_indices]
        channel_rates *= self.rates[:, None]
        rows, columns = get_coo_rows(adjacency), adjacency.indices
        weights = _core.zeros(adjacency.nnz, self.n_channels)
        for batch in gen_batches(adjacency.nnz, EDGES_PER_BATCH) if adjacency.nnz else ():
            joint_beliefs = self.beliefs[rows[batch]] * self.beliefs[columns[batch]]
            weights[batch] = (
                joint_beliefs @ channel_rates + self.background_rate / self.n_channels
            )
        weights /= weights.sum(axis=1, keepdims=True)
        return weights

    def split_communities(self, rng: np.random.Generator) -> Self:
        """Split every community in two at random.

        If the graph does not support a split, both halves converge to the same beliefs.
        """
        fractions = rng.uniform(0.25, 0.75, self.beliefs.shape).astype(_core.real)
        doubled = self.select_communities(np.tile(np.arange(len(self.rates)), 2))
        beliefs = np.hstack([self.beliefs * fractions, self.beliefs * (1 - fractions)])
        return replace(doubled, beliefs=beliefs, rates=2 * doubled.rates)

    def prune_and_merge(self) -> Self:
        """Remove the empty communities, and merge those that have the same members."""
        model = self.select_communities(np.argsort(self.channel_indices, kind="stable"))
        sizes = model.beliefs.sum(axis=0)
        model = model.select_communities(
            (sizes >= np.minimum(MIN_COMMUNITY_SIZE, sizes.max())) & (model.rates > 0)
        )
        beliefs, sizes = model.beliefs, model.beliefs.sum(axis=0)
        normalized = beliefs / np.linalg.norm(beliefs, axis=0).clip(1e-12)
        is_similar = normalized.T @ normalized > MERGE_COSINE
        merge_targets = np.argmax(is_similar | np.eye(len(sizes), dtype=bool), axis=0)
        is_retained = merge_targets == np.arange(len(merge_targets))
        edge_counts = model.rates * sizes**2
        for source in np.flatnonzero(~is_retained)[::-1]:
            target = merge_targets[source]
            edge_counts[target] += edge_counts[source]
            if model.channel_indices[source] == model.channel_indices[target]:
                beliefs[:, target] += beliefs[:, source]
        rates = edge_counts / beliefs.sum(axis=0).clip(1e-6) ** 2
        merged = replace(model, rates=rates).select_communities(is_retained)
        return replace(merged, channel_indices=_merge_disjoint_channels(merged))


def _merge_disjoint_channels(model: BlockModel) -> NDArray[np.intp]:
    """Return new channel indices. Channels with disjoint nodes form a single partition."""
    channel_indices = model.channel_indices.copy()
    for target, source in combinations(range(model.n_channels), 2):
        in_target = model.beliefs @ (channel_indices == target)
        in_source = model.beliefs @ (channel_indices == source)
        smaller_size = np.minimum(in_target.sum(), in_source.sum())
        if in_target @ in_source <= MAX_CHANNEL_OVERLAP * smaller_size:
            channel_indices[channel_indices == source] = target
    return channel_indices
