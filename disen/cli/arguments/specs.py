"""The declaration of a subcommand, and keyword arguments that several flags share."""

from argparse import ArgumentParser, BooleanOptionalAction
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypedDict

from ..options import CommonOptions, ParameterValue

FILE_FORMATS_HELP = """\
Files may be CSV, TSV or space-separated text (gzipped or not), Excel, Parquet,
.npy, .npz, Matrix Market, GraphML, GML, GEXF, Pajek, SIF or .h5ad. Specify a
COLUMN by its name, in any letter case, or by its position: 1 is the first, and -1
the last."""


class Command(NamedTuple):
    """A subcommand. `outputs` completes the sentence "Writes ..." in its help."""

    name: str
    usage: str
    summary: str
    outputs: str
    options_class: type[CommonOptions]
    add_arguments: Callable[[ArgumentParser], None]
    epilog: str = FILE_FORMATS_HELP


class ArgumentSpec(TypedDict, total=False):
    """Keyword arguments of `ArgumentParser.add_argument`."""

    action: str | type[BooleanOptionalAction]
    choices: Sequence[str]
    default: list[str] | str
    metavar: str
    nargs: str
    type: Callable[[str], ParameterValue]


LIST_SPEC: ArgumentSpec = {"nargs": "+", "action": "extend", "default": []}
COLUMNS_SPEC: ArgumentSpec = {**LIST_SPEC, "metavar": "COLUMN"}
INTEGER_SPEC: ArgumentSpec = {"type": int, "metavar": "N"}
FLOAT_SPEC: ArgumentSpec = {"type": float, "metavar": "N"}
