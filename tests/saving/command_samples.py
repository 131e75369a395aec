"""Small models of the command line, one for each kind of input file."""

import atexit
from contextlib import chdir
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import disen
from disen.cli import main

from ..files.examples import write_node_tables
from .estimator_samples import COUNTS, GRAPH, LABELS, Sample, X


def write_tables():
    """Write nodes.csv and edges.csv, and variants of them."""
    nodes, edges, _ = write_node_tables()
    nodes[["id", "topic"]].to_csv("labels.csv", index=False)
    nodes.assign(
        height=nodes["height"].mask(nodes.index % 7 == 0),
        floor=nodes.index % 4,
        about=[
            f"likes {town} and item{row % 11} or item{row % 13}"
            for row, town in nodes["town"].items()
        ],
    ).to_csv("mixed.csv", index=False)
    edges.set_axis(["a", "b"], axis=1).assign(w=1 + edges.index % 3).to_csv(
        "weighted.csv", index=False
    )
    rows, columns = COUNTS[:, :40].nonzero()
    pd.DataFrame(
        {"node": nodes["id"].to_numpy()[rows], "feature": [f"f{c}" for c in columns]}
    ).to_csv("features.csv", index=False)
    pd.DataFrame(np.column_stack([X.round(3).astype(str), list("abc" * 20)])).to_csv(
        "headerless.csv", index=False, header=False
    )


def write_expression_files():
    """Write raw counts of 60 genes and of 20, and a file as scanpy preprocesses it."""
    anndata = pytest.importorskip("anndata", reason="h5py has no build for Python 3.15")
    counts = (COUNTS[:, :60] + COUNTS[:, 60:]).astype(np.float32)
    cells = anndata.AnnData(
        sparse.csr_array(counts),
        pd.DataFrame({"type": np.array(["B", "NK", "T"])[LABELS]}).rename("c{}".format),
        pd.DataFrame(index=[f"Gene{index}" for index in range(60)]),
        layers={"logged": np.log1p(counts)},
        obsm={"X_other": X},
    )
    cells.write_h5ad("counts.h5ad")
    cells[:, :20].copy().write_h5ad("panel.h5ad")
    cells.X = np.log1p(counts)
    cells.varm["PCs"] = np.eye(60, 5) + np.eye(60, 5, -6)
    cells.obsm["X_pca"] = (cells.X - cells.X.mean(axis=0)) @ cells.varm["PCs"]
    cells.obsp["connectivities"] = GRAPH
    cells.write_h5ad("scanpy.h5ad")


@cache
def create_input_directory(write_inputs):
    """Write the input files once per process. Callers must not modify them."""
    directory = TemporaryDirectory()
    atexit.register(directory.cleanup)
    with chdir(directory.name):
        write_inputs()
    return directory.name


def enter_input_directory(path):
    write_inputs = write_expression_files if Path(path).suffix == ".h5ad" else write_tables
    return chdir(create_input_directory(write_inputs))


def make_command_sample(command_line, **read_options):
    """`read_options` are passed as flags to the command, and to `FileModel.read`."""
    command, path, *flags = command_line.split()
    flags += [f"--{name}={value}" for name, value in read_options.items()]
    flags += ["--max-iter=5", "--no-report", "--quiet"]
    flags += ["--folds=0"] if command == "classify" else ["--perplexity=4"]

    def fit():
        with enter_input_directory(path), TemporaryDirectory() as output_directory:
            assert main([command, path, *flags, "--out", output_directory]) == 0
            return disen.load(Path(output_directory, "model.npz"))

    def predict(model):
        with enter_input_directory(path):
            dataset = model.read(path, **read_options)
            method = model.predict_proba if command == "classify" else model.transform
            return method(dataset).to_numpy()

    return Sample(fit, predict)


COMMAND_SAMPLES = {
    "command": make_command_sample("classify nodes.csv --label=topic", edges="edges.csv"),
    "command-mixed-columns": make_command_sample(
        "classify mixed.csv --label=topic --id=id --categorical=floor --ignore=income "
        "--color=joined --scale=always --source=a --target=b --weight=w --channel-dim=4",
        edges="weighted.csv",
    ),
    "command-featureless": make_command_sample(
        "classify labels.csv --label=topic --channel-dim=4", edges="edges.csv"
    ),
    "command-feature-file": make_command_sample(
        "classify labels.csv --label=topic --channel-dim=4",
        edges="edges.csv",
        features="features.csv",
    ),
    "command-headerless": make_command_sample(
        "classify headerless.csv --label=-1 --scale=never --channel-dim=4"
    ),
    "command-embed": make_command_sample("embed mixed.csv"),
    "command-h5ad-counts": make_command_sample(
        "classify counts.h5ad --label=type --channel-dim=4"
    ),
    "command-h5ad-scanpy": make_command_sample(
        "classify scanpy.h5ad --label=type --channel-dim=4"
    ),
    "command-h5ad-layer": make_command_sample("embed panel.h5ad --layer=logged"),
    "command-h5ad-obsm": make_command_sample("embed counts.h5ad --use-rep=X_other"),
}


def read_expression_file():
    with enter_input_directory("counts.h5ad"):
        return pytest.importorskip("anndata").read_h5ad("counts.h5ad")


def predict_cells(model, method):
    return getattr(model, method)(model.projection_.apply(read_expression_file(), []))


ANNDATA_OPTIONS = {"max_iter": 5, "verbose": False}
COMMAND_SAMPLES |= {
    "anndata-classifier": Sample(
        lambda: disen.anndata.spread_labels(
            read_expression_file(), "type", channel_dim=4, **ANNDATA_OPTIONS
        ),
        lambda model: predict_cells(model, "predict_proba"),
    ),
    "anndata-layout": Sample(
        lambda: disen.anndata.embed(
            read_expression_file(), perplexity=4, **ANNDATA_OPTIONS
        ),
        lambda model: predict_cells(model, "transform"),
    ),
}
