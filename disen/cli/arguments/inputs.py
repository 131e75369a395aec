"""The arguments that describe the input files."""

from argparse import ArgumentParser, BooleanOptionalAction
from pathlib import Path

from .specs import COLUMNS_SPEC, LIST_SPEC, ArgumentSpec


def add_label_arguments(parser: ArgumentParser) -> None:
    group = parser.add_argument_group("labels")
    group.add_argument(
        "--label",
        required=True,
        metavar="COLUMN",
        help="the label column; empty for an unlabeled node",
    )
    values_spec: ArgumentSpec = {**LIST_SPEC, "metavar": "VALUE"}
    group.add_argument(
        "--unlabelled", **values_spec, help="other values that mark an unlabeled node"
    )
    group.add_argument(
        "--folds",
        type=int,
        default=5,
        metavar="N",
        help="cross-validation folds for the error estimate; 0 skips it (default: 5)",
    )


def add_input_arguments(parser: ArgumentParser, *, is_fit: bool) -> None:
    add_column_arguments(parser, is_fit=is_fit)
    add_edge_arguments(parser)
    _add_anndata_arguments(parser, is_fit=is_fit)
    add_dialect_arguments(parser)


def add_column_arguments(
    parser: ArgumentParser, *, is_fit: bool, has_report: bool = True
) -> None:
    group = parser.add_argument_group("columns")
    group.add_argument(
        "--id",
        metavar="COLUMN",
        help="the id column; default: the one named id, else a first column of unique "
        "names, else the row index from 0",
    )
    group.add_argument(
        "--ignore", **COLUMNS_SPEC, help="exclude from the features and the report"
    )
    if has_report:
        group.add_argument(
            "--color",
            **COLUMNS_SPEC,
            help="exclude from the features, and add to the report",
        )
        group.add_argument(
            "--show",
            **COLUMNS_SPEC,
            help="add to the report, even if free text or different in every row",
        )
    group.add_argument(
        "--features",
        type=Path,
        metavar="FILE",
        help="(node, feature, value) rows, or a matrix",
    )
    if is_fit:
        group.add_argument(
            "--categorical", **COLUMNS_SPEC, help="numeric columns to treat as categories"
        )
        group.add_argument(
            "--scale",
            choices=["auto", "always", "never"],
            default="auto",
            help="standardize the numeric columns; auto decides from their values",
        )


def add_edge_arguments(parser: ArgumentParser) -> None:
    group = parser.add_argument_group("edges")
    group.add_argument(
        "--edges", type=Path, metavar="FILE", help="pairs of ids, or an adjacency matrix"
    )
    group.add_argument(
        "--source", metavar="COLUMN", help="the first endpoint; default: detected"
    )
    group.add_argument(
        "--target", metavar="COLUMN", help="the second endpoint; default: detected"
    )
    group.add_argument(
        "--weight", metavar="COLUMN", help="or none; default: weight, or an unnamed third"
    )
    group.add_argument(
        "--relation", metavar="COLUMN", help="or none; default: relation, type or the like"
    )
    group.add_argument(
        "--unknown-nodes",
        choices=["refuse", "drop", "add"],
        default="refuse",
        help="for edges and features of nodes missing from the table (default: refuse)",
    )


def _add_anndata_arguments(parser: ArgumentParser, *, is_fit: bool) -> None:
    group = parser.add_argument_group(".h5ad files")
    genes_spec: ArgumentSpec = {**LIST_SPEC, "metavar": "GENE"}
    group.add_argument("--genes", **genes_spec, help="add their expression to the report")
    if is_fit:
        group.add_argument(
            "--use-rep",
            metavar="KEY",
            help="of obsm, or X; default: that of scanpy's graph, or X_pca",
        )
        group.add_argument(
            "--layer", metavar="NAME", help="read expression from this layer"
        )


def add_dialect_arguments(parser: ArgumentParser) -> None:
    group = parser.add_argument_group("file format, if it is not detected correctly")
    group.add_argument(
        "--header", action=BooleanOptionalAction, help="whether the table has a header row"
    )
    group.add_argument(
        "--separator", metavar="CHARACTER", help=r"field separator; \t for a tab"
    )
    group.add_argument(
        "--decimal", choices=[".", ","], metavar="MARK", help="a point or a comma"
    )
    group.add_argument(
        "--encoding", default="utf-8", metavar="NAME", help="of text files (default: utf-8)"
    )
    group.add_argument(
        "--sheet", metavar="NAME", help="default: the sheet named nodes, or the first table"
    )
