"""Directions, relations and weights, from a file to the model."""

import networkx as nx
import numpy as np
import pandas as pd
import pytest
import sklearn

import disen
from disen.graph import check_graph
from disen.io import read_dataset, read_edges

from .examples import write_node_tables

CLASSIFY = "classify nodes.csv --label topic --folds 0 --no-report --max-iter 3"


@pytest.fixture
def edges():
    edges = write_node_tables()[1]
    edges["kind"] = np.array(["calls", "pays", None])[np.arange(len(edges)) % 3]
    edges["amount"] = 10.0 + np.arange(len(edges)) % 7
    edges.to_csv("edges.csv", index=False)
    return edges


def get_schema(path="result/model.npz"):
    return disen.load(path).estimator.model_.preprocessor.graph_schema


def read_probabilities(directory):
    return pd.read_csv(f"{directory}/predictions.csv", index_col=0).filter(like="p_")


@pytest.mark.parametrize("features", ["", "--ignore height income joined town about"])
def test_flags_reach_the_model_and_predict_reuses_them(run, run_failing, edges, features):
    output = run(f"{CLASSIFY} --edges edges.csv --directed --relation kind {features}")
    assert "Edges: directed" in output and "Relations: calls" in output
    schema = get_schema()
    assert schema.relations == ("calls", "pays") and schema.n_message_types == 6
    pd.read_csv("nodes.csv")[::-1].to_csv("reversed.csv", index=False)
    predict = "predict result/model.npz reversed.csv --no-report --edges"
    run(f"{predict} edges.csv --out more")
    expected = read_probabilities("result")
    np.testing.assert_allclose(
        read_probabilities("more").loc[expected.index], expected, atol=1e-3
    )
    edges.replace("pays", "owes").to_csv("other.csv", index=False)
    assert "'owes'" in run_failing(f"{predict} other.csv --out other")


def test_declared_direction_and_named_relation_are_used_unless_disabled(run, edges):
    graph = nx.from_pandas_edgelist(
        edges.dropna().rename(columns={"kind": "relation"}),
        edge_attr="relation",
        create_using=nx.DiGraph,
    )
    nx.write_graphml(graph, "edges.graphml")
    run(f"{CLASSIFY} --edges edges.graphml")
    assert get_schema().n_message_types == 4
    run(f"{CLASSIFY} --edges edges.graphml --no-directed --relation none --overwrite")
    assert get_schema().n_message_types == 1
    ids = pd.Index(pd.read_csv("nodes.csv")["id"])
    expected = check_graph(graph, len(ids), ids, directed="auto").typed_adjacencies
    for form, form_ids in [
        (read_edges("edges.graphml"), ids),
        (read_dataset("nodes.csv", edges="edges.graphml").edges, None),
    ]:
        actual = check_graph(form, len(ids), form_ids, directed="auto").typed_adjacencies
        assert [(a != b).nnz for a, b in zip(actual, expected, strict=True)] == [0] * 4


def test_remote_edge_does_not_change_file_predictions(run, edges):
    run(f"{CLASSIFY} --edges edges.csv --weight amount --n-layers 2")
    nodes = pd.read_csv("nodes.csv")
    pd.concat([nodes, nodes[:2].assign(id=["x", "y"])]).to_csv("more.csv", index=False)
    remote = pd.DataFrame({"source": ["x"], "target": ["y"], "amount": [1e7]})
    pd.concat([edges, remote]).to_csv("more_edges.csv", index=False)
    model = disen.load("result/model.npz")
    data = model.read("more.csv", edges="more_edges.csv")
    np.testing.assert_allclose(
        model.predict_proba(data)[:-2], model.estimator.label_distributions_, atol=1e-4
    )
    with sklearn.config_context(transform_output="pandas"):
        np.testing.assert_allclose(
            model.transform(data)[:-2], model.estimator.embedding_, atol=1e-4
        )


def test_directed_needs_edges(run_failing, edges):
    assert "needs --edges" in run_failing(f"{CLASSIFY} --directed")
