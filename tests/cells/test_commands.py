"""The command line's options for cells, and its label "unknown"."""

import gzip
import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.io
from scipy import sparse

import disen
from disen.cli import main
from disen.io import read_table

from ..helpers import compute_1nn_accuracy
from .simulation import (
    SHORT_FIT_OPTIONS,
    get_predicted_types,
    make_cells,
    normalize_total,
    simulate_cells,
    simulate_counts,
    simulate_related_types,
)

TYPES = np.arange(150) % 3
FIT_OPTIONS = "--folds 0 --max-iter 30 --n-layers 1 --no-report"


@pytest.fixture(autouse=True)
def in_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run_command(command):
    assert main([*command.split(), "--quiet"]) == 0


def test_predict_labels_novel_cells_unknown_and_writes_h5ad():
    query = simulate_cells(np.arange(120) % 4, 2)
    query.X = np.log2(1 + normalize_total(query.X, 1e6))
    query.X[0] = 0
    query.write_h5ad("query.h5ad")
    simulate_cells(TYPES, 1).write_h5ad("reference.h5ad")
    run_command(f"classify reference.h5ad --label type {FIT_OPTIONS}")
    predict = "predict result/model.npz query.h5ad --out new --no-report --overwrite"
    run_command(f"{predict} --h5ad")
    cells = pytest.importorskip("anndata").read_h5ad("new/annotated.h5ad")
    labels, is_new = cells.obs["disen_label"].astype(str), cells.obs["type"] == "Mono"
    assert list(labels) == list(read_table("new/predictions.csv")["label"])
    assert labels.iloc[0] == "unknown" and np.mean(labels[is_new] == "unknown") > 0.8
    assert np.mean((labels == cells.obs["type"].astype(str))[~is_new]) > 0.8
    assert list(cells.obsm["disen_probabilities"]) == ["B", "NK", "T"]
    assert read_table("new/novelty.csv")["novelty"].equals(cells.obs["disen_novelty"])
    run_command(f"{predict} --min-confidence 0")
    assert "unknown" not in set(read_table("new/predictions.csv")["label"])
    assert not Path("new/annotated.h5ad").exists()


def read_results(directory):
    table = read_table(f"{directory}/predictions.csv")
    return table.join(read_table(f"{directory}/novelty.csv"))


def assert_same_results(table, cells):
    np.testing.assert_array_equal(table["label"], get_predicted_types(cells))
    for name in "confidence", "novelty":
        np.testing.assert_allclose(
            table[name], cells.obs[f"type_predicted_{name}"], atol=1e-4
        )


@pytest.mark.parametrize("pool_cells", [True, False])
def test_predict_equals_transfer_labels(pool_cells):
    reference_types, types = np.repeat([0, 1, 3], 60), np.repeat([0, 1, 2, 3], 50)
    reference = make_cells(simulate_related_types(reference_types, 1), reference_types)
    query = make_cells(simulate_related_types(types, 2, 0.1), types, "b")
    reference.write_h5ad("reference.h5ad")
    query.write_h5ad("query.h5ad")
    run_command("classify reference.h5ad --label type --folds 0 --max-iter 60 --no-report")
    flag = "" if pool_cells else "--no-pooling"
    run_command(f"predict result/model.npz query.h5ad --out new --no-report {flag}")
    disen.anndata.transfer_labels(
        reference, query, "type", pool_cells=pool_cells, **SHORT_FIT_OPTIONS
    )
    is_unknown = get_predicted_types(query)[types == 2] == "unknown"
    assert (is_unknown.mean() > 0.5) == pool_cells
    assert_same_results(read_results("new"), query)


@pytest.mark.parametrize("batch_key", [None, "batch"])
def test_classify_equals_spread_labels_and_predict_on_the_fitted_file(batch_key):
    parts = [simulate_cells(TYPES, 1), simulate_cells(np.arange(120) % 4, 2, "b", 0.2)]
    cells = pytest.importorskip("anndata").concat(parts)
    cells.obs["type"], cells.X[-1] = cells.obs["type"].iloc[:150], 0
    cells.write_h5ad("cells.h5ad")
    flag = f"--batch-key {batch_key}" if batch_key else ""
    run_command(
        f"classify cells.h5ad --label type --folds 0 --max-iter 60 --no-report {flag}"
    )
    disen.anndata.spread_labels(cells, "type", batch_key=batch_key, **SHORT_FIT_OPTIONS)
    assert np.mean(get_predicted_types(cells)[153::4] == "unknown") > 0.9
    assert_same_results(read_results("result"), cells)
    run_command(f"predict result/model.npz cells.h5ad --out new --no-report {flag}")
    assert_same_results(read_results("new"), cells)


