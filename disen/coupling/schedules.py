"""The update rule after the exaggeration: momentum, with scheduled step sizes."""

import numpy as np
from numpy.typing import NDArray

from .._core import FloatArray
from ..optim import MomentumWithGains
from .model import Kernel

MAX_STEP_NORM = 5.0
# The limit on a step's norm grows by its initial value over this many steps.
STEP_NORM_GROWTH_STEPS = 10
# The step sizes grow over this many steps. A sudden expansion scrambles the clusters.
GROWTH_STEPS = 80
# The dilation starts after this many steps, when the clusters have separated.
DILATION_DELAY = 40
DILATION_GAIN = 3.0
MAX_DILATION = 0.03


class ScheduledMomentum:
    """Momentum with gains, whose step sizes can grow, and decay at the end.

    Parameters
    ----------
    embedding : padded array
        Updated in place.
    step_sizes : array of shape (n_points,)
    initial_step_norm : float
        The first limit on the norm of a point's step.
    n_threads : int

    Attributes
    ----------
    n_steps : int
        The number of completed steps.
    """

    def __init__(
        self,
        embedding: FloatArray,
        step_sizes: NDArray[np.float64],
        initial_step_norm: float,
        n_threads: int,
    ) -> None:
        self.n_steps, self._initial_step_norm = 0, initial_step_norm
        self._rule = MomentumWithGains(embedding, step_sizes, MAX_STEP_NORM, n_threads)
        self._initial_step_sizes = self._rule.step_sizes.copy()
        self._multiplier = self._max_multiplier = 1.0
        self._dilation_gain = 0.0
        self._decay_steps: range | None = None

    def accelerate_expansion(self, kernel: Kernel, strength: float) -> None:
        """Speed up the expansion of a centered embedding under a heavy-tailed `kernel`.

        As neighbors move apart the attraction's curvature falls, so the steps can grow.
        The scale is the slowest mode, so each step's dilation is also extrapolated.
        `strength`, in [0, 1], scales both.
        """
        if not kernel["gaussian"]:
            self._max_multiplier = 1 + 2 * strength / max(kernel["power"], 1)
            self._dilation_gain = strength * DILATION_GAIN

    def start_decay(self, n_steps: int) -> None:
        """Lower the step sizes linearly to 0 over the next `n_steps`."""
        self._decay_steps = range(self.n_steps, self.n_steps + n_steps)

    @property
    def has_decayed(self) -> bool:
        return self._decay_steps is not None and self.n_steps >= self._decay_steps.stop

    def step(self, gradient: FloatArray, momentum: float) -> None:
        multiplier = 1 + (self._max_multiplier - 1) * min(self.n_steps / GROWTH_STEPS, 1)
        if (decay := self._decay_steps) is not None:
            multiplier *= (decay.stop - self.n_steps) / len(decay)
        if multiplier != self._multiplier:
            self._multiplier = multiplier
            np.multiply(self._initial_step_sizes, multiplier, out=self._rule.step_sizes)
        self._rule.max_step_norm = min(
            self._initial_step_norm * (1 + self.n_steps / STEP_NORM_GROWTH_STEPS),
            MAX_STEP_NORM,
        )
        self._rule.step(gradient, momentum)
        self.n_steps += 1
        if self._dilation_gain and decay is None and self.n_steps > DILATION_DELAY:
            self._extrapolate_dilation()

    def _extrapolate_dilation(self) -> None:
        positions = self._rule.positions
        growth = float(np.vdot(self._rule.velocity, positions))
        if growth > 0:
            relative_growth = growth / max(float(np.vdot(positions, positions)), 1e-30)
            positions *= 1 + min(self._dilation_gain * relative_growth, MAX_DILATION)
