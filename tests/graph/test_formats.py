"""Containers of edges other than arrays and DataFrames."""

from pathlib import Path

import networkx as nx
import numpy as np
import pytest

from disen.graph import check_graph


@pytest.mark.parametrize(
    "get_edges",
    [lambda g: g.edges, lambda g: set(g.edges), lambda g: g.edges(data="weight")],
)
def test_edge_views_and_sets_are_lists_of_edges(get_edges):
    edges = get_edges(nx.karate_club_graph())
    actual, expected = (check_graph(each, 34).adjacency for each in (edges, list(edges)))
    assert actual.nnz == 156 and (actual != expected).nnz == 0


@pytest.mark.parametrize("n_rare_edges", [1, 2, 3, 4])
def test_rare_relation_is_an_edge_index_like_its_siblings(n_rare_edges):
    common = np.array([np.arange(9), np.arange(1, 10)])
    rare = np.array([np.arange(n_rare_edges), np.arange(n_rare_edges) + 5])
    graph = check_graph({"common": common, "rare": rare}, 10)
    sources, targets = graph.typed_adjacencies[1].nonzero()
    np.testing.assert_array_equal([sources[:n_rare_edges], targets[:n_rare_edges]], rare)
    assert len(sources) == 2 * n_rare_edges


@pytest.mark.parametrize("path", ["edges.csv", Path("edges.csv")])
def test_path_raises_an_error_that_names_the_reader(path):
    with pytest.raises(ValueError, match="read_edges"):
        check_graph(path, 3)


def test_lazy_frame_raises():
    frame = pytest.importorskip("polars").LazyFrame({"source": [0], "target": [1]})
    with pytest.raises(ValueError, match="collect"):
        check_graph(frame, 2)
