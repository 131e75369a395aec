"""Interpretation of text fields as missing values, localized numbers and dates."""

import warnings

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from pandas.tseries.api import guess_datetime_format

from .._utils.errors import InputError
from ..preprocessing.vocabulary import MISSING as MISSING

type FloatArray = NDArray[np.float64]

DATE = r"\d{1,4}[-/. ]+\w{1,9}[-/. ]+\d{1,4}([ ,T].*)?|[A-Za-z]{3,9} \d\d?,? \d{4}.*"
TWO_DIGIT_YEAR = r"^(\d\d?[-/. ]\w{1,9}[-/. ])(%s)\b"
# The pattern of a number, by decimal separator.
NUMBER = {
    decimal: rf"[$€£]?[-+]?(?:(?:(?:\d+|[1-9]\d?\d?(?:[{thousands} '\x{{2019}}]\d\d\d)+)"
    rf"(?:[{decimal}]\d*)?|[{decimal}]\d+)(?:[eE][-+]?\d+)?|(?i:inf|infinity))(?: ?[%€])?"
    for decimal, thousands in (".,", ",.")
}


def match_pattern(strings: pa.Array, pattern: str) -> NDArray[np.bool_]:
    """Return whether `pattern` matches each whole string."""
    return np.asarray(pc.match_substring_regex(strings, f"^(?:{pattern})$"))


def convert_to_text(column: pa.Array) -> pa.Array:
    """Cast a column to strings, with "" for a missing value and "7" for 7.0."""
    if pa.types.is_floating(column.type):
        values = column.to_numpy(zero_copy_only=False)
        column, present = pa.array(values, from_pandas=True), values[~np.isnan(values)]
        if np.all((present == np.round(present)) & (np.abs(present) < 2**53)):
            column = column.cast(pa.int64(), safe=False)
    strings = column if pa.types.is_string(column.type) else column.cast(pa.string())
    return strings.fill_null("") if strings.null_count else strings


def normalize_digits(strings: pa.Array) -> pa.Array:
    """Convert digits, spaces and signs to ASCII, and the accounting (5) or 5- to -5."""
    negative = r"^\(([\d., ]+)\)$|^([\d., ]+)-$|^\x{2212}"
    return pc.replace_substring_regex(
        pc.utf8_normalize(strings, "NFKC"), negative, r"-\1\2"
    )


def is_number(strings: pa.Array) -> NDArray[np.bool_]:
    """Return whether each string is a number under either decimal separator."""
    return match_pattern(normalize_digits(strings), "|".join(NUMBER.values()))


def parse_numbers(strings: pa.Array, decimal: str) -> FloatArray:
    """Parse strings that match `MISSING` or `NUMBER[decimal]`."""
    strings = pc.if_else(match_pattern(strings, MISSING), None, strings)
    strings = pc.replace_substring_regex(strings, rf"[^-+\w{decimal}]", "")
    return np.asarray(pc.replace_substring(strings, ",", ".").cast(pa.float64()))


def parse_dates(
    strings: pa.Array, order: str | None, hint: str
) -> tuple[FloatArray, str | None]:
    """Return days since 1970, with NaN for what is not a date, and the field order.

    `order` is "day", "month" or None: the first field of 01/02/2024, unless one of
    `strings` shows otherwise. `hint` ends the error message for an ambiguous date.
    """
    strings = pc.if_else(match_pattern(strings, DATE), strings, None)
    # The century follows strptime. dateutil's would depend on the current year.
    for years, century in (r"69|[7-9]\d", "19"), (r"\d\d", "20"):
        strings = pc.replace_substring_regex(
            strings, TWO_DIGIT_YEAR % years, rf"\1{century}\2"
        )
    over_12, separator = r"(1[3-9]|[23]\d)", "[-/. ]"
    is_day_first = match_pattern(strings.drop_null(), rf"{over_12}{separator}\d.*").any()
    is_month_first = match_pattern(
        strings.drop_null(), rf"\d\d?{separator}{over_12}\b.*"
    ).any()
    if is_day_first != is_month_first:
        order = "day" if is_day_first else "month"
    text = pd.Series(strings, dtype="str")
    dates = _convert_dates(text, day_first=order == "day")
    if order is None or (is_day_first and is_month_first):
        is_ambiguous = text.str.match(r"\d\d?\D\d") & (dates.dt.day != dates.dt.month)
        if len(ambiguous := text[is_ambiguous & dates.notna()]):
            raise InputError(
                f"the date {ambiguous.iloc[0]!r} could begin with the day or with the "
                f"month. Write dates as 2024-01-31{hint}"
            )
    elapsed = dates.dt.tz_localize(None).to_numpy("datetime64[us]") - np.datetime64(0, "us")
    return np.asarray(elapsed / np.timedelta64(1, "D")), order


def _convert_dates(text: pd.Series[str], *, day_first: bool) -> pd.Series[pd.Timestamp]:
    """Try single formats before pandas' much slower parsing of each string on its own."""
    first = next(iter(text.dropna()), "")
    day_first = day_first and not first[:4].isdecimal()
    with warnings.catch_warnings(action="ignore"):
        for form in "ISO8601", guess_datetime_format(first, day_first) or "mixed", "mixed":
            dates = pd.to_datetime(text, "coerce", day_first, utc=True, format=form)
            if form == "mixed" or dates.count() == text.count():
                break
    return dates
