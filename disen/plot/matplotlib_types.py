"""The matplotlib classes that annotations use.

At run time they are `Any`: matplotlib is optional, and `inspect.signature` evaluates the
annotations of public functions.
"""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure
    from matplotlib.text import Text
else:
    Axes = Figure = Text = Any

__all__ = ["Axes", "Figure", "Text"]
