"""Probability calibration."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize
from scipy.special import log_softmax
from sklearn.utils import gen_batches

from .._core import FloatArray
from .._utils.state import State, StateReader
from .labels import LabelEncoder

# L2 penalties on log(power) and on each offset, in units of one sample's log loss.
POWER_PENALTY = 2.0
OFFSET_PENALTY = 4.0
# Estimated class frequencies keep this weight on the labeled ones, for EM amplifies errors.
LABELED_FREQUENCY_WEIGHT, N_EM_STEPS = 0.1, 50
# With more labels, a test for a shift would detect mere miscalibration.
MAX_EFFECTIVE_LABELS = 300


def _compute_margins(logits: FloatArray) -> NDArray[np.float64]:
    return np.asarray(logits.max(axis=2, keepdims=True) - logits, np.float64)


@dataclass(frozen=True)
class Calibration:
    """p is proportional to exp(offset - scale * margin^power).

    A class's margin is the largest logit minus its own. Temperature scaling alone is not
    enough: consistency training widens the top margin even for uncertain nodes, which a
    power above 1 reverses. `offsets` correct the class frequencies of a training set that
    was sampled with a quota per class.
    """

    scale: float = 1.0
    power: float = 1.0
    offsets: tuple[float, ...] = ()

    def compute_log_probabilities(self, logits: FloatArray) -> NDArray[np.float64]:
        """Take logits of shape (n_nodes, n_softmax_groups, softmax_size)."""
        margins = _compute_margins(logits)
        offsets = np.reshape(self.offsets, margins.shape[1:]) if self.offsets else 0
        return np.asarray(log_softmax(offsets - self.scale * margins**self.power, axis=2))

    def compute_probabilities(
        self, logits: FloatArray, encoder: LabelEncoder
    ) -> NDArray[np.float64]:
        """Return (n_nodes, n_classes) for logits of shape (n_outputs, n_nodes)."""
        out = np.empty((logits.shape[1], len(encoder.classes)))
        shape = (-1, encoder.n_softmax_groups, encoder.softmax_size)
        for batch in gen_batches(len(out), 2**14):
            logs = self.compute_log_probabilities(logits[:, batch].T.reshape(shape))
            np.exp(logs[:, :, 1] if encoder.is_multilabel else logs[:, 0], out=out[batch])
        return out

    def state_dict(self) -> State:
        return {"scale": self.scale, "power": self.power, "offsets": np.array(self.offsets)}

    @classmethod
    def from_state_dict(cls, state: State) -> Self:
        with StateReader("Calibration", state) as reader:
            return cls(
                reader.read_number("scale", 1e-6),
                reader.read_number("power", 1e-6),
                tuple(reader.read_array("offsets", (None,)).tolist()),
            )


def fit_calibration(
    logits: FloatArray,
    one_hot: NDArray[np.bool_],
    weights: NDArray[np.float64],
    initial_scale: float,
    fit_intercept: bool,
) -> Calibration:
    """Maximize the penalized likelihood.

    Parameters
    ----------
    logits, one_hot : arrays of shape (n_nodes, n_softmax_groups, softmax_size)
    weights : array of shape (n_nodes, n_softmax_groups)
        Sums to 1.
    initial_scale : float
    fit_intercept : bool
        Whether to fit `offsets`.
    """
    n_nodes = len(logits)
    # One uniform pseudo-count, as in Laplace's rule, bounds the confidence from few labels.
    targets = weights[..., None] * (n_nodes * one_hot + 1 / one_hot.shape[2])
    margins = _compute_margins(logits)
    log_margins = np.log(margins.clip(1e-30))
    n_offsets = margins[0].size * fit_intercept
    penalties = np.array([0, POWER_PENALTY] + [OFFSET_PENALTY] * n_offsets)

    def build_calibration(point: NDArray[np.float64]) -> Calibration:
        scale, power = np.exp(point[:2]).tolist()
        return Calibration(scale, power, tuple(point[2:].tolist()))

    def compute_loss(point: NDArray[np.float64]) -> tuple[float, NDArray[np.float64]]:
        calibration = build_calibration(point)
        log_probabilities = calibration.compute_log_probabilities(logits)
        residuals = np.exp(log_probabilities) * targets.sum(axis=2, keepdims=True) - targets
        grad_log_scale = -residuals * calibration.scale * margins**calibration.power
        grad_log_power = calibration.power * np.vdot(grad_log_scale, log_margins)
        gradient = np.append([grad_log_scale.sum(), grad_log_power], residuals.sum(axis=0))
        gradient = gradient[: len(point)] + 2 * penalties * point
        loss = float(penalties @ point**2 - np.vdot(targets, log_probabilities))
        return loss / n_nodes, gradient / n_nodes

    initial_point = np.append(np.log(initial_scale), np.zeros(1 + n_offsets))
    bounds = [(-5, 5), (-1, 1)] + [(-5, 5)] * n_offsets
    result = minimize(compute_loss, initial_point, jac=True, bounds=bounds, tol=1e-7)
    return build_calibration(result.x)


def estimate_prior_shift(
    probabilities: NDArray[np.float64], frequencies: NDArray[np.float64], n_labels: int
) -> NDArray[np.float64]:
    """Return the logit offsets that adapt calibrated `probabilities` to their own nodes.

    `frequencies` are those of the `n_labels` training labels. EM estimates those of the
    nodes (Saerens et al. 2002). The offsets shrink to 0 as far as sampling noise explains
    the difference between `frequencies` and the mean of `probabilities`.
    """
    # The effective size of a two-sample test: both means have sampling noise.
    n_samples = 1 / (1 / min(n_labels, MAX_EFFECTIVE_LABELS) + 1 / len(probabilities))
    differences = probabilities.mean(axis=0) - frequencies
    chi_square = n_samples * float(np.sum(differences**2 / frequencies))
    ratios = np.ones_like(frequencies)
    if chi_square <= len(frequencies):
        return np.log(ratios)
    for _ in range(N_EM_STEPS):
        means = (
            ratios * ((1 / (probabilities @ ratios)) @ probabilities) / len(probabilities)
        )
        ratios = (
            LABELED_FREQUENCY_WEIGHT + (1 - LABELED_FREQUENCY_WEIGHT) * means / frequencies
        )
    return (1 - len(frequencies) / chi_square) * np.log(ratios)
