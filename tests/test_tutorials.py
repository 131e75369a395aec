"""Each tutorial runs as written, and its results support what its text says."""

import runpy
from pathlib import Path

import matplotlib.pyplot as plt
import pytest
from sklearn.neighbors import KNeighborsClassifier

TUTORIALS = Path(__file__).parent.parent / "docs" / "tutorials"


@pytest.fixture
def run_tutorial(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(plt, "show", lambda: None)
    yield lambda name: runpy.run_path(str(TUTORIALS / f"{name}.py"))
    plt.close("all")


def test_citations_improve_on_titles(run_tutorial):
    namespace = run_tutorial("citation_graph")
    assert namespace["accuracy"] > max(0.85, namespace["baseline_accuracy"] + 0.1)


def test_relations_improve_fraud_detection(run_tutorial):
    namespace = run_tutorial("fraud_with_relations")
    assert namespace["precision"] > max(0.5, namespace["baseline_precision"] + 0.05)
    assert namespace["importances"].relations[0] == "shares_device"


def test_hidden_edges_and_relations_are_recovered(run_tutorial):
    namespace = run_tutorial("missing_links")
    assert namespace["auc"] > max(0.8, namespace["baseline_auc"] + 0.05)
    assert namespace["relation_accuracy"] > 0.8


def test_cell_types_are_transferred_and_the_new_type_is_unknown(run_tutorial):
    pytest.importorskip("anndata")
    namespace = run_tutorial("annotating_cells")
    expected = namespace["true_types"].astype(str).replace("platelet", "unknown")
    is_correct = namespace["predicted_types"].astype(str) == expected
    assert is_correct.groupby(expected).mean().min() > 0.8
    assert namespace["markers"]["B cell"].str.startswith("B-").all()


def test_new_rows_are_embedded_and_batches_merge(run_tutorial):
    namespace = run_tutorial("embedding")
    assert namespace["accuracy"] > 0.95
    scanners = namespace["scanners"]
    split, merged = (
        KNeighborsClassifier(15).fit(layout, scanners).score(layout, scanners)
        for layout in (namespace["split"], namespace["merged"])
    )
    assert split > 0.95 and merged < 0.75
