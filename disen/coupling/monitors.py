"""The criteria that end a phase of the optimizer before its iteration limit."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from .._core import FloatArray
from .objective import Objective

CHECK_INTERVAL = 15
CENTERING_INTERVAL = 10
# The exaggeration ends if the standard deviation falls to this fraction of the initial one.
COLLAPSE_FRACTION = 0.01
# The same after an initialization that reflects the data, whose structure would be lost.
INFORMED_COLLAPSE_FRACTION = 0.4
# The descent has reached a plateau if `max_iter` iterations at its current rate would
# lower 1 + the KL divergence by less than a tolerance, as a fraction. The rate only falls,
# so the actual gain would be several times smaller. The tolerance grows with the cost of
# an iteration, and is interpolated between these point counts.
PLATEAU_TOLERANCES = {2_500: 0.026, 10_000: 0.18, 16_000: 0.35, 100_000: 0.35, 10**6: 0.7}
# The limit for an embedding that does not keep expanding. Its iterations stay cheap, and on
# data of low dimension its neighbor recall still rises.
MAX_COMPACT_TOLERANCE = 0.1
# In three dimensions, the neighbor recall still rises when the loss falls only slowly.
TOLERANCE_MULTIPLIER_3D = 0.25


def interpolate_by_size(values: Mapping[int, float], n_points: int) -> float:
    """Interpolate between ascending point counts on log scales. It is constant outside."""
    log_counts, log_values = np.log(list(values.items())).T
    return math.exp(np.interp(math.log(n_points), log_counts, log_values))


class CollapseMonitor:
    """Centers the embedding periodically, and stops the exaggeration if it collapses.

    On data without clusters, the exaggeration only shrinks the embedding. `informedness`,
    in [0, 1], interpolates between the two collapse fractions.
    """

    def __init__(self, embedding: FloatArray, informedness: float = 0.0) -> None:
        self.columns, fractions = (
            embedding.T,
            (COLLAPSE_FRACTION, INFORMED_COLLAPSE_FRACTION),
        )
        self.min_std = (
            float(np.interp(informedness, (0, 1), fractions)) * self._compute_max_std()
        )

    def _compute_max_std(self) -> float:
        # NumPy reduces one column at a time many times faster than all of them at once.
        return max(float(column.std()) for column in self.columns)

    def __call__(self, n_iter: int) -> bool:
        if n_iter % CENTERING_INTERVAL:
            return False
        for column in self.columns:
            column -= column.mean()
        return self._compute_max_std() < self.min_std


@dataclass
class ConvergenceMonitor:
    """Stops a phase when the gradient is small or the loss no longer decreases.

    Attributes
    ----------
    objective : Objective
    embedding : padded array
    max_iter, n_iter_without_progress, min_grad_norm
        The estimator's parameters. The loss is not monitored unless
        `n_iter_without_progress` is below `max_iter`.
    stops_on_plateau : bool
        Whether a slow decrease of the loss also ends the phase.
    n_skipped : int
        The number of first iterations in which the loss is not monitored.
    """

    objective: Objective
    embedding: FloatArray
    max_iter: int
    n_iter_without_progress: int
    min_grad_norm: float
    stops_on_plateau: bool
    n_skipped: int
    n_iter: int = -1
    best_iteration: int = 0
    best_loss: float = math.inf
    last_loss: float = math.inf

    def __call__(self, _: int) -> bool:
        self.n_iter += 1
        if self.n_iter == 0 or self.n_iter % CHECK_INTERVAL:
            return False
        objective = self.objective
        if np.linalg.norm(objective.gradient) / objective.n_edges <= self.min_grad_norm:
            return True
        if self.n_iter_without_progress >= self.max_iter or self.n_iter < self.n_skipped:
            return False
        loss = objective.compute_value(self.embedding)
        rate, self.last_loss = abs(self.last_loss - loss) / CHECK_INTERVAL, loss
        if loss < self.best_loss:
            self.best_loss, self.best_iteration = loss, self.n_iter
        elif self.n_iter - self.best_iteration > self.n_iter_without_progress:
            return True
        scale = objective.n_edges + max(loss + objective.kl_offset, 0)
        return self.stops_on_plateau and rate * self.max_iter < self._tolerance * scale

    @cached_property
    def _tolerance(self) -> float:
        objective = self.objective
        tolerance = interpolate_by_size(PLATEAU_TOLERANCES, len(self.embedding))
        if not objective.normalization.expands_slowly:
            tolerance = min(tolerance, MAX_COMPACT_TOLERANCE)
        if self.embedding.shape[1] > 2:
            tolerance *= TOLERANCE_MULTIPLIER_3D
        # Points of low degree converge last, and the loss barely reflects their progress.
        tolerance *= math.exp(2 * np.log(objective.point_weights).mean())
        return tolerance * objective.coarseness
