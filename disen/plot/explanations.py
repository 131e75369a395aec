"""Bar charts of explanations."""

from collections.abc import Iterable
from typing import Any

from .._utils.validation import check_integer
from ..explain import Importances, NodeReport
from ..graph.edge_table import UNKNOWN_RELATION
from .display import get_or_create_axes
from .matplotlib_types import Axes
from .text import abbreviate_names

FIGSIZE = (6.0, 4.5)

type NamedValues = tuple[Iterable[Any], Iterable[float]]


def plot_explanation(report: NodeReport, *, count: int = 5, ax: Axes | None = None) -> Axes:
    """Draw the strongest features, neighbors and relations of one prediction.

    Parameters
    ----------
    report : NodeReport
        A result of `disen.explain.explain_node`.
    count : int, default=5
        The most bars of each kind, at least 1.
    ax : matplotlib.axes.Axes, default=None
        The axes to draw on. None creates a figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that hold the plot.

    Examples
    --------
    >>> import numpy as np
    >>> from disen import IPGDNClassifier, explain, plot
    >>> X = np.random.default_rng(0).normal(size=(100, 3))
    >>> edges = np.column_stack([np.arange(99), np.arange(1, 100)])
    >>> model = IPGDNClassifier(
    ...     network="residual", n_layers=1, ensemble=(), max_iter=30, random_state=0
    ... ).fit(X, X[:, 2] > 0, graph=edges)
    >>> ax = plot.plot_explanation(explain.explain_node(model, X, 7, graph=edges))
    """
    neighbors = [*report.neighbors, *report.opposing_neighbors]
    groups: dict[str, NamedValues] = {
        "features": (report.features, report.feature_effects),
        "neighbors": (neighbors, [*report.effects, *report.opposing_effects]),
        "relations": (report.relations, report.relation_effects),
    }
    ax = _draw_bar_groups(groups, count, ax)
    if report.probability is None:
        ax.set_xlabel(f"effect on the prediction of {report.label:.4g}")
    else:
        ax.set_xlabel(f"effect on the log-odds of {report.label}", parse_math=False)
    return ax


def plot_importances(
    importances: Importances, *, count: int = 10, ax: Axes | None = None
) -> Axes:
    """Draw the most important features and relations of a model.

    Parameters
    ----------
    importances : Importances
        A result of `disen.explain.compute_importances`.
    count : int, default=10
        The most bars of each kind, at least 1.
    ax : matplotlib.axes.Axes, default=None
        The axes to draw on. None creates a figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that hold the plot.

    Examples
    --------
    >>> import numpy as np
    >>> from disen import IPGDNClassifier, explain, plot
    >>> X = np.random.default_rng(0).normal(size=(100, 3))
    >>> edges = np.column_stack([np.arange(99), np.arange(1, 100)])
    >>> model = IPGDNClassifier(
    ...     network="residual", n_layers=1, ensemble=(), max_iter=30, random_state=0
    ... ).fit(X, X[:, 2] > 0, graph=edges)
    >>> importances = explain.compute_importances(model, X, graph=edges, n_samples=20)
    >>> ax = plot.plot_importances(importances)
    """
    groups: dict[str, NamedValues] = {
        "features": (importances.features, importances.feature_importances),
        "relations": (importances.relations, importances.relation_importances),
    }
    ax = _draw_bar_groups(groups, count, ax)
    ax.set_xlabel("mean absolute effect")
    return ax


def _draw_bar_groups(groups: dict[str, NamedValues], count: int, ax: Axes | None) -> Axes:
    check_integer("count", count, 1)
    ax, names = get_or_create_axes(ax, FIGSIZE), list[str]()
    for color_index, (kind, group) in enumerate(groups.items()):
        pairs = sorted(zip(*group, strict=True), key=lambda pair: -abs(pair[1]))[:count]
        if pairs:
            positions = range(len(names), len(names) + len(pairs))
            ax.barh(
                positions,
                [value for _, value in pairs],
                color=f"C{color_index}",
                label=kind,
            )
            names += abbreviate_names(
                UNKNOWN_RELATION if name is None else name for name, _ in pairs
            )
    ax.set_yticks(range(len(names)), names, parse_math=False)
    ax.axvline(0, color="0.3", linewidth=0.8)
    ax.invert_yaxis()
    if names:
        ax.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=3, frameon=False)
    return ax
