"""The arguments of `disen classify`."""

from argparse import ArgumentParser
from pathlib import Path

from ..options import ClassifyOptions
from .cells import add_cell_arguments, add_confidence_argument
from .estimators import CLASSIFIER_PARAMETERS, add_estimator_arguments
from .inputs import add_input_arguments, add_label_arguments
from .outputs import add_output_arguments, add_prediction_arguments
from .specs import Command


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("nodes", type=Path, metavar="NODES", help="one row per node")
    add_label_arguments(parser)
    add_prediction_arguments(parser, has_classes=True)
    add_input_arguments(parser, is_fit=True)
    add_estimator_arguments(parser, CLASSIFIER_PARAMETERS)
    add_cell_arguments(parser, is_fit=True)
    add_confidence_argument(parser, "cells")
    add_output_arguments(parser)


COMMAND = Command(
    "classify",
    "NODES --label COLUMN [--edges FILE] [options]",
    "fit a classifier to the labeled nodes, and predict all nodes",
    "predictions.csv, embedding.csv, model.npz and report.html",
    ClassifyOptions,
    add_arguments,
)
