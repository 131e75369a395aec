"""An encoder and a linear head, with their buffers for one graph."""

from collections.abc import Callable

import numpy as np
from scipy import sparse

from .. import _core
from .._core import FloatArray
from .._utils.memory import check_memory
from ..graph import Graph
from .block_encoder import BlockEncoder
from .channels import ChannelLayout
from .config import ModelConfig
from .data import GraphData
from .encoders import (
    Encoder,
    EncoderOutput,
    GCNEncoder,
    IPGDNEncoder,
    ResidualRoutingEncoder,
)
from .features import Features
from .layers import (
    Dropout,
    Layer,
    LinearHead,
    Workspace,
    backward_layers,
    derive_seed,
    forward_layers,
)
from .parameters import ParameterLayout

# Takes the hidden channels, and adds to their gradient in place.
type GradientHook = Callable[[FloatArray, FloatArray], None]

ENCODERS: dict[str, type[Encoder]] = {
    "residual": ResidualRoutingEncoder,
    "blocks": BlockEncoder,
    "paper": IPGDNEncoder,
    "gcn": GCNEncoder,
}


def check_network_memory(
    config: ModelConfig, data: GraphData, n_outputs: int, requires_grad: bool
) -> None:
    """Raise `InputError` if the network's buffers cannot fit in memory."""
    features, n_message_types = data.features, len(data.graph.typed_adjacencies)
    width = ChannelLayout(config.n_channels, config.channel_dim).width
    per_node, n_weights = ENCODERS[config.network].count_floats(
        config, width, n_message_types, requires_grad
    )
    per_node += (1 + 3 * requires_grad) * n_outputs
    n_weights += features.n_columns * width
    check_memory(
        4 * (features.n_nodes * per_node + 8 * requires_grad * n_weights),
        f"A network of {config.n_layers} layers and width {width} on "
        f"{features.n_nodes:,} nodes",
        "Use fewer channels, or "
        + ("a lower batch_size." if requires_grad else "disen.cluster."),
    )


class Network:
    """A network on one graph. The weights are passed to each call, as one flat array.

    Parameters
    ----------
    config : ModelConfig
    data : GraphData
    n_outputs : int
        The number of values that the head computes for each node.
    n_threads : int
    requires_grad : bool
        Whether to keep the activations that `backward` needs.
    """

    def __init__(
        self,
        config: ModelConfig,
        data: GraphData,
        n_outputs: int,
        n_threads: int,
        *,
        requires_grad: bool = True,
    ) -> None:
        check_network_memory(config, data, n_outputs, requires_grad)
        self.n_nodes, self.n_threads = data.features.n_nodes, n_threads
        self.channels = ChannelLayout(config.n_channels, config.channel_dim)
        workspace = Workspace(
            self.n_nodes, self.channels, n_threads, requires_grad, n_outputs
        )
        self.parameters = workspace.parameters
        self.encoder = ENCODERS[config.network](config, data, workspace)
        self.skip_head = (
            LinearHead(workspace, "skip_head", n_outputs)
            if self.encoder.has_skip_connection
            else None
        )
        self.head = LinearHead(workspace, "head", n_outputs)
        self.bias = self.parameters.add("head.bias", 1, n_outputs)
        self._head_layers: list[Layer] = [
            Dropout(workspace, self.encoder.head_dropout),
            *self.encoder.readout_layers,
            self.head,
        ]
        self._heads = [self.head] if self.skip_head is None else [self.head, self.skip_head]

    def initialize_weights(self, rng: np.random.Generator) -> FloatArray:
        """Return random weights. The padding starts at zero, and its gradient is zero."""
        weights = _core.zeros(self.parameters.size)
        self.encoder.initialize(weights, rng)
        for head in self._heads:
            head.initialize(weights, rng)
        self.head.weight(weights)[:] *= self.encoder.head_scale
        return weights

    def forward(self, weights: FloatArray, seed: int | None = None) -> FloatArray:
        """Return the outputs without the bias, (n_outputs, padded n_nodes).

        A `seed` enables dropout.
        """
        self._encoded = self.encoder.forward(weights, seed)
        return self._forward_heads(weights, seed)

    def _forward_heads(self, weights: FloatArray, seed: int | None) -> FloatArray:
        hidden, skip = self._encoded
        head_seed = derive_seed(seed, len(self.encoder.layers))
        outputs = forward_layers(self._head_layers, hidden, weights, head_seed)
        if self.skip_head is not None and skip is not None:
            outputs += self.skip_head.forward(skip, weights, None)
        return outputs

    def predict(self, weights: FloatArray) -> FloatArray:
        """Return the outputs with the bias and without dropout, (n_outputs, n_nodes)."""
        outputs = self.forward(weights)[:, : self.n_nodes]
        outputs += self.bias(weights).T
        return outputs

    def backward(
        self,
        grad_outputs: FloatArray,
        weights: FloatArray,
        gradients: FloatArray,
        hook: GradientHook,
    ) -> None:
        """Write the gradient of every parameter, for the last `forward`."""
        grad_outputs.sum(axis=1, out=self.bias(gradients)[0])
        grad_hidden = backward_layers(self._head_layers, grad_outputs, weights, gradients)
        hook(self._encoded.hidden, grad_hidden)
        grad_skip = (
            None
            if self.skip_head is None
            else self.skip_head.backward(grad_outputs, weights, gradients)
        )
        self.encoder.backward(EncoderOutput(grad_hidden, grad_skip), weights, gradients)

    def compute_channel_contributions(self, weights: FloatArray) -> FloatArray:
        """Return the terms of `forward`'s sum, (n_channels, n_outputs, padded n_nodes)."""
        self._encoded, contributions = self.encoder.forward(weights, None), []
        for mask in np.eye(self.channels.n_channels, dtype=weights.dtype):
            masked = _core.zeros(len(weights))
            masked[:] = weights
            for head in self._heads:
                self.channels.view(head.weight(masked))[:] *= mask[:, None]
            contributions.append(self._forward_heads(masked, None).copy())
        return np.array(contributions)

    def get_embedding(self) -> FloatArray:
        """Return the last `forward`'s channels, (n_nodes, n_channels * channel_dim)."""
        hidden, skip = self._encoded
        channels = np.array(self.channels.view(hidden), order="C")
        if skip is not None:
            channels += self.channels.view(skip)
            channels /= 2
        return channels.reshape(len(channels), -1)


def build_parameter_layout(
    config: ModelConfig, n_features: int, n_outputs: int, n_message_types: int
) -> ParameterLayout:
    """Return the names and shapes of a network's parameters."""
    features = Features(sparse.csr_array((1, n_features)), 0)
    adjacency = sparse.csr_array((1, 1))
    graph = Graph(adjacency, split_adjacencies=(adjacency,) * n_message_types)
    data = GraphData(features, graph, np.arange(1))
    return Network(config, data, n_outputs, 1, requires_grad=False).parameters
