"""An encoder of residual blocks, which also reads degrees and known labels."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from .. import _core
from .._core import FloatArray
from .blocks import BlockActivations, BlockGradients, ResidualBlock
from .config import ModelConfig
from .data import LabelInputs
from .encoders import Encoder, EncoderOutput
from .features import Features
from .layers import derive_seed
from .messages import MessageType

# Knot j is at the degree 2**j - 1. Higher degrees count as the last knot's.
N_DEGREE_KNOTS = 14
INITIAL_INPUT_BOUND = 0.3


def encode_degrees(degrees: NDArray[np.integer]) -> Features:
    """Return the weights that interpolate log2(1 + degree) between two knots, per type."""
    n_nodes, n_types = degrees.shape
    positions = np.log2(1 + degrees, dtype=_core.real).clip(max=N_DEGREE_KNOTS - 1)
    knots = np.minimum(positions.astype(np.int32), N_DEGREE_KNOTS - 2)
    fractions = positions - knots.astype(_core.real)
    knots += N_DEGREE_KNOTS * np.arange(n_types, dtype=np.int32)
    matrix = sparse.csr_array(
        (
            np.dstack([1 - fractions, fractions]).ravel(),
            np.dstack([knots, knots + 1]).ravel(),
            2 * n_types * np.arange(n_nodes + 1),
        ),
        shape=(n_nodes, N_DEGREE_KNOTS * n_types),
    )
    return Features(matrix, 0)


class BlockEncoder(Encoder):
    """A linear map of the features and the degrees, residual blocks, and a layer norm.

    A node's label enters its outgoing messages, and not its own residual stream. So the
    embedding of a labeled node is comparable to that of an unlabeled one.
    """

    def add_layers(self) -> None:
        workspace, config, data = self.workspace, self.config, self.data
        self.head_dropout, self.head_scale = 0.0, 0.2
        # Without blocks the graph is ignored, and so are its degrees.
        adjacencies = data.graph.typed_adjacencies if config.n_layers else ()
        self.message_types = [
            MessageType(workspace, config, data, adjacency) for adjacency in adjacencies
        ]
        n_types, width = len(adjacencies), workspace.channels.width
        self.degree_features = encode_degrees(data.get_degrees()[:, :n_types])
        self.degree_weight = workspace.parameters.add(
            "degrees.weight", self.degree_features.n_columns, width
        )
        self.label_weight = workspace.parameters.add(
            "labels.weight", workspace.n_outputs + 1, width
        )
        shared = None if workspace.requires_grad else BlockActivations(workspace, n_types)
        self.output_activations = shared or BlockActivations(workspace, 0)
        self.blocks = [
            ResidualBlock(
                workspace,
                f"block{depth}",
                config,
                shared or BlockActivations(workspace, n_types),
            )
            for depth in range(config.n_layers)
        ]
        # Holds the degree terms, then the label terms, then the gradient of those.
        self._buffer = workspace.allocate_rows()

    @staticmethod
    def count_floats(
        config: ModelConfig, width: int, n_message_types: int, requires_grad: bool
    ) -> tuple[int, int]:
        n_arrays = 6 + (4 + n_message_types) * (config.n_layers if requires_grad else 1)
        return n_arrays * width, config.n_layers * (2 + n_message_types) * width**2

    @cached_property
    def _gradient_buffers(self) -> BlockGradients:
        return BlockGradients(self.workspace, len(self.message_types))

    def initialize(self, weights: FloatArray, rng: np.random.Generator) -> None:
        """Draw the weights. Those of a degree or label that never occurs stay zero."""
        values = self.workspace.channels.view(self.input_layer.weight(weights))
        values[:] = rng.uniform(-INITIAL_INPUT_BOUND, INITIAL_INPUT_BOUND, values.shape)
        for block in self.blocks:
            block.initialize(weights, rng)

    def _embed_labels(
        self, labels: LabelInputs | None, weights: FloatArray
    ) -> FloatArray | None:
        self._label_features = None
        if labels is None or not self.config.uses_labels:
            return None
        self._label_features = Features(labels.to_matrix(self.workspace.n_nodes), 0)
        self._label_features.matmul(
            self.label_weight(weights), self._buffer, self.workspace.n_threads
        )
        return self._buffer

    def _run_blocks(self, weights: FloatArray, seed: int | None) -> Iterator[FloatArray]:
        """Leave the last block's output in the input layer's, and yield each's channels."""
        n_threads = self.workspace.n_threads
        hidden = self.input_layer.forward(weights, weights, seed)
        if not self.blocks:
            return
        self.degree_features.matmul(self.degree_weight(weights), self._buffer, n_threads)
        _core.rowwise.axpby(1, hidden, 1, self._buffer, hidden, n_threads)
        label_terms = self._embed_labels(
            self.data.label_inputs if seed is None else self.training_labels, weights
        )
        self._routers = [
            message_type.prepare_router(derive_seed(seed, -1 - index))
            for index, message_type in enumerate(self.message_types)
        ]
        for depth, block in enumerate(self.blocks):
            yield block.project(hidden, label_terms, weights)
            block.update(hidden, self._routers, weights, derive_seed(seed, 1 + depth))

    def forward(self, weights: FloatArray, seed: int | None) -> EncoderOutput:
        self._weights, output = weights, self.output_activations
        for _ in self._run_blocks(weights, seed):
            pass
        _core.blocks.normalize(
            self.input_layer.output,
            self.workspace.column_mask,
            output.inputs[0],
            output.inverse_deviations,
            self.workspace.n_threads,
        )
        return EncoderOutput(output.inputs[0], None)

    def backward(
        self, grad_output: EncoderOutput, weights: FloatArray, gradients: FloatArray
    ) -> None:
        n_threads, buffers = self.workspace.n_threads, self._gradient_buffers
        _core.blocks.backward_normalize(
            self.output_activations.inputs[0],
            self.workspace.column_mask,
            self.output_activations.inverse_deviations,
            grad_output.hidden,
            buffers.hidden,
            n_threads,
        )
        if self.blocks:
            self._backward_blocks(weights, gradients)
        self.input_layer.backward(buffers.hidden, weights, gradients)

    def _backward_blocks(self, weights: FloatArray, gradients: FloatArray) -> None:
        n_threads, buffers = self.workspace.n_threads, self._gradient_buffers
        grad_labels = None if self._label_features is None else self._buffer
        self._buffer.fill(0)
        for block in reversed(self.blocks):
            block.backward(buffers, grad_labels, self._routers, weights, gradients)
        no_partial_sums = _core.zeros(0)  # sparse features need none
        self.degree_features.rmatmul(
            buffers.hidden, self.degree_weight(gradients), no_partial_sums, n_threads
        )
        self.label_weight(gradients).fill(0)
        if self._label_features is not None:
            self._label_features.rmatmul(
                self._buffer, self.label_weight(gradients), no_partial_sums, n_threads
            )

    def compute_routing_weights(self) -> FloatArray:
        """Route each block's channels over the merged graph, and return the mean."""
        if not self.blocks:
            return super().compute_routing_weights()
        layout, router = self.workspace.channels, self._build_router()
        total, routing_weights = (
            _core.zeros(self.data.graph.adjacency.nnz, layout.stride) for _ in range(2)
        )
        unused_output = self.workspace.allocate_rows()
        for channels in self._run_blocks(self._weights, None):
            router.forward(channels, unused_output, routing_weights)
            total += routing_weights
        self.forward(self._weights, None)  # restores the output, whose buffer is shared
        return total[:, : layout.n_channels] / len(self.blocks)
