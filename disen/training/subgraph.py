"""Subgraphs: a minibatch, a worker's partition, or the full graph."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from .. import _core
from ..graph.csr import MAX_NODES
from ..graph.sampling import NeighborSampler
from ..nn.data import GraphData, LabelInputs

type IndexArray = NDArray[np.integer]

# In a dense graph, a bound on the nodes of a sample would not bound its edges.
MAX_SAMPLED_DEGREE = 32


@dataclass(frozen=True)
class Subgraph:
    """Some nodes, with the neighborhood that their outputs depend on.

    Attributes
    ----------
    data : GraphData
    parent_indices : sorted array of shape (n_nodes,), optional
        Each node's index in the graph that this one was extracted from.
    owned_nodes : array, optional
        The local indices of the nodes whose outputs are valid.

    Both arrays are None for the full graph.
    """

    data: GraphData
    parent_indices: IndexArray | None = None
    owned_nodes: IndexArray | None = None

    @cached_property
    def sampler(self) -> NeighborSampler:
        return NeighborSampler(self.data.graph.adjacency)

    def __sizeof__(self) -> int:
        """Report the size to Dask, so that it moves the tasks to the data."""
        graph, rows = self.data.graph, getattr(self.data.features, "rows", np.empty(0))
        return int(4 * rows.size + 8 * graph.adjacency.nnz + 24 * graph.n_nodes)

    def to_local_indices(self, parent_indices: IndexArray) -> NDArray[np.intp]:
        if self.parent_indices is None:
            return parent_indices.astype(np.intp, copy=False)
        return np.searchsorted(self.parent_indices, parent_indices)

    def attach_labels(self, parent_labels: LabelInputs | None) -> GraphData:
        """Return `data` with these labels, if any, given in the parent's node indices."""
        if parent_labels is None:
            return self.data
        if self.parent_indices is not None:
            parent_labels = parent_labels.take(self.parent_indices)
        return replace(self.data, label_inputs=parent_labels)

    def sample_owned_nodes(self, n_samples: int, rng: np.random.Generator) -> IndexArray:
        """Draw owned nodes uniformly, with replacement."""
        nodes = self.data.graph.n_nodes if self.owned_nodes is None else self.owned_nodes
        sample: IndexArray = rng.choice(nodes, n_samples)
        return sample

    def _induce(
        self,
        nodes: NDArray[np.int32],
        owned_nodes: IndexArray,
        max_degree: int = MAX_NODES,
        seed: int = 0,
    ) -> Subgraph:
        parent = self.data
        prior, labels = parent.routing_prior, parent.label_inputs
        if prior is not None:
            prior = prior[self.sampler.induce_subgraph(nodes, max_degree, seed)[1]]
        fitted_indices = parent.fitted_indices
        data = GraphData(
            parent.features.take(nodes),
            parent.graph.induce_subgraph(nodes, max_degree, seed),
            np.arange(len(nodes)),
            routing_prior=prior,
            label_inputs=None if labels is None else labels.take(nodes),
            parent_degrees=parent.get_degrees(nodes),
            fitted_indices=None if fitted_indices is None else fitted_indices[nodes],
        )
        return Subgraph(data, nodes, np.searchsorted(nodes, owned_nodes))

    def extract_k_hop(
        self, seed_nodes: IndexArray, n_hops: int, max_nodes: float = np.inf
    ) -> Subgraph:
        """Return the subgraph on which `n_hops` layers give `seed_nodes` exact outputs."""
        nodes = self.sampler.get_k_hop_nodes(seed_nodes, n_hops, max_nodes)
        return self._induce(nodes, seed_nodes)

    def sample_k_hop(
        self,
        seed_nodes: IndexArray,
        n_hops: int,
        max_nodes: int,
        seed: int,
        *,
        reweight: bool,
    ) -> Subgraph:
        """Return a sample of that subgraph. It owns the nodes whose neighbors were sampled.

        With `reweight`, their `sampling_factors` are degree / sampled degree, and a node
        keeps at most `MAX_SAMPLED_DEGREE` neighbors per relation.
        """
        nodes, expanded_nodes = self.sampler.sample_neighborhood(
            seed_nodes, n_hops, max_nodes, seed
        )
        # A prior sends few of a node's edges to each channel, so all of them are kept.
        limits_degree = reweight and self.data.routing_prior is None
        max_degree = MAX_SAMPLED_DEGREE if limits_degree else MAX_NODES
        sample = self._induce(nodes, expanded_nodes, max_degree, seed)
        if reweight:
            adjacency, owned = sample.data.graph.adjacency, sample.owned_nodes
            degrees, factors = np.diff(adjacency.indptr), np.ones(len(nodes), _core.real)
            indptr = self.data.graph.adjacency.indptr
            full_degrees = indptr[expanded_nodes + 1] - indptr[expanded_nodes]
            factors[owned] = full_degrees / degrees[owned].clip(1)
            return replace(sample, data=replace(sample.data, sampling_factors=factors))
        return sample
