"""Belief propagation and EM for a block model with one partition per channel."""

import math
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray
from sklearn.utils import gen_batches

from .. import _core
from .._core import FloatArray
from ..graph import CSRArray
from ..nn.channels import ChannelLayout
from .block_model import BlockModel

# The prior log-odds of padding columns and of communities with rate 0.
MASKED_LOG_ODDS = -1e4
# Added to the log-odds of a community whose label the node is known not to have.
LABEL_MISMATCH_LOG_ODDS = -4.0
MIN_BACKGROUND_RATE = 0.02
# Nodes per kernel call, which bounds the latency of KeyboardInterrupt.
NODES_PER_BATCH = 20_000


class EdgeIndex:
    """The sparsity structure of a symmetric adjacency matrix. Weights are ignored."""

    def __init__(self, adjacency: CSRArray) -> None:
        self.adjacency = adjacency
        self.indptr = adjacency.indptr.astype(np.int64)
        self.reverse_edge_index = np.argsort(adjacency.indices, kind="stable")
        # Scaled so that a rate of 1 between all pairs reproduces the degrees.
        degree_corrections = np.diff(self.indptr) / math.sqrt(max(adjacency.nnz, 1))
        self.degree_corrections = degree_corrections.astype(_core.real)


class BeliefPropagation:
    """The message-passing state, with the communities in the kernels' channel layout.

    Parameters
    ----------
    edge_index : EdgeIndex
    initial_model : BlockModel
    negative_label_mask : bool array of shape (n_nodes, n_labels), optional
        True where a node is known not to have a label.
    """

    def __init__(
        self,
        edge_index: EdgeIndex,
        initial_model: BlockModel,
        negative_label_mask: NDArray[np.bool_] | None = None,
    ) -> None:
        self.edge_index, self.initial_model = edge_index, initial_model
        max_communities = max(int(initial_model.count_communities().max()), 1)
        self.layout = ChannelLayout(initial_model.n_channels, max_communities)
        self.column_indices = (
            initial_model.get_local_indices() * self.layout.stride
            + initial_model.channel_indices
        )
        n_nodes, width = len(initial_model.beliefs), self.layout.width
        self.beliefs = _core.zeros(n_nodes, width)
        self.beliefs[:, self.column_indices] = initial_model.beliefs
        self.rates = _core.zeros(width)
        self.rates[self.column_indices] = initial_model.rates
        # The logits of the beliefs are `fields` plus `label_evidence`.
        self.fields = _core.zeros(n_nodes, width)
        self.label_evidence = _core.zeros(n_nodes, width)
        if negative_label_mask is not None:
            label_indices = initial_model.label_indices
            is_mismatch = negative_label_mask[:, label_indices] & (label_indices >= 0)
            self.label_evidence[:, self.column_indices] = (
                LABEL_MISMATCH_LOG_ODDS * is_mismatch
            )
        self.edge_counts = _core.zeros(width)
        self.scratch = _core.zeros(4, width)
        adjacency = edge_index.adjacency
        self.messages = _core.zeros(adjacency.nnz, width)
        np.take(self.beliefs, adjacency.indices, axis=0, out=self.messages, mode="clip")
        self.background_rate = initial_model.background_rate
        self.log_likelihood = initial_model.log_likelihood
        self._update_prior()

    def run_sweep(self, node_indices: NDArray[np.int32]) -> None:
        """Update the beliefs of `node_indices` in order, then `log_likelihood`."""
        edge_index, log_rate_sum = self.edge_index, 0.0
        self.volumes = edge_index.degree_corrections @ self.beliefs
        self.edge_counts.fill(0)
        for batch in gen_batches(len(node_indices), NODES_PER_BATCH):
            log_rate_sum += _core.beliefs.run_sweep(
                edge_index.indptr,
                edge_index.reverse_edge_index,
                node_indices[batch],
                edge_index.degree_corrections,
                self.layout.stride,
                self.rates,
                self.background_rate,
                self.prior_log_odds,
                self.label_evidence,
                self.messages,
                self.fields,
                self.beliefs,
                self.volumes,
                self.edge_counts,
                self.scratch,
            )
        n_edges = max(edge_index.adjacency.nnz, 1)
        mean_rate = self.rates @ self.volumes**2 / n_edges + self.background_rate
        self.log_likelihood = float(log_rate_sum / n_edges + 1 - mean_rate)

    def run_m_step(self) -> None:
        """Update the rates and the prior. Requires a preceding sweep of all nodes."""
        self.rates[:] = self.edge_counts / (self.volumes**2 + 1e-3)
        explained_fraction = float(self.edge_counts.sum()) / self.edge_index.adjacency.nnz
        self.background_rate = max(1 - explained_fraction, MIN_BACKGROUND_RATE)
        self._update_prior()

    def _update_prior(self) -> None:
        sizes = self.beliefs.sum(axis=0, dtype=np.float64).reshape(-1, self.layout.stride)
        n_unassigned = (len(self.beliefs) - sizes.sum(axis=0)).clip(0)
        log_odds = np.log((sizes + 0.1) / (n_unassigned + 0.1)).ravel()
        log_odds = np.where(self.rates > 0, log_odds, MASKED_LOG_ODDS)
        self.prior_log_odds = log_odds.astype(_core.real)

    def get_model(self) -> BlockModel:
        """Return the current parameters and beliefs."""
        return replace(
            self.initial_model,
            beliefs=self.beliefs[:, self.column_indices],
            rates=self.rates[self.column_indices],
            background_rate=self.background_rate,
            log_likelihood=self.log_likelihood,
        )

    def get_leave_one_out_model(self) -> BlockModel:
        """Return the model with beliefs that exclude each node's own label evidence."""
        logits = self.layout.view(self.fields)
        max_logits = logits.max(axis=2, keepdims=True).clip(0)
        beliefs: FloatArray = np.exp((logits - max_logits).clip(-25))
        beliefs /= beliefs.sum(axis=2, keepdims=True) + np.exp(-max_logits)
        model = self.get_model()
        return replace(
            model, beliefs=beliefs[:, model.channel_indices, model.get_local_indices()]
        )
