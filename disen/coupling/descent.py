"""The gradient descent loop of `fit`, `transform` and `OneGraphSNE`."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from .._core import FloatArray
from .model import Kernel, compute_kernel_curvature

# A degree below this fraction of the mean is low. Only a single bandwidth for all rows, or
# a graph without features, gives such degrees.
LOW_DEGREE_FRACTION = 0.5

# Takes the number of completed iterations, and returns whether to stop.
type StopCriterion = Callable[[int], bool]


class UpdateRule(Protocol):
    """Updates the embedding that it was constructed with, in place."""

    def step(self, gradient: FloatArray, momentum: float) -> None: ...


@dataclass(frozen=True)
class Phase:
    """Consecutive iterations with one gradient function and one update rule.

    Attributes
    ----------
    compute_gradient : callable
        Takes the number of completed iterations, counted over all phases.
    update_rule : UpdateRule
    momentum : float
    stop_criteria : sequence of StopCriterion
        Evaluated in order before each iteration. The first true result ends the phase.
    """

    compute_gradient: Callable[[int], FloatArray]
    update_rule: UpdateRule
    momentum: float
    stop_criteria: Sequence[StopCriterion]


def run_phases(phases: Iterable[Phase], callback: StopCriterion | None = None) -> int:
    """Run `phases` in order, and return the total number of iterations.

    `callback` is called after each iteration. A true result skips all remaining phases.
    """
    n_iter = 0
    for phase in phases:
        while not any(should_stop(n_iter) for should_stop in phase.stop_criteria):
            phase.update_rule.step(phase.compute_gradient(n_iter), phase.momentum)
            n_iter += 1
            if callback is not None and callback(n_iter):
                return n_iter
    return n_iter


def limit_iterations(max_iter: int) -> StopCriterion:
    """Return a criterion that is true after `max_iter` iterations in total."""
    return lambda n_iter: n_iter >= max_iter


def compute_step_sizes(degrees: NDArray[np.float64], kernel: Kernel) -> NDArray[np.float64]:
    """Return the inverse curvature of the attraction at each point.

    Under any prior, such a step moves a point to the weighted mean of its neighbors. The
    lower bound on `degrees` stabilizes points on which almost only the repulsion acts.
    """
    bounded_degrees = np.maximum(degrees, LOW_DEGREE_FRACTION * np.mean(degrees))
    step_sizes: NDArray[np.float64] = 1 / (
        4 * compute_kernel_curvature(kernel) * bounded_degrees
    )
    return step_sizes
