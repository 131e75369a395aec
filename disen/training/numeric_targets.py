"""Parsing numeric targets, and mapping them to a scale that suits the squared loss."""

from dataclasses import asdict, dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtri
from scipy.stats import rankdata

from .._utils.errors import InputError
from .._utils.state import State, StateReader
from .labels import to_label_array

type Values = NDArray[np.float64]

# Squares of larger targets would overflow.
MAX_TARGET, MAX_EXPONENT = 1e150, 300.0
# The widths to try, as multiples of the median distance from the anchor, mildest first.
RELATIVE_WIDTHS = (3.0, 1.0, 0.3, 0.1, 0.03)
# The mildest transform is used whose correlation with normal quantiles is within this
# much of the best, plus a term for the sampling noise.
NORMALITY_TOLERANCE = 0.02
MAX_FIT_SAMPLES = 4096
# The inverse grows exponentially, so it extrapolates by only this many standard deviations.
MAX_EXTRAPOLATION = 1.0
# Targets that are concentrated at an end have no tail there. So it also extrapolates by at
# most this multiple of the range of so many extreme targets.
TAIL_RANGE_MULTIPLIER, N_TAIL_TARGETS = 3.0, 4


def to_target_array(y: Any, name: str) -> Values:
    """Return `y` as floats of shape (n_nodes,), with NaN where it is None or empty."""
    values = to_label_array(y, name)
    if values.ndim == 2:
        raise InputError(
            f"{name} has {values.shape[1]} columns. Fit one regressor for each target."
        )
    if values.dtype.kind in "cmM":
        raise InputError(f"{name} must hold real numbers; its dtype is {values.dtype}.")
    if values.dtype.kind in "OUT":
        values = np.where(values == "", np.nan, values.astype(object))
    try:
        targets = values.astype(np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(
            f"{name} must hold numbers, with NaN for a node without a target: {error}"
        ) from error
    if len(too_large := np.flatnonzero(np.abs(targets) > MAX_TARGET)):
        raise InputError(
            f"Input {name} contains infinity or a value beyond {MAX_TARGET:g}, first at "
            f"row {too_large[0]}."
        )
    return targets


@dataclass(frozen=True)
class TargetTransform:
    """Standardization, after asinh((y - anchor) / width) if the targets are skewed.

    With the anchor at an end of the targets' range, asinh compresses one tail as a
    logarithm does. At their median, it compresses both.

    Attributes
    ----------
    anchor, width : float
        A width of 0 means no asinh.
    mean, scale : float
        The scale of constant targets is 0.
    low, high : float
        With asinh, the bounds of the inverse. It never passes an anchor at an end.
    """

    anchor: float = 0.0
    width: float = 0.0
    mean: float = 0.0
    scale: float = 1.0
    low: float = 0.0
    high: float = 0.0

    @classmethod
    def fit(cls, targets: Values) -> Self:
        ranks = np.linspace(0, len(targets) - 1, min(len(targets), MAX_FIT_SAMPLES))
        ordered = np.sort(targets)[ranks.round().astype(np.intp)]
        if ordered[0] == ordered[-1]:
            return cls(mean=float(ordered[0]), scale=0.0)
        candidates = [cls()]
        for relative_width in RELATIVE_WIDTHS:
            for anchor in ordered[[0, -1, len(ordered) // 2]].tolist():
                distances = np.abs(ordered[ordered != anchor] - anchor)
                candidates.append(cls(anchor, relative_width * float(np.median(distances))))
        normal_scores = ndtri((rankdata(ordered) - 0.5) / len(ordered))
        span = ordered[-1] - ordered[0]
        transformed = [ordered / span] + [each.apply(ordered) for each in candidates[1:]]
        correlations = np.corrcoef(normal_scores, transformed)[0, 1:]
        threshold = correlations.max() - NORMALITY_TOLERANCE - 1 / len(ordered)
        chosen = candidates[int(np.argmax(correlations >= threshold))].standardize(targets)
        if not chosen.width:
            return chosen
        values, rank = chosen.apply(ordered), min(N_TAIL_TARGETS, len(ordered)) - 1
        margins = TAIL_RANGE_MULTIPLIER * (values[[0, -1]] - values[[rank, -1 - rank]])
        ends = values[[0, -1]] + margins.clip(-MAX_EXTRAPOLATION, MAX_EXTRAPOLATION)
        is_anchor = ordered[[0, -1]] == chosen.anchor
        low, high = np.where(is_anchor, chosen.anchor, chosen._expand(ends)).tolist()  # noqa: SLF001
        return replace(chosen, low=low, high=high)

    def standardize(self, targets: Values) -> Self:
        """Add the mean and the scale of `targets`, which vary, to a transform without."""
        values = self.apply(targets)
        span = np.ptp(values)
        scale = float(span * np.std(values / span))
        return replace(self, mean=float(values.mean()), scale=scale)

    def apply(self, targets: Values) -> Values:
        if self.width:
            targets = np.arcsinh((targets - self.anchor) / self.width)
        return (targets - self.mean) / (self.scale or 1)

    def _expand(self, values: Values) -> Values:
        exponents = (values * self.scale + self.mean).clip(-MAX_EXPONENT, MAX_EXPONENT)
        return np.sinh(exponents) * self.width + self.anchor

    def invert(self, values: Values) -> Values:
        if self.width:
            return self._expand(values).clip(self.low, self.high)
        return values * self.scale + self.mean

    def state_dict(self) -> State:
        return asdict(self)

    @classmethod
    def from_state_dict(cls, state: State) -> Self:
        with StateReader("TargetTransform", state) as reader:
            return cls(
                reader.read_number("anchor"),
                reader.read_number("width", 0),
                reader.read_number("mean"),
                reader.read_number("scale", 0),
                reader.read_number("low"),
                reader.read_number("high"),
            )
