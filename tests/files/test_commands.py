import sys
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import disen
from disen.cli import main
from disen.datasets import make_factor_graph
from disen.io import read_table

from ..helpers import compute_1nn_accuracy, make_blobs
from .examples import SHORT_FIT_OPTIONS, write_file, write_node_tables

CLASSIFY = f"classify nodes.csv --edges edges.csv --label topic {SHORT_FIT_OPTIONS}"


@pytest.fixture
def node_tables():
    return write_node_tables()


def read_outputs(directory="result"):
    return {path.name: path.read_bytes() for path in Path(directory).iterdir()}


def test_classify_writes_predictions_and_prints_a_summary(run, node_tables):
    nodes, _, y_true = node_tables
    summary = run(CLASSIFY)
    assert set(read_outputs()) == {
        "predictions.csv",
        "embedding.csv",
        "model.npz",
        "report.html",
    }
    predictions = pd.read_csv("result/predictions.csv")
    assert list(predictions) == ["id", "label", "confidence", "p_art", "p_law", "p_sport"]
    assert (
        predictions["id"].equals(nodes["id"])
        and np.mean(predictions["label"] == y_true) > 0.85
    )
    np.testing.assert_allclose(predictions.iloc[:, 3:].sum(axis=1), 1, atol=1e-5)
    assert predictions["confidence"].equals(predictions.iloc[:, 3:].max(axis=1))
    assert (
        compute_1nn_accuracy(
            read_table("result/embedding.csv")[["x", "y"]].to_numpy(), y_true
        )
        > 0.8
    )
    for fragment in "90 rows", "45 of 90 label", "45 held-out labels", "features alone":
        assert fragment in summary
    assert "contains the features" not in summary


def test_cross_validation_on_random_labels_is_at_chance(run, rng):
    table = pd.DataFrame(rng.normal(size=(100, 60))).assign(y=np.arange(100) % 2)
    summary = run(
        f"classify {write_file(table.to_csv())} --label y --no-report {SHORT_FIT_OPTIONS}"
    )
    assert float(summary.partition("labels: ")[2].partition("%")[0]) < 68


@pytest.mark.parametrize(
    "inputs",
    [
        "--edges edges.csv",
        "",
        "--edges edges.csv --features triples.csv",
        "--edges edges.csv --ignore 2 3 4 5 6",
    ],
)
def test_predict_matches_classify_with_reordered_columns(run, node_tables, inputs):
    nodes = node_tables[0]
    triples = nodes[["id", "town"]].assign(value=2).rename(columns={"town": "feature"})
    triples.to_csv("triples.csv", index=False)
    run(f"classify nodes.csv --label topic --no-report --max-iter 2 --folds 0 {inputs}")
    nodes.iloc[::-1, -2::-1].rename(columns=str.upper).to_csv(
        "new.csv", index=False, sep=";"
    )
    triples[::-1].to_csv("triples.csv", index=False)
    run(f"predict result/model.npz new.csv --out more {inputs.partition('--ignore')[0]}")
    first, second = (read_table(f"{name}/predictions.csv") for name in ("result", "more"))
    pd.testing.assert_frame_equal(second[::-1], first, atol=1e-4)


def test_saved_model_predicts_from_python(run, node_tables, run_failing):
    run(f"{CLASSIFY} --no-report --folds 0")
    model = disen.load("result/model.npz")
    probabilities = model.predict_proba(model.read("nodes.csv", edges="edges.csv"))
    assert list(probabilities.idxmax(axis=1)) == list(
        read_table("result/predictions.csv")["label"]
    )
    assert "needs --edges" in run_failing("predict result/model.npz nodes.csv --out more")


def test_predict_errors_advise_no_flag_that_changes_the_result(
    run, node_tables, run_failing
):
    nodes = node_tables[0]
    run(f"{CLASSIFY} --no-report --folds 0 --max-iter 1")
    predict = "predict result/model.npz new.csv --edges edges.csv --out more"
    nodes[:5].to_csv("new.csv", index=False)
    for options in "", "--unknown-nodes add":
        message = run_failing(f"{predict} {options}")
        assert "list every node" in message and "--unknown-nodes" not in message
    for column, value in ("height", "tall"), ("joined", "soon"), ("joined", "01/02/2020"):
        invalid = nodes.astype(str)
        invalid.loc[3, column] = value
        invalid.to_csv("new.csv", index=False)
        message = run_failing(predict)
        assert column in message and "--" not in message


def test_table_without_header(run, node_tables, run_failing):
    nodes = node_tables[0]
    nodes.to_csv("nodes.csv", index=False, header=False)
    assert "no header" in run(
        CLASSIFY.replace("topic", "-1") + " --no-report --ignore 4 --folds 0"
    )
    predict = "predict result/model.npz nodes.csv --edges edges.csv --no-report --out"
    nodes.iloc[:, :-1].to_csv("nodes.csv", index=False, header=False)
    run(f"{predict} more")
    assert read_outputs("more")["predictions.csv"] == read_outputs()["predictions.csv"]
    nodes.assign(extra=1).to_csv("nodes.csv", index=False, header=False)
    assert "7 columns without a header" in run_failing(f"{predict} other")


def test_featureless_graph_with_classes_minus_one_and_plus_one(run):
    write_file("id,y\na,-1\nb,\nc,\nd,+1\ne,\nf,\n", "nodes.csv")
    write_file("a b\nb c\nc a\nd e\ne f\nf d\n", "edges.csv")
    assert "Too few labels" in run("classify nodes.csv --edges edges.csv --label y")
    labels = pd.read_csv("result/predictions.csv", dtype=str)["label"]
    assert labels.tolist() == ["-1"] * 3 + ["+1"] * 3


