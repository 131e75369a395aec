"""Running functions on the partitions of a graph."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from .. import _core
from .._core import FloatArray
from ..nn.config import ModelConfig
from ..nn.data import LabelInputs
from ..nn.network import Network
from .subgraph import IndexArray, Subgraph


class Executor(Protocol):
    """Holds the partitions of a graph. `n_threads` applies to each function call."""

    n_partitions: int
    n_threads: int

    def get_partitions(self, node_indices: IndexArray) -> IndexArray:
        """Return the partition that owns each node."""

    def map[T](self, functions: Mapping[int, Callable[[Subgraph], T]]) -> list[T]:
        """Call each function on its partition, and return the results in that order."""


# Takes the full graph, and the number of hops that each partition must include.
type ExecutorFactory = Callable[[Subgraph, int], Executor]


class LocalExecutor:
    """This process, with the full graph as the only partition."""

    n_partitions = 1

    def __init__(self, full_graph: Subgraph, n_threads: int) -> None:
        self.full_graph, self.n_threads = full_graph, n_threads

    def get_partitions(self, node_indices: IndexArray) -> IndexArray:
        return np.zeros_like(node_indices)

    def map[T](self, functions: Mapping[int, Callable[[Subgraph], T]]) -> list[T]:
        return [function(self.full_graph) for function in functions.values()]


class InferenceResult(NamedTuple):
    outputs: FloatArray  # (n_outputs, n_nodes), with the bias
    embedding: FloatArray | None


@dataclass(frozen=True)
class Inference:
    """Exact inference, without dropout or sampling.

    `label_inputs`, in the full graph's node indices, replace those of the data.
    """

    config: ModelConfig
    weights: FloatArray
    n_outputs: int
    return_embedding: bool
    n_threads: int
    label_inputs: LabelInputs | None = None

    def __call__(self, subgraph: Subgraph) -> InferenceResult:
        """Return the results for the nodes that `subgraph` owns."""
        data = subgraph.attach_labels(self.label_inputs)
        network = Network(
            self.config, data, self.n_outputs, self.n_threads, requires_grad=False
        )
        owned = slice(None) if subgraph.owned_nodes is None else subgraph.owned_nodes
        outputs = network.predict(self.weights)[:, owned]
        embedding = network.get_embedding()[owned] if self.return_embedding else None
        return InferenceResult(outputs, embedding)

    def run(self, executor: Executor) -> InferenceResult:
        """Return the results for the full graph."""
        results = executor.map(dict.fromkeys(range(executor.n_partitions), self))
        if len(results) == 1:
            return results[0]
        outputs = np.hstack([result.outputs for result in results])
        partitions = executor.get_partitions(np.arange(outputs.shape[1]))
        order = np.argsort(np.argsort(partitions, kind="stable"))
        embeddings = [
            result.embedding for result in results if result.embedding is not None
        ]
        return InferenceResult(
            outputs[:, order],
            np.vstack(embeddings, dtype=_core.real)[order] if embeddings else None,
        )
