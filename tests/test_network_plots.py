"""Node-link diagrams, explanations and per-class metrics in matplotlib."""

import matplotlib.pyplot as plt
import networkx as nx
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.figure import Figure

from disen import IPGDNClassifier, IPGDNRegressor, plot
from disen.explain import compute_importances, explain_node
from disen.graph import check_graph
from disen.graph.edge_table import EdgeTable
from disen.plot.network import embed_graph
from disen.plot.text import abbreviate_names

from .helpers import make_sbm_dataset


@pytest.fixture
def ax():
    return Figure().subplots()


def get_tick_names(ax):
    return [label.get_text() for label in ax.get_yticklabels()]


@given(st.lists(st.text("ab ", max_size=20)), st.integers(4, 12))
def test_distinct_names_have_distinct_abbreviations(names, max_length):
    assert len(set(abbreviate_names(names, max_length))) == len(set(names))


def test_abbreviation_shows_where_names_differ():
    names = [f"CD4-positive alpha-beta T cell, {kind}" for kind in ("memory", "naive")]
    assert abbreviate_names(names) == ["CD4-posi…memory", "CD4-posi…naive"]


def test_plot_network_matches_ids_and_draws_directions(ax):
    graph = nx.MultiDiGraph([("a", "b", {"relation": "x"}), ("c", "b", {"relation": "y"})])
    layout = pd.DataFrame([[2, 0], [1, 1], [0, 0]], list("cba"))
    plot.plot_network(graph, pd.Series(list("uuv"), list("abc")), layout=layout, ax=ax)
    paths = sorted(path[[0, -1]].tolist() for path in ax.collections[-1].get_segments())
    assert paths == [[[0, 0], [1, 1]], [[2, 0], [1, 1]]]
    assert [text.get_text() for text in ax.get_legend().get_texts()] == list("uvxy")


@pytest.mark.parametrize(
    ("edges", "n_nodes"),
    [([(0, 1)], 2), ([(0, 1)], 50), ([(0, 0)], 3), ([(0, 1), (2, 3)], 4)],
)
def test_degenerate_graphs_have_a_finite_layout(edges, n_nodes):
    graph = nx.empty_graph(n_nodes)
    graph.add_edges_from(edges)
    table = EdgeTable.from_graph(check_graph(graph, None))
    coordinates = embed_graph(table, random_state=0, n_jobs=1)
    assert coordinates.shape == (n_nodes, 2) and np.isfinite(coordinates).all()


def test_edge_sample_keeps_leaves_and_rare_relations():
    clique = [(a, b, "dense") for a in range(100) for b in range(a)]
    others = [(0, 100, "dense"), (1, 2, "rare")]
    frame = pd.DataFrame(clique + others, columns=["source", "target", "relation"])
    sample = EdgeTable.from_graph(check_graph(frame, 101)).sample(500)
    assert len(sample) == 500 and 100 in sample.targets and 1 in sample.relation_indices


def test_explanation_plots_name_the_features():
    X, classes, graph = make_sbm_dataset(60)
    X = pd.DataFrame(X).add_prefix("$x")
    model = IPGDNClassifier(random_state=0, max_iter=10, n_layers=1)
    model.fit(X, classes, graph=graph)
    report = explain_node(model, X, 0, graph=graph)
    ax = plot.plot_explanation(report, count=10, ax=Figure().subplots())
    widths = dict(
        zip(get_tick_names(ax), (bar.get_width() for bar in ax.patches), strict=True)
    )
    assert widths[report.features[0]] == report.feature_effects[0]
    assert widths[str(report.neighbors[0])] == report.effects[0]
    importances = compute_importances(model, X, graph=graph, n_samples=10)
    ax = plot.plot_importances(importances, count=3, ax=Figure().subplots())
    assert get_tick_names(ax) == importances.features[:3]


def test_precision_and_recall_displays(ax):
    y, scores = ["ok", "ok", "ok", "bad", "bad", None], [0.1, 0.2, 0.7, 0.6, 0.9, 1.0]
    arguments = y, np.column_stack([scores, 1 - np.array(scores)])
    options = {"classes": ["bad", "ok"], "ax": ax}
    curve = plot.PrecisionRecallDisplay.from_predictions(*arguments, **options)
    assert curve.average_precision_ == pytest.approx((1 + 2 / 3) / 2)
    metrics = plot.ClassMetricsDisplay.from_predictions(*arguments, **options)
    np.testing.assert_allclose(
        [metrics.recalls_, metrics.precisions_], [[1, 2 / 3], [2 / 3, 1]]
    )
    with pytest.raises(ValueError, match="label must occur in y"):
        curve.plot(ax, label="spam")


def test_cluster_labels_are_at_the_clusters(ax, rng):
    codes = np.repeat([0, 1], 200)
    coordinates = rng.normal(size=(400, 2)) + 20 * codes[:, None]
    plot.plot_layout(coordinates, np.array(["$a$", "b"])[codes], ax=ax, annotate=True)
    assert [text.get_text() for text in ax.texts] == ["$a$", "b"]
    positions = [text.get_position() for text in ax.texts]
    np.testing.assert_allclose(positions, [[0, 0], [20, 20]], atol=2)


def test_relational_model_names_its_relations_and_plots_its_channels():
    X, classes, graph = make_sbm_dataset(40)
    edges = pd.DataFrame(
        np.argwhere(np.triu(graph.toarray())), columns=["source", "target"]
    )
    edges["relation"] = np.where((edges.source + edges.target) % 2, "odd", "even")
    model = IPGDNClassifier(
        random_state=0, max_iter=5, n_layers=1, n_channels=3, ensemble=()
    )
    model.fit(X, classes, graph=edges)
    ax = plot.plot_edge_factors(
        model, X, graph=edges, layout=X[:, :2], ax=Figure().subplots()
    )
    assert [text.get_text() for text in ax.get_legend().get_texts()] == ["even", "odd"]
    figure = plot.plot_channels(model, X, graph=edges)
    plt.close(figure)
    assert len(figure.axes) == 3
    reports = explain_node(model, X, range(10), graph=edges)
    expected = [(node + n) % 2 for node, each in enumerate(reports) for n in each.neighbors]
    assert np.vstack([each.shares for each in reports])[:, 1].tolist() == expected != []


def test_layout_display_projects_the_embedding_of_a_regressor(ax):
    X, classes, graph = make_sbm_dataset(40)
    model = IPGDNRegressor(random_state=0, max_iter=3, n_layers=1, ensemble=())
    model.fit(X, classes.astype(float), graph=graph)
    display = plot.LayoutDisplay.from_estimator(model, ax=ax)
    assert display.layout.shape == (40, 2) and len(ax.figure.axes) == 2  # with a colorbar
