"""The baselines, the threshold, the reasons and the GraphML file of the command line."""

from pathlib import Path

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import average_precision_score, precision_recall_fscore_support

from benchmarks.explanations import make_planted_dataset
from disen.cli import main
from disen.cli.baselines import GraphBaseline
from disen.graph import check_graph
from disen.io import read_table, write_table
from disen.prediction_analysis import PredictionAnalysis, Threshold, find_rare_class

from ..helpers import make_sbm_dataset
from .examples import SHORT_FIT_OPTIONS, make_node_table, write_node_tables

INPUTS = "nodes.csv --edges edges.csv"


@pytest.mark.parametrize(
    ("shift", "minimum", "maximum"), [(0, 0.95, 1), (1, 0.95, 1), (None, 0.2, 0.45)]
)
def test_graph_baseline_learns_which_classes_are_adjacent(shift, minimum, maximum, rng):
    classes, sources = np.arange(600) % 3, np.repeat(np.arange(600), 5)
    shifts = rng.integers(0, 3, 3000) if shift is None else shift
    targets = 3 * rng.integers(0, 200, 3000) + (classes[sources] + shifts) % 3
    graph = check_graph(np.column_stack([sources, targets]), 600, directed=True)
    test_mask = np.arange(600) >= 450
    y = np.where(test_mask, -1, classes)
    y_pred = GraphBaseline(graph, 3, 0).predict(y, test_mask, None).argmax(axis=1)
    assert minimum <= np.mean(y_pred == classes[test_mask]) <= maximum


def test_metrics_equal_those_of_scikit_learn(rng):
    probabilities, y = rng.dirichlet([1, 1, 1], 200).round(1), rng.integers(-1, 3, 200)
    analysis = PredictionAnalysis(probabilities, y, Threshold(2, 0.2))
    assert np.array_equal(analysis.y_pred == 2, probabilities[:, 2] >= 0.2)
    expected = precision_recall_fscore_support(
        y[y >= 0], analysis.y_pred[y >= 0], average=None
    )
    np.testing.assert_allclose(
        analysis.compute_class_metrics(), np.array(expected)[[3, 1, 0]]
    )
    assert analysis.compute_precision_recall(2).average_precision == pytest.approx(
        average_precision_score(y[y >= 0] == 2, probabilities[y >= 0, 2])
    )
    assert find_rare_class(y) is None and find_rare_class(np.array([1] * 9 + [0, -1])) == 0


def test_rare_class_leads_the_summary_and_takes_the_threshold(run, run_failing):
    X, _, _ = make_sbm_dataset(200)
    nodes = pd.DataFrame(X[:, :3], columns=list("abc"))
    nodes["topic"] = np.where(nodes["a"].rank() > 180, "fraud", "ok")
    write_table(nodes, "nodes.csv")
    printed = run(f"classify nodes.csv --label topic --threshold 0.02 {SHORT_FIT_OPTIONS}")
    precision, accuracy = (line for line in printed.splitlines() if "held-out" in line)
    assert precision.startswith("Average precision for fraud")
    assert precision.endswith("the majority class: 10.0%")
    assert accuracy.endswith("the majority class: 90.0%")
    assert "Class fraud: recall" in printed and "Signals used: the features" in printed
    run("predict result/model.npz nodes.csv --threshold 0.9 --positive fraud --out new")
    for directory, threshold in ("result", 0.02), ("new", 0.9):
        table = read_table(f"{directory}/predictions.csv")
        is_fraud = table["label"] == "fraud"
        assert is_fraud.equals(table["p_fraud"] >= threshold)
        assert table["confidence"].equals(table["p_fraud"].where(is_fraud, table["p_ok"]))
    for options, expected in [
        ("--threshold 0.5", "needs --positive"),
        ("--threshold 2 --positive ok", "--threshold must be"),
        ("--positive spam", "--positive must be one of"),
        ("--reasons -1", "--reasons must be"),
        ("--graphml --no-report", "--graphml needs"),
    ]:
        assert expected in run_failing(
            f"predict result/model.npz nodes.csv --out x {options}"
        )


