"""Scatter plots of embeddings."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.utils import check_array, check_consistent_length
from sklearn.utils.validation import check_is_fitted

from .._core import FloatArray
from .._utils.optional import import_optional
from ..coupling import CouplingSNE
from ..graph.identity import align_node_arguments, select_rows
from ..ipgdn import IPGDNClassifier, IPGDNLinkPredictor, IPGDNRegressor
from ..neighbors.duplicates import find_unique_rows, hash_rows
from .display import Display, disable_mathtext, get_or_create_axes
from .matplotlib_types import Axes
from .text import abbreviate_names

MAX_LEGEND_ENTRIES = 20
MAX_LABEL_GRID_SIZE = 12
FIGSIZE = (7.0, 6.0)


def plot_layout(
    layout: ArrayLike,
    colors: ArrayLike | None = None,
    *,
    ax: Axes | None = None,
    title: str | None = None,
    legend: bool = True,
    annotate: bool = False,
) -> Axes:
    """Draw a scatter plot of an embedding.

    Parameters
    ----------
    layout : array-like of shape (n_nodes, n_dims)
        The coordinates. Only the first two columns are drawn.
    colors : array-like of shape (n_nodes,), default=None
        Floats are mapped to a colormap; values of any other type are categories.
    ax : matplotlib.axes.Axes, default=None
        The axes to draw on. None creates a figure.
    title : str, default=None
        The text above the plot.
    legend : bool, default=True
        Draw a colorbar for floats, or a legend for up to 20 categories.
    annotate : bool, default=False
        Name each of the 20 most frequent categories where its points concentrate.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that hold the plot.

    Examples
    --------
    >>> from disen.plot import plot_layout
    >>> ax = plot_layout([[0, 0], [1, 0], [5, 5]], ["a", "a", "b"], annotate=True)
    """
    layout, colors = align_node_arguments(None, layout=layout, colors=colors).values
    coordinates = check_array(layout, ensure_min_features=2, input_name="layout")
    values = np.zeros(len(coordinates), dtype=int) if colors is None else np.asarray(colors)
    check_consistent_length(coordinates, values)
    matplotlib = import_optional("matplotlib", "plot")
    ax = get_or_create_axes(ax, FIGSIZE)
    marker_size = compute_marker_size(len(coordinates))
    # A random drawing order prevents one class from occluding the others.
    order = np.random.default_rng(0).permutation(len(coordinates))
    x, y, values = coordinates[order, 0], coordinates[order, 1], values[order]
    if values.dtype.kind == "f":
        markers = ax.scatter(x, y, c=values, s=marker_size, linewidths=0)
        if legend:
            ax.figure.colorbar(markers, ax=ax, shrink=0.6)
    else:
        categories, codes = np.unique(
            values.astype(str) if values.dtype == object else values, return_inverse=True
        )
        palette = matplotlib.colormaps["tab10" if len(categories) <= 10 else "tab20"]
        ax.scatter(x, y, c=palette(codes % palette.N), s=marker_size, linewidths=0)
        if annotate and colors is not None:
            _annotate_clusters(ax, x, y, codes, abbreviate_names(categories))
        if legend and 1 < len(categories) <= MAX_LEGEND_ENTRIES:
            handles = [
                ax.plot([], "o", color=palette(code))[0] for code in range(len(categories))
            ]
            legend_artist = ax.legend(
                handles,
                abbreviate_names(categories),
                loc="center left",
                bbox_to_anchor=(1, 0.5),
                frameon=False,
            )
            disable_mathtext(legend_artist.get_texts())
    ax.set_title(title or "", parse_math=False)
    ax.set_aspect("equal", adjustable="datalim")
    ax.set_axis_off()
    return ax


def _annotate_clusters(
    ax: Axes, x: FloatArray, y: FloatArray, codes: NDArray[np.intp], names: list[str]
) -> None:
    """Name the most frequent categories, each in the grid cell with most of its points."""
    n_bins = int(np.clip(np.sqrt(len(codes)) / 2, 1, MAX_LABEL_GRID_SIZE))
    row, column = (np.digitize(v, np.histogram_bin_edges(v, n_bins)[1:-1]) for v in (y, x))
    cells, box = row * n_bins + column, {"color": "white", "alpha": 0.8, "pad": 1}
    for code in np.argsort(-np.bincount(codes), kind="stable")[:MAX_LEGEND_ENTRIES]:
        mask = (codes == code) & (cells == np.bincount(cells[codes == code]).argmax())
        position = float(x[mask].mean()), float(y[mask].mean())
        ax.text(
            *position, names[code], ha="center", va="center", bbox=box, parse_math=False
        )


def compute_marker_size(n_points: int) -> float:
    """Return the marker area in square points, which decreases with `n_points`."""
    return float(np.clip(15_000 / n_points, 0.3, 30))


class LayoutDisplay(Display):
    """A scatter plot of an embedding.

    Its options are `title`, `legend` and `annotate`, as in `plot_layout`.

    Parameters
    ----------
    layout : array-like of shape (n_nodes, n_dims)
        The coordinates. Only the first two columns are drawn.
    colors : array-like of shape (n_nodes,), default=None
        Floats are mapped to a colormap; values of any other type are categories.

    Examples
    --------
    >>> from disen.plot import LayoutDisplay
    >>> display = LayoutDisplay([[0, 0], [1, 0], [5, 5]], ["a", "a", "b"])
    >>> display.plot(title="Three points").ax_.get_title()
    'Three points'
    """

    _figsize = FIGSIZE

    def __init__(self, layout: ArrayLike, colors: ArrayLike | None = None) -> None:
        self.layout, self.colors = layout, colors

    @classmethod
    def from_estimator(
        cls,
        estimator: CouplingSNE | IPGDNClassifier | IPGDNRegressor | IPGDNLinkPredictor,
        colors: ArrayLike | None = None,
        *,
        ax: Axes | None = None,
        **options: Any,
    ) -> Self:
        """Plot the `embedding_` of a fitted estimator.

        Parameters
        ----------
        estimator : CouplingSNE, IPGDNClassifier, IPGDNRegressor or IPGDNLinkPredictor
            A fitted estimator. A network's embedding is projected to 2-D by t-SNE.
        colors : array-like of shape (n_nodes,), default=None
            As in `plot_layout`. None uses the predictions of a classifier or a regressor.
        ax : matplotlib.axes.Axes, default=None
            The axes to draw on. None creates a figure.
        **options : dict
            The options that the display's class lists.

        Returns
        -------
        LayoutDisplay
            The drawn display.
        """
        check_is_fitted(estimator)
        coordinates = estimator.embedding_
        colors = select_rows(colors, getattr(estimator, "node_ids_", None), "colors")
        if isinstance(estimator, IPGDNClassifier | IPGDNRegressor | IPGDNLinkPredictor):
            coordinates = project_to_2d(
                coordinates, random_state=0, n_jobs=estimator.n_jobs
            )
        if colors is None and isinstance(estimator, IPGDNRegressor):
            colors = estimator.transduction_
        elif colors is None and isinstance(estimator, IPGDNClassifier):
            labels = estimator.transduction_
            colors = labels.astype(str) if labels.ndim == 1 else None
        return cls(coordinates, colors).plot(ax, **options)

    def _draw(self, ax: Axes, **options: Any) -> None:
        plot_layout(self.layout, self.colors, ax=ax, **options)


def project_to_2d(
    embedding: FloatArray, *, random_state: int, n_jobs: int | None, verbose: int = 0
) -> FloatArray:
    """Return t-SNE coordinates of shape (n_nodes, 2), for any number of unique rows."""
    n_unique = len(find_unique_rows(hash_rows(embedding))[0])
    if n_unique < 3:
        return np.pad(embedding, [(0, 0), (0, 1)])[:, :2]
    perplexity = float(np.clip((n_unique - 1) / 3, 1, 30))
    return CouplingSNE(
        perplexity=perplexity, random_state=random_state, n_jobs=n_jobs, verbose=verbose
    ).fit_transform(embedding)
