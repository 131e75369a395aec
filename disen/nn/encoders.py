"""Encoders, which map the features and the graph to the channels of each node."""

from typing import NamedTuple

import numpy as np

from .. import _core
from .._core import FloatArray
from ..graph import CSRArray
from ..graph.csr import raise_weights, scale_rows, view_kernel_csr
from .config import ModelConfig
from .data import GraphData, LabelInputs
from .layers import (
    BiasActivation,
    ChannelNorm,
    GCNConv,
    Layer,
    Linear,
    NodeDropout,
    Workspace,
    backward_layers,
    forward_layers,
)
from .relation_prior import compute_relation_prior
from .routing import RoutingConv, build_router, build_routing_conv


class EncoderOutput(NamedTuple):
    """Arrays of shape (n_nodes, width), or their gradients.

    `skip` holds the channels before routing, if the encoder has a skip connection.
    """

    hidden: FloatArray
    skip: FloatArray | None


class Encoder:
    """A sequence of layers on one graph. Subclasses fill `layers` in `add_layers`.

    Attributes
    ----------
    layers : list of Layer
    readout_layers : list of Layer
        Applied to `hidden` between the head's dropout and its linear map.
    has_skip_connection : bool
    head_dropout : float
        The dropout rate of `hidden` before the head.
    head_scale : float
        Multiplies the head's initial weights.
    training_labels : LabelInputs or None
        Replaces the data's `label_inputs` in the passes that have a seed.
    """

    def __init__(self, config: ModelConfig, data: GraphData, workspace: Workspace) -> None:
        self.config, self.data, self.workspace = config, data, workspace
        self.input_layer = Linear(
            workspace, "layer0", data.features, config.feature_dropout
        )
        self.layers: list[Layer] = []
        self.readout_layers: list[Layer] = []
        self.has_skip_connection, self.head_dropout = False, config.dropout
        self.head_scale = 1.0
        self.training_labels: LabelInputs | None = None
        self.add_layers()

    def add_layers(self) -> None:
        raise NotImplementedError

    @staticmethod
    def count_floats(
        config: ModelConfig, width: int, n_message_types: int, requires_grad: bool
    ) -> tuple[int, int]:
        """Return the number of activations per node, and of hidden-layer weights."""
        return 5 * config.n_layers * width, config.n_layers * width**2

    def _add_linear(self, depth: int) -> None:
        self.layers.append(
            Linear(self.workspace, f"layer{depth}", None, self.config.dropout)
            if depth
            else self.input_layer
        )

    def _add_channel_projection(self, depth: int) -> None:
        self._add_linear(depth)
        self.layers += [
            BiasActivation(self.workspace, f"layer{depth}", self.config.relu),
            NodeDropout(self.workspace, self.config.node_dropout),
            ChannelNorm(self.workspace, self.config.softness),
        ]

    def _compute_adjacency(self) -> CSRArray:
        adjacency = raise_weights(self.data.graph.adjacency, self.config.edge_weight_power)
        factors = self.data.sampling_factors
        return adjacency if factors is None else scale_rows(adjacency, factors)

    def _compute_routing_prior(self) -> FloatArray | None:
        # The "blocks" network has separate messages for each relation instead.
        if self.data.routing_prior is not None or self.config.network == "blocks":
            return self.data.routing_prior
        return compute_relation_prior(self.data.graph, self.config.n_channels)

    def _build_router(self) -> _core.routing.Router:
        return build_router(
            self.workspace,
            view_kernel_csr(self._compute_adjacency()),
            self.config.n_routing_iter,
            self.config.temperature,
            self._compute_routing_prior(),
        )

    def initialize(self, weights: FloatArray, rng: np.random.Generator) -> None:
        """Draw the initial weights."""
        for layer in self.layers:
            if isinstance(layer, Linear):
                layer.initialize(weights, rng)

    def forward(self, weights: FloatArray, seed: int | None) -> EncoderOutput:
        """Encode every node. A `seed` enables dropout."""
        # The input layer reads the features, and ignores its argument.
        return EncoderOutput(forward_layers(self.layers, weights, weights, seed), None)

    def backward(
        self, grad_output: EncoderOutput, weights: FloatArray, gradients: FloatArray
    ) -> None:
        """Write the gradients of the encoder's parameters, for the last `forward`."""
        backward_layers(self.layers, grad_output.hidden, weights, gradients)

    def compute_routing_weights(self) -> FloatArray:
        """Return the last `forward`'s mean over layers, (n_stored_edges, n_channels)."""
        n_channels = self.config.n_channels
        total = _core.zeros(self.data.graph.adjacency.nnz, n_channels)
        convolutions = [layer for layer in self.layers if isinstance(layer, RoutingConv)]
        if not convolutions:
            return total + 1 / n_channels
        for convolution in convolutions:
            convolution.add_routing_weights(total)
        total /= sum(convolution.n_layers for convolution in convolutions)
        return total


class ResidualRoutingEncoder(Encoder):
    """One projection, then the mean of `n_layers` routing layers with restarts."""

    def add_layers(self) -> None:
        config = self.config
        self._add_channel_projection(0)
        if config.n_layers:
            adjacency = view_kernel_csr(self._compute_adjacency())
            self.routing = build_routing_conv(
                self.workspace, adjacency, config, self._compute_routing_prior()
            )
            self.layers.append(self.routing)
            self.has_skip_connection = config.own_features

    @staticmethod
    def count_floats(
        config: ModelConfig, width: int, n_message_types: int, requires_grad: bool
    ) -> tuple[int, int]:
        return (5 + requires_grad * (config.n_layers + 4)) * width, 0

    def forward(self, weights: FloatArray, seed: int | None) -> EncoderOutput:
        hidden = super().forward(weights, seed).hidden
        return EncoderOutput(
            hidden, self.routing.input if self.has_skip_connection else None
        )

    def backward(
        self, grad_output: EncoderOutput, weights: FloatArray, gradients: FloatArray
    ) -> None:
        if grad_output.skip is None:
            return super().backward(grad_output, weights, gradients)
        gradient = self.routing.backward(grad_output.hidden, weights, gradients)
        n_threads = self.workspace.n_threads
        _core.rowwise.axpby(1, gradient, 1, grad_output.skip, gradient, n_threads)
        backward_layers(self.layers[:-1], gradient, weights, gradients)


class IPGDNEncoder(Encoder):
    """The published model: a projection before every routing layer."""

    def add_layers(self) -> None:
        router = self._build_router()
        for depth in range(self.config.n_layers):
            self._add_channel_projection(depth)
            self.layers.append(RoutingConv(self.workspace, router, 1, self.config.restart))


class GCNEncoder(Encoder):
    """A graph convolutional network."""

    def add_layers(self) -> None:
        workspace, adjacency = self.workspace, self._compute_adjacency()
        for depth in range(max(self.config.n_layers - 1, 1)):
            self._add_linear(depth)
            if self.config.n_layers > 1:
                self.layers += [
                    GCNConv(workspace, adjacency),
                    BiasActivation(workspace, f"layer{depth}", self.config.relu),
                ]
        # The head's matrix serves as the last layer's, since (A H) W equals A (H W).
        self.readout_layers.append(GCNConv(workspace, adjacency))
