"""The link predictor's objective, as a gradient source for the trainer."""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from .. import _core
from .._core import FloatArray
from .._utils.state import State
from ..nn.config import ModelConfig
from ..nn.encoders import EncoderOutput
from ..nn.hsic import make_node_hsic
from ..optim import Adam
from ..training.gradients import StepInputs
from ..training.objective import HSIC_SAMPLE_SIZE, GradientResult
from ..training.tasks.base import ValidationMetrics
from .folds import N_NEGATIVES, N_STORED_NEGATIVES, EdgeFolds, Fold
from .network import LinkNetwork

# The weight of the cross-entropy between an edge's channels and its relations.
RELATION_WEIGHT = 0.3
PRETRAINING_RATE = 0.02


class ContrastiveLoss(NamedTuple):
    """Each pair's loss and its derivative by the score. The sums are per target edge."""

    losses: FloatArray
    grad_scores: FloatArray


def compute_contrastive_loss(scores: FloatArray, n_edges: int) -> ContrastiveLoss:
    """Return the noise-contrastive loss of `n_edges` edges followed by uniform non-edges.

    Its minimum is at the log-ratio of a pair's density among edges and among non-edges.
    """
    logits = scores - math.log(N_NEGATIVES)
    signs = np.ones_like(scores)
    signs[:n_edges] = -1
    normalizer = max(n_edges, 1)
    return ContrastiveLoss(
        np.logaddexp(0, signs * logits) / normalizer,
        signs * expit(signs * logits) / normalizer,
    )


class LinkScorer:
    """The negative contrastive loss of the validation fold."""

    def __init__(self, n_edges: int) -> None:
        self.n_edges = n_edges

    def score(self, outputs: FloatArray, bias: FloatArray) -> ValidationMetrics:
        losses = compute_contrastive_loss(outputs, self.n_edges).losses.astype(np.float64)
        losses[self.n_edges :] *= N_NEGATIVES / N_STORED_NEGATIVES
        loss = float(losses.sum())
        return ValidationMetrics(-loss, -len(losses) * losses, {"val_loss": loss})

    def state_dict(self) -> State:
        return {}

    def load_state_dict(self, state: State) -> None:
        """The scorer has no state."""


