"""Every input form gives the same labels by id, or an error."""

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from disen import CouplingSNE, GraphSmoother, IPGDNClassifier, metrics
from disen._utils.errors import InputError
from disen.graph import align_node_arguments, check_graph
from disen.io import read_edges, read_table

N_NODES = 24
ROWS = np.arange(N_NODES)
CLASSES = ROWS % 3
# Each class is a clique. Only the edges determine the class of an unlabeled node.
EDGES = np.argwhere(np.triu(CLASSES[:, None] == CLASSES, 1))
Y = np.where(ROWS < 12, CLASSES, -1)
Y_VAL = np.where((ROWS >= 12) & (ROWS < 18), CLASSES, -1)
X = np.column_stack([np.eye(3)[CLASSES] * (Y >= 0)[:, None], np.sin(ROWS) / 10])
ID_KINDS = {
    "from 0": ROWS,
    "from 1": ROWS + 1,
    "gapped": 2**53 + 7 * ROWS,
    "text": np.array([f"n{row}" for row in ROWS], dtype=object),
}


def make_classifier(**params):
    return IPGDNClassifier.gcn(**{"max_iter": 60, "random_state": 0} | params)


def make_edge_frame(ids, rng):
    return pd.DataFrame(
        ids[rng.permuted(rng.permutation(EDGES), axis=1)], columns=["from", "to"]
    )


def make_networkx_graph(ids, rng):
    graph = nx.empty_graph(rng.permutation(ids).tolist())
    graph.add_edges_from(make_edge_frame(ids, rng).to_numpy().tolist())
    return graph


def make_adjacency_frame(ids, rng):
    frame = nx.to_pandas_adjacency(make_networkx_graph(ids, rng))
    return frame.iloc[:, rng.permutation(N_NODES)]


def make_igraph_graph(ids, rng):
    return pytest.importorskip("igraph").Graph.from_networkx(make_networkx_graph(ids, rng))


GRAPH_FORMS = {
    "edge frame": make_edge_frame,
    "edge array": lambda ids, rng: make_edge_frame(ids, rng).to_numpy(),
    "edge list": lambda ids, rng: make_edge_frame(ids, rng).to_numpy().tolist(),
    "frame with a row counter": lambda ids, rng: make_edge_frame(ids, rng).reset_index(),
    "polars": lambda ids, rng: pytest.importorskip("polars").from_pandas(
        make_edge_frame(ids, rng)
    ),
    "networkx": make_networkx_graph,
    "multigraph keys": lambda ids, rng: list(
        nx.MultiGraph(make_networkx_graph(ids, rng)).edges
    ),
    "igraph": make_igraph_graph,
    "adjacency frame": make_adjacency_frame,
}
EDGE_WRITERS = {
    "csv": lambda graph, path: nx.to_pandas_edgelist(graph).to_csv(path),
    "parquet": lambda graph, path: nx.to_pandas_edgelist(graph).to_parquet(path),
    "xlsx": lambda graph, path: nx.to_pandas_edgelist(graph).to_excel(path, index=False),
    "matrix.csv": lambda graph, path: nx.to_pandas_adjacency(graph).to_csv(path),
    "sif": lambda graph, path: path.write_text(
        "".join(f"{u} pp {v}\n" for u, v in graph.edges)
    ),
    "edgelist": nx.write_edgelist,
    "graphml": nx.write_graphml,
    "gml": nx.write_gml,
    "gexf": nx.write_gexf,
    "net": nx.write_pajek,
}


def make_table(values, ids, order):
    table_class = pd.DataFrame if values.ndim == 2 else pd.Series
    return table_class(values, pd.Index(ids, name="id")).iloc[order]


def assert_nodes_are_matched(features, y, y_val, graph, ids):
    """Check the row of every feature, label and edge that a fit would receive."""
    node_ids, (features, y, y_val) = align_node_arguments(
        graph, X=features, y=y, y_val=y_val
    )
    adjacency = check_graph(graph, N_NODES, node_ids).adjacency
    rows = np.abs(np.asarray(features)[:, 3, None] - X[:, 3]).argmin(axis=1)
    assert node_ids is None or list(node_ids) in (ids[rows].tolist(), ROWS.tolist())
    np.testing.assert_array_equal([y, y_val], [Y[rows], Y_VAL[rows]])
    endpoints = rows[np.column_stack(adjacency.nonzero())]
    np.testing.assert_array_equal(np.unique(np.sort(endpoints), axis=0), EDGES)


