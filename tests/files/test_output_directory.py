"""What a command replaces, deletes and keeps in its output directory."""

import resource
from pathlib import Path

import numpy as np
import pytest

import disen

from .examples import write_node_tables
from .test_commands import read_outputs

CLASSIFY = "classify nodes.csv --edges edges.csv --label topic --max-iter 1 --folds 0"
EMBED = "embed nodes.csv --max-iter 20"


@pytest.fixture(autouse=True)
def node_tables():
    write_node_tables()


def test_existing_results_require_overwrite(run, run_failing):
    run(EMBED)
    previous_outputs = read_outputs()
    assert "--overwrite" in run_failing(f"{EMBED} --coupling umap")
    assert read_outputs() == previous_outputs
    run(f"{EMBED} --coupling umap --overwrite")
    assert read_outputs()["embedding.csv"] != previous_outputs["embedding.csv"]


def test_failed_write_replaces_and_deletes_nothing(run, run_failing):
    run(CLASSIFY)
    previous_outputs = read_outputs()
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1_000_000, limits[1]))
    try:
        assert "Could not write to result" in run_failing(f"{EMBED} --overwrite")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert read_outputs() == previous_outputs


def test_overwrite_deletes_stale_outputs(run):
    run(CLASSIFY)
    assert "Deleted predictions.csv" in run(f"{EMBED} --no-report --overwrite")
    assert set(read_outputs()) == {"embedding.csv", "model.npz"}
    run(f"{EMBED} --no-report --out other")
    run("predict other/model.npz nodes.csv --no-report --overwrite")
    assert set(read_outputs()) == {"embedding.csv"}


def test_overwrite_keeps_the_model_that_predict_reads(run):
    run(CLASSIFY)
    model_bytes = read_outputs()["model.npz"]
    Path("link.npz").symlink_to("result/model.npz")
    run("predict link.npz nodes.csv --edges edges.csv --no-report --overwrite")
    expected = {"predictions.csv", "novelty.csv", "embedding.csv", "model.npz"}
    assert set(read_outputs()) == expected
    assert read_outputs()["model.npz"] == model_bytes


def test_overwrite_keeps_files_that_no_command_wrote(run):
    run(f"{EMBED} --no-report --out other")
    Path("result").mkdir()
    for name in ("predictions.csv", "report.html", "digits.csv", "map.png", "notes.txt"):
        Path("result", name).write_text("id,label\na,b\n")
    estimator = disen.CouplingSNE(perplexity=2, max_iter=5).fit(np.eye(10))
    disen.save(estimator, "result/model.npz")
    user_files = read_outputs()
    summary = run("predict other/model.npz nodes.csv --no-report --overwrite")
    assert user_files.items() < read_outputs().items()
    assert "Warning: kept predictions.csv" in summary


def test_overwrite_never_replaces_an_input(run_failing):
    table = Path("nodes.csv").rename("embedding.csv").read_bytes()
    assert "input file embedding.csv" in run_failing(
        "embed embedding.csv --out . --overwrite"
    )
    assert Path("embedding.csv").read_bytes() == table
