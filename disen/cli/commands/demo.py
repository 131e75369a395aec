"""The `disen demo` subcommand: `classify` on a CSV file of scikit-learn's digits."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from numpy.typing import NDArray
from sklearn.datasets import load_digits

from ..._utils.files import write_files
from ..._utils.optional import import_optional
from ...io.writing import make_csv_writer
from ...plot import plot_layout
from ..backends import Backend
from ..node_models import OUTPUT_FILES
from ..options import ClassifyOptions, CommonOptions
from ..output import OutputWriter
from ..output_files import (
    DEMO_IMAGE_FILE,
    DEMO_IMAGE_SOFTWARE,
    DEMO_TABLE_FILE,
    REPORT_FILE,
)
from ..parser import parse_options
from .classify import classify_nodes

LABELS_PER_CLASS = 20


def run_command(options: CommonOptions, backend: Backend) -> None:
    figure = import_optional("matplotlib.figure", "cli").Figure(
        (7, 6), layout="constrained"
    )
    output = OutputWriter(options, [DEMO_TABLE_FILE, DEMO_IMAGE_FILE, *OUTPUT_FILES])
    X, digits = load_digits(return_X_y=True)
    labeled_mask = _sample_labeled_mask(digits, options.seed)
    columns = {
        "id": np.array([f"image {index}" for index in range(len(X))]),
        "digit": np.where(labeled_mask, digits.astype(str), ""),
    }
    columns |= {f"pixel {index}": column for index, column in enumerate(X.T)}
    table_writer = make_csv_writer(columns)
    output.add_file(DEMO_TABLE_FILE, table_writer)
    with TemporaryDirectory() as directory:
        table_path = Path(directory, DEMO_TABLE_FILE)
        write_files({table_path: table_writer})
        defaults = parse_options(
            ["classify", str(table_path), "--label=digit", "--folds=3"]
        )
        assert isinstance(defaults, ClassifyOptions)
        model, coordinates, summary = classify_nodes(
            replace(defaults, **vars(options)), backend, output
        )
    accuracy = np.mean((model.transduction_ == digits)[~labeled_mask])
    summary.add_line(
        f"Accuracy on the {np.sum(~labeled_mask):,} unlabeled digits: {accuracy:.1%}"
    )
    assert coordinates is not None
    title = "The learned embedding, colored by the true digit"
    plot_layout(coordinates, digits, ax=figure.subplots(), title=title)
    metadata = {"Software": DEMO_IMAGE_SOFTWARE}
    output.add_file(
        DEMO_IMAGE_FILE, partial(figure.savefig, format="png", dpi=150, metadata=metadata)
    )
    output.commit(summary)
    summary.add_line(
        f"Open {options.out / REPORT_FILE} in a browser. To run this from the file: "
        f"disen classify {options.out / DEMO_TABLE_FILE} --label digit"
    )


def _sample_labeled_mask(digits: NDArray[np.intp], seed: int) -> NDArray[np.bool_]:
    """Return a mask that selects `LABELS_PER_CLASS` random samples of each class."""
    rng, labeled_mask = np.random.default_rng(seed), np.zeros(len(digits), bool)
    for digit in np.unique(digits):
        class_indices = np.flatnonzero(digits == digit)
        labeled_mask[rng.choice(class_indices, LABELS_PER_CLASS, replace=False)] = True
    return labeled_mask
