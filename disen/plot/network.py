"""Node-link diagrams."""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.utils import check_array

from .._core import FloatArray
from .._utils.optional import import_optional
from ..coupling import CouplingSNE
from ..graph import check_graph
from ..graph.edge_table import EdgeTable
from ..graph.identity import align_node_arguments, select_rows
from .display import disable_mathtext
from .layout import MAX_LEGEND_ENTRIES, compute_marker_size, plot_layout
from .matplotlib_types import Axes
from .text import abbreviate_names

# More edges than this only cause overplotting, so a sample is drawn.
MAX_DRAWN_EDGES = 20_000
MAX_LAYOUT_EDGES = 400_000
LAYOUT_ITERATIONS = 300
# Beyond the radius that holds this fraction of the nodes, distances grow logarithmically,
# in units of this fraction of that radius.
UNCOMPRESSED_FRACTION, OUTLIER_MARGIN = 0.97, 0.08
# As fractions of the diagram's extent, and of the edge.
MAX_ARROW_LENGTH, MAX_ARROW_FRACTION = 0.015, 0.3
ARROW_POSITION = 0.7
ARROW_ANGLE = 0.4
EDGE_GRAY = np.array([0.5, 0.5, 0.5, 1])


def embed_graph(
    edges: EdgeTable, *, random_state: int, n_jobs: int | None, verbose: int = 0
) -> FloatArray:
    """Return coordinates of shape (n_nodes, 2) that depend on the edges alone."""
    if len(edges) == 0:
        return np.random.default_rng(random_state).random((edges.n_nodes, 2))
    coordinates = CouplingSNE(
        max_iter=LAYOUT_ITERATIONS,
        random_state=random_state,
        n_jobs=n_jobs,
        verbose=verbose,
    ).fit_transform(None, graph=edges.sample(MAX_LAYOUT_EDGES).to_adjacency())
    return _compress_outliers(coordinates)


def _compress_outliers(coordinates: FloatArray) -> FloatArray:
    """Move the outermost points inward, or a few isolated nodes would set the scale."""
    offsets = coordinates - np.median(coordinates, axis=0)
    radii = np.linalg.norm(offsets, axis=1).clip(1e-30)
    limit = np.quantile(radii, UNCOMPRESSED_FRACTION, method="higher")
    margin = OUTLIER_MARGIN * limit
    compressed = np.minimum(radii, limit) + margin * np.log1p(
        (radii - limit).clip(0) / margin
    )
    return np.asarray(offsets * (compressed / radii)[:, None])


def plot_network(
    graph: Any,
    colors: ArrayLike | None = None,
    *,
    layout: ArrayLike | None = None,
    directed: bool | Literal["auto"] = "auto",
    ax: Axes | None = None,
    title: str | None = None,
    annotate: bool = False,
) -> Axes:
    """Draw a graph, with the edges colored by relation and an arrow on each directed one.

    Parameters
    ----------
    graph : sparse matrix, array or DataFrame of edges, graph object or dict
        The edges, as in `IPGDNClassifier.fit`. A sample of at most 20,000 is drawn.
    colors : array-like of shape (n_nodes,), default=None
        As in `plot_layout`. Pass a Series if the graph names its nodes by id.
    layout : array-like of shape (n_nodes, 2), default=None
        The node coordinates. None uses an embedding of the edges.
    directed : bool or "auto", default="auto"
        Whether the edges have a direction. "auto" is true if the input declares one.
    ax : matplotlib.axes.Axes, default=None
        The axes to draw on. None creates a figure.
    title : str, default=None
        The text above the plot.
    annotate : bool, default=False
        Name each of the 20 most frequent categories where its points concentrate.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that hold the plot.

    Examples
    --------
    >>> import pandas as pd
    >>> from disen.plot import plot_network
    >>> edges = pd.DataFrame(
    ...     {"source": list("abc"), "target": list("bcd"), "relation": list("xxy")}
    ... )
    >>> ax = plot_network(edges, directed=True)
    """
    ids, arrays = align_node_arguments(graph, layout=layout, colors=colors)
    n_nodes = next((len(array) for array in arrays if array is not None), None)
    checked = check_graph(graph, n_nodes, ids, directed=directed)
    edges = EdgeTable.from_graph(checked)
    layout, colors = (select_rows(array, checked.node_ids, "colors") for array in arrays)
    if layout is None:
        layout = embed_graph(edges, random_state=0, n_jobs=None)
    coordinates = check_array(layout, ensure_min_features=2, input_name="layout")
    colors = None if colors is None else np.asarray(colors)
    ax = plot_layout(coordinates, colors, ax=ax, title=title, annotate=annotate)
    edges, names = edges.sample(MAX_DRAWN_EDGES), edges.relation_names
    palette = get_edge_palette(len(names))
    draw_edges(
        ax,
        coordinates,
        np.column_stack([edges.sources, edges.targets]),
        palette[edges.relation_indices] if names else EDGE_GRAY,
        is_directed=edges.is_directed,
    )
    if 0 < len(names) <= MAX_LEGEND_ENTRIES:
        add_edge_legend(ax, names, palette)
    return ax


