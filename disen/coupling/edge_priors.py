"""Edge priors from the rows' batches and labels."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from sklearn.utils import gen_batches

from .._core import FloatArray
from ..graph import CSRArray
from ..graph.csr import get_coo_rows, invert_or_zero, scale_rows
from ..neighbors import KNNResult

UNLABELED = -1
# At `target_weight=0.5`, the log odds against an edge between different labels.
LABEL_LOG_ODDS = 5.0
# Keeps the affinities of a row whose neighbors all have other labels within float32.
MAX_LABEL_LOG_ODDS = 20.0
# An unlabeled row takes the label that has the majority after this many steps of a random
# walk. More steps would also label the clusters whose class has no labeled row.
N_PROPAGATION_STEPS = 3
# The label also needs this fraction of the median probability of reaching a labeled row.
MIN_RELATIVE_EVIDENCE = 0.5
# After each step, a row drops the labels below this fraction of its sum, to stay sparse.
MIN_LABEL_FRACTION = 0.05
# A neighbor's rank is balanced fully if that shrinks its distance by at most the first
# ratio, and not at all beyond the second: it then belongs to another cluster.
BALANCED_DISTANCE_RATIOS = (1.2, 1.5)
NEIGHBORS_PER_CHUNK = 2**20


class LabelPrior(NamedTuple):
    """A prior against edges between rows with different labels.

    Attributes
    ----------
    labels : array of shape (n_points,)
        Class indices, or `UNLABELED`. An edge with an unlabeled endpoint is neutral.
    weight : float
        The estimator's `target_weight`.
    """

    labels: NDArray[np.intp]
    weight: float

    def reweight_affinities(
        self, conditional: CSRArray, row_labels: NDArray[np.intp]
    ) -> CSRArray:
        """Apply the prior to directed affinities to the points. Each row keeps its sum."""
        log_odds = LABEL_LOG_ODDS * self.weight / max(1 - self.weight, 1e-9)
        source_labels = row_labels[get_coo_rows(conditional)]
        target_labels = self.labels[conditional.indices]
        is_conflict = source_labels != target_labels
        is_conflict &= (source_labels != UNLABELED) & (target_labels != UNLABELED)
        weighted = conditional.copy()
        weighted.data[is_conflict] *= math.exp(-min(log_odds, MAX_LABEL_LOG_ODDS))
        factors = conditional.sum(axis=1) * invert_or_zero(weighted.sum(axis=1))
        return scale_rows(weighted, factors)

    def _encode_labels(self) -> CSRArray:
        """Return the one-hot labels, of shape (n_points, at least 1)."""
        labeled = np.flatnonzero(self.labels != UNLABELED)
        return sparse.csr_array(
            (np.ones(len(labeled), np.float32), (labeled, self.labels[labeled])),
            shape=(len(self.labels), self.labels.max(initial=0) + 1),
        )

    def predict_labels(self, conditional: CSRArray) -> NDArray[np.intp]:
        """Return the label with the most affinity in each row, or `UNLABELED`."""
        votes = conditional @ self._encode_labels()
        return np.where(np.diff(votes.indptr) > 0, votes.argmax(axis=1), UNLABELED)

    def propagate_labels(self, conditional: CSRArray) -> LabelPrior:
        """Return the prior with a label for each unlabeled point that clearly has one.

        With a tenth of the labels, only a hundredth of the edges join two labeled points.
        """
        is_unlabeled = self.labels == UNLABELED
        if is_unlabeled.all() or not is_unlabeled.any():
            return self
        factors = is_unlabeled * invert_or_zero(conditional.sum(axis=1))
        scores = known = self._encode_labels()
        for _ in range(N_PROPAGATION_STEPS):
            scores.eliminate_zeros()
            scores = scale_rows(conditional @ scores, factors) + known
            rows, sums = get_coo_rows(scores), scores.sum(axis=1)
            scores.data[scores.data < MIN_LABEL_FRACTION * sums[rows]] = 0
        is_clear = scores.data > sums[rows] / 2
        is_clear &= sums[rows] > MIN_RELATIVE_EVIDENCE * np.median(sums[is_unlabeled])
        labels = self.labels.copy()
        labels[rows[is_clear]] = scores.indices[is_clear]
        return LabelPrior(labels, self.weight)


def balance_neighbors(neighbors: KNNResult, batches: NDArray[np.intp]) -> KNNResult:
    """Reorder each row's neighbors so that every prefix represents the batches evenly.

    A neighbor takes the distance of its new rank. That is an edge prior: the ratio of
    the kernel's values at the two distances.
    """
    n_rows, k = neighbors.indices.shape
    frequencies = np.bincount(batches) / len(batches)
    indices = np.empty_like(neighbors.indices)
    for rows in gen_batches(n_rows, NEIGHBORS_PER_CHUNK // k + 1):
        chunk = neighbors.indices[rows]
        ranks = _compute_balanced_ranks(batches[chunk], frequencies)
        ranks = _limit_promotion(ranks, neighbors.distances[rows])
        order = np.argsort(np.where(chunk < 0, np.inf, ranks), axis=1, kind="stable")
        indices[rows] = np.take_along_axis(chunk, order, axis=1)
    return KNNResult(indices, neighbors.distances)


def _compute_balanced_ranks(
    neighbor_batches: NDArray[np.intp], frequencies: NDArray[np.float64]
) -> NDArray[np.float64]:
    """Return each neighbor's rank within its batch, over that batch's frequency.

    The frequencies are relative to the batches that occur among the row's neighbors.
    """
    columns = np.arange(neighbor_batches.shape[1])
    order = np.argsort(neighbor_batches, axis=1, kind="stable")
    sorted_batches = np.take_along_axis(neighbor_batches, order, axis=1)
    is_first = np.diff(sorted_batches, axis=1, prepend=-1) != 0
    ranks_in_batch = columns - np.maximum.accumulate(is_first * columns, axis=1)
    shares = frequencies[sorted_batches]
    shares /= np.sum(shares * is_first, axis=1, keepdims=True)
    ranks = np.empty(neighbor_batches.shape)
    np.put_along_axis(ranks, order, (ranks_in_batch + 0.5) / shares - 0.5, axis=1)
    return ranks


def _limit_promotion(
    ranks: NDArray[np.float64], distances: FloatArray
) -> NDArray[np.float64]:
    """Move the `ranks` of distant neighbors back to their ranks by distance."""
    columns = np.arange(ranks.shape[1])
    finite = np.where(np.isfinite(distances), distances, 0).astype(np.float64)
    new_columns = np.minimum(np.round(ranks), columns).astype(np.intp)
    ratios = finite / np.take_along_axis(finite, new_columns, axis=1).clip(1e-30)
    fractions = np.interp(ratios, BALANCED_DISTANCE_RATIOS, (1, 0))
    # The rank of a distant neighbor must also follow those of all demoted nearer ones.
    fallback = np.maximum.accumulate(np.maximum(ranks, columns), axis=1)
    limited: NDArray[np.float64] = fractions * ranks + (1 - fractions) * fallback
    return limited
