"""The arguments of `disen explain`."""

from argparse import ArgumentParser
from pathlib import Path

from ..options import ExplainOptions
from .inputs import add_column_arguments, add_dialect_arguments, add_edge_arguments
from .outputs import add_execution_arguments
from .specs import LIST_SPEC, ArgumentSpec, Command


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("model", type=Path, metavar="MODEL", help="a model.npz")
    parser.add_argument("nodes", type=Path, metavar="NODES", help="as for predict")
    ids_spec: ArgumentSpec = {**LIST_SPEC, "metavar": "ID"}
    parser.add_argument(
        "--node", **ids_spec, help="the nodes to explain; default: global importances"
    )
    parser.add_argument(
        "--class",
        dest="explained_class",
        metavar="CLASS",
        help="the class to explain; default: the most probable one",
    )
    parser.add_argument(
        "--top", type=int, default=5, metavar="N", help="reasons of each kind (default: 5)"
    )
    add_column_arguments(parser, is_fit=False, has_report=False)
    add_edge_arguments(parser)
    add_dialect_arguments(parser)
    add_execution_arguments(parser.add_argument_group("execution"))
    parser.set_defaults(
        out=Path(), overwrite=False, quiet=False, color=[], show=[], genes=[]
    )


COMMAND = Command(
    "explain",
    "MODEL NODES [--edges FILE] [--node ID ...] [options]",
    "print the features, neighbors and relations behind predictions",
    "no file",
    ExplainOptions,
    add_arguments,
)
