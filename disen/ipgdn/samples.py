"""The nodes that a user's `y` gives a target, with their weights."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._utils.errors import InputError
from .._utils.validation import convert_input_errors
from ..nn.data import GraphData


class Samples(NamedTuple):
    """Arrays with one entry per sample. `rows` index the user's input."""

    rows: NDArray[np.intp]
    node_indices: NDArray[np.intp]
    targets: NDArray[Any]
    weights: NDArray[np.float64]

    def select(self, is_selected: NDArray[np.bool_]) -> Samples:
        return Samples._make(values[is_selected] for values in self)


def read_samples(
    data: GraphData,
    rows: NDArray[np.intp],
    targets: NDArray[Any],
    n_rows: int,
    sample_weight: Any,
    name: str,
) -> Samples:
    """Validate the `targets` of `rows`, which the argument `name` has among `n_rows`.

    Samples of weight 0 are dropped, and the other weights are scaled to a mean of 1.
    """
    if n_rows != len(data.node_indices):
        raise InputError(
            f"{name} has {n_rows} entries, but there are {len(data.node_indices)} nodes. "
            "Give one for each node, with NaN where it has no target."
        )
    if sample_weight is None:
        return Samples(rows, data.node_indices[rows], targets, np.ones(len(rows)))
    with convert_input_errors():
        all_weights = np.asarray(sample_weight, dtype=np.float64)
    if all_weights.shape != (n_rows,):
        raise InputError(
            f"sample_weight must have one entry per node, shape ({n_rows},); got "
            f"{all_weights.shape}."
        )
    weights = all_weights[rows]
    if len(invalid_rows := rows[~(np.isfinite(weights) & (weights >= 0))]):
        raise InputError(
            f"sample_weight must be finite and not negative where {name} has a target; "
            f"row {invalid_rows[0]} has {all_weights[invalid_rows[0]]}."
        )
    if not weights.any():
        raise InputError(f"sample_weight is zero for every target in {name}.")
    weights /= weights.max()
    weights /= weights[weights > 0].mean()
    return Samples(rows, data.node_indices[rows], targets, weights).select(weights > 0)