def test_summary_says_that_the_graph_is_ignored(run):
    write_node_tables()
    options = "--n-layers 0 --max-iter 5 --folds 0 --no-report"
    assert "the model ignores the graph" in run(
        f"classify {INPUTS} --label topic {options}"
    )


def test_explain_and_reasons_name_the_planted_causes(run, capsys):
    planted = make_planted_dataset(600, seed=0)
    labels = np.where(planted.values > 0, "up", "down")
    write_table(planted.X.assign(y=np.where(np.arange(600) < 500, labels, "")), "nodes.csv")
    planted.edges.to_csv("edges.csv", index=False)
    options = "--directed --n-layers 1 --max-iter 80 --folds 0 --no-report --reasons 2"
    run(f"classify {INPUTS} --label y {options}")
    table = read_table("result/predictions.csv")[500:]
    assert np.mean(table["neighbor_1"] == planted.causes[500:]) >= 0.9
    assert (
        np.mean((table["feature_1"] == "signal") & (table["relation_1"] == "cause")) >= 0.9
    )

    explain = f"explain result/model.npz {INPUTS}"
    lines = run(f"{explain} --node n550 --top 1").splitlines()
    row = table.loc["n550"]
    assert lines[2] == f"n550: {row['label']}, with probability {row['confidence']:.1%}"
    for line, kind in zip(lines[4::2], ("feature", "neighbor", "relation"), strict=True):
        effect, name = line.split()[:2]
        assert name == row[f"{kind}_1"]
        assert float(effect) == pytest.approx(row[f"{kind}_1_effect"], rel=0.01)
    assert run(f"{explain} --top 1").split("features")[1].split()[1] == "signal"
    assert "n550: down" in run(f"{explain} --node n550 --class down")
    assert main(f"{explain} --node n550 nobody".split()) == 1
    assert "not in nodes.csv: 'nobody'" in capsys.readouterr().err


def test_reasons_follow_the_ids_of_a_reordered_table(run):
    nodes, _, _ = write_node_tables()
    nodes[["id", "topic"]].to_csv("nodes.csv", index=False)
    nodes[["id"]][::-1].to_csv("reversed.csv", index=False)
    options = "--edges edges.csv --reasons 1 --no-report"
    run(f"classify nodes.csv --label topic --max-iter 8 --folds 0 {options}")
    run(f"predict result/model.npz reversed.csv {options} --out new")
    expected, actual = (read_table(f"{name}/predictions.csv") for name in ("result", "new"))
    assert "feature_1" not in actual
    assert actual["neighbor_1"][expected.index].equals(expected["neighbor_1"])


def test_graphml_has_the_predictions_the_coordinates_and_every_edge(run):
    nodes, edges, _ = make_node_table()
    names = {"p000": '<a & "b">', "p007": "bell\a", "art": "</data>"}
    nodes, edges = nodes.replace(names), edges.replace(names)
    edges = edges.assign(weight=np.arange(len(edges)) + 1.0, relation="a")
    edges = pd.concat([edges, edges[:5].assign(relation="b<")])
    write_table(nodes.set_index("id"), "nodes.csv")
    edges.to_csv("edges.csv", index=False)
    command = f"classify {INPUTS} --label topic --directed --max-iter 2 --folds 0"
    run(f"{command} --graphml")
    graph = nx.relabel_nodes(
        nx.read_graphml("result/graph.graphml"), {r"bell\x07": "bell\a"}
    )
    actual = nx.to_pandas_edgelist(graph)[edges.columns]
    assert set(actual.itertuples(False)) == set(edges.itertuples(False))
    attributes = pd.DataFrame.from_dict(dict(graph.nodes(data=True)), "index").loc[
        nodes["id"]
    ]
    predictions, embedding = (
        read_table(f"result/{name}.csv") for name in ("predictions", "embedding")
    )
    assert attributes["predicted label"].tolist() == predictions["label"].tolist()
    assert attributes["given label"].count() == 45 and attributes["x"].std() > 0
    np.testing.assert_allclose(attributes["embedding y"], embedding["y"], rtol=1e-5)
    run(f"{command} --overwrite --no-report")
    assert not Path("result/graph.graphml").exists()
