"""The arguments for single-cell data."""

from argparse import ArgumentParser


def add_cell_arguments(parser: ArgumentParser, *, is_fit: bool) -> None:
    group = parser.add_argument_group("single cells")
    if is_fit:
        group.add_argument(
            "--batch-key", metavar="COLUMN", help="align the batches in this column"
        )
    group.add_argument(
        "--h5ad",
        action="store_true",
        help="also write annotated.h5ad: the input's cells with the results",
    )


def add_confidence_argument(parser: ArgumentParser, noun: str) -> None:
    parser.add_argument(
        "--min-confidence",
        type=float,
        metavar="P",
        help=f"label less confident {noun} unknown, as novel ones are; 0 labels all {noun} "
        "(default for cells: 0.5)",
    )
