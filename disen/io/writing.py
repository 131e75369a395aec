"""CSV output in which text stays text when a spreadsheet opens the file."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from .._utils.errors import InputError
from .._utils.files import PathLike, Writer, write_files
from .._utils.formatting import format_list
from .table import ColumnTable
from .values import match_pattern

# A spreadsheet evaluates a field with this prefix, unless it is a signed number.
FORMULA_PREFIX = r"'*[\s]*[-+=@]"
SIGNED_NUMBER = r"[-+]\d+\.?\d*"


def escape_formulas(strings: pa.Array) -> pa.Array:
    """Prefix an apostrophe to each string that a spreadsheet would evaluate."""
    is_formula = match_pattern(strings, f"(?s){FORMULA_PREFIX}.*")
    is_formula = is_formula & ~match_pattern(strings, SIGNED_NUMBER)
    return pc.if_else(is_formula, pc.binary_join_element_wise("'", strings, ""), strings)


def unescape_formulas(strings: pa.Array) -> pa.Array:
    """Invert `escape_formulas`."""
    if not pc.any(pc.starts_with(strings, "'")).as_py():
        return strings
    return pc.replace_substring_regex(strings, f"^'({FORMULA_PREFIX})", r"\1")


def make_csv_writer(columns: Mapping[str, object]) -> Writer:
    """Return a function that writes these array-like columns to a binary file."""
    arrays = [_escape_column(pa.array(column)) for column in columns.values()]
    names = escape_formulas(pa.array(list(columns))).to_pylist()
    return partial(pyarrow.csv.write_csv, pa.table(arrays, names=names))


def _escape_column(column: pa.Array) -> pa.Array:
    if pa.types.is_primitive(column.type) or pa.types.is_decimal(column.type):
        return column
    return escape_formulas(column.cast(pa.string()).fill_null(""))


def write_table(frame: pd.DataFrame, path: PathLike) -> None:
    """Write a DataFrame as CSV, with its index as the column `id`.

    Text such as =1+1 gets a leading apostrophe, which `read_table` removes.

    Parameters
    ----------
    frame : DataFrame
        With an index of one level, and distinct column names other than id.
    path : str or path-like
        The file to write. An existing one is replaced atomically.

    Examples
    --------
    >>> import pandas as pd
    >>> from disen.io import read_table, write_table
    >>> write_table(pd.DataFrame({"age": [31, 45]}, ["ann", "=1+1"]), "ages.csv")
    >>> read_table("ages.csv").index.tolist()
    ['ann', '=1+1']
    """
    names = pd.Index(["id", *map(str, frame.columns)])
    if names.has_duplicates or frame.index.nlevels > 1:
        raise InputError(
            "frame needs an index of one level, which becomes the column id, and distinct "
            f"column names. The file would have {format_list(list(names))}."
        )
    frame = frame.rename_axis(index="id").reset_index()
    write_files({Path(path): make_csv_writer(ColumnTable.from_frame("", frame).columns)})
