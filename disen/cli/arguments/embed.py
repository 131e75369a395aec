"""The arguments of `disen embed`."""

from argparse import ArgumentParser
from pathlib import Path

from ..options import EmbedOptions
from .cells import add_cell_arguments
from .estimators import EMBEDDING_PARAMETERS, add_estimator_arguments
from .inputs import add_input_arguments
from .outputs import add_output_arguments
from .specs import Command


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "nodes",
        type=Path,
        metavar="TABLE",
        help="numeric columns are the features, and categories color the plot",
    )
    add_input_arguments(parser, is_fit=True)
    add_estimator_arguments(parser, EMBEDDING_PARAMETERS)
    add_cell_arguments(parser, is_fit=True)
    parser.add_argument(
        "--min-dist",
        type=float,
        metavar="N",
        help="UMAP's minimum distance, from 0 to 1; implies --coupling umap (default: 0.1)",
    )
    add_output_arguments(parser)


COMMAND = Command(
    "embed",
    "TABLE [options]",
    "embed the rows of a table in a few dimensions",
    "embedding.csv, model.npz and report.html",
    EmbedOptions,
    add_arguments,
)
