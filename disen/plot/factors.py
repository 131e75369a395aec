"""Plots of a classifier's channels and of the edges that they route."""

import math
import textwrap
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import check_array, check_consistent_length

from .._utils.errors import InputError
from .._utils.optional import import_optional
from .._utils.threads import get_thread_count
from ..coupling import CouplingSNE
from ..explain import verdict
from ..graph.csr import average_edge_directions
from ..graph.identity import get_node_ids, select_rows
from ..ipgdn import IPGDNClassifier, prepare_data
from ..ipgdn.edge_factors import compute_channel_weights, get_factor_relations
from .layout import plot_layout
from .matplotlib_types import Axes, Figure
from .network import add_edge_legend, draw_edges, get_edge_palette

MAX_SUBPLOT_COLUMNS = 4


def _get_row_ids(model: IPGDNClassifier, X: Any) -> Any:
    return model.node_ids_ if X is None else get_node_ids(X)


def plot_edge_factors(
    model: IPGDNClassifier,
    X: Any,
    *,
    graph: Any,
    layout: ArrayLike | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Color each edge by its largest entry of `edge_factors`: a channel or a relation.

    Parameters
    ----------
    model : IPGDNClassifier
        A fitted classifier.
    X : array-like, sparse matrix or DataFrame of shape (n_nodes, n_features), or None
        The features, as in the model's `predict`.
    graph : sparse matrix, array or DataFrame of edges, graph object or dict
        The edges among the rows of `X`.
    layout : array-like of shape (n_nodes, 2), default=None
        The node coordinates. None uses a t-SNE embedding of ``model.transform``.
    ax : matplotlib.axes.Axes, default=None
        The axes to draw on. None creates a figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that hold the plot.

    Examples
    --------
    >>> import numpy as np
    >>> from disen import IPGDNClassifier, plot
    >>> X = np.random.default_rng(0).normal(size=(100, 3))
    >>> edges = np.column_stack([np.arange(99), np.arange(1, 100)])
    >>> model = IPGDNClassifier(
    ...     network="residual", n_layers=1, ensemble=(), max_iter=30, random_state=0
    ... ).fit(X, X[:, 2] > 0, graph=edges)
    >>> ax = plot.plot_edge_factors(model, X, graph=edges, layout=X[:, :2])
    """
    edges, routing_weights = model.edge_factors(X, graph=graph)
    if layout is None:
        layout = CouplingSNE(random_state=0).fit_transform(model.transform(X, graph=graph))
    layout = select_rows(layout, _get_row_ids(model, X), "layout")
    coordinates = check_array(layout, ensure_min_features=2, input_name="layout")
    if len(coordinates) <= edges.max(initial=0):
        raise InputError(
            f"layout has {len(coordinates)} rows, but the graph has more nodes."
        )
    ax = plot_layout(coordinates, ax=ax, title=textwrap.fill(verdict(model)[1], 60))
    ax.collections[-1].set(color="0.2")
    channels = [f"channel {index}" for index in range(routing_weights.shape[1])]
    names = get_factor_relations(model.model_) or channels
    palette = get_edge_palette(len(names))
    draw_edges(ax, coordinates, edges, palette[routing_weights.argmax(axis=1)])
    add_edge_legend(ax, list(map(str, names)), palette)
    return ax


def plot_channels(
    model: IPGDNClassifier, X: Any, *, graph: Any, colors: ArrayLike | None = None
) -> Figure:
    """Draw one t-SNE embedding per channel, with the edges routed mostly to that channel.

    Parameters
    ----------
    model : IPGDNClassifier
        A fitted classifier.
    X : array-like, sparse matrix or DataFrame of shape (n_nodes, n_features), or None
        The features, as in the model's `predict`.
    graph : sparse matrix, array or DataFrame of edges, graph object or dict
        The edges among the rows of `X`.
    colors : array-like of shape (n_nodes,), default=None
        Floats are mapped to a colormap; values of any other type are categories.

    Returns
    -------
    matplotlib.figure.Figure
        A new figure, with one subplot per channel.

    Examples
    --------
    >>> import numpy as np
    >>> from disen import IPGDNClassifier, plot
    >>> X = np.random.default_rng(0).normal(size=(100, 3))
    >>> edges = np.column_stack([np.arange(99), np.arange(1, 100)])
    >>> model = IPGDNClassifier(
    ...     network="residual", n_layers=1, ensemble=(), max_iter=30, random_state=0
    ... ).fit(X, X[:, 2] > 0, graph=edges)
    >>> len(plot.plot_channels(model, X, graph=edges).axes)
    4
    """
    if graph is None:
        raise InputError("plot_channels needs a graph; got graph=None.")
    data = prepare_data(model, X, graph)
    edges, routing_weights = average_edge_directions(
        data.graph.adjacency,
        compute_channel_weights(model.model_, data, get_thread_count(model.n_jobs)),
    )
    embedding, n_channels = model.transform(X, graph=graph), routing_weights.shape[1]
    colors = select_rows(colors, _get_row_ids(model, X), "colors")
    check_consistent_length(embedding, colors)
    n_rows = math.ceil(n_channels / MAX_SUBPLOT_COLUMNS)
    n_columns = min(n_channels, MAX_SUBPLOT_COLUMNS)
    figure: Figure = import_optional("matplotlib.pyplot", "plot").figure(
        figsize=(3.4 * n_columns, 3.4 * n_rows + 0.6), layout="constrained"
    )
    for channel, channel_embedding in enumerate(np.split(embedding, n_channels, axis=1)):
        coordinates = CouplingSNE(random_state=0).fit_transform(channel_embedding)
        channel_edges = edges[routing_weights.argmax(axis=1) == channel]
        ax = figure.add_subplot(n_rows, n_columns, channel + 1)
        edge_fraction = len(channel_edges) / max(len(edges), 1)
        title = f"channel {channel}: {edge_fraction:.0%} of the edges"
        plot_layout(coordinates, colors, ax=ax, title=title, legend=False)
        draw_edges(ax, coordinates, channel_edges, get_edge_palette(n_channels)[channel])
    figure.suptitle(textwrap.fill(verdict(model)[1], 36 * n_columns))
    return figure
