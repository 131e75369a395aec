"""The base class of the displays, and helpers for matplotlib."""

from collections.abc import Iterable
from typing import Any, Self

from .._utils.optional import import_optional
from .matplotlib_types import Axes, Text


def get_or_create_axes(ax: Axes | None, figsize: tuple[float, float]) -> Axes:
    """Return `ax`, or the axes of a new figure of `figsize` inches if it is None."""
    import_optional("matplotlib", "plot")
    if ax is None:
        pyplot = import_optional("matplotlib.pyplot", "plot")
        ax = pyplot.subplots(figsize=figsize, layout="constrained")[1]
    return ax


def disable_mathtext(texts: Iterable[Text]) -> None:
    """Prevent matplotlib from parsing a label such as "$5 to $9" as a formula."""
    for text in texts:
        text.set_parse_math(False)


class Display:
    """The data of a plot. `plot` draws it, and sets `ax_` and `figure_`."""

    _figsize = (6.0, 4.5)

    def plot(self, ax: Axes | None = None, **options: Any) -> Self:
        """Draw the stored data, and set `ax_` and `figure_`.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, default=None
            The axes to draw on. None creates a figure.
        **options : dict
            The options that the display's class lists.

        Returns
        -------
        Display
            This display.
        """
        self.ax_ = get_or_create_axes(ax, self._figsize)
        self.figure_ = self.ax_.figure
        self._draw(self.ax_, **options)
        return self

    def _draw(self, ax: Axes) -> None:
        raise NotImplementedError
