"""Error analysis of class probabilities: confusion, uncertainty and label errors."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from sklearn.metrics import precision_recall_curve

from ._core import FloatArray

UNKNOWN_LABEL = "unknown"
# A row whose `score_samples` is lower is labeled unknown. New types are common among cells,
# and rare among the nodes of other graphs.
MIN_CELL_SCORE, MIN_NODE_SCORE = 0.01, 0.001
# If one class has this fraction of the labels, accuracy says little about the others.
MIN_DOMINANT_FRACTION = 0.75


class Threshold(NamedTuple):
    """Predict `class_index` if and only if its probability is at least `probability`."""

    class_index: int
    probability: float


class PrecisionRecallCurve(NamedTuple):
    """One point per distinct probability, in descending order of the threshold."""

    thresholds: FloatArray
    precisions: FloatArray
    recalls: FloatArray
    prevalence: float

    @property
    def average_precision(self) -> float:
        return float(np.diff(self.recalls, prepend=0) @ self.precisions)


def find_least_frequent_class(y_true: NDArray[np.intp]) -> int:
    """Return the index of the least frequent class in `y_true`, which may hold -1."""
    classes, counts = np.unique_counts(y_true[y_true >= 0])
    return int(classes[np.lexsort([-classes, counts])[0]])


def find_rare_class(y_true: NDArray[np.intp]) -> int | None:
    """Return the least frequent class if one class dominates `y_true`, or else None."""
    counts = np.bincount(y_true[y_true >= 0])
    is_dominated = counts.max() >= MIN_DOMINANT_FRACTION * counts.sum()
    return find_least_frequent_class(y_true) if is_dominated else None


@dataclass(frozen=True)
class PredictionAnalysis:
    """Predicted class probabilities together with the true labels.

    The confusion matrix and the label errors are optimistic unless each node's
    probabilities come from a model that was fitted without that node's label.

    Attributes
    ----------
    probabilities : array of shape (n_nodes, n_classes)
    y_true : array of shape (n_nodes,)
        Class indices, with -1 for an unlabeled node.
    threshold : Threshold, optional
        By default, the most probable class is predicted.
    """

    probabilities: FloatArray
    y_true: NDArray[np.intp]
    threshold: Threshold | None = None

    @cached_property
    def y_pred(self) -> NDArray[np.intp]:
        scores = self.probabilities
        if self.threshold is not None:
            scores, (class_index, probability) = scores.copy(), self.threshold
            scores[:, class_index] = np.where(scores[:, class_index] >= probability, 2, -1)
        return np.asarray(scores.argmax(axis=1))

    @cached_property
    def confidence(self) -> FloatArray:
        """The probability of each node's predicted class."""
        return self.probabilities[np.arange(len(self.y_pred)), self.y_pred]

    def compute_accuracy(self) -> float:
        return float(np.mean((self.y_pred == self.y_true)[self.y_true >= 0]))

    def compute_class_metrics(self) -> tuple[NDArray[np.intp], FloatArray, FloatArray]:
        """Return each class's label count, recall and precision; NaN where undefined."""
        y_true, y_pred = self.y_true[self.y_true >= 0], self.y_pred[self.y_true >= 0]
        n_true, n_predicted, n_correct = (
            np.bincount(classes, minlength=self.probabilities.shape[1])
            for classes in (y_true, y_pred, y_true[y_true == y_pred])
        )
        with np.errstate(invalid="ignore"):
            return n_true, n_correct / n_true, n_correct / n_predicted

    def compute_precision_recall(self, class_index: int) -> PrecisionRecallCurve:
        """Return the curve of a class that occurs in `y_true`."""
        is_positive = self.y_true[self.y_true >= 0] == class_index
        precisions, recalls, thresholds = precision_recall_curve(
            is_positive, self.probabilities[self.y_true >= 0, class_index]
        )
        return PrecisionRecallCurve(
            thresholds[::-1], precisions[-2::-1], recalls[-2::-1], float(is_positive.mean())
        )

    def compute_confusion_matrix(self) -> NDArray[np.intp]:
        """Count the labeled nodes by true class (row) and predicted class (column)."""
        n_classes, labeled_mask = self.probabilities.shape[1], self.y_true >= 0
        flat_indices = self.y_true[labeled_mask] * n_classes + self.y_pred[labeled_mask]
        return np.bincount(flat_indices, minlength=n_classes**2).reshape(n_classes, -1)

    def rank_uncertain_nodes(self, count: int) -> NDArray[np.intp]:
        """Return the indices of the `count` unlabeled nodes with the lowest confidence.

        If every node is labeled, all nodes are candidates.
        """
        return self._rank_unlabeled_nodes(self.probabilities.max(axis=1), count)

    def rank_candidates(self, class_index: int, count: int) -> NDArray[np.intp]:
        """Like `rank_uncertain_nodes`, by descending probability of `class_index`."""
        return self._rank_unlabeled_nodes(-self.probabilities[:, class_index], count)

    def _rank_unlabeled_nodes(self, keys: FloatArray, count: int) -> NDArray[np.intp]:
        node_indices = np.flatnonzero((self.y_true < 0) | np.all(self.y_true >= 0))
        return node_indices[np.argsort(keys[node_indices], kind="stable")[:count]]

    def get_second_classes(self, node_indices: NDArray[np.intp]) -> NDArray[np.intp]:
        """Return the index of each node's most probable class other than `y_pred`."""
        scores = self.probabilities[node_indices]
        scores[np.arange(len(scores)), self.y_pred[node_indices]] = -1
        return np.asarray(scores.argmax(axis=1))

    def rank_label_errors(self, count: int) -> NDArray[np.intp]:
        """Return the indices of up to `count` misclassified labeled nodes.

        They are sorted by the margin of the predicted class over the true one, descending.
        """
        node_indices = np.flatnonzero((self.y_true >= 0) & (self.y_true != self.y_pred))
        true_probabilities = self.probabilities[node_indices, self.y_true[node_indices]]
        margins = self.confidence[node_indices] - true_probabilities
        return node_indices[np.argsort(-margins, kind="stable")[:count]]