@pytest.mark.parametrize("id_kind", ID_KINDS)
@pytest.mark.parametrize("graph_form", GRAPH_FORMS)
def test_arguments_with_ids_are_matched_in_any_order(id_kind, graph_form):
    ids, rng = ID_KINDS[id_kind], np.random.default_rng(0)
    for _ in range(4):
        orders = [ROWS if rng.random() < 0.3 else rng.permutation(ROWS) for _ in range(3)]
        tables = map(make_table, (X, Y, Y_VAL), [ids] * 3, orders, strict=True)
        assert_nodes_are_matched(*tables, GRAPH_FORMS[graph_form](ids, rng), ids)


@pytest.mark.parametrize("id_kind", ID_KINDS)
@pytest.mark.parametrize("graph_form", GRAPH_FORMS)
@pytest.mark.parametrize(
    "remove_ids",
    [
        np.asarray,
        lambda table: table.reset_index(drop=True),
        lambda table: pytest.importorskip("polars").from_pandas(
            table.rename(columns=str) if table.ndim == 2 else table
        ),
    ],
)
def test_argument_that_lost_its_ids_raises(id_kind, graph_form, remove_ids):
    ids, rng = ID_KINDS[id_kind], np.random.default_rng(1)
    graph = GRAPH_FORMS[graph_form](ids, rng)
    for lost_index in range(3):
        tables = [make_table(v, ids, rng.permutation(ROWS)) for v in (X, Y, Y_VAL)]
        tables[lost_index] = remove_ids(tables[lost_index])
        with pytest.raises(InputError, match="no ids"):
            assert_nodes_are_matched(*tables, graph, ids)
    features, y, y_val = (make_table(v, ids, ROWS[::-1]) for v in (X, Y, Y_VAL))
    with pytest.raises(InputError, match=r"X has no node ids|X has the default index"):
        assert_nodes_are_matched(remove_ids(features), y, y_val, graph, ids)


@pytest.mark.parametrize("extension", EDGE_WRITERS)
def test_files_are_matched_in_any_order(extension, tmp_path, rng):
    for ids in (ID_KINDS["from 1"], ID_KINDS["text"]):
        nodes_path, edges_path = tmp_path / "nodes.csv", tmp_path / f"edges.{extension}"
        make_table(X, ids, rng.permutation(ROWS)).add_prefix("x").to_csv(nodes_path)
        EDGE_WRITERS[extension](make_networkx_graph(ids, rng), edges_path)
        strings = ids.astype(str)
        y, y_val = (make_table(v, strings, rng.permutation(ROWS)) for v in (Y, Y_VAL))
        assert_nodes_are_matched(
            read_table(nodes_path), y, y_val, read_edges(edges_path), strings
        )


@pytest.mark.parametrize(
    ("id_kind", "graph_form"), list(zip([*ID_KINDS] * 3, GRAPH_FORMS, strict=False))
)
@pytest.mark.parametrize("has_features", [True, False])
def test_classifier_gives_the_same_labels_by_id(id_kind, graph_form, has_features):
    ids, rng = ID_KINDS[id_kind], np.random.default_rng(2)
    features, y, y_val, classes = (
        make_table(values, ids, rng.permutation(ROWS)) for values in (X, Y, Y_VAL, CLASSES)
    )
    features = features if has_features else None
    model = make_classifier().fit(
        features, y, graph=GRAPH_FORMS[graph_form](ids, rng), y_val=y_val
    )
    np.testing.assert_array_equal(
        pd.Series(model.transduction_, model.node_ids_)[ids], CLASSES
    )
    features = features[::-1] if has_features else None
    assert model.score(features, classes, graph=GRAPH_FORMS[graph_form](ids, rng)) == 1


def test_arguments_without_ids_are_matched_by_position():
    matrix = sparse.coo_array((np.ones(len(EDGES)), EDGES.T), (N_NODES, N_NODES))
    for graph in (EDGES, EDGES.T, matrix, matrix.toarray(), nx.Graph(matrix)):
        assert_nodes_are_matched(X, Y, Y_VAL, graph, ROWS)
        assert_nodes_are_matched(pd.DataFrame(X), pd.Series(Y), Y_VAL, graph, ROWS)
    ids = ID_KINDS["text"]
    assert_nodes_are_matched(pd.DataFrame(X, ids), Y, pd.Series(Y_VAL), matrix, ids)
    assert_nodes_are_matched(X, pd.Series(Y, ids), Y_VAL, matrix, ids)


