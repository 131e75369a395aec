"""The arguments that control the results, and the execution."""

from argparse import ArgumentParser, _ArgumentGroup
from pathlib import Path

from .specs import INTEGER_SPEC


def add_prediction_arguments(parser: ArgumentParser, *, has_classes: bool) -> None:
    group = parser.add_argument_group("predictions")
    group.add_argument(
        "--reasons",
        type=int,
        default=0,
        metavar="N",
        help="add each row's top N features, neighbors and relations to predictions.csv",
    )
    if has_classes:
        group.add_argument(
            "--positive",
            metavar="CLASS",
            help="rank the nodes by this class; the default in classify is a rare class",
        )
        group.add_argument(
            "--threshold",
            type=float,
            metavar="PROBABILITY",
            help="predict the positive class from this probability on",
        )


def add_coverage_argument(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--coverage",
        type=float,
        default=0.9,
        metavar="FRACTION",
        help="of a regressor's prediction intervals (default: %(default)s)",
    )


def add_edge_count_argument(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--n-edges",
        type=int,
        default=10,
        metavar="N",
        help="edges that a link model recommends per node (default: %(default)s)",
    )


def add_output_arguments(parser: ArgumentParser, *, is_demo: bool = False) -> None:
    group = parser.add_argument_group("output and execution")
    group.add_argument(
        "--out",
        type=Path,
        default="demo" if is_demo else "result",
        metavar="FOLDER",
        help="output directory (default: %(default)s)",
    )
    group.add_argument(
        "--overwrite",
        action="store_true",
        help="replace or delete the outputs of an earlier run in that directory",
    )
    if not is_demo:
        group.add_argument(
            "--scheduler", metavar="ADDRESS", help="run on this Dask cluster"
        )
        group.add_argument(
            "--no-report",
            action="store_true",
            help="skip report.html, and a classifier's 2-D projection",
        )
        group.add_argument(
            "--graphml",
            action="store_true",
            help="also write graph.graphml, with the predictions and the coordinates",
        )
    add_execution_arguments(group)
    group.add_argument(
        "--quiet", action="store_true", help="print only warnings and errors"
    )


def add_execution_arguments(group: _ArgumentGroup) -> None:
    group.add_argument(
        "--seed", type=int, default=0, metavar="N", help="random seed (default: 0)"
    )
    group.add_argument("--n-jobs", **INTEGER_SPEC, help="threads (default: all cores)")
