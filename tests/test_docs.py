"""The examples of each documentation page run in order, in one namespace."""

import re
from pathlib import Path

import matplotlib.pyplot as plt
import pytest
from sklearn.metrics import r2_score

ROOT = Path(__file__).parent.parent


def run_examples(page):
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text("utf-8"), re.DOTALL)
    assert blocks
    namespace = {}
    exec("\n".join(blocks), namespace)
    plt.close("all")
    return namespace


@pytest.fixture(autouse=True)
def chdir_to_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_readme_example_fits_and_plots_cora(data_directory, capsys):
    run_examples("README.md")
    assert float(capsys.readouterr().out) >= 0.81
    assert plt.imread("cora.png").std() > 0.05


def test_classifying_examples():
    namespace = run_examples("docs/classifying.md")
    sides = dict(namespace["club"].nodes(data="club")).values()
    expected = [{"Mr. Hi": "teacher", "Officer": "officer"}[side] for side in sides]
    assert (namespace["model"].transduction_ == expected).mean() > 0.85


def test_regression_examples():
    namespace = run_examples("docs/regression.md")
    assert r2_score(namespace["prices"], namespace["model"].transduction_) > 0.85


def test_features_examples():
    namespace = run_examples("docs/features.md")
    assert (namespace["model"].transduction_ == namespace["stays"]).mean() > 0.9


def test_graphs_examples():
    model = run_examples("docs/graphs.md")["model"]
    assert model.relations_ == ("calls", "pays")
    assert model.transduction_[[0, 3]].tolist() == ["buyer", "seller"]


def test_factors_examples():
    namespace = run_examples("docs/factors.md")
    assert namespace["model"].factors_.found and len(namespace["report"].neighbors) > 0


def test_explanations_examples():
    namespace = run_examples("docs/explanations.md")
    assert namespace["importances"].features[0] == "score"


def test_smoothing_examples():
    namespace = run_examples("docs/smoothing.md")
    assert (namespace["smoothed"] - namespace["signal"]).std() < 0.1


def test_migrating_examples():
    namespace = run_examples("docs/migrating.md")
    assert namespace["layout"].shape == (500, 2) and namespace["accuracy"] > 0.8


def test_scale_examples(disable_dask_monitoring):
    pytest.importorskip("distributed")
    namespace = run_examples("docs/scale.md")
    assert namespace["layout"].shape == (1797, 2)
    assert (namespace["labels"] == namespace["digits"]).mean() > 0.85


def test_readme_links_resolve():
    """`make docs` checks the links of every other page."""
    paths = re.findall(r"\]\(([\w./-]+)\)", (ROOT / "README.md").read_text("utf-8"))
    assert paths and [path for path in paths if not (ROOT / path).exists()] == []


def test_layouts_examples():
    assert run_examples("docs/layouts.md")["new_positions"].shape == (297, 2)


def test_links_examples():
    namespace = run_examples("docs/links.md")
    assert len(namespace["links"].factors_.factors) == 2 and len(namespace["table"]) == 10
    assert "age" in namespace["relational"].factors_.factors[0].shared_features
