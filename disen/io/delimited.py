"""Delimited text. DuckDB detects the separator, and Arrow splits the fields."""

import csv
import re
from contextlib import suppress
from functools import cache
from pathlib import Path
from statistics import mode
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.csv

from .._utils.errors import InputError
from .._utils.formatting import format_count, truncate_repr
from .._utils.optional import import_optional

SAMPLE_LINES, SAMPLE_CHARACTERS = 40, 2_000_000
BLOCK_BYTES = 2**26
LEADING_COMMENTS = re.compile(r"(?:(?:[#%](?:[ #%].*)?|sep=.|[ \t]*)\n)*")
QUOTED_FIELD = re.compile(r'(?<!\w)"[^"]*"')
ALIGNMENT_SPACES = re.compile(r'("[^"]*")|^ +| +$| (?= )', re.MULTILINE)


class RawTable(NamedTuple):
    """String columns, and the fields of the lines above them that have another width."""

    columns: list[pa.Array]
    preamble: list[list[str]]
    last_comment: list[str]
    separator: str


def parse_delimited(text: str, separator: str | None) -> RawTable:
    """Split `text`, which ends with a newline, into columns."""
    comments = next(LEADING_COMMENTS.finditer(text))[0]
    text, comment = text[len(comments) :], comments.strip().rpartition("\n")[2]
    if not text:
        raise InputError("it is empty")
    separator = separator or _detect_separator(_sample_lines(text))
    if separator == " " and any(padding in text for padding in ("  ", " \n", "\n ")):
        with suppress(InputError):  # or else the spaces delimit empty fields
            return _split_fields(ALIGNMENT_SPACES.sub(r"\1", text), comment, " ")
    return _split_fields(text, comment, separator)


def _sample_lines(text: str) -> list[str]:
    """Return the first lines, with each quoted field masked."""
    lines = QUOTED_FIELD.sub("x", text[:SAMPLE_CHARACTERS]).split("\n", SAMPLE_LINES)
    return lines[:-1] or lines


@cache
def _connect_duckdb() -> Any:
    """Return the shared connection. Opening one takes longer than reading a small file."""
    return import_optional("duckdb", "io").connect(config={"threads": 1})


def _detect_separator(lines: list[str]) -> str:
    """Return the separator that DuckDB finds in most lines, or else the space."""
    sample = "\n".join(line for line in lines if line.strip())
    with TemporaryDirectory() as directory, _connect_duckdb().cursor() as db:
        path = Path(directory, "sample.csv")
        # DuckDB would prefer decimal commas to the separator, so mask them at first.
        for text in re.sub(r"(?<=\d),(?=\d)", ".", sample), sample:
            path.write_text(text, "utf-8")
            separator, width = db.execute(
                "SELECT Delimiter, len(Columns) FROM sniff_csv(?, all_varchar=true, "
                "header=false, quote='', comment='', null_padding=true)",
                [str(path)],
            ).fetchone()
            if width > 1 and 2 * sum(separator in x for x in lines) > sample.count("\n"):
                return str(separator)
    return " "


def _split_fields(text: str, comment: str, separator: str) -> RawTable:
    widths = [x.count(separator) + 1 if x.strip() else 0 for x in _sample_lines(text)]
    width = mode(filter(None, reversed(widths)))
    *preamble, text = text.split("\n", widths.index(width))
    invalid_rows = []

    def handle_invalid_row(row: pyarrow.csv.InvalidRow) -> str:
        if row.text.strip(separator + " \t") and not row.text.startswith("# "):
            invalid_rows.append(row)
        return "error" if invalid_rows else "skip"

    names = [str(index) for index in range(width)]
    sentinel = separator.join(["end"] * width)  # an unclosed quote would absorb this row
    try:
        table = pyarrow.csv.read_csv(
            pa.py_buffer(f"{text}{sentinel}\n".encode()),
            pyarrow.csv.ReadOptions(
                use_threads=False, block_size=BLOCK_BYTES, column_names=names
            ),
            pyarrow.csv.ParseOptions(
                delimiter=separator,
                newlines_in_values=True,
                invalid_row_handler=handle_invalid_row,
            ),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
        )
    except pa.ArrowInvalid as error:
        if not invalid_rows:
            raise
        row = invalid_rows[0]
        count = format_count(row.actual_columns, "field")
        raise InputError(
            f"the row {truncate_repr(row.text)} has {count}, but the others have "
            f"{width}, if the separator is {separator!r}"
        ) from error
    if (last := table.column(width - 1)[-1].as_py()) != "end":
        raise InputError(f"the quotation mark before {truncate_repr(last)} is never closed")
    lines = [comment.lstrip("#% "), *filter(str.strip, preamble)]
    comment_fields, *preamble_fields = (
        next(csv.reader([x], delimiter=separator)) for x in lines
    )
    columns = [column.combine_chunks()[:-1] for column in table.columns]
    return RawTable(columns, preamble_fields, comment_fields, separator)
