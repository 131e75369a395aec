"""A table of named Arrow columns, parsed as numbers on demand."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import Self
from unicodedata import normalize

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from .._utils.errors import InputError
from .._utils.formatting import format_list, truncate_repr
from .._utils.validation import check_choice
from . import values
from .values import MISSING, NUMBER, FloatArray, match_pattern

MAX_SAMPLED_FIELDS = 100_000

type ColumnName = str | int


@dataclass(frozen=True)
class Dialect:
    """How a file is written. What is None is inferred from the file.

    Parameters
    ----------
    header : bool, default=None
        Whether the node table begins with the names of its columns.
    separator : str, default=None
        The field separator of the node table, one character.
    decimal : {".", ","}, default=None
        The decimal mark. It is required where a value such as 1,234 is ambiguous.
    encoding : str, default="utf-8"
        The name of a Python codec, for text files.
    sheet : str, default=None
        The sheet of a workbook that holds the nodes.

    Examples
    --------
    >>> from pathlib import Path
    >>> from disen.io import Dialect, read_table
    >>> _ = Path("prices.csv").write_text("id;price\\na;1,234\\nb;2,500")
    >>> read_table("prices.csv", dialect=Dialect(decimal="."))["price"].tolist()
    [1234.0, 2500.0]
    """

    header: bool | None = None
    separator: str | None = None
    decimal: str | None = None
    encoding: str = "utf-8"
    sheet: str | None = None

    def __post_init__(self) -> None:
        check_choice("decimal", self.decimal or ".", NUMBER)
        if self.separator is not None and len(self.separator) != 1:
            raise InputError(f"separator must be one character; got {self.separator!r}.")


def normalize_name(name: str) -> str:
    """Return the key under which names are compared."""
    return normalize("NFKC", name).strip().casefold()


@dataclass
class ColumnTable:
    """The columns of the file `source`. Without a header, they are named "1", "2", ..."""

    source: str
    columns: dict[str, pa.Array]
    n_rows: int
    has_header: bool = True
    separator: str | None = None  # "" for a workbook, None for a typed format
    decimal: str | None = None
    notes: list[str] = field(default_factory=list)
    _parsed: dict[str, FloatArray | None] = field(default_factory=dict, init=False)

    @classmethod
    def from_frame(cls, source: str, frame: pd.DataFrame) -> Self:
        """Convert a DataFrame's columns. Categories stay text even if they are numbers."""
        columns = {}
        for name, series in frame.items():
            is_text = series.dtype in (object, "category") or series.dtype.kind == "O"
            dtype = pa.string() if is_text else None
            column = pa.array(series.astype("str") if is_text else series, dtype)
            if isinstance(column, pa.ChunkedArray):
                column = column.combine_chunks()
            is_categorical = series.dtype == "category"
            columns[str(name)] = column.dictionary_encode() if is_categorical else column
        return cls(source, columns, len(frame))

    @classmethod
    def from_matrix(cls, source: str, matrix: NDArray[np.generic]) -> Self:
        """Convert the columns of a two-dimensional array."""
        arrays = enumerate(map(pa.array, np.asfortranarray(matrix).T), 1)
        return cls(source, {str(i): array for i, array in arrays}, len(matrix), False)

    @cached_property
    def _names_by_key(self) -> dict[str, str]:
        return {normalize_name(name): name for name in reversed(self.columns)}

    def find_column(self, *names: str) -> str | None:
        """Return the column with the first of these names that exists, in any case."""
        keys = self._names_by_key
        found = (n if n in self.columns else keys.get(normalize_name(n)) for n in names)
        return next(filter(None, found), None)

    def resolve_column(self, column: ColumnName, parameter: str) -> str:
        """Return a column by name, else by position from 1, or from -1 at the end."""
        if isinstance(column, str) and (found := self.find_column(column)) is not None:
            return found
        names = list(self.columns)
        position = int(column) if str(column).removeprefix("-").isdecimal() else 0
        if 0 < abs(position) <= len(names):
            return names[position - (position > 0)]
        hint = f"Its columns are {format_list(names)}."
        if not self.has_header:
            hint = f"It has no header, so count from 1 to {len(names)}, or back from -1."
        raise InputError(
            f"{self.source} has no column {column!r} for `{parameter}=`. {hint}"
        )

    def append_empty_rows(self, count: int) -> None:
        """Append `count` rows of missing values."""
        for name, column in self.columns.items():
            self.columns[name] = pa.concat_arrays([column, pa.nulls(count, column.type)])
        self.n_rows += count
        self._parsed.clear()

    @contextmanager
    def add_column_context(self, name: str) -> Iterator[None]:
        """Prefix the file and the column to the message of a parsing error."""
        try:
            yield
        except (InputError, pa.ArrowException) as error:
            raise InputError(f"{self.source}, column {name!r}: {error}.") from error

    def get_text(self, name: str) -> pa.Array:
        """Return a column as strings, with "" for a missing value."""
        with self.add_column_context(name):
            return values.convert_to_text(self.columns[name])

    def require_text(self, name: str, noun: str) -> pa.Array:
        """Return a column as strings, or raise if a row has no `noun`."""
        strings = self.get_text(name)
        if (row := pc.index(strings, "").as_py()) >= 0:
            raise InputError(
                f"Row {row + 1} of {self.source} has no {noun} in column {name!r}."
            )
        return strings

    def get_numbers(self, name: str) -> FloatArray | None:
        """Return a column's values, with NaN where missing, or None if it holds text."""
        if name not in self._parsed:
            with self.add_column_context(name):
                self._parsed[name] = self._parse(self.columns[name], is_required=False)
        return self._parsed[name]

    def require_numbers(self, name: str) -> FloatArray:
        """Return a column's values, with NaN where missing. Text and infinity raise."""
        numbers = self._parsed.get(name)
        with self.add_column_context(name):
            if numbers is None:
                numbers = self._parse(self.columns[name], is_required=True)
            assert numbers is not None
            if len(infinite := np.flatnonzero(np.isinf(numbers))):
                raise InputError(f"row {infinite[0] + 1} is infinite. Empty the field")
        return numbers

    @cached_property
    def _known_decimal(self) -> str | None:
        """The decimal separator, if given, or if the first rows allow only one."""
        n_rows = MAX_SAMPLED_FIELDS // len(self.columns) + 2
        heads = [c[:n_rows] for c in self.columns.values() if pa.types.is_string(c.type)]
        sample = pa.chunked_array(heads, pa.string()).unique().drop_null()
        point, comma = (match_pattern(sample, NUMBER[mark]) for mark in ".,")
        has_point, has_comma = np.any(point & ~comma), np.any(comma & ~point)
        return self.decimal or (None if has_point == has_comma else ".,"[int(has_comma)])

    def _parse(self, column: pa.Array, *, is_required: bool) -> FloatArray | None:
        numeric_types = pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal
        if any(is_type(column.type) for is_type in numeric_types):
            return np.asarray(column.cast(pa.float64(), safe=False))
        if not (is_required or pa.types.is_string(column.type)):
            return None
        encoded = values.convert_to_text(column).dictionary_encode()
        distinct, codes = encoded.dictionary, np.asarray(encoded.indices)
        # Digits with a leading zero, as in 007, are a code and not a quantity.
        has_long_values = np.any(np.asarray(pc.binary_length(distinct)) > 1)
        if not is_required and has_long_values and match_pattern(distinct, r"0\d+").any():
            return None
        default = self.decimal or "."
        if self.separator is not None:
            default = self._known_decimal or ("," if self.separator == ";" else ".")
        if default == ".":
            with suppress(pa.ArrowInvalid):
                return np.asarray(distinct.cast(pa.float64()))[codes]
        distinct = values.normalize_digits(distinct)
        is_missing = match_pattern(distinct, MISSING)
        masks = {m: match_pattern(distinct, NUMBER[m]) for m in self.decimal or NUMBER}
        if marks := [mark for mark in masks if np.all(masks[mark] | is_missing)]:
            mark = marks[0] if len(marks) == 1 else self._choose_decimal(distinct, default)
            return values.parse_numbers(distinct, mark)[codes]
        is_valid = max((mask[codes] for mask in masks.values()), key=np.sum)
        is_invalid = ~is_valid & ~is_missing[codes]
        if not is_required and is_valid.sum() <= is_invalid.sum():
            return None
        row = int(is_invalid.argmax())
        hint = "" if is_required else ", or pass the column to `categorical=` or `ignore=`"
        if row == 0 and not self.has_header:
            hint = ", or pass `header=True` if that row holds the column names"
        raise InputError(
            f"row {row + 1} has {truncate_repr(str(column[row]))}, but expected a number. "
            f"Fix or empty the field{hint}"
        )

    def _choose_decimal(self, strings: pa.Array, default: str) -> str:
        """Decide for a column in which three digits follow every mark, as in 1,234."""
        point, comma = (match_pattern(strings, rf".*\d[{mark}]\d.*") for mark in ".,")
        if not (point | comma).any() or {".": point, ",": comma}[default].any():
            return default
        if self._known_decimal or np.all(point | match_pattern(strings, MISSING)):
            return self._known_decimal or "."
        raise InputError(
            f"the mark in {strings[int((point | comma).argmax())]} could be for decimals "
            "or for thousands. Pass `decimal=`"
        )
