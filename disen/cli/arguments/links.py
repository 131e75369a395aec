"""The arguments of `disen links`."""

from argparse import ArgumentParser
from pathlib import Path

from ..options import LinksOptions
from .estimators import LINK_PARAMETERS, add_estimator_arguments
from .inputs import add_input_arguments
from .outputs import add_edge_count_argument, add_output_arguments
from .specs import Command


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "nodes", type=Path, nargs="?", metavar="NODES", help="one row per node, if any"
    )
    add_edge_count_argument(parser)
    parser.add_argument(
        "--pairs", type=Path, metavar="FILE", help="pairs of ids to score, in scores.csv"
    )
    parser.add_argument(
        "--learn-factors",
        action="store_true",
        help="search for latent factors, if the edges have no relations",
    )
    parser.add_argument(
        "--test-fraction",
        type=float,
        default=0.1,
        metavar="FRACTION",
        help="of the edges, to hold out in a second fit that estimates the ranking's "
        "quality; 0 skips it (default: %(default)s)",
    )
    add_input_arguments(parser, is_fit=True)
    add_estimator_arguments(parser, LINK_PARAMETERS)
    add_output_arguments(parser)


COMMAND = Command(
    "links",
    "[NODES] --edges FILE [options]",
    "recommend missing edges, and infer the edges' relations or latent factors",
    "links.csv, embedding.csv, model.npz and report.html",
    LinksOptions,
    add_arguments,
)
