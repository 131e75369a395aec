"""Node regression on one standardized target."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray

from ... import _core
from ..._core import FloatArray
from ..._core.memory import round_up
from ..._utils.state import State
from ...nn.config import ModelConfig
from ..numeric_targets import TargetTransform
from .base import ValidationMetrics
from .targets import Targets


@dataclass(frozen=True)
class RegressionTask:
    """Nodes with a numeric target. Each attribute has shape (n_samples,).

    Attributes
    ----------
    node_indices : array
    values : array
        The targets. A network trains on them after `transform`.
    sample_weights : array
    """

    node_indices: NDArray[np.intp]
    values: NDArray[np.float64]
    sample_weights: NDArray[np.float64]

    @property
    def n_outputs(self) -> int:
        return 1

    def __len__(self) -> int:
        return len(self.node_indices)

    def select(self, sample_indices: NDArray[np.integer] | NDArray[np.bool_]) -> Self:
        return replace(
            self,
            node_indices=self.node_indices[sample_indices],
            values=self.values[sample_indices],
            sample_weights=self.sample_weights[sample_indices],
        )

    def concatenate(self, other: Self) -> Self:
        return replace(
            self,
            node_indices=np.append(self.node_indices, other.node_indices),
            values=np.append(self.values, other.values),
            sample_weights=np.append(self.sample_weights, other.sample_weights),
        )

    def reindex(self, node_indices: NDArray[np.intp]) -> Self:
        return replace(self, node_indices=node_indices)

    def transform(self, transform: TargetTransform) -> Self:
        return replace(self, values=transform.apply(self.values))

    def split(
        self, validation_fraction: float, rng: np.random.Generator, fold: int = 0
    ) -> tuple[Self, Self]:
        n_held_out = int(len(self) * validation_fraction)
        is_held_out = rng.permutation(len(self)) // max(n_held_out, 1) == fold
        is_held_out &= n_held_out > 0
        return self.select(~is_held_out), self.select(is_held_out)

    def get_total_weight(self) -> float:
        return float(self.sample_weights.sum())

    def get_arrays(self) -> list[NDArray[np.generic]]:
        return [self.node_indices, self.values, self.sample_weights]

    def to_targets(self) -> Targets:
        weights = self.sample_weights / self.sample_weights.mean()
        values, weights = (v.astype(_core.real)[:, None] for v in (self.values, weights))
        return Targets(self.node_indices, values, weights, 1)

    def encode_targets(self) -> FloatArray:
        return self.values[:, None]

    def create_loss(
        self, config: ModelConfig, n_nodes: int, n_threads: int
    ) -> RegressionLoss:
        return RegressionLoss(self, n_nodes)

    def create_scorer(self) -> RegressionScorer:
        return RegressionScorer(self)

    def compute_errors(self, outputs: FloatArray, bias: FloatArray) -> NDArray[np.float64]:
        return np.asarray(outputs[0, self.node_indices] + bias[0] - self.values)


class RegressionLoss:
    """Half the weighted mean squared error. There is no consistency term."""

    def __init__(self, task: RegressionTask, n_nodes: int) -> None:
        self.task, self.pseudo_targets = task, _core.zeros(0)
        self.weights = task.sample_weights / task.get_total_weight()
        self.grad_outputs = _core.zeros(1, round_up(n_nodes))

    def update_pseudo_targets(
        self,
        outputs: FloatArray,
        bias: FloatArray,
        node_indices: NDArray[np.integer] | None,
    ) -> None:
        """Do nothing: the loss has no pseudo-targets."""

    def compute(
        self, outputs: FloatArray, bias: FloatArray, consistency_weight: float
    ) -> tuple[float, FloatArray]:
        errors = self.task.compute_errors(outputs, bias)
        self.grad_outputs[0] = np.bincount(
            self.task.node_indices, self.weights * errors, self.grad_outputs.shape[1]
        )
        return float(self.weights @ errors**2) / 2, self.grad_outputs


class RegressionScorer:
    """One minus the mean squared error, which approximates R^2 for standardized targets."""

    def __init__(self, task: RegressionTask) -> None:
        self.task = task

    def score(self, outputs: FloatArray, bias: FloatArray) -> ValidationMetrics:
        weights = self.task.sample_weights / self.task.sample_weights.mean()
        losses = weights * self.task.compute_errors(outputs, bias) ** 2
        loss = float(losses.mean())
        return ValidationMetrics(1 - loss, 1 - losses, {"val_loss": loss})

    def state_dict(self) -> State:
        return {}

    def load_state_dict(self, state: State) -> None:
        """Do nothing: the scorer has no state."""
