"""The messages of a residual block: a routed mean over the neighbors of each type."""

import math
from functools import cached_property

import numpy as np

from .. import _core
from .._core import FloatArray
from ..graph import CSRArray, KernelCSR
from ..graph.csr import (
    compute_row_sums,
    find_entries,
    raise_weights,
    view_kernel_csr,
)
from .config import ModelConfig
from .data import GraphData
from .layers import Workspace
from .routing import build_router

# A training step reads at most this many neighbors per node and message type.
MAX_FANOUT = 16


class MessageType:
    """The routers of one adjacency matrix: on all edges, and on a sample for training."""

    def __init__(
        self,
        workspace: Workspace,
        config: ModelConfig,
        data: GraphData,
        adjacency: CSRArray,
    ) -> None:
        self.workspace, self.config = workspace, config
        self.routing_prior = _gather_routing_prior(data, adjacency)
        self.edges = _normalize_rows(adjacency, config)
        self.degrees = np.diff(self.edges.indptr)
        # A prior sends few of a node's edges to each channel, so all of them are kept.
        self.is_sampled = self.routing_prior is None and self.degrees.max() > MAX_FANOUT

    def _build_router(self, edges: KernelCSR) -> _core.routing.Router:
        return build_router(
            self.workspace,
            edges,
            self.config.n_routing_iter,
            self.config.temperature,
            self.routing_prior,
            normalize_output=False,
        )

    @cached_property
    def _exact_router(self) -> _core.routing.Router:
        return self._build_router(self.edges)

    @cached_property
    def _sample(self) -> KernelCSR:
        indptr = np.cumulative_sum(self.degrees.clip(max=MAX_FANOUT), include_initial=True)
        return KernelCSR(indptr, np.zeros(indptr[-1], np.int32), _core.zeros(indptr[-1]))

    @cached_property
    def _sample_router(self) -> _core.routing.Router:
        return self._build_router(self._sample)

    def prepare_router(self, seed: int | None) -> _core.routing.Router:
        """Return the router for one pass. A `seed` draws a new sample of the edges."""
        if seed is None or not self.is_sampled:
            return self._exact_router
        _core.subgraphs.sample_edges(*self.edges, seed, *self._sample)
        return self._sample_router


def _normalize_rows(adjacency: CSRArray, config: ModelConfig) -> KernelCSR:
    """Scale the rows so that a uniformly routed message has entries of about 1."""
    edges = view_kernel_csr(raise_weights(adjacency, config.edge_weight_power))
    row_sums = np.repeat(compute_row_sums(edges).astype(_core.real), np.diff(edges.indptr))
    values = np.divide(edges.values, row_sums, out=row_sums, where=row_sums > 0)
    values *= config.n_channels * math.sqrt(config.channel_dim)
    return edges._replace(values=values)


def _gather_routing_prior(data: GraphData, adjacency: CSRArray) -> FloatArray | None:
    """Return the rows of the routing prior that belong to the entries of `adjacency`."""
    if data.routing_prior is None:
        return None
    return data.routing_prior[find_entries(data.graph.adjacency, adjacency)]
