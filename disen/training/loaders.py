"""Loaders, which choose the subgraph and the samples of each training step."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..graph import Graph
from ..nn.config import ModelConfig
from .executor import Executor
from .subgraph import IndexArray, Subgraph
from .tasks.base import Task

MAX_NODES_PER_SEED = 64
MIN_VALIDATION_SEEDS = 1000
# In stored edges, where a node counts as NODE_COST edges.
MAX_FULL_BATCH_COST, NODE_COST = 1_500_000, 4
# The "blocks" network samples the edges itself, so only its activations limit it.
MAX_FULL_BATCH_MESSAGES = 300_000


class Batch(NamedTuple):
    """A subgraph, and a task in the subgraph's node indices."""

    subgraph: Subgraph
    task: Task


@dataclass(frozen=True)
class FullBatchLoader:
    """Every step uses the full graph and every sample."""

    full_graph: Subgraph


@dataclass(frozen=True)
class NeighborLoader:
    """Every step draws `batch_size` samples per partition, and samples their neighbors."""

    full_graph: Subgraph
    executor: Executor
    batch_size: int

    def sample_tasks(self, task: Task, seed: int) -> dict[int, Task]:
        """Draw one step's samples, and return them by partition."""
        n_samples = min(self.batch_size * self.executor.n_partitions, len(task))
        rng = np.random.default_rng(seed)
        samples = task.select(rng.choice(len(task), n_samples, replace=False))
        partitions = self.executor.get_partitions(samples.node_indices)
        return {int(i): samples.select(partitions == i) for i in np.unique(partitions)}

    def load_validation_batch(self, task: Task, config: ModelConfig, seed: int) -> Batch:
        """Return the fixed batch on which every epoch is validated."""
        n_samples = max(self.batch_size, MIN_VALIDATION_SEEDS)
        task = task.select(np.random.default_rng(seed).permutation(len(task))[:n_samples])
        no_nodes = task.node_indices[:0]
        return sample_batch(self.full_graph, task, no_nodes, config, len(task), seed)


type Loader = FullBatchLoader | NeighborLoader


def fits_full_batch(config: ModelConfig, graph: Graph) -> bool:
    """Return whether `batch_size="auto"` trains this network on the full graph."""
    if config.network == "blocks":
        return graph.n_nodes * (1 + len(graph.typed_adjacencies)) <= MAX_FULL_BATCH_MESSAGES
    return graph.adjacency.nnz + NODE_COST * graph.n_nodes <= MAX_FULL_BATCH_COST


def sample_batch(
    partition: Subgraph,
    task: Task,
    unlabeled_nodes: IndexArray,
    config: ModelConfig,
    batch_size: int,
    seed: int,
) -> Batch:
    """Sample around the nodes of `task` and `unlabeled_nodes`, which are local indices."""
    labeled_nodes = partition.to_local_indices(task.node_indices)
    subgraph = partition.sample_k_hop(
        np.concatenate([labeled_nodes, unlabeled_nodes]),
        config.n_hops,
        MAX_NODES_PER_SEED * batch_size,
        seed,
        reweight=config.network != "gcn",  # whose backward pass needs a symmetric graph
    )
    return Batch(subgraph, task.reindex(subgraph.to_local_indices(labeled_nodes)))
