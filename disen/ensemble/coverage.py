"""Finding the nodes that have fewer labels nearby than the held-out nodes had.

If the labels are concentrated in one part of a graph, a held-out node has labeled
neighbors, and the nodes to predict have none. The weights that validated best would then
trust members that have nothing to read, so such nodes get the label-free weights.
"""

import numpy as np

from .. import _core
from .._core import FloatArray
from .neighborhoods import Neighborhoods

# Below the threshold, the fraction of the unlabeled nodes exceeds this multiple of the
# held-out nodes' fraction, by at least the margin.
MIN_DENSITY_RATIO, MIN_MARGIN = 4.0, 0.05
# The thresholds to try, as fractions of the held-out nodes' mean coverage.
RELATIVE_THRESHOLDS = (0.01, 0.03, 0.1, 0.3)


def compute_label_coverage(neighborhoods: Neighborhoods) -> FloatArray:
    """Return each node's labeled fraction, averaged over its first and second hop."""
    data, mean = neighborhoods.data, neighborhoods.mean
    is_labeled = _core.zeros(data.graph.n_nodes, 1)
    if data.label_inputs is not None:
        is_labeled[data.label_inputs.node_indices] = 1
    return (mean @ (is_labeled + mean @ is_labeled))[:, 0] / 2


def find_min_coverage(held_out: FloatArray, unlabeled: FloatArray) -> float:
    """Return the coverage below which `held_out` does not represent `unlabeled`, or 0."""
    thresholds = held_out.mean() * np.array(RELATIVE_THRESHOLDS)
    unlabeled_fractions, held_out_fractions = (
        # One pseudo-count keeps a few held-out nodes from looking conclusive.
        ((coverage[:, None] < thresholds).sum(axis=0) + count) / (len(coverage) + 1)
        for coverage, count in ((unlabeled, 0), (held_out, 1))
    )
    margins = unlabeled_fractions - MIN_DENSITY_RATIO * held_out_fractions
    return float(thresholds[margins.argmax()]) if margins.max() >= MIN_MARGIN else 0.0
