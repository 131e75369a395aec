"""The conversion of `OnGraph`'s samples to rows of the graph."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from sklearn.utils import check_consistent_length

from .._utils.errors import InputError
from .._utils.validation import convert_input_errors, format_preview
from ..graph import get_node_ids
from ..graph.identity import are_node_ids, find_node_indices
from ..training.labels import get_known_labels, to_label_array
from ..training.numeric_targets import to_target_array


class LabeledNodes(NamedTuple):
    """The distinct `rows` that have a positive weight, with their targets and weights."""

    n_nodes: int
    rows: NDArray[np.intp]
    targets: NDArray[Any]
    weights: NDArray[np.float64]

    def expand_targets(self) -> NDArray[Any]:
        """Return a target per node, with None for the unlabeled nodes."""
        targets = np.full((self.n_nodes, *self.targets.shape[1:]), None)
        targets[self.rows] = self.targets
        return targets

    def expand_weights(self) -> NDArray[np.float64]:
        """Return a weight per node, with 1 for the unlabeled nodes."""
        weights = np.ones(self.n_nodes)
        weights[self.rows] = self.weights
        return weights


def may_be_ids(nodes: Any) -> bool:
    """Return whether `nodes` is a pandas index, or has values that are not integers."""
    return hasattr(nodes, "get_indexer") or np.asarray(nodes).dtype.kind not in "iu"


def find_rows(nodes: Any, n_nodes: int, node_ids: Any) -> NDArray[np.intp]:
    """Return the row of each of `nodes`, which are row indices or entries of `node_ids`."""
    values = np.asarray(nodes)
    is_vector = values.ndim > 0 and values.size == len(values)
    if is_vector and values.dtype.kind in "OUT" and node_ids is not None:
        return find_node_indices(values.ravel(), n_nodes, node_ids, "The entries of nodes")
    if not is_vector or values.dtype.kind not in "iu":
        raise InputError(
            "nodes must be a vector of integer node indices or, if X or graph has node "
            f"ids, of those ids; got {values.dtype} of shape {values.shape}."
        )
    if may_be_ids(nodes) and np.asarray(node_ids).dtype.kind in "iu":
        return find_node_indices(values, n_nodes, node_ids, "The entries of nodes")
    out_of_range = values[(values < 0) | (values >= n_nodes)]
    if len(out_of_range):
        raise InputError(
            f"Node indices must be in [0, {n_nodes}), got {format_preview(out_of_range)}. "
            "Pass integer node ids as a pandas Index."
        )
    return values.ravel().astype(np.intp)


def _check_ids_are_not_read_as_rows(nodes: Any, y: Any, node_ids: Any) -> None:
    """Reject row indices that `y`'s index suggests are the ids of other rows."""
    index = get_node_ids(y)
    if index is None or node_ids is None or may_be_ids(nodes):
        return
    values = np.ravel(nodes)
    if (
        np.array_equal(index, values)
        and are_node_ids(values, len(node_ids), node_ids)
        and not np.array_equal(np.asarray(node_ids)[values], values)
    ):
        raise InputError(
            f"nodes ({format_preview(values)}) may be row indices or, as y's index "
            "suggests, node ids, and the two differ. Pass y.index as nodes to match by "
            "id, or y.to_numpy() as y to match by row index."
        )


def _read_targets(y: Any, is_regression: bool) -> NDArray[Any]:
    if is_regression:
        targets = to_target_array(y, "y")
        labeled_indices = np.flatnonzero(~np.isnan(targets))
    else:
        labeled_indices, targets = get_known_labels(to_label_array(y, "y"), "y")
    if len(missing := np.setdiff1d(np.arange(np.shape(y)[0]), labeled_indices)):
        raise InputError(
            f"y has no target at the positions {format_preview(missing)}, which a scorer "
            "would count as errors. Pass only the labeled nodes, and their targets."
        )
    return targets


def _read_weights(sample_weight: Any, n_samples: int) -> NDArray[np.float64]:
    if sample_weight is None:
        return np.ones(n_samples)
    with convert_input_errors():
        weights = np.asarray(sample_weight, dtype=np.float64)
    if weights.ndim != 1 or not (np.isfinite(weights) & (weights >= 0)).all():
        raise InputError("sample_weight must be a vector of finite, non-negative numbers.")
    if not weights.any():
        raise InputError("sample_weight is zero for every node.")
    return weights


def read_labeled_nodes(
    nodes: Any,
    y: Any,
    sample_weight: Any,
    n_nodes: int,
    node_ids: Any,
    *,
    is_regression: bool,
) -> LabeledNodes:
    """Validate the arguments of `OnGraph.fit`. The weights of a repeated node add up."""
    rows = find_rows(nodes, n_nodes, node_ids)
    with convert_input_errors():
        check_consistent_length(nodes, y, sample_weight)
    _check_ids_are_not_read_as_rows(nodes, y, node_ids)
    targets = _read_targets(y, is_regression)
    unique_rows, first, inverse = np.unique(rows, return_index=True, return_inverse=True)
    has_conflict = (targets != targets[first[inverse]]).reshape(len(rows), -1).any(axis=1)
    if has_conflict.any():
        raise InputError(
            f"nodes repeats {format_preview(np.ravel(nodes)[has_conflict])} with "
            "different targets in y."
        )
    weights = np.bincount(inverse, _read_weights(sample_weight, len(rows))).astype(float)
    is_used = weights > 0
    return LabeledNodes(
        n_nodes, unique_rows[is_used], targets[first[is_used]], weights[is_used]
    )
