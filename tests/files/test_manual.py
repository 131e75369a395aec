"""The examples in the documentation on files and the command line run as written."""

import re
import warnings
from pathlib import Path

import numpy as np
import pytest

from disen.io import read_table

from ..test_docs import ROOT, run_examples
from .examples import write_node_tables

INTRODUCTORY_COMMANDS, PUBLIC_DATASET_COMMANDS = (
    [line.removeprefix("disen ") for line in block.splitlines()]
    for block in re.findall(
        r"```sh\n(.*?)```", (ROOT / "docs/command-line.md").read_text("utf-8"), re.DOTALL
    )
)


def limit_iterations(command):
    return command + (" --max-iter 3 --folds 0" if "--label" in command else "")


@pytest.fixture
def public_files(data_directory, in_temporary_directory):
    for path in (data_directory / "files").iterdir():
        Path(path.name).symlink_to(path)


def test_introductory_commands(run):
    write_node_tables()
    for command in INTRODUCTORY_COMMANDS:
        run(limit_iterations(command))
    assert [len(read_table(f"{out}/embedding.csv")) for out in ("more", "map")] == [90, 90]


@pytest.mark.parametrize(
    ("command", "expected_fragments"),
    list(
        zip(
            PUBLIC_DATASET_COMMANDS,
            [
                ("2,708 of 2,708 label", "in 7 classes", "5,278 edges"),
                ("7,126 of 7,126 label", "2,545 features"),
                ("700 cells",),
            ],
            strict=True,
        )
    ),
    ids=["cora", "twitch", "pbmc"],
)
def test_public_dataset_commands_write_a_report(
    run, public_files, request, command, expected_fragments
):
    if ".h5ad" in command:
        request.getfixturevalue("anndata")
    summary = run(limit_iterations(command))
    assert all(fragment in summary for fragment in expected_fragments)
    assert "Least certain nodes" in Path(command.split()[-1], "report.html").read_text(
        "utf-8"
    )


def test_files_examples():
    y_true = write_node_tables()[2]
    assert np.mean(run_examples("docs/files.md")["labels"] == y_true) > 0.85


def test_anndata_examples(anndata, public_files):
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="anndata")  # the file has an old format
        warnings.filterwarnings("ignore", category=anndata.OldFormatWarning)
        namespace = run_examples("docs/anndata.md")
    assert namespace["cells"].obsm["X_disen"].shape == (700, 2)
    assert "unknown" in set(namespace["query"].obs["bulk_labels_predicted"])


def test_model_files_examples():
    assert run_examples("docs/model-files.md")["positions"].shape == (5, 2)


def test_plots_examples():
    counts = run_examples("docs/plots.md")["confusion"].confusion_matrix
    assert counts.sum() == 59 and np.trace(counts) > 52
