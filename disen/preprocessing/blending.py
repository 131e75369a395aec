"""The weight function that replaces thresholds in the preprocessing."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

type Doubles = NDArray[np.float64]


def compute_ramp(values: ArrayLike, zero_at: float, one_at: float) -> Doubles:
    """Return weights that go linearly from 0 to 1 between two values, in either order."""
    return np.asarray(np.clip((np.asarray(values) - zero_at) / (one_at - zero_at), 0, 1))
