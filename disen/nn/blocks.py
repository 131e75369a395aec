"""Residual blocks around channel routing. docs/mathematics.md has the formulas."""

import math
from collections.abc import Sequence

import numpy as np

from .. import _core
from .._core import FloatArray
from .._core.memory import round_up
from .config import ModelConfig
from .layers import Workspace


class BlockActivations:
    """What one block's forward pass computes. Without gradients, all blocks share one.

    `inputs` holds the normalized rows, then the messages of each type.
    """

    def __init__(self, workspace: Workspace, n_message_types: int) -> None:
        n_nodes, layout = workspace.n_nodes, workspace.channels
        self.inputs = _core.zeros(1 + n_message_types, n_nodes, layout.width)
        self.inverse_deviations = _core.zeros(n_nodes)
        self.channels = workspace.allocate_rows()
        self.inverse_norms = _core.zeros(n_nodes, round_up(layout.stride))
        self.slopes = (
            workspace.allocate_rows() if workspace.requires_grad else self.channels
        )


class BlockGradients:
    """The buffers that the backward passes of all blocks share."""

    def __init__(self, workspace: Workspace, n_message_types: int) -> None:
        width, n_sums = workspace.channels.width, workspace.n_partial_sums
        self.hidden, self.normalized, self.channels = (
            workspace.allocate_rows() for _ in range(3)
        )
        self.projection_sums = _core.zeros(n_sums, width + 1, width)
        self.update_sums = _core.zeros(n_sums, (1 + n_message_types) * width + 1, width)


class ResidualBlock:
    """hidden += dropout(gelu([x, messages] @ weight + bias)), x = layer_norm(hidden)."""

    def __init__(
        self,
        workspace: Workspace,
        name: str,
        config: ModelConfig,
        activations: BlockActivations,
    ) -> None:
        self.workspace, self.config, self.activations = workspace, config, activations
        n_inputs, _, width = activations.inputs.shape
        self.projection = workspace.parameters.add(f"{name}.projection", width + 1, width)
        self.weight = workspace.parameters.add(
            f"{name}.weight", n_inputs * width + 1, width
        )

    def initialize(self, weights: FloatArray, rng: np.random.Generator) -> None:
        """Draw uniform weights. The biases and the padding stay zero."""
        mask = self.workspace.column_mask
        for view in (self.projection, self.weight):
            matrix = view(weights)[:-1]
            row_mask = np.resize(mask, len(matrix))
            bound = 1 / math.sqrt(row_mask.sum())
            matrix[:] = rng.uniform(-bound, bound, matrix.shape) * np.outer(row_mask, mask)

    def project(
        self, hidden: FloatArray, offsets: FloatArray | None, weights: FloatArray
    ) -> FloatArray:
        """Compute and return the channels that this block routes."""
        activations, layout = self.activations, self.workspace.channels
        _core.blocks.project(
            hidden,
            self.workspace.column_mask,
            self.projection(weights),
            offsets,
            layout.stride,
            self.config.softness,
            activations.inputs[0],
            activations.inverse_deviations,
            activations.channels,
            activations.inverse_norms,
            self.workspace.n_threads,
        )
        return activations.channels

    def update(
        self,
        hidden: FloatArray,
        routers: Sequence[_core.routing.Router],
        weights: FloatArray,
        seed: int | None,
    ) -> None:
        """Route the channels of `project`, and add the block's output to `hidden`."""
        activations = self.activations
        for router, messages in zip(routers, activations.inputs[1:], strict=True):
            router.forward(activations.channels, messages)
        _core.blocks.update(
            activations.inputs,
            self.weight(weights),
            0 if seed is None else self.config.dropout,
            seed or 0,
            hidden,
            activations.slopes,
            self.workspace.n_threads,
        )

    def backward(
        self,
        buffers: BlockGradients,
        grad_offsets: FloatArray | None,
        routers: Sequence[_core.routing.Router],
        weights: FloatArray,
        gradients: FloatArray,
    ) -> None:
        """Turn `buffers.hidden` from the gradient of the output into that of the input."""
        activations, layout = self.activations, self.workspace.channels
        _core.blocks.backward_update(
            activations.inputs,
            self.weight(weights),
            activations.slopes,
            buffers.hidden,
            buffers.normalized,
            buffers.update_sums,
            self.workspace.n_threads,
        )
        buffers.update_sums.sum(axis=0, out=self.weight(gradients))
        for router, grad_messages in zip(routers, activations.inputs[1:], strict=True):
            router.backward(activations.channels, grad_messages, buffers.channels)
        _core.blocks.backward_project(
            self.workspace.column_mask,
            self.projection(weights),
            layout.stride,
            activations.inputs[0],
            activations.inverse_deviations,
            activations.channels,
            activations.inverse_norms,
            buffers.channels,
            buffers.normalized,
            buffers.hidden,
            grad_offsets,
            buffers.projection_sums,
            self.workspace.n_threads,
        )
        buffers.projection_sums.sum(axis=0, out=self.projection(gradients))