@pytest.mark.parametrize(
    ("features", "y", "graph", "message"),
    [
        (pd.DataFrame(X), pd.Series(Y)[::-1], EDGES, "rename_axis"),
        (pd.DataFrame(X)[::-1], Y, sparse.eye_array(N_NODES), "sort_index"),
        (X, Y, nx.Graph(EDGES.tolist()), r"index=list\(graph\)"),
        (pd.DataFrame(X, ROWS + 1), pd.Series(Y, ROWS + 2), None, "lacks the nodes 1"),
        (pd.DataFrame(X, ROWS + 1)[1:], pd.Series(Y, ROWS + 1), None, "unknown nodes: 1"),
        (pd.DataFrame(X), Y, nx.empty_graph(N_NODES + 1), "unknown nodes: 24"),
        (pd.DataFrame({"x": X[:, 0], "node_id": ROWS[::-1]}), Y, EDGES, "set_index"),
        (X, Y, EDGES + 1, "count from 1"),
        (X, np.eye(3)[CLASSES] * (Y >= 0)[:, None], EDGES, "one-hot"),
        (None, np.where(ROWS < 3, CLASSES, -1), nx.Graph(EDGES.tolist()), "either order"),
    ],
)
def test_ambiguous_input_error_says_what_to_pass(features, y, graph, message):
    with pytest.raises(InputError, match=message):
        make_classifier().fit(features, y, graph=graph)


def test_pipeline_must_keep_the_index(rng):
    ids = rng.permutation(ROWS)
    features, y = pd.DataFrame(X, ids), pd.Series(Y, ids)
    pipeline = make_pipeline(StandardScaler(), make_classifier())
    with pytest.raises(InputError, match="set_output"):
        pipeline.fit(features, y, ipgdnclassifier__graph=ids[EDGES])
    pipeline.set_output(transform="pandas").fit(
        features, y, ipgdnclassifier__graph=ids[EDGES]
    )
    np.testing.assert_array_equal(pipeline.predict(features, graph=ids[EDGES]), CLASSES)
    with pytest.raises(InputError, match="X has no node ids"):
        pipeline[-1].predict(
            pipeline[0].transform(features).reset_index(drop=True), graph=ids[EDGES]
        )


@pytest.mark.parametrize("first_node", [0, 1])
def test_networkx_graph_orders_the_rows_without_features(first_node):
    graph = nx.Graph((EDGES + first_node).tolist())
    rows = np.array(list(graph)) - first_node
    model = make_classifier().fit(None, np.ma.array(CLASSES, mask=Y < 0)[rows], graph=graph)
    np.testing.assert_array_equal(model.transduction_, CLASSES[rows])
    embedder = CouplingSNE(max_iter=1).fit(None, graph=graph)
    assert embedder.node_ids_.tolist() == model.node_ids_.tolist() == list(graph)


def test_square_frame_with_endpoint_names_is_a_list_of_edges():
    frame = pd.DataFrame(
        {"source": [0, 1, 2, 3], "target": [1, 2, 3, 0], "weight": 2, "timestamp": 5}
    )
    np.testing.assert_array_equal(
        check_graph(frame, 4).adjacency.toarray(), nx.to_numpy_array(nx.cycle_graph(4))
    )


def test_smoother_and_metrics_match_by_id(rng):
    ids = ID_KINDS["text"]
    features, shuffled = (
        make_table(X, ids, rows) for rows in (ROWS, rng.permutation(ROWS))
    )
    smoother = GraphSmoother(1.0).set_output(transform="pandas")
    np.testing.assert_allclose(
        smoother.fit_transform(shuffled, graph=make_networkx_graph(ids, rng)).loc[ids],
        smoother.fit_transform(X, graph=EDGES),
        atol=1e-5,
    )
    assert metrics.distance_correlation(features, shuffled) == pytest.approx(1)
    classes = make_table(CLASSES, ids, ROWS)
    assert metrics.clustering_scores(classes, classes[shuffled.index])["accuracy"] == 1


@pytest.mark.parametrize("name", ["Unnamed: 0", "index"])
def test_row_counter_is_not_a_feature(name):
    frame = pd.DataFrame(X).add_prefix("x")
    actual, expected = (
        make_classifier(max_iter=3).fit_transform(features, Y, graph=EDGES)
        for features in (frame.assign(**{name: ROWS}), frame)
    )
    np.testing.assert_array_equal(actual, expected)
    with pytest.raises(InputError, match="row counter"):
        CouplingSNE().fit(frame.assign(**{name: ROWS}))


def test_labels_in_node_number_order_are_matched_by_number():
    graph = nx.Graph(EDGES.tolist())
    model = make_classifier().fit(None, CLASSES, graph=graph)
    expected = make_classifier().fit(None, pd.Series(CLASSES), graph=graph)
    assert list(graph) != ROWS.tolist()
    np.testing.assert_array_equal(model.node_ids_, ROWS)
    np.testing.assert_array_equal(model.label_distributions_, expected.label_distributions_)
    np.testing.assert_array_equal(model.predict(None, graph=graph), model.transduction_)