def test_gene_weights_do_not_leak_held_out_labels(rng, capsys):
    """The labels are random, and weights from all of them would seem to predict them."""
    cells = make_cells(rng.poisson(1, (80, 1500)).astype(np.float32), np.arange(80) % 2)
    cells.write_h5ad("cells.h5ad")
    command = "classify cells.h5ad --label type --folds 3 --max-iter 30 --no-report"
    assert main(command.split()) == 0
    line = re.search(r"Accuracy on 80 held-out.*", "".join(capsys.readouterr()))[0]
    assert max(map(float, re.findall(r"([\d.]+)%", line))) < 68


def test_classify_takes_min_confidence_only_for_cells(capsys):
    pd.DataFrame({"x": np.arange(150.0), "kind": TYPES}).to_csv("nodes.csv", index=False)
    assert main(["classify", "nodes.csv", "--label=kind", "--min-confidence=0.5"]) != 0
    assert "applies only to cells" in capsys.readouterr().err


def test_predict_labels_only_outlying_rows_of_a_table_unknown(rng, capsys):
    def write_table(path, classes):
        X = rng.normal(size=(len(classes), 8)) + 8 * np.eye(8)[classes]
        X[classes == 3, 3:] += 8
        pd.DataFrame(X).add_prefix("x").assign(kind=classes).to_csv(path, index=False)

    classes = np.append(np.arange(500) % 3, [3] * 20)
    write_table("fitted.csv", TYPES)
    write_table("new.csv", classes)
    run_command(f"classify fitted.csv --label kind {FIT_OPTIONS}")
    run_command("predict result/model.npz new.csv --out new --no-report")
    is_unknown = pd.read_csv("new/predictions.csv", dtype=str)["label"] == "unknown"
    assert is_unknown[classes == 3].mean() > 0.9 and is_unknown[classes < 3].mean() < 0.01
    run_command("predict result/model.npz new.csv --out all --no-report --min-confidence 1")
    predictions = pd.read_csv("all/predictions.csv", dtype={"label": str})
    assert set(predictions["label"][predictions["confidence"] < 1]) <= {"unknown"}
    assert main(["predict", "result/model.npz", "new.csv", "--batch-key=kind"]) != 0
    assert "applies only to a classifier of cells" in capsys.readouterr().err


def test_10x_directory_is_embedded_and_projected_over_its_reference():
    pytest.importorskip("anndata")
    counts = sparse.coo_array(simulate_counts(TYPES, 1).T.astype(int))
    Path("matrix").mkdir()
    with gzip.open("matrix/matrix.mtx.gz", "wb") as file:
        scipy.io.mmwrite(file, counts)
    Path("matrix/barcodes.tsv").write_text("".join(f"A{i}-1\n" for i in range(150)))
    kinds = ["Gene Expression"] * 290 + ["Antibody Capture"] * 10
    Path("matrix/features.tsv").write_text(
        "".join(f"E{i}\tg{min(i, 288)}\t{kind}\n" for i, kind in enumerate(kinds))
    )
    run_command("embed matrix --min-dist 0.3 --no-report")
    embedding, model = read_table("result/embedding.csv"), disen.load("result/model.npz")
    assert embedding.index[1] == "A1-1" and model.estimator.coupling.min_dist == 0.3
    assert compute_1nn_accuracy(embedding.to_numpy(), TYPES) > 0.95
    assert model.read("matrix/matrix.mtx.gz").cells.shape == (150, 290)
    simulate_cells(TYPES[:20], 2).write_h5ad("query.h5ad")
    run_command("predict result/model.npz query.h5ad --out new")
    html = Path("new/report.html").read_text("utf-8")
    page_data = json.loads(re.search(r'id="page-data"[^>]*>(.*?)</script>', html, re.S)[1])
    assert len(page_data["ids"]) == 20 and len(page_data["reference"]["x"]) == 150 * 16 // 3


def test_batch_key_aligns_batches():
    parts = [simulate_cells(TYPES, 1), simulate_cells(TYPES, 2, "b", 0.8)]
    cells = pytest.importorskip("anndata").concat(parts)
    cells.obs["given"] = cells.obs["type"].iloc[:150]
    cells.write_h5ad("cells.h5ad")
    run_command("embed cells.h5ad --batch-key batch --max-iter 250 --no-report")
    embedding = read_table("result/embedding.csv").to_numpy()
    assert compute_1nn_accuracy(embedding, np.repeat([0, 1], 150)) < 0.8
    run_command(
        f"classify cells.h5ad --label given --batch-key batch --out c {FIT_OPTIONS}"
    )
    labels = read_table("c/predictions.csv")["label"]
    assert np.mean(labels == cells.obs["type"].astype(str)) > 0.9
    query = simulate_cells(TYPES, 3, "c", 1.2)
    query.write_h5ad("query.h5ad")
    run_command("predict c/model.npz query.h5ad --batch-key batch --out new --no-report")
    assert np.mean(read_table("new/predictions.csv")["label"] == query.obs["type"]) > 0.9
