"""Plots of predictions against labels: confusion, precision, recall and errors."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.metrics import ConfusionMatrixDisplay
from sklearn.utils import check_array, check_consistent_length
from sklearn.utils.validation import check_is_fitted

from .._utils.errors import InputError
from .._utils.validation import format_preview
from ..graph.identity import align_node_arguments, select_rows
from ..ipgdn import IPGDNClassifier
from ..prediction_analysis import PredictionAnalysis, find_least_frequent_class
from ..training.labels import get_known_labels, to_label_array
from .display import Display, disable_mathtext
from .matplotlib_types import Axes
from .text import abbreviate_names

DEFAULT_NODE_COUNT = 15
BAR_HEIGHT = 0.4


class _PredictionDisplay(Display):
    def __init__(
        self, review: PredictionAnalysis, classes: ArrayLike, ids: ArrayLike | None = None
    ) -> None:
        self.review, self.classes = review, np.asarray(classes)
        self.ids = np.arange(len(review.y_true)) if ids is None else np.asarray(ids)

    @classmethod
    def from_predictions(
        cls,
        y: Any,
        probabilities: ArrayLike,
        *,
        classes: ArrayLike,
        ids: ArrayLike | None = None,
        ax: Axes | None = None,
        **options: Any,
    ) -> Self:
        """Plot class probabilities against the labels `y`.

        Parameters
        ----------
        y : array-like of shape (n_nodes,)
            The labels, with unlabeled nodes marked as in `IPGDNClassifier.fit`.
        probabilities : array-like of shape (n_nodes, n_classes)
            Each node's class probabilities, such as those of a cross-validation.
        classes : array-like of shape (n_classes,)
            The class of each column of `probabilities`.
        ids : array-like of shape (n_nodes,), default=None
            The id of each row. None uses the index of `probabilities`, if it has one.
        ax : matplotlib.axes.Axes, default=None
            The axes to draw on. None creates a figure.
        **options : dict
            The options that the display's class lists.

        Returns
        -------
        Display
            The drawn display.
        """
        if ids is None:
            ids, (probabilities, y) = align_node_arguments(
                None, probabilities=probabilities, y=y
            )
        else:
            y = select_rows(y, np.asarray(ids), "y")
            probabilities = select_rows(probabilities, np.asarray(ids), "probabilities")
        probability_array, label_array = check_array(probabilities), to_label_array(y, "y")
        check_consistent_length(label_array, probability_array, ids)
        class_indices = {
            name: index for index, name in enumerate(np.asarray(classes).tolist())
        }
        if label_array.ndim > 1 or probability_array.shape[1] != len(class_indices):
            raise InputError(
                f"y must have one label per node, and probabilities {len(class_indices)} "
                f"columns, one per class; got shapes {label_array.shape} and "
                f"{probability_array.shape}."
            )
        node_indices, labels = get_known_labels(label_array, "y")
        if unknown := sorted(set(labels.tolist()) - set(class_indices)):
            raise InputError(
                f"y has labels that are not in classes: {format_preview(unknown)}."
            )
        y_true = np.full(len(probability_array), -1)
        y_true[node_indices] = [class_indices[label] for label in labels.tolist()]
        analysis = PredictionAnalysis(probability_array, y_true)
        return cls(analysis, classes, ids).plot(ax, **options)

    @classmethod
    def from_estimator(
        cls, estimator: IPGDNClassifier, y: Any, *, ax: Axes | None = None, **options: Any
    ) -> Self:
        """Plot the predictions for the fitted nodes against the labels `y`.

        The result is optimistic for labels that were passed to `fit`.

        Parameters
        ----------
        estimator : IPGDNClassifier
            A fitted classifier.
        y : array-like of shape (n_nodes,)
            The labels, with unlabeled nodes marked as in `IPGDNClassifier.fit`.
        ax : matplotlib.axes.Axes, default=None
            The axes to draw on. None creates a figure.
        **options : dict
            The options that the display's class lists.

        Returns
        -------
        Display
            The drawn display.
        """
        check_is_fitted(estimator)
        ids = estimator.node_ids_
        return cls.from_predictions(
            y,
            estimator.label_distributions_,
            classes=estimator.classes_,
            ids=ids,
            ax=ax,
            **options,
        )

    def _draw_probability_bars(
        self,
        ax: Axes,
        node_indices: NDArray[np.intp],
        other_classes: NDArray[np.intp],
        other_legend_label: str,
    ) -> None:
        """Draw two bars per node: its predicted class and its entry of `other_classes`."""
        self.nodes_, positions = self.ids[node_indices], np.arange(len(node_indices))
        for offset, class_indices, legend_label in (
            (-BAR_HEIGHT / 2, self.review.y_pred[node_indices], "predicted"),
            (BAR_HEIGHT / 2, other_classes, other_legend_label),
        ):
            widths = self.review.probabilities[node_indices, class_indices]
            bars = ax.barh(positions + offset, widths, BAR_HEIGHT, label=legend_label)
            class_names = np.array(abbreviate_names(self.classes))[class_indices]
            disable_mathtext(
                ax.bar_label(bars, class_names.tolist(), padding=3, fontsize="x-small")
            )
        ax.set_yticks(positions, abbreviate_names(self.nodes_), parse_math=False)
        ax.set(xlim=(0, 1.25), xticks=np.linspace(0, 1, 5), xlabel="probability")
        ax.invert_yaxis()
        ax.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2, frameon=False)


class ConfusionDisplay(_PredictionDisplay):
    """The confusion matrix of the labeled nodes.

    Attributes
    ----------
    confusion_matrix : ndarray of shape (n_classes, n_classes)
        The counts by given class (row) and predicted class (column).

    Examples
    --------
    >>> from disen.plot import ConfusionDisplay
    >>> display = ConfusionDisplay.from_predictions(
    ...     ["a", "a", "b"], [[0.9, 0.1], [0.4, 0.6], [0.2, 0.8]], classes=["a", "b"]
    ... )
    >>> display.confusion_matrix.tolist()
    [[1, 1], [0, 1]]
    """

    _figsize = (6.0, 5.5)

    def _draw(self, ax: Axes) -> None:
        self.confusion_matrix = self.review.compute_confusion_matrix()
        ConfusionMatrixDisplay(
            self.confusion_matrix, display_labels=abbreviate_names(self.classes)
        ).plot(ax=ax, cmap="Blues", xticks_rotation="vertical", colorbar=False)
        disable_mathtext([*ax.get_xticklabels(), *ax.get_yticklabels()])


class ClassMetricsDisplay(_PredictionDisplay):
    """Each class's recall and precision on the labeled nodes.

    Attributes
    ----------
    recalls_, precisions_ : ndarray of shape (n_classes,)
        NaN for a class without a label, or without a prediction.

    Examples
    --------
    >>> from disen.plot import ClassMetricsDisplay
    >>> display = ClassMetricsDisplay.from_predictions(
    ...     ["a", "a", "b"], [[0.9, 0.1], [0.4, 0.6], [0.2, 0.8]], classes=["a", "b"]
    ... )
    >>> display.recalls_.tolist()
    [0.5, 1.0]
    """

    def _draw(self, ax: Axes) -> None:
        _, self.recalls_, self.precisions_ = self.review.compute_class_metrics()
        positions = np.arange(len(self.classes))
        ax.barh(positions - BAR_HEIGHT / 2, self.recalls_, BAR_HEIGHT, label="recall")
        ax.barh(positions + BAR_HEIGHT / 2, self.precisions_, BAR_HEIGHT, label="precision")
        ax.set_yticks(positions, abbreviate_names(self.classes), parse_math=False)
        ax.set_xlim(0, 1)
        ax.invert_yaxis()
        ax.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2, frameon=False)


class PrecisionRecallDisplay(_PredictionDisplay):
    """The precision-recall curve of one class.

    The option `label` names that class. By default it is the least frequent one in `y`.

    Attributes
    ----------
    average_precision_ : float
        The area under the curve. A random ranking scores the class's frequency.

    Examples
    --------
    >>> from disen.plot import PrecisionRecallDisplay
    >>> display = PrecisionRecallDisplay.from_predictions(
    ...     ["a", "a", "b"], [[0.9, 0.1], [0.4, 0.6], [0.2, 0.8]], classes=["a", "b"]
    ... )
    >>> display.average_precision_
    1.0
    """

    def _draw(self, ax: Axes, label: Any = None) -> None:
        y_true = self.review.y_true
        present = self.classes[np.unique(y_true[y_true >= 0])].tolist()
        if not present or (label is not None and label not in present):
            raise InputError(
                f"label must occur in y ({format_preview(present)}); got {label!r}."
            )
        class_index = (
            find_least_frequent_class(y_true)
            if label is None
            else self.classes.tolist().index(label)
        )
        curve = self.review.compute_precision_recall(class_index)
        self.average_precision_ = curve.average_precision
        ax.step([0, *curve.recalls], [curve.precisions[0], *curve.precisions], where="pre")
        ax.axhline(curve.prevalence, color="0.5", linestyle="--", linewidth=1)
        ax.set(xlim=(0, 1.02), ylim=(0, 1.02), xlabel="recall", ylabel="precision")
        title = (
            f"{self.classes[class_index]}: average precision {curve.average_precision:.1%}"
        )
        ax.set_title(title, parse_math=False)


class UncertaintyDisplay(_PredictionDisplay):
    """The unlabeled nodes with the lowest confidence.

    The option `count` is their number, 15 by default.

    Attributes
    ----------
    nodes_ : ndarray
        Their ids, the least certain first.

    Examples
    --------
    >>> from disen.plot import UncertaintyDisplay
    >>> display = UncertaintyDisplay.from_predictions(
    ...     ["a", None, None], [[0.9, 0.1], [0.4, 0.6], [0.2, 0.8]], classes=["a", "b"]
    ... )
    >>> display.nodes_.tolist()
    [1, 2]
    """

    def _draw(self, ax: Axes, count: int = DEFAULT_NODE_COUNT) -> None:
        node_indices = self.review.rank_uncertain_nodes(count)
        second_classes = self.review.get_second_classes(node_indices)
        self._draw_probability_bars(
            ax, node_indices, second_classes, "second most probable"
        )


class DoubtDisplay(_PredictionDisplay):
    """The most probable label errors.

    Nodes are ranked by the margin of the predicted class over the given label. The option
    `count` is their number, 15 by default.

    Attributes
    ----------
    nodes_ : ndarray
        Their ids, the largest margin first.

    Examples
    --------
    >>> from disen.plot import DoubtDisplay
    >>> display = DoubtDisplay.from_predictions(
    ...     ["a", "a", "b"], [[0.9, 0.1], [0.4, 0.6], [0.2, 0.8]], classes=["a", "b"]
    ... )
    >>> display.nodes_.tolist()
    [1]
    """

    def _draw(self, ax: Axes, count: int = DEFAULT_NODE_COUNT) -> None:
        node_indices = self.review.rank_label_errors(count)
        self._draw_probability_bars(
            ax, node_indices, self.review.y_true[node_indices], "given"
        )
