"""Directions, relations and the schema that a fit fixes."""

from types import SimpleNamespace

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import disen
from disen import GraphSmoother, IPGDNClassifier
from disen._utils.errors import InputError
from disen.graph import PLAIN_SCHEMA, check_graph
from disen.graph.schema import MAX_RELATIONS

from ..helpers import make_sbm_dataset, mask_labels

EDGES = pd.DataFrame(
    [(0, 1, 2.0, "a"), (1, 0, 1.0, "a"), (1, 2, 4.0, "b"), (3, 2, 3.0, None)],
    columns=["source", "target", "weight", "relation"],
)
# The weights of "a", "b" and the unknown relation, divided by the mean merged weight.
MATRICES = np.zeros((3, 4, 4))
MATRICES[[0, 0, 1, 2], EDGES["source"], EDGES["target"]] = EDGES["weight"] / 3


def get_typed_arrays(graph):
    return np.array([matrix.toarray() for matrix in graph.typed_adjacencies])


def make_networkx_graph(graph_class):
    graph = graph_class()
    graph.add_nodes_from(range(4))
    graph.add_edges_from(
        (u, v, {"weight": w, "relation": r}) for u, v, w, r in EDGES.values
    )
    return graph


def make_igraph_graph():
    igraph = pytest.importorskip("igraph")
    return igraph.Graph.DataFrame(EDGES, directed=True)


@pytest.mark.parametrize(
    ("make_graph", "declares_direction"),
    [
        (lambda: EDGES, False),
        (lambda: EDGES.assign(Type="Directed"), True),
        (lambda: pytest.importorskip("polars").from_pandas(EDGES), False),
        (lambda: dict(zip(["a", "b", None], 3 * MATRICES, strict=True)), False),
        (lambda: make_networkx_graph(nx.MultiDiGraph), True),
        (make_igraph_graph, True),
    ],
)
@pytest.mark.parametrize("directed", [True, False, "auto"])
def test_each_relation_and_direction_has_a_matrix(make_graph, declares_direction, directed):
    graph = check_graph(make_graph(), 4, directed=directed)
    is_directed = declares_direction if directed == "auto" else directed
    assert (graph.is_directed, graph.relations) == (is_directed, ("a", "b"))
    symmetric = np.maximum(MATRICES, MATRICES.mT)
    expected = np.stack([MATRICES.mT, MATRICES], 1) if is_directed else symmetric
    np.testing.assert_allclose(get_typed_arrays(graph), expected.reshape(-1, 4, 4))
    np.testing.assert_allclose(graph.adjacency.toarray(), symmetric.max(axis=0))
    nodes = np.array([1, 2])
    np.testing.assert_allclose(
        get_typed_arrays(graph.induce_subgraph(nodes)),
        get_typed_arrays(graph)[:, nodes[:, None], nodes],
        rtol=1e-6,
    )


def test_undirected_edges_of_a_directed_graph_go_both_ways():
    mixed = EDGES[2:].drop(columns=["weight", "relation"])
    mixed["Type"] = ["Undirected", "Directed"]
    outgoing = check_graph(mixed, 4, directed="auto").typed_adjacencies[1]
    assert np.argwhere(outgoing.toarray()).tolist() == [[1, 2], [2, 1], [3, 2]]
    incoming, outgoing = get_typed_arrays(check_graph(nx.path_graph(4), 4, directed=True))
    np.testing.assert_array_equal(
        [incoming, outgoing], [nx.to_numpy_array(nx.path_graph(4))] * 2
    )


def test_geometric_data_keeps_relation_zero_and_isolated_nodes():
    data = SimpleNamespace(
        edge_index=np.array([[0, 1], [1, 2]]), edge_type=np.array([0, 1]), num_nodes=5
    )
    graph = check_graph(data, None)
    assert (graph.n_nodes, graph.relations) == (5, (0, 1))
    assert [matrix.nnz for matrix in graph.typed_adjacencies] == [2, 2]


def test_schema_fixes_the_message_types_and_the_weight_scale():
    schema = check_graph(EDGES, 4, directed=True).schema
    actual = get_typed_arrays(check_graph(EDGES[2:3], 4, schema=schema))
    assert len(actual) == 6 and actual.sum() == pytest.approx(8 / 3)
    np.testing.assert_allclose(actual[3], MATRICES[1])
    unweighted = check_graph([(0, 1)], 4, schema=schema)
    assert unweighted.typed_adjacencies[5][0, 1] == 1
    plain = check_graph(EDGES, 4, schema=PLAIN_SCHEMA)
    assert plain.typed_adjacencies[0] is plain.adjacency and plain.relations is None


def test_integer_relations_match_floats_and_strings():
    schema = check_graph(EDGES.assign(relation=[0, 0, 1, np.nan]), 4).schema
    assert schema.relations == (0, 1)
    graph = check_graph(EDGES.assign(relation=["0", "0", "1", ""]), 4, schema=schema)
    np.testing.assert_allclose(get_typed_arrays(graph), np.maximum(MATRICES, MATRICES.mT))


def test_edge_without_a_relation_is_divided_if_the_fit_had_none():
    schema = check_graph(EDGES.dropna(), 4, directed=True).schema
    outgoing = get_typed_arrays(check_graph(EDGES, 4, schema=schema))[1::2]
    frequencies = np.array([2 / 3, 1 / 3])[:, None, None]
    np.testing.assert_allclose(outgoing, MATRICES[:2] + frequencies * MATRICES[2])


def test_unseen_and_too_many_relations_raise():
    schema = check_graph(EDGES.dropna(), 4).schema
    with pytest.raises(InputError, match="the relations 'c'"):
        check_graph(EDGES.assign(relation="c"), 4, schema=schema)
    many = pd.DataFrame({"source": 0, "target": 1, "relation": range(MAX_RELATIONS + 1)})
    with pytest.raises(InputError, match=f"limit of {MAX_RELATIONS}"):
        check_graph(many, 4)


@pytest.mark.parametrize(
    ("estimator", "method", "has_features"),
    [
        (IPGDNClassifier(max_iter=3, n_layers=2, random_state=0), "transform", True),
        (IPGDNClassifier(max_iter=3, n_layers=2, random_state=0), "transform", False),
        (GraphSmoother(2.0), "transform", True),
    ],
)
def test_remote_edge_changes_no_result(rng, tmp_path, estimator, method, has_features):
    X, labels, graph = make_sbm_dataset(60, n_columns=6)
    graph = sparse.triu(graph).tocsr()
    graph.data = rng.uniform(10, 100, graph.nnz)
    extended_X = np.vstack([X, X[:2]]) if has_features else None
    X = X if has_features else None
    disen.save(
        estimator.fit(X, mask_labels(labels, slice(30)), graph=graph), tmp_path / "m"
    )
    predict = getattr(disen.load(tmp_path / "m"), method)
    extended = sparse.block_diag([graph, np.array([[0, 1e7], [0, 0]])])
    np.testing.assert_allclose(
        predict(extended_X, graph=extended)[:60], predict(X, graph=graph), atol=1e-3
    )
