"""Ridge regression on one-hot or numeric targets, with the penalty chosen by validation."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import sparse
from sklearn.utils import gen_batches

from .. import _core
from .._core import FloatArray
from .._utils.state import State, StateReader
from .._utils.validation import FeatureMatrix
from ..nn.features import Features
from ..training.selection import MIN_VALIDATION_SAMPLES, N_FOLDS, subsample_task
from ..training.tasks.base import NodeTask
from ..training.tasks.targets import Targets

# For rows with a norm of about 1. Each solution is the initial value of the next.
PENALTIES = (30.0, 3.0, 0.3, 0.03, 0.003)
MAX_ITERATIONS = 40
RELATIVE_TOLERANCE = 1e-3
BATCH_ROWS = 8192
MAX_VALIDATED_SAMPLES = 10_000


@dataclass(frozen=True)
class RidgeModel:
    """outputs = rows @ coefficients + intercepts, which estimates the centered targets."""

    coefficients: FloatArray
    intercepts: FloatArray
    penalty: float

    def predict(self, rows: FeatureMatrix) -> FloatArray:
        return np.asarray(rows @ self.coefficients + self.intercepts)

    def state_dict(self) -> State:
        return {
            "coefficients": self.coefficients,
            "intercepts": self.intercepts,
            "penalty": self.penalty,
        }

    @classmethod
    def from_state_dict(cls, state: State) -> Self:
        with StateReader("RidgeModel", state) as reader:
            coefficients = reader.read_array("coefficients", (None, None))
            return cls(
                coefficients,
                reader.read_array("intercepts", coefficients.shape[1:]),
                reader.read_number("penalty", PENALTIES[-1], PENALTIES[0]),
            )


def _solve_conjugate_gradient(
    multiply: Callable[[FloatArray], FloatArray],
    penalty: float,
    rhs: FloatArray,
    solution: FloatArray,
) -> FloatArray:
    """Solve multiply(x) + penalty x = rhs. SciPy's solver takes one column at a time."""
    direction = residual = rhs - multiply(solution) - penalty * solution
    sq_norm = float(np.vdot(residual, residual))
    tolerance = RELATIVE_TOLERANCE**2 * sq_norm + 1e-12 * float(np.vdot(rhs, rhs))
    for _ in range(MAX_ITERATIONS):
        if sq_norm <= tolerance:
            break
        product = multiply(direction) + penalty * direction
        step = sq_norm / max(float(np.vdot(direction, product)), 1e-30)
        solution, residual = solution + step * direction, residual - step * product
        previous, sq_norm = sq_norm, float(np.vdot(residual, residual))
        direction = residual + sq_norm / previous * direction
    return solution


def _compute_correlation(outputs: FloatArray, targets: Targets) -> float:
    """Score `outputs` at any scale, since the ensemble's weight rescales them."""
    weights = targets.weights.mean(axis=1, keepdims=True)
    centered = outputs - np.average(outputs, axis=0, weights=weights[:, 0])
    covariance = np.vdot(weights * centered, targets.values)
    return float(covariance / np.sqrt(np.vdot(weights * centered, centered) + 1e-30))


def _make_covariance_product(
    rows: FeatureMatrix, weights: FloatArray, means: FloatArray
) -> Callable[[FloatArray], FloatArray]:
    """Return the multiplication by (rows - means)' diag(weights) (rows - means)."""
    if isinstance(rows, np.ndarray) and rows.shape[1] < len(rows):
        covariance = np.zeros((len(means), len(means)))
        for batch in gen_batches(len(rows), BATCH_ROWS):
            scaled = np.sqrt(weights[batch]) * (rows[batch] - means)
            covariance += scaled.T @ scaled
        return covariance.__matmul__
    precise = rows.astype(np.float64)
    transposed = sparse.csr_array(precise.T) if sparse.issparse(precise) else precise.T
    return lambda matrix: transposed @ (weights * (precise @ matrix - means @ matrix))


def fit_ridge(
    rows: FeatureMatrix,
    targets: Targets,
    validation: tuple[FeatureMatrix, Targets] | None,
    min_penalty: float = 0.0,
) -> RidgeModel:
    """Lower the penalty down to `min_penalty`, for as long as the validation improves."""
    # Collinear columns, such as one-hot ones, make the iteration diverge in float32.
    weights = targets.weights.mean(axis=1, keepdims=True, dtype=np.float64)
    fractions = weights[:, 0] / weights.sum()
    centered_targets = weights * (targets.values - fractions @ targets.values)
    means = np.zeros(rows.shape[1])
    rhs = np.zeros((rows.shape[1], targets.n_outputs))
    for batch in gen_batches(len(targets), BATCH_ROWS):
        means += rows[batch].T @ fractions[batch]
        rhs += rows[batch].T @ centered_targets[batch]
    multiply = _make_covariance_product(rows, weights, means)
    coefficients: FloatArray = np.zeros_like(rhs)
    models: list[RidgeModel] = []
    best_score = -math.inf
    for penalty in (penalty for penalty in PENALTIES if penalty >= min_penalty):
        coefficients = _solve_conjugate_gradient(multiply, penalty, rhs, coefficients)
        intercepts = -(means @ coefficients)
        model = RidgeModel(
            coefficients.astype(_core.real), intercepts.astype(_core.real), penalty
        )
        if validation is not None:
            score = _compute_correlation(model.predict(validation[0]), validation[1])
            if score <= best_score:
                break
            best_score = score
        models.append(model)
    return models[-1]


def validate_ridge(features: Features, task: NodeTask) -> float:
    """Return a score of ridge regression on held-out samples, or 0 if those are too few."""
    sample = subsample_task(task, MAX_VALIDATED_SAMPLES, 0)
    tasks = sample.split(1 / N_FOLDS, np.random.default_rng(0))
    if len(tasks[1]) < MIN_VALIDATION_SAMPLES:
        return 0.0
    training, validation = (
        (features.take(each.node_indices).rows, each.to_targets()) for each in tasks
    )
    outputs = fit_ridge(*training, validation).predict(validation[0])
    return _compute_correlation(outputs, validation[1])
