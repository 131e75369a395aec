"""Optimizers that update an array in place."""

import math

import numpy as np
from scipy.linalg import eigh

from . import _core
from ._core import FloatArray
from ._utils.state import State


class Adam:
    """Adam (Kingma and Ba, 2015) with an L2 penalty of strength `weight_decay`.

    `values` is one flat array whose length is a multiple of 16.
    """

    BETA1 = 0.9
    BETA2 = 0.999
    EPSILON = 1e-8

    def __init__(
        self, values: FloatArray, weight_decay: float, learning_rate: float, n_threads: int
    ) -> None:
        self.values, self.weight_decay = values, weight_decay
        self.learning_rate, self.n_threads = learning_rate, n_threads
        self.exp_avg, self.exp_avg_sq = _core.zeros(len(values)), _core.zeros(len(values))
        self.n_steps = 0

    def step(self, gradient: FloatArray) -> None:
        self.n_steps += 1
        bias_correction = math.sqrt(1 - self.BETA2**self.n_steps)
        _core.updates.apply_adam_step(
            self.values,
            gradient,
            self.weight_decay,
            self.exp_avg,
            self.exp_avg_sq,
            self.learning_rate * bias_correction / (1 - self.BETA1**self.n_steps),
            self.BETA1,
            self.BETA2,
            self.EPSILON * bias_correction,
            self.n_threads,
        )

    def state_dict(self) -> State:
        return {
            "values": self.values,
            "exp_avg": self.exp_avg,
            "exp_avg_sq": self.exp_avg_sq,
            "n_steps": self.n_steps,
        }

    def load_state_dict(self, state: State) -> None:
        self.values[:], self.n_steps = state["values"], state["n_steps"]
        self.exp_avg[:], self.exp_avg_sq[:] = state["exp_avg"], state["exp_avg_sq"]


class SOAP:
    """Adam in the eigenbases of the gradient's row and column covariances.

    This is SOAP (Vyas et al., 2024). `values` is one matrix. A row or column whose gradient
    has always been zero does not change. The eigenbases are recomputed at each power of 2
    of steps, and once in every `refresh_interval`.
    """

    BETA1 = 0.8
    BETA2 = 0.98
    # Relative to the gradient's root mean square, so that rounding errors stay small.
    EPSILON = 1e-3

    def __init__(self, values: FloatArray, refresh_interval: int) -> None:
        self.values, self.refresh_interval = values, refresh_interval
        self.learning_rate, self.n_steps = 0.0, 0
        self.exp_avg, self.exp_avg_sq = np.zeros_like(values), np.zeros_like(values)
        self.covariances = [np.zeros((size, size), values.dtype) for size in values.shape]
        self.bases: list[FloatArray] = [
            np.eye(size, dtype=values.dtype) for size in values.shape
        ]

    def _refresh_bases(self) -> None:
        """Recompute the eigenbases, and carry the second moments over to them."""
        bases: list[FloatArray] = [
            np.ascontiguousarray(eigh(covariance, driver="evd")[1])
            for covariance in self.covariances
        ]
        left, right = (new.T @ old for new, old in zip(bases, self.bases, strict=True))
        self.exp_avg_sq = left**2 @ self.exp_avg_sq @ right.T**2
        self.bases = bases

    def step(self, gradient: FloatArray) -> None:
        self.n_steps += 1
        self.exp_avg += (1 - self.BETA1) * (gradient - self.exp_avg)
        for covariance, rows in zip(self.covariances, (gradient, gradient.T), strict=True):
            covariance *= self.BETA2
            covariance += rows @ rows.T
        if self.n_steps.bit_count() == 1 or self.n_steps % self.refresh_interval == 0:
            self._refresh_bases()
        left, right = self.bases
        self.exp_avg_sq += (1 - self.BETA2) * (
            (left.T @ gradient @ right) ** 2 - self.exp_avg_sq
        )
        epsilon = self.EPSILON * math.sqrt(self.exp_avg_sq.mean()) + 1e-20
        direction = left.T @ self.exp_avg @ right / (np.sqrt(self.exp_avg_sq) + epsilon)
        bias_correction = math.sqrt(1 - self.BETA2**self.n_steps) / (
            1 - self.BETA1**self.n_steps
        )
        is_active = np.outer(*(matrix.diagonal() > 0 for matrix in self.covariances))
        self.values -= (
            (left @ direction @ right.T)
            * is_active
            * (self.learning_rate * bias_correction)
        )

    def state_dict(self) -> State:
        return {
            "exp_avg": self.exp_avg,
            "exp_avg_sq": self.exp_avg_sq,
            "covariances": self.covariances,
            "bases": self.bases,
            "n_steps": self.n_steps,
        }

    def load_state_dict(self, state: State) -> None:
        self.exp_avg[:], self.exp_avg_sq[:] = state["exp_avg"], state["exp_avg_sq"]
        self.covariances = [np.array(matrix, order="C") for matrix in state["covariances"]]
        self.bases = [np.array(matrix, order="C") for matrix in state["bases"]]
        self.n_steps = state["n_steps"]


class MomentumWithGains:
    """Gradient descent with momentum and an adaptive gain per coordinate.

    `positions` is (n_points, n_dims) and `step_sizes` is (n_points,). The update of each
    point is clipped to the Euclidean norm `max_step_norm`.
    """

    def __init__(
        self,
        positions: FloatArray,
        step_sizes: FloatArray,
        max_step_norm: float,
        n_threads: int,
    ) -> None:
        self.positions, self.step_sizes = positions, _core.zeros(*positions.shape)
        self.step_sizes[:] = step_sizes[:, None]
        self.max_step_norm, self.n_threads = max_step_norm, n_threads
        self.velocity = _core.zeros(*positions.shape)
        self.gains = _core.zeros(*positions.shape) + 1

    def step(self, gradient: FloatArray, momentum: float) -> None:
        _core.updates.apply_momentum_step(
            self.positions,
            gradient,
            self.velocity,
            self.gains,
            self.step_sizes,
            momentum,
            self.max_step_norm,
            self.n_threads,
        )
