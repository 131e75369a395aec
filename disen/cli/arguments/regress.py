"""The arguments of `disen regress`."""

from argparse import ArgumentParser
from pathlib import Path

from ..options import RegressOptions
from .estimators import REGRESSOR_PARAMETERS, add_estimator_arguments
from .inputs import add_input_arguments, add_label_arguments
from .outputs import add_coverage_argument, add_output_arguments, add_prediction_arguments
from .specs import Command


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("nodes", type=Path, metavar="NODES", help="one row per node")
    add_coverage_argument(parser)
    add_label_arguments(parser)
    add_prediction_arguments(parser, has_classes=False)
    add_input_arguments(parser, is_fit=True)
    add_estimator_arguments(parser, REGRESSOR_PARAMETERS)
    add_output_arguments(parser)


COMMAND = Command(
    "regress",
    "NODES --label COLUMN [--edges FILE] [options]",
    "fit a regressor to a numeric column, and predict all nodes with intervals",
    "predictions.csv, embedding.csv, model.npz and report.html",
    RegressOptions,
    add_arguments,
)
