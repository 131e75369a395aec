"""The learning curve of a classifier."""

from collections.abc import Mapping, Sequence
from typing import Self

from sklearn.utils.validation import check_is_fitted

from ..ipgdn import IPGDNClassifier
from .display import Display
from .matplotlib_types import Axes


class HistoryDisplay(Display):
    """The training loss by epoch and, after a fit with `y_val`, the validation accuracy.

    Parameters
    ----------
    history : mapping of str to sequence of float
        One value per epoch under "loss" and, optionally, "val_accuracy".

    Attributes
    ----------
    lines_ : list of matplotlib.lines.Line2D
        The curve of the loss, then that of the accuracy.

    Examples
    --------
    >>> from disen.plot import HistoryDisplay
    >>> len(HistoryDisplay({"loss": [1.1, 0.6, 0.4]}).plot().lines_)
    1
    """

    def __init__(self, history: Mapping[str, Sequence[float]]) -> None:
        self.history = history

    @classmethod
    def from_estimator(cls, estimator: IPGDNClassifier, *, ax: Axes | None = None) -> Self:
        """Plot the `history_` of a fitted estimator.

        Parameters
        ----------
        estimator : IPGDNClassifier
            A fitted classifier.
        ax : matplotlib.axes.Axes, default=None
            The axes to draw on. None creates a figure.

        Returns
        -------
        HistoryDisplay
            The drawn display.
        """
        check_is_fitted(estimator)
        return cls(estimator.history_).plot(ax)

    def _draw(self, ax: Axes) -> None:
        loss, accuracy = self.history["loss"], self.history.get("val_accuracy")
        self.lines_ = ax.plot(range(1, len(loss) + 1), loss, color="C0")
        ax.set_xlabel("epoch")
        ax.set_ylabel("training loss", color="C0")
        if accuracy:
            accuracy_ax = ax.twinx()
            self.lines_ += accuracy_ax.plot(
                range(1, len(accuracy) + 1), accuracy, color="C1"
            )
            accuracy_ax.set_ylabel("validation accuracy", color="C1")
