"""The training objective on one graph: a task's loss plus the HSIC penalty."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from .. import _core
from .._core import FloatArray
from ..nn.config import ModelConfig
from ..nn.hsic import make_coordinate_hsic, make_node_hsic
from ..nn.network import Network
from .tasks.base import Loss, Task

# The number of nodes on which each step estimates the HSIC.
HSIC_SAMPLE_SIZE = 256
# The fraction of steps that show no label, as prediction on another graph does.
UNLABELED_STEP_FRACTION = 0.1


class GradientResult(NamedTuple):
    gradient: FloatArray
    loss: float
    hsic: float


class Objective:
    """The loss of `task` on `network`, and the buffer of its gradient."""

    def __init__(
        self, network: Network, config: ModelConfig, task: Task, rng: np.random.Generator
    ) -> None:
        self.network, self.config, self.task = network, config, task
        self.loss = task.create_loss(config, network.n_nodes, network.n_threads)
        self.gradient = _core.zeros(network.parameters.size)
        self._has_loss = np.bincount(task.node_indices, minlength=network.n_nodes) > 0
        self._training_nodes = np.flatnonzero(self._has_loss)
        self._shuffled_nodes = rng.permutation(network.n_nodes)
        self._compute_hsic = (
            make_node_hsic(config.hsic_kernel, config.channel_dim, rng)
            if config.hsic_sample == "nodes"
            else make_coordinate_hsic(config.hsic_kernel)
        )

    def update_pseudo_targets(
        self, weights: FloatArray, node_indices: NDArray[np.integer] | None = None
    ) -> FloatArray:
        """Set the consistency targets to the outputs under `weights`, and return those."""
        outputs = self.network.forward(weights)
        self.loss.update_pseudo_targets(
            outputs, self.network.bias(weights)[0], node_indices
        )
        return outputs

    def compute_gradient(
        self, weights: FloatArray, seed: int, consistency_weight: float
    ) -> GradientResult:
        """Run one forward and one backward pass, with the dropout masks of `seed`."""
        network, hsic_weight, hsic = self.network, self.config.hsic_weight, 0.0
        loss, grad_outputs = self._mask_labels(seed).compute(
            network.forward(weights, seed), network.bias(weights)[0], consistency_weight
        )

        def add_hsic_gradient(hidden: FloatArray, grad_hidden: FloatArray) -> None:
            nonlocal hsic
            if hsic_weight:
                nodes = self._get_hsic_nodes(seed)
                hsic, grad_channels = self._compute_hsic(
                    network.channels.view(hidden[nodes])
                )
                network.channels.view(grad_hidden)[nodes] += hsic_weight * grad_channels

        network.backward(grad_outputs, weights, self.gradient, add_hsic_gradient)
        return GradientResult(self.gradient, loss + hsic_weight * hsic, hsic)

    def _mask_labels(self, seed: int) -> Loss:
        """Show the encoder some labels, and return the loss on the hidden samples."""
        encoder, task = self.network.encoder, self.task
        labels = encoder.data.label_inputs
        if labels is None or not self.config.uses_labels:
            return self.loss
        rng, n_known = np.random.default_rng(seed), len(labels.node_indices)
        rate = self.config.label_rate * (rng.random() >= UNLABELED_STEP_FRACTION)
        # In a minibatch, the nodes that have a loss are hidden first.
        order = np.argsort(rng.random(n_known) + self._has_loss[labels.node_indices])
        is_shown = np.zeros_like(self._has_loss)
        is_shown[labels.node_indices[order[: int(rate * n_known)]]] = True
        encoder.training_labels = labels.select(is_shown[labels.node_indices])
        hidden_task = task.select(~is_shown[task.node_indices])
        if not hidden_task.get_total_weight():
            encoder.training_labels = None
            return self.loss
        loss = hidden_task.create_loss(
            self.config, self.network.n_nodes, self.network.n_threads
        )
        loss.pseudo_targets = self.loss.pseudo_targets
        return loss

    def _get_hsic_nodes(self, seed: int) -> NDArray[np.intp]:
        if self.config.hsic_sample == "coordinates":
            return self._training_nodes
        start = seed % max(self.network.n_nodes - HSIC_SAMPLE_SIZE + 1, 1)
        return self._shuffled_nodes[start : start + HSIC_SAMPLE_SIZE]
