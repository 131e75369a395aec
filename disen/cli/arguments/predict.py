"""The arguments of `disen predict`."""

from argparse import ArgumentParser
from pathlib import Path

from ..options import PredictOptions
from .cells import add_cell_arguments, add_confidence_argument
from .inputs import add_input_arguments
from .outputs import (
    add_coverage_argument,
    add_edge_count_argument,
    add_output_arguments,
    add_prediction_arguments,
)
from .specs import Command


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("model", type=Path, metavar="MODEL", help="a model.npz")
    parser.add_argument(
        "nodes", type=Path, metavar="NODES", help="with the model's columns, in any order"
    )
    add_coverage_argument(parser)
    add_edge_count_argument(parser)
    add_prediction_arguments(parser, has_classes=True)
    add_input_arguments(parser, is_fit=False)
    add_cell_arguments(parser, is_fit=False)
    add_confidence_argument(parser, "nodes")
    parser.add_argument(
        "--no-pooling",
        action="store_true",
        help="label each cell alone, without the evidence of the other cells",
    )
    parser.add_argument(
        "--batch-key",
        metavar="COLUMN",
        help="align the batches of cells in this column to the labeled cells",
    )
    add_output_arguments(parser)


COMMAND = Command(
    "predict",
    "MODEL NODES [--edges FILE] [options]",
    "apply the model of classify, regress, links or embed to other files",
    "embedding.csv, report.html and, unless the model is from embed, predictions.csv "
    "or links.csv",
    PredictOptions,
    add_arguments,
)
