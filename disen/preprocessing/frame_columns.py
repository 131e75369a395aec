"""Reading the columns of a pandas or polars DataFrame as numbers, dates or text."""

import re
from collections.abc import Collection
from datetime import UTC, datetime
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from numpy.typing import NDArray

from .._utils.errors import InputError, InputTypeError
from .._utils.validation import convert_input_errors
from .vocabulary import MAX_PHRASE_CATEGORIES, MISSING

type Column = nw.Series[Any]

BOOLEANS = {"true": "1", "false": "0"}
NUMBER = re.compile(r"(?i:[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?|[-+]?inf|true|false)")
ZERO_PADDED_CODE = re.compile(r"0\d+")
ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d([ T]\d\d:\d\d.*)?")
# A column of many numbers or dates with at most this fraction of other text is an error.
MAX_STRAY_FRACTION = 0.1


def get_frame_columns(X: Any) -> list[Column] | None:
    """Return the columns of a DataFrame, or None for other input and for a sparse frame."""
    if not nw.dependencies.is_into_dataframe(X) or (
        nw.dependencies.is_pandas_dataframe(X) and hasattr(X, "sparse")
    ):
        return None
    with convert_input_errors():
        return list(nw.from_native(X, eager_only=True).iter_columns())


def read_strings(column: Column) -> list[str]:
    """Return each value as text, with "" for a missing one."""
    values, is_missing = column.to_list(), column.is_null().to_list()
    for value_type in set(map(type, values)):
        if issubclass(value_type, Collection) and not issubclass(value_type, str):
            raise InputTypeError(
                f"Column {column.name!r} of X holds values of type {value_type.__name__}. "
                "Expected numbers, booleans, dates, categories or text."
            )
    return [
        "" if missing else str(value).strip()
        for value, missing in zip(values, is_missing, strict=True)
    ]


def _is_number_type(column: Column) -> bool:
    return column.dtype.is_numeric() or column.dtype == nw.Boolean


def infer_kind(column: Column) -> str:
    """Return "number", "date", "category" or "text"."""
    if _is_number_type(column) or column.dtype == nw.Duration:
        return "number"
    if column.dtype in (nw.Datetime, nw.Date):
        return "date"
    if column.dtype in (nw.Categorical, nw.Enum):
        return "category"
    values = [v for v in set(read_strings(column)) if not re.fullmatch(MISSING, v)]
    if any(map(ZERO_PADDED_CODE.fullmatch, values)):
        return "text"
    for kind, pattern in ("number", NUMBER), ("date", ISO_DATE):
        n_matches = sum(pattern.fullmatch(value) is not None for value in values)
        if n_matches == len(values) or n_matches > max(
            MAX_PHRASE_CATEGORIES, (1 - MAX_STRAY_FRACTION) * len(values)
        ):
            return kind
    return "text"


def read_numbers(column: Column, kind: str) -> NDArray[np.floating]:
    """Return numbers, or days since 1970 for the `kind` "date". Missing values are NaN."""
    values: NDArray[Any]
    if kind == "number" and _is_number_type(column):
        is_single = column.dtype == nw.Float32
        values = (column if is_single else column.cast(nw.Float64)).to_numpy()
    elif kind == "number" and column.dtype == nw.Duration:
        values = column.to_numpy() / np.timedelta64(1, "D")
    elif kind == "date" and column.dtype == nw.Datetime:
        microseconds = column.dt.timestamp("us").cast(nw.Float64).to_numpy()
        values = microseconds / 86_400e6
    else:
        values = _parse_strings(column, kind)
    if len(infinite_rows := np.flatnonzero(np.isinf(values))):
        raise InputError(
            f"Column {column.name!r} of X contains infinity, first at row "
            f"{infinite_rows[0]}."
        )
    return values


def _parse_strings(column: Column, kind: str) -> NDArray[np.float64]:
    strings, parsed = read_strings(column), {}
    for string in dict.fromkeys(strings):
        try:
            parsed[string] = _parse_string(string, kind)
        except ValueError:
            expected = "a number" if kind == "number" else "a date such as 2024-01-31"
            raise InputError(
                f"Column {column.name!r} of X has {string!r} in row "
                f"{strings.index(string)}, but expected {expected}."
            ) from None
    return np.fromiter(map(parsed.__getitem__, strings), np.float64)


def _parse_string(string: str, kind: str) -> float:
    if re.fullmatch(MISSING, string):
        return np.nan
    if kind == "number":
        return float(BOOLEANS.get(string.lower(), string))
    if not ISO_DATE.fullmatch(string):
        raise ValueError(string)
    date = datetime.fromisoformat(string)
    return date.replace(tzinfo=date.tzinfo or UTC).timestamp() / 86_400
