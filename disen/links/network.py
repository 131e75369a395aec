"""The routing encoder with a link head."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse
from sklearn.preprocessing import normalize

from .. import _core
from .._core import FloatArray
from ..graph import CSRArray, Graph
from ..graph.pairs import Pairs, compute_pair_dots
from ..nn.channels import ChannelLayout
from ..nn.config import ModelConfig
from ..nn.data import GraphData
from ..nn.encoders import ResidualRoutingEncoder
from ..nn.features import Features
from ..nn.layers import Workspace
from .head import HeadOutput, LinkHead


@dataclass(frozen=True)
class EncoderInputs:
    """The graph that carries the messages, and what the encoder reads with it.

    Attributes
    ----------
    adjacency : csr_array of shape (n_nodes, n_nodes)
    features : Features or None
        None stands for each node's row of A + I, which then lacks the same edges as A.
    n_columns : int
        The number of features, or of fitted nodes.
    routing_prior : array of shape (n_stored_edges, n_channels) or None
    """

    adjacency: CSRArray
    features: Features | None
    n_columns: int
    routing_prior: FloatArray | None = None

    def build_data(self) -> GraphData:
        features, n_nodes = self.features, self.adjacency.shape[0]
        if features is None:
            rows = sparse.csr_array(self.adjacency + sparse.eye_array(n_nodes))
            rows = rows if n_nodes == self.n_columns else rows[:, : self.n_columns]
            features = Features(normalize(rows).astype(_core.real), 0.5)
        return GraphData(
            features,
            Graph(self.adjacency),
            np.arange(n_nodes),
            routing_prior=self.routing_prior,
        )


class LinkNetwork:
    """The encoder on one graph, and the head. Their weights share one flat array."""

    def __init__(
        self,
        config: ModelConfig,
        inputs: EncoderInputs,
        n_threads: int,
        *,
        requires_grad: bool,
    ) -> None:
        self.channels = ChannelLayout(config.n_channels, config.channel_dim)
        self.n_threads = n_threads
        workspace = Workspace(
            inputs.adjacency.shape[0], self.channels, n_threads, requires_grad
        )
        self.parameters = workspace.parameters
        self.encoder = ResidualRoutingEncoder(config, inputs.build_data(), workspace)
        self.head = LinkHead(self.parameters, config.n_channels)

    @classmethod
    def create_without_graph(
        cls, config: ModelConfig, n_columns: int, n_threads: int
    ) -> LinkNetwork:
        """Return a network for the parameter layout and for `score_pairs` only."""
        features = Features(sparse.csr_array((1, n_columns)), 0)
        inputs = EncoderInputs(sparse.csr_array((1, 1)), features, n_columns)
        return cls(config, inputs, n_threads, requires_grad=False)

    def initialize_weights(
        self, axes: FloatArray | None, rng: np.random.Generator
    ) -> FloatArray:
        """Return random weights. The projection mixes the leading principal `axes`."""
        weights = _core.zeros(self.parameters.size)
        self.encoder.initialize(weights, rng)
        self.head.initialize(weights, rng)
        if axes is not None:
            projection = self.channels.view(self.encoder.input_layer.weight(weights))
            width = projection[0].size
            n_axes = min(width, axes.shape[1])
            mixing = np.linalg.qr(rng.standard_normal((width, n_axes))).Q
            projection[:] = (axes[:, :n_axes] @ mixing.T).reshape(projection.shape)
        return weights

    def encode(self, weights: FloatArray, seed: int | None = None) -> FloatArray:
        """Return each node's channels, in the kernels' layout. A `seed` enables dropout."""
        return self.encoder.forward(weights, seed).hidden

    def compute_embedding(self, weights: FloatArray) -> FloatArray:
        """Return the concatenated channels, (n_nodes, n_channels * channel_dim)."""
        channels = np.array(self.channels.view(self.encode(weights)), order="C")
        return channels.reshape(len(channels), -1)

    def score_pairs(
        self, weights: FloatArray, encoded: FloatArray, pairs: Pairs, features: FloatArray
    ) -> HeadOutput:
        """Apply the head to the result of `encode` and to centered pair `features`."""
        return self.head.forward(weights, self.compute_dots(encoded, pairs), features)

    def compute_dots(self, encoded: FloatArray, pairs: Pairs) -> FloatArray:
        """Return each pair's dot product in each channel, (n_pairs, n_channels)."""
        dots = compute_pair_dots(encoded, pairs, self.n_threads, self.channels.stride)
        return dots[:, : self.channels.n_channels]