class LinkGradient:
    """Each step predicts one fold's edges from the other edges.

    Parameters
    ----------
    config : ModelConfig
    folds : EdgeFolds
    axes : array of shape (n_features, n_axes) or None
        The features' principal axes, which initialize the projection.
    relation_weights : array of shape (n_edges, n_channels) or None
        Each edge's distribution over the relations, to which the channels are tied.
    rng : Generator
    n_threads : int
    """

    pseudo_targets: FloatArray | None = None

    def __init__(
        self,
        config: ModelConfig,
        folds: EdgeFolds,
        axes: FloatArray | None,
        relation_weights: FloatArray | None,
        rng: np.random.Generator,
        n_threads: int,
    ) -> None:
        self.config, self.folds, self.n_threads = config, folds, n_threads
        self.relation_weights, self._n_steps = relation_weights, 0
        self._last_fold = folds.get_fold(len(folds) - 1)
        self._network = LinkNetwork(
            config, folds.build_inputs(len(folds) - 1), n_threads, requires_grad=False
        )
        n_edges = len(self._last_fold.edge_indices)
        self.scorer = None if folds.validation_index is None else LinkScorer(n_edges)
        self.initial_weights = self._network.initialize_weights(axes, rng)
        self._compute_hsic = make_node_hsic(config.hsic_kernel, config.channel_dim, rng)

    def pretrain_head(self, n_steps: int, rng: np.random.Generator) -> None:
        """Fit the head's part of `initial_weights`, with the encoder fixed.

        On a small graph the encoder overfits, and training stops, before the head has
        converged. These steps cost little, since each fold is encoded once.
        """
        weights, head = self.initial_weights, self._network.head
        gradient, start = _core.zeros(len(weights)), head.channel_scale.offset
        optimizer = Adam(weights[start:], 0, PRETRAINING_RATE, 1)
        dots: dict[int, FloatArray] = {}
        for step in range(n_steps):
            index = step % self.folds.n_training_folds
            fold = self.folds.get_fold(index)
            if index not in dots:
                inputs = self.folds.build_inputs(index)
                network = LinkNetwork(
                    self.config, inputs, self.n_threads, requires_grad=False
                )
                dots[index] = network.compute_dots(network.encode(weights), fold.pairs)
            rows = fold.sample_rows(rng)
            features = fold.features[rows] - self.folds.feature_means
            output = head.forward(weights, dots[index][rows], features)
            loss = compute_contrastive_loss(output.scores, len(fold.edge_indices))
            head.backward(output, loss.grad_scores, 0.0, weights, gradient)
            optimizer.step(gradient[start:])

    def compute_gradient(self, step: StepInputs) -> GradientResult:
        index = self._n_steps % self.folds.n_training_folds
        self._n_steps += 1
        return self.compute_fold_gradient(index, step.weights, step.seed)

    def compute_fold_gradient(
        self, index: int, weights: FloatArray, seed: int
    ) -> GradientResult:
        """Run the forward and backward passes on a fold, with the samples of `seed`."""
        rng = np.random.default_rng(seed)
        fold = self.folds.get_fold(index)
        rows = fold.sample_rows(rng)
        pairs, features = fold.pairs[rows], fold.features[rows] - self.folds.feature_means
        network = LinkNetwork(
            self.config, self.folds.build_inputs(index), self.n_threads, requires_grad=True
        )
        channels, gradient = network.channels, _core.zeros(len(weights))
        encoded = network.encode(weights, seed)
        output = network.score_pairs(weights, encoded, pairs, features)
        losses, grad_scores = compute_contrastive_loss(
            output.scores, len(fold.edge_indices)
        )
        relation_loss, grad_logits = self._compute_relation_loss(
            fold, output.channel_probabilities
        )
        grad_dots = _core.zeros(len(pairs), channels.stride)
        grad_dots[:, : channels.n_channels] = network.head.backward(
            output, grad_scores, grad_logits, weights, gradient
        )
        grad_encoded = _core.zeros(*encoded.shape)
        _core.pairs.backward_channel_dots(
            encoded, pairs, grad_dots, grad_encoded, self.n_threads
        )
        nodes = rng.choice(len(encoded), min(len(encoded), HSIC_SAMPLE_SIZE), replace=False)
        hsic, grad_channels = self._compute_hsic(channels.view(encoded[nodes]))
        channels.view(grad_encoded)[nodes] += self.config.hsic_weight * grad_channels
        network.encoder.backward(EncoderOutput(grad_encoded, None), weights, gradient)
        loss = float(losses.sum()) + relation_loss + self.config.hsic_weight * hsic
        return GradientResult(gradient, loss, hsic)

    def _compute_relation_loss(
        self, fold: Fold, probabilities: FloatArray
    ) -> tuple[float, FloatArray | float]:
        """Return the loss, and its gradient by the logits of `probabilities`."""
        if self.relation_weights is None:
            return 0.0, 0.0
        targets = self.relation_weights[fold.edge_indices]
        n_edges = len(targets)
        weight, grad_logits = (
            RELATION_WEIGHT / max(n_edges, 1),
            np.zeros_like(probabilities),
        )
        grad_logits[:n_edges] = weight * (probabilities[:n_edges] - targets)
        loss = -weight * np.sum(targets * np.log(probabilities[:n_edges] + 1e-30))
        return float(loss), grad_logits

    def evaluate(self, ema_weights: FloatArray) -> FloatArray | None:
        """Return the scores of the validation pairs."""
        if self.scorer is None:
            return None
        fold, encoded = self._last_fold, self._network.encode(ema_weights)
        features = fold.features - self.folds.feature_means
        return self._network.score_pairs(ema_weights, encoded, fold.pairs, features).scores
