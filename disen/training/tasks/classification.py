"""Node classification, with one or several labels per node."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from ... import _core
from ..._core import FloatArray
from ..._core.memory import round_up
from ..._utils.state import State
from ...graph import CSRArray
from ...nn.config import ModelConfig
from ..calibration import Calibration, fit_calibration
from ..labels import LabelEncoder
from .base import ValidationMetrics
from .targets import Targets

MIN_LOGIT_SCALE, MAX_LOGIT_SCALE = 0.1, 30.0
# In the selection metric, a class weighs at least this fraction of an equal share.
MIN_CLASS_SHARE = 0.5
# A class with fewer validation samples is not weighted up further: it would only add noise.
MIN_CLASS_SAMPLES = 10


@dataclass(frozen=True)
class ClassificationTask:
    """Labeled nodes.

    Attributes
    ----------
    node_indices : array of shape (n_samples,)
    class_indices : array of shape (n_samples, n_softmax_groups)
        The index of the correct output in each softmax group.
    label_encoder : LabelEncoder
    class_weights : array of shape (n_outputs,)
    class_frequencies : array of shape (n_outputs,)
        Over the whole training set, also in a minibatch.
    sample_weights : array of shape (n_samples,), optional
    """

    node_indices: NDArray[np.intp]
    class_indices: NDArray[np.intp]
    label_encoder: LabelEncoder
    class_weights: NDArray[np.float64]
    class_frequencies: NDArray[np.float64]
    sample_weights: NDArray[np.float64] | None = None

    @property
    def n_outputs(self) -> int:
        return self.label_encoder.n_outputs

    def __len__(self) -> int:
        return len(self.node_indices)

    def select(self, sample_indices: NDArray[np.integer] | NDArray[np.bool_]) -> Self:
        weights = self.sample_weights
        return replace(
            self,
            sample_weights=None if weights is None else weights[sample_indices],
            node_indices=self.node_indices[sample_indices],
            class_indices=self.class_indices[sample_indices],
        )

    def concatenate(self, other: Self) -> Self:
        weights = self.sample_weights, other.sample_weights
        return replace(
            self,
            node_indices=np.append(self.node_indices, other.node_indices),
            class_indices=np.vstack([self.class_indices, other.class_indices]),
            sample_weights=None if weights[0] is None else np.hstack(weights),  # type: ignore[arg-type]
        )

    def reindex(self, node_indices: NDArray[np.intp]) -> Self:
        return replace(self, node_indices=node_indices)

    def split(
        self, validation_fraction: float, rng: np.random.Generator, fold: int = 0
    ) -> tuple[Self, Self]:
        """Hold out a fraction of each class, rounded down so that training has them all."""
        shuffled = self.select(rng.permutation(len(self)))
        ordered = shuffled.select(np.argsort(shuffled.class_indices[:, 0], kind="stable"))
        classes = ordered.class_indices[:, 0]
        ranks = np.arange(len(classes)) - np.searchsorted(classes, classes)
        counts = (np.bincount(classes) * validation_fraction).astype(int)[classes]
        is_held_out = (fold * counts <= ranks) & (ranks < (fold + 1) * counts)
        training = ordered.select(~is_held_out)
        frequencies = self.label_encoder.compute_frequencies(training.class_indices)
        return replace(training, class_frequencies=frequencies), ordered.select(is_held_out)

    def get_weights(self) -> NDArray[np.float64]:
        """Return the loss weight of each sample and softmax group."""
        weights = self.class_weights[self.class_indices]
        if self.sample_weights is not None:
            weights *= self.sample_weights[:, None]
        return weights

    def get_total_weight(self) -> float:
        return float(self.get_weights().sum())

    def get_arrays(self) -> list[NDArray[np.generic]]:
        return [self.node_indices, self.class_indices, self.get_weights()]

    def to_targets(self) -> Targets:
        one_hot, weights = _core.zeros(len(self), self.n_outputs), self.get_weights()
        np.put_along_axis(one_hot, self.class_indices, 1, axis=1)
        return Targets(
            self.node_indices,
            one_hot,
            (weights / weights.mean()).astype(_core.real),
            self.label_encoder.softmax_size,
        )

    def encode_targets(self) -> CSRArray:
        n_samples, n_groups = self.class_indices.shape
        values = np.full(self.class_indices.size, n_groups**-0.5)  # rows have a norm of 1
        indptr = n_groups * np.arange(n_samples + 1)
        return sparse.csr_array(
            (values, self.class_indices.ravel(), indptr), shape=(n_samples, self.n_outputs)
        )

    def create_loss(
        self, config: ModelConfig, n_nodes: int, n_threads: int
    ) -> ClassificationLoss:
        return ClassificationLoss(self, config, n_nodes, n_threads)

    def create_scorer(self) -> ClassificationScorer:
        return ClassificationScorer(self)


class ClassificationLoss:
    """Weighted cross-entropy, plus the squared distance to sharpened pseudo-labels."""

    def __init__(
        self, task: ClassificationTask, config: ModelConfig, n_nodes: int, n_threads: int
    ) -> None:
        self.task, self.config = task, config
        self.n_nodes, self.n_threads = n_nodes, n_threads
        n_groups, n_padded = task.label_encoder.n_softmax_groups, round_up(n_nodes)
        self.label_weights, self.pseudo_targets, self.grad_outputs = (
            _core.zeros(task.n_outputs, n_padded) for _ in range(3)
        )
        weights = task.get_weights()
        weights *= n_groups / weights.sum()
        np.add.at(
            self.label_weights, (task.class_indices, task.node_indices[:, None]), weights
        )
        self.consistency_mask = _core.zeros(n_padded)
        self.consistency_mask[:n_nodes] = 1 / n_nodes
        self.node_losses = _core.zeros(n_groups, n_padded)

    def _apply_softmax(
        self, logits: FloatArray, scale: float, bias: FloatArray, out: FloatArray
    ) -> None:
        softmax_size = self.task.label_encoder.softmax_size
        _core.softmax.compute_probabilities(
            logits, scale, bias, softmax_size, out, self.n_threads
        )

    def update_pseudo_targets(
        self,
        outputs: FloatArray,
        bias: FloatArray,
        node_indices: NDArray[np.integer] | None,
    ) -> None:
        if node_indices is not None:
            self.consistency_mask.fill(0)
            self.consistency_mask[node_indices] = 1 / len(node_indices)
        scale = 1 / self.config.sharpening
        offsets = bias * scale
        self._apply_softmax(outputs, scale, offsets, self.pseudo_targets)
        if self.config.balance:
            # Distribution alignment: without it, self-training collapses to large classes.
            predicted_frequencies = self.pseudo_targets[:, : self.n_nodes].mean(axis=1)
            offsets += self.config.balance * np.log(
                (self.task.class_frequencies + 1e-6) / (predicted_frequencies + 1e-6)
            )
            self._apply_softmax(outputs, scale, offsets, self.pseudo_targets)

    def compute(
        self, outputs: FloatArray, bias: FloatArray, consistency_weight: float
    ) -> tuple[float, FloatArray]:
        self._apply_softmax(outputs, 1, bias, self.grad_outputs)
        _core.softmax.compute_loss_gradient(
            self.grad_outputs,
            self.label_weights,
            self.pseudo_targets,
            self.consistency_mask,
            consistency_weight,
            self.node_losses,
            self.n_threads,
        )
        return float(self.node_losses.sum(dtype=np.float64)), self.grad_outputs


class ClassificationScorer:
    """Accuracy minus the Brier score, at the logit scale that minimizes the log loss.

    Accuracy alone is discontinuous, and noisy on few nodes. The Brier score is smooth.
    Both would ignore a rare class. So for selection its samples are weighted up, and its
    probabilities are multiplied by the same factor, as Bayes' rule requires.
    """

    def __init__(self, task: ClassificationTask) -> None:
        encoder, class_indices = task.label_encoder, task.class_indices
        self.node_indices = task.node_indices
        self.shape = (encoder.n_softmax_groups, encoder.softmax_size, len(task))
        output_indices = np.arange(task.n_outputs).reshape(*self.shape[:2], 1)
        self.one_hot = output_indices == class_indices.T[:, None, :]
        self.weights = task.get_weights().T / task.get_total_weight()
        self.logit_scale = 1.0
        frequencies = (task.class_frequencies * task.class_weights).reshape(self.shape[:2])
        frequencies = frequencies / frequencies.sum(axis=1, keepdims=True)
        frequencies = frequencies.clip(MIN_CLASS_SAMPLES / len(task))
        factors = (MIN_CLASS_SHARE / encoder.softmax_size / frequencies).clip(1)
        self.class_factors = factors[:, :, None] if factors.max() > 1 else None

    def score(self, outputs: FloatArray, bias: FloatArray) -> ValidationMetrics:
        logits = outputs[:, self.node_indices] + bias[:, None]
        return self._score_logits(logits.reshape(self.shape), self.class_factors)

    def calibrate(
        self, logits: FloatArray, fit_intercept: bool
    ) -> tuple[Calibration, float]:
        """Fit a calibration to `logits`, bias included, and return it with its score."""
        samples = np.moveaxis(logits[:, self.node_indices].reshape(self.shape), 2, 0)
        self._score_logits(np.moveaxis(samples, 0, 2).copy())  # finds the initial scale
        calibration = fit_calibration(
            samples,
            np.moveaxis(self.one_hot, 2, 0),
            self.weights.T,
            self.logit_scale,
            fit_intercept,
        )
        self.logit_scale = 1.0  # calibrated log-probabilities need no further scaling
        calibrated = np.moveaxis(calibration.compute_log_probabilities(samples), 0, 2)
        return calibration, self._score_logits(calibrated).score

    def _compute_scores(
        self, probabilities: FloatArray, weights: NDArray[np.float64]
    ) -> tuple[NDArray[np.float64], float]:
        """Return each sample's score, and the accuracy. Ties share the credit."""
        is_top = probabilities == probabilities.max(axis=1, keepdims=True)
        accuracies = (is_top & self.one_hot).sum(axis=1) / is_top.sum(axis=1)
        brier_scores = ((probabilities - self.one_hot) ** 2).sum(axis=1)
        scores = (weights * (accuracies - brier_scores)).sum(axis=0)
        return scores * len(scores), float(np.vdot(weights, accuracies))

    def _score_logits(
        self, logits: FloatArray, class_factors: FloatArray | None = None
    ) -> ValidationMetrics:
        logits -= logits.max(axis=1, keepdims=True)
        true_logits = (logits * self.one_hot).sum(axis=1)
        # Newton's method on the scale, which changes little between epochs.
        for _ in range(12):
            previous = self.logit_scale
            exponentials = np.exp(previous * logits)
            normalizers = exponentials.sum(axis=1)
            probabilities = exponentials / normalizers[:, None]
            mean = (probabilities * logits).sum(axis=1)
            variance = (probabilities * logits**2).sum(axis=1) - mean**2
            derivative = float(np.vdot(self.weights, mean - true_logits))
            step = derivative / (float(np.vdot(self.weights, variance)) + 1e-12)
            scale = max(previous - step, previous / 2, MIN_LOGIT_SCALE)
            scale = min(scale, 2 * previous, MAX_LOGIT_SCALE)
            if abs(scale - previous) < 0.02 * scale:
                break
            self.logit_scale = scale
        sample_scores, accuracy = self._compute_scores(probabilities, self.weights)
        if class_factors is not None:
            probabilities = probabilities * class_factors
            probabilities /= probabilities.sum(axis=1, keepdims=True)
            weights = self.weights * (self.one_hot * class_factors).sum(axis=1)
            sample_scores = self._compute_scores(probabilities, weights / weights.sum())[0]
        log_losses = np.log(normalizers) - self.logit_scale * true_logits
        reported = {
            "val_accuracy": accuracy,
            "val_loss": float(np.vdot(self.weights, log_losses)),
        }
        return ValidationMetrics(float(sample_scores.mean()), sample_scores, reported)

    def state_dict(self) -> State:
        return {"logit_scale": self.logit_scale}

    def load_state_dict(self, state: State) -> None:
        self.logit_scale = state["logit_scale"]