def get_edge_palette(count: int) -> FloatArray:
    """Return (count, 4) colors that differ from those of the nodes."""
    colormaps = import_optional("matplotlib", "plot").colormaps
    colormap = colormaps["Dark2" if count <= colormaps["Dark2"].N else "tab20b"]
    return np.asarray(colormap(np.arange(count) % colormap.N))


def draw_edges(
    ax: Axes,
    coordinates: FloatArray,
    edges: NDArray[np.integer],
    colors: FloatArray,
    *,
    is_directed: bool = False,
) -> None:
    """Draw `edges` of shape (n_edges, 2) below the scatter plot; shrink its markers.

    `colors` is one RGBA color, or one for each edge.
    """
    ax.collections[-1].update({"sizes": [compute_marker_size(3 * len(coordinates))]})
    edge_indices = np.random.default_rng(0).permutation(len(edges))[:MAX_DRAWN_EDGES]
    paths = coordinates[edges[edge_indices], :2]
    if is_directed:
        paths = _add_arrowheads(paths, float(np.ptp(coordinates[:, :2], axis=0).max()))
    lines = import_optional("matplotlib.collections", "plot").LineCollection(
        paths,
        colors=np.broadcast_to(colors, (len(edges), 4))[edge_indices],
        linewidths=0.5,
        alpha=float(np.clip(1000 / max(len(edge_indices), 1), 0.1, 0.5)),
        zorder=0,
    )
    ax.add_collection(lines)


def _add_arrowheads(segments: FloatArray, extent: float) -> FloatArray:
    """Turn segments, (n_edges, 2, 2), into paths with a chevron, (n_edges, 7, 2)."""
    starts, ends = (segments @ [1, 1j]).T
    offsets = ends - starts
    max_fractions = MAX_ARROW_LENGTH * extent / np.abs(offsets).clip(1e-30)
    barbs = offsets * np.minimum(max_fractions, MAX_ARROW_FRACTION)
    tips, rotation = starts + ARROW_POSITION * offsets, np.exp(1j * ARROW_ANGLE)
    left, right = tips - barbs * rotation, tips - barbs / rotation
    points = np.column_stack([starts, tips, left, tips, right, tips, ends])
    return np.dstack([points.real, points.imag])


def add_edge_legend(ax: Axes, names: Sequence[str], palette: FloatArray) -> None:
    """Add a line to the legend for each of `names`, colored by its row of `palette`."""
    previous = ax.get_legend()
    handles = list(filter(None, previous.legend_handles)) if previous else []
    labels = [text.get_text() for text in previous.get_texts()] if previous else []
    handles += [ax.plot([], color=color)[0] for color in palette]
    legend = ax.legend(
        handles,
        labels + abbreviate_names(names),
        loc="center left",
        bbox_to_anchor=(1, 0.5),
        frameon=False,
    )
    disable_mathtext(legend.get_texts())
