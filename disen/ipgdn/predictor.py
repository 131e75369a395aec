"""Predictions from a network, its ensemble and its heads."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._core import FloatArray
from .._utils.threads import limit_blas_threads
from ..ensemble.coverage import compute_label_coverage
from ..ensemble.ensemble import Ensemble
from ..ensemble.fitted_labels import find_label_free_nodes
from ..ensemble.neighborhoods import Neighborhoods
from ..nn.config import ModelConfig
from ..training.executor import Inference, InferenceResult
from ..training.subgraph import Subgraph
from .heads import Head

# A method of a head, such as `predict`.
type Decoder[H] = Callable[[H, FloatArray], NDArray[Any]]


class PooledOutputs(NamedTuple):
    outputs: FloatArray  # (n_outputs, n_owned_nodes)
    is_label_free: NDArray[np.bool_]


@dataclass(frozen=True)
class Predictor[H: Head]:
    """The part of a `FittedModel` that runs on a subgraph, which a worker is sent."""

    config: ModelConfig
    weights: FloatArray
    head: H
    ensemble: Ensemble | None
    label_free_head: H | None

    def run_network(
        self, subgraph: Subgraph, return_embedding: bool, n_threads: int
    ) -> InferenceResult:
        inference = Inference(
            self.config, self.weights, self.head.n_outputs, return_embedding, n_threads
        )
        with limit_blas_threads():
            return inference(subgraph)

    def compute_outputs(
        self, subgraph: Subgraph, n_threads: int, network_outputs: FloatArray | None = None
    ) -> PooledOutputs:
        """Return the outputs of the owned nodes. Given `network_outputs` are reused."""
        outputs = network_outputs
        if outputs is None:
            outputs = self.run_network(subgraph, False, n_threads).outputs
        nodes = np.arange(subgraph.data.graph.n_nodes)
        if subgraph.owned_nodes is not None:
            nodes = nodes[subgraph.owned_nodes]
        is_label_free = find_label_free_nodes(subgraph.data)[nodes]
        if self.ensemble is not None:
            inputs = Neighborhoods(subgraph.data, self.config.edge_weight_power, n_threads)
            if min_coverage := self.ensemble.min_coverage:
                is_label_free |= compute_label_coverage(inputs)[nodes] < min_coverage
            with limit_blas_threads():
                outputs = self.ensemble.compute_outputs(
                    outputs, inputs, nodes, is_label_free
                )
        return PooledOutputs(outputs, is_label_free)

    def decode(self, pooled: PooledOutputs, decoder: Decoder[H] | None) -> NDArray[Any]:
        """Apply `decoder`, by default `predict`, with the head that suits each node."""
        decoder, (outputs, is_label_free) = decoder or type(self.head).predict, pooled
        values = decoder(self.head, outputs)
        if self.label_free_head is not None and is_label_free.any():
            values[is_label_free] = decoder(self.label_free_head, outputs[:, is_label_free])
        return values
