"""Targets as plain arrays, for the models that are fitted without the trainer."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray

from ..._core import FloatArray

# NumPy reduces slowly along a contiguous axis that is shorter than this.
MIN_FAST_AXIS = 32


def _sum_groups(values: FloatArray, size: int) -> FloatArray:
    # A product is much faster than NumPy's reduction along a short axis.
    sums: FloatArray = values.reshape(-1, size) @ np.ones(size, values.dtype)
    return sums.reshape(len(values), -1)


def compute_log_softmax(outputs: FloatArray, size: int) -> FloatArray:
    """Normalize every `size` consecutive columns of `outputs` together."""
    groups = outputs.reshape(-1, size)
    maxima = (np.asfortranarray(groups) if size < MIN_FAST_AXIS else groups).max(axis=1)
    shifted: FloatArray = groups - maxima[:, None]
    shifted -= np.log(_sum_groups(np.exp(shifted), size))
    return shifted.reshape(outputs.shape)


@dataclass(frozen=True)
class Targets:
    """Samples with a cross-entropy or squared loss on outputs of shape (n, n_outputs).

    Attributes
    ----------
    node_indices : array of shape (n_samples,)
    values : array of shape (n_samples, n_outputs)
        One-hot within each softmax group, or standardized numbers.
    weights : array of shape (n_samples, n_groups)
        The loss weight of each softmax group or number. Their mean is about 1.
    softmax_size : int
        The number of consecutive outputs that share a softmax. 1 selects the squared loss.
    """

    node_indices: NDArray[np.intp]
    values: FloatArray
    weights: FloatArray
    softmax_size: int

    def __len__(self) -> int:
        return len(self.node_indices)

    @property
    def n_outputs(self) -> int:
        return int(self.values.shape[1])

    @property
    def is_regression(self) -> bool:
        return self.softmax_size == 1

    @cached_property
    def mean(self) -> FloatArray:
        """The weighted mean of `values`. Half a sample keeps class frequencies positive."""
        weights = self._expand(self.weights)
        pseudo_count = 0.0 if self.is_regression else 0.5
        sums = (weights * self.values).sum(axis=0, dtype=np.float64)
        totals = weights.sum(axis=0, dtype=np.float64)
        mean = (sums + pseudo_count / self.softmax_size) / (totals + pseudo_count)
        return np.asarray(mean, self.values.dtype)

    @property
    def baseline(self) -> FloatArray:
        """The constant output with the lowest loss."""
        return self.mean if self.is_regression else np.log(self.mean)

    def select(self, sample_indices: NDArray[np.integer]) -> Self:
        return replace(
            self,
            node_indices=self.node_indices.take(sample_indices),
            values=self.values.take(sample_indices, 0),
            weights=self.weights.take(sample_indices, 0),
        )

    def _expand(self, group_values: FloatArray) -> FloatArray:
        if group_values.shape[1] == 1:
            return group_values  # it broadcasts
        return np.repeat(group_values, self.softmax_size, axis=1)

    def _compute_cross_entropies(self, log_probabilities: FloatArray) -> FloatArray:
        losses = -_sum_groups(self.values * log_probabilities, self.softmax_size)
        return np.asarray(np.einsum("ij,ij->i", losses, self.weights))

    def compute_losses(self, outputs: FloatArray) -> FloatArray:
        """Return the weighted loss of each sample."""
        if self.is_regression:
            losses = (outputs - self.values) ** 2 / 2
            return np.asarray(np.einsum("ij,ij->i", losses, self.weights))
        return self._compute_cross_entropies(
            compute_log_softmax(outputs, self.softmax_size)
        )

    def compute_loss_and_gradient(self, outputs: FloatArray) -> tuple[float, FloatArray]:
        """Return the sum of the losses, and its gradient with respect to `outputs`."""
        gradient: FloatArray
        if self.is_regression:
            losses, gradient = self.compute_losses(outputs), outputs - self.values
        else:
            gradient = compute_log_softmax(outputs, self.softmax_size)
            losses = self._compute_cross_entropies(gradient)
            np.exp(gradient, out=gradient)
            gradient -= self.values
        gradient *= self._expand(self.weights)
        return float(losses.sum()), gradient

    def compute_derivatives(self, outputs: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return the gradient of the losses, and the diagonal of their Hessian."""
        weights = self._expand(self.weights)
        if self.is_regression:
            return weights * (outputs - self.values), weights * np.ones_like(outputs)
        probabilities = np.exp(compute_log_softmax(outputs, self.softmax_size))
        return (
            weights * (probabilities - self.values),
            weights * probabilities * (1 - probabilities),
        )
