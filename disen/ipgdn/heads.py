"""Heads: the calibrated maps from outputs, (n_outputs, n_nodes), to predictions."""

from dataclasses import dataclass, field, replace
from typing import Any, Protocol, Self

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtri
from sklearn.metrics import r2_score

from .._core import FloatArray
from .._utils.state import State, StateReader
from ..training.calibration import Calibration, estimate_prior_shift
from ..training.labels import LabelEncoder
from ..training.numeric_targets import TargetTransform, Values
from ..training.tasks.classification import ClassificationTask
from ..training.tasks.regression import RegressionTask

# The slope and the intercept are shrunk toward 1 and 0 by this many samples.
LINE_PSEUDO_COUNT = 20
MAX_STORED_RESIDUALS = 2000
N_SMEARING_QUANTILES = 32
MAX_SMEARING_WEIGHT = 1.5


class Head(Protocol):
    @property
    def n_outputs(self) -> int: ...

    def predict(self, outputs: FloatArray) -> NDArray[np.float64]:
        """Return the prediction of each node, in the first axis."""

    def calibrate(
        self, task: Any, outputs: FloatArray, fit_intercept: bool
    ) -> tuple[Self, float]:
        """Return the head that fits a held-out `task`, and its validation score."""

    def adapt(self, task: Any, unlabeled_outputs: FloatArray) -> Self:
        """Correct a head that was calibrated on part of the training `task`."""


@dataclass(frozen=True)
class ClassificationHead:
    """Class probabilities, (n_nodes, n_classes)."""

    label_encoder: LabelEncoder
    calibration: Calibration

    @property
    def n_outputs(self) -> int:
        return self.label_encoder.n_outputs

    def predict(self, outputs: FloatArray) -> NDArray[np.float64]:
        return self.calibration.compute_probabilities(outputs, self.label_encoder)

    def predict_labels(self, outputs: FloatArray) -> NDArray[Any]:
        return self.label_encoder.decode(self.predict(outputs))

    def calibrate(
        self, task: ClassificationTask, outputs: FloatArray, fit_intercept: bool
    ) -> tuple[Self, float]:
        calibration, score = task.create_scorer().calibrate(outputs, fit_intercept)
        return replace(self, calibration=calibration), score

    def adapt(self, task: ClassificationTask, unlabeled_outputs: FloatArray) -> Self:
        """Follow the unlabeled nodes' class frequencies, unless the user set weights."""
        if self.label_encoder.is_multilabel or np.ptp(task.get_weights()) > 0:
            return self
        frequencies = task.class_frequencies.clip(0.5 / len(task))
        offsets = estimate_prior_shift(
            self.predict(unlabeled_outputs), frequencies, len(task)
        )
        return replace(
            self, calibration=replace(self.calibration, offsets=tuple(offsets.tolist()))
        )

    def state_dict(self) -> State:
        return {"label_encoder": self.label_encoder, "calibration": self.calibration}

    @classmethod
    def from_state_dict(cls, state: State) -> Self:
        with StateReader("ClassificationHead", state) as reader:
            head = cls(
                reader.read("label_encoder", LabelEncoder),
                reader.read("calibration", Calibration),
            )
            reader.check(
                "calibration",
                len(head.calibration.offsets) in (0, head.n_outputs),
                f"have 0 or {head.n_outputs} offsets",
            )
        return head