def test_predict_embeds_new_rows(run):
    X, classes = make_blobs(200)
    table = pd.DataFrame(X * np.logspace(0, 7, 8)).add_prefix("v").assign(kind=classes)
    table[:150].to_csv("table.csv", index=False)
    summary = run("embed table.csv --color kind --out map --max-iter 200")
    assert "Scaled to unit variance" in summary and "contains the features" in summary
    assert set(read_outputs("map")) == {"embedding.csv", "model.npz", "report.html"}
    table.iloc[:, ::-1].to_csv("all.csv", index=False)
    run("predict map/model.npz all.csv --out more")
    fitted, transformed = (read_table(f"{name}/embedding.csv") for name in ("map", "more"))
    pd.testing.assert_frame_equal(transformed[:150], fitted)
    assert (
        list(transformed) == ["x", "y"]
        and compute_1nn_accuracy(transformed.to_numpy(), classes) == 1
    )


@pytest.mark.parametrize("n_dims", [1, 3])
def test_embedding_depends_on_seed_but_not_on_thread_count(run, node_tables, n_dims):
    command = f"embed nodes.csv --edges edges.csv --max-iter 50 --n-components {n_dims}"
    for directory, options in ("a", "--n-jobs 1"), ("b", "--n-jobs 2"), ("c", "--seed 1"):
        run(f"{command} --init random --out {directory} {options}")
    a, b, c = (read_outputs(directory)["embedding.csv"] for directory in "abc")
    assert a == b != c and read_table("a/embedding.csv").shape == (90, n_dims)


@pytest.mark.parametrize(
    ("command", "expected_message"),
    [
        ("classify absent.csv --label topic", "no file absent.csv"),
        ("classify nodes.csv --label topik", "no column 'topik' for --label"),
        ("classify nodes.csv --label topic --unlabelled art law", "only the class 'sport'"),
        ("classify nodes.csv --label topic --n-channels 0", "n_channels must be"),
        ("classify nodes.csv --label topic --folds 1", "--folds must be"),
        ("classify nodes.csv --label topic --seed -1", "--seed must be"),
        ("classify nodes.csv --label topic --weight w", "columns of the --edges file"),
        (
            "classify nodes.csv --label topic --edges edges.csv --id joined",
            "nodes.csv lacks",
        ),
        ("embed nodes.csv --ignore height income", "No column of nodes.csv"),
        ("embed nodes.csv --genes CD4", "requires an .h5ad file"),
        ("embed nodes.csv --show absent", "no column 'absent' for --show"),
        ("embed nodes.csv --show town --ignore town", "ignored columns: town"),
        ("embed nodes.csv --metric nonsense", "nonsense"),
        ("embed nodes.csv --metric precomputed", "not supported"),
        ("embed nodes.csv --n-jobs 0", "n_jobs"),
        ("classify nodes.csv --label topic --learn-factors", "needs --edges"),
        ("embed nodes.csv --encoding nonsense", "unknown encoding"),
        ("embed nodes.csv --out edges.csv/map", "edges.csv is a file"),
        ("predict nodes.csv nodes.csv", "not a disen model"),
    ],
)
def test_input_error_prints_one_line_and_writes_nothing(
    run_failing, node_tables, command, expected_message
):
    assert expected_message in run_failing(command)
    assert not Path("result").exists()


def test_control_characters_are_escaped(run):
    table = write_file(
        "id,\x1b[2Jx,y\n" + "".join(f"n{k},{k % 7},{k * k}\n" for k in range(40))
    )
    summary = run(f"embed {table} --no-report --max-iter 20")
    assert "\x1b" not in summary and "\\x1b[2J" in summary


def test_missing_library_names_its_extra(run_failing, monkeypatch):
    monkeypatch.setitem(sys.modules, "plotly", None)
    assert '".[cli]"' in run_failing("demo")


@pytest.mark.parametrize("command", ["classify", "predict", "embed", "demo"])
def test_help_lists_options(command, capsys):
    with pytest.raises(SystemExit, match="0"):
        main([command, "--help"])
    assert "--overwrite" in capsys.readouterr().out


def test_demo_classifies_digits(run, capsys):
    assert main(["demo"]) == 0
    stdout, stderr = capsys.readouterr()
    assert float(stdout.partition("unlabeled digits: ")[2].partition("%")[0]) > 93
    assert "cross-validation" in stderr  # a progress bar
    assert plt.imread("demo/map.png").std() > 0.05 and "report.html" in read_outputs("demo")

    # The next run deletes the demo's files, except for the one that it reads.
    options = "--out demo --overwrite --no-report --max-iter 5"
    run(f"embed demo/digits.csv {options}")
    assert set(read_outputs("demo")) == {"digits.csv", "embedding.csv", "model.npz"}
    write_node_tables()
    run(f"embed nodes.csv {options}")
    assert set(read_outputs("demo")) == {"embedding.csv", "model.npz"}


def test_learn_factors_adds_factors_to_the_report(run):
    dataset = make_factor_graph(200, 2, 4, mean_degree=30, n_features=2, random_state=0)
    communities = dataset.communities[:, 0]
    pd.DataFrame(dataset.X).add_prefix("v").assign(y=communities).to_csv("nodes.csv")
    sparse.save_npz("graph.npz", dataset.graph)
    options = "--edges graph.npz --label y --learn-factors --n-channels 2 --n-layers 1"
    assert "Factors were found" in run(
        f"classify nodes.csv {options} --max-iter 30 --folds 0"
    )
    page = Path("result/report.html").read_text("utf-8")
    assert (
        "Factor 2: " in page and "Strongest features: v" in page and "community 4" in page
    )
    run("predict result/model.npz nodes.csv --edges graph.npz --no-report --out more")
    assert read_outputs("more")["predictions.csv"] == read_outputs()["predictions.csv"]