@dataclass(frozen=True)
class RegressionHead:
    """The expected target of each node, (n_nodes,), and split conformal intervals.

    Attributes
    ----------
    transform : TargetTransform
    slope, intercept : float
        Map an output to the center of the transformed target's distribution.
    residuals : array
        Held-out transformed targets minus their centers. Empty without calibration.
    smearing_weight : float
        The inverse of a center is a median. Duan's smearing estimates the mean instead, by
        averaging over the residuals. This weight of it matches the held-out targets' sum.
    """

    transform: TargetTransform
    slope: float = 1.0
    intercept: float = 0.0
    residuals: Values = field(default_factory=lambda: np.empty(0))
    smearing_weight: float = 0.0

    @property
    def n_outputs(self) -> int:
        return 1

    def _compute_centers(self, outputs: FloatArray) -> Values:
        return self.slope * np.asarray(outputs[0], np.float64) + self.intercept

    def predict(self, outputs: FloatArray) -> Values:
        centers = self._compute_centers(outputs)
        medians = self.transform.invert(centers)
        if not (self.smearing_weight and len(self.residuals)):
            return medians
        levels = (np.arange(N_SMEARING_QUANTILES) + 0.5) / N_SMEARING_QUANTILES
        corrections = np.zeros_like(medians)
        for residual in np.quantile(self.residuals, levels):
            corrections += self.transform.invert(centers + residual) - medians
        corrections *= self.smearing_weight / N_SMEARING_QUANTILES
        return np.asarray(medians + corrections)

    def adapt(self, task: RegressionTask, unlabeled_outputs: FloatArray) -> Self:
        return self  # numeric targets are not sampled by quota

    def predict_interval(self, outputs: FloatArray, coverage: float) -> Values:
        """Return the lower and the upper bound of each node, (n_nodes, 2)."""
        radius = self._compute_radius(coverage)
        return self.transform.invert(
            self._compute_centers(outputs)[:, None] + [-radius, radius]
        )

    def _compute_radius(self, coverage: float) -> float:
        """Return the conformal quantile. Past the largest residual, the tail is normal."""
        n_residuals, normal_radius = len(self.residuals), ndtri((1 + coverage) / 2)
        if n_residuals == 0:
            return float(normal_radius)  # the targets' own spread
        radii = np.sort(np.append(np.abs(self.residuals), 0))
        levels = np.arange(n_residuals + 1) / (n_residuals + 1)
        tail_factor = max(normal_radius / ndtri((1 + levels[-1]) / 2), 1)
        return float(np.interp(coverage, levels, radii) * tail_factor)

    def calibrate(
        self, task: RegressionTask, outputs: FloatArray, fit_intercept: bool
    ) -> tuple[Self, float]:
        outputs, weights = outputs[:, task.node_indices], task.sample_weights
        design = np.vstack([outputs[0], np.full(len(task), float(fit_intercept))])
        weighted = design * weights / weights.mean()
        slope_change, intercept = np.linalg.solve(
            weighted @ design.T + LINE_PSEUDO_COUNT * np.eye(2),
            weighted @ (task.values - outputs[0]),
        ).tolist()
        head = type(self)(self.transform, 1 + slope_change, intercept)
        residuals = task.values - head._compute_centers(outputs)  # noqa: SLF001
        step = -(-len(residuals) // MAX_STORED_RESIDUALS)
        head = replace(head, residuals=np.sort(residuals)[step // 2 :: step])
        targets, medians = self.transform.invert(task.values), head.predict(outputs)
        corrections = replace(head, smearing_weight=1.0).predict(outputs) - medians
        if self.transform.width and (total := weights @ corrections):
            weight = np.clip(weights @ (targets - medians) / total, 0, MAX_SMEARING_WEIGHT)
            head = replace(head, smearing_weight=float(weight))
        if len(task) < 2:  # R^2 is undefined
            return head, 0.0
        return head, float(r2_score(targets, head.predict(outputs), sample_weight=weights))

    def state_dict(self) -> State:
        return {
            "transform": self.transform,
            "slope": self.slope,
            "intercept": self.intercept,
            "residuals": self.residuals,
            "smearing_weight": self.smearing_weight,
        }

    @classmethod
    def from_state_dict(cls, state: State) -> Self:
        with StateReader("RegressionHead", state) as reader:
            return cls(
                reader.read("transform", TargetTransform),
                reader.read_number("slope"),
                reader.read_number("intercept"),
                reader.read_array("residuals", (None,)),
                reader.read_number("smearing_weight", 0, MAX_SMEARING_WEIGHT),
            )
