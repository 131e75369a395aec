"""Selection of the table columns that a report contains.

Reports are shared more widely than their input tables. A column that the user does not
request is included only if its values describe groups of rows rather than single rows.
"""

import re
from collections.abc import Callable, Collection
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._core import FloatArray
from .._utils.errors import InputError
from ..io import Dataset
from ..io.labels import get_natural_sort_key
from ..plot.text import abbreviate_names
from .color_mappings import (
    MAX_COLORED_CATEGORIES,
    ColorMapping,
    encode_categorical,
    encode_continuous,
)

# A value that occurs in fewer rows is treated as identifying those rows.
MIN_VALUE_COUNT = 5
# A column whose distinct values have more words on average is free text.
MAX_CATEGORY_WORDS = 6
# Limits on the size of the page. Requested columns are included regardless.
MAX_COLUMNS = 2000
MAX_CATEGORY_CHARACTERS = 80
MAX_TOTAL_BYTES = 16_000_000
# Natural sorting is slow, and a legend shows few of so many categories.
MAX_NATURALLY_SORTED = 1000


class ColumnSelection(NamedTuple):
    """The included columns by name, and those excluded for privacy or for size."""

    mappings: dict[str, ColorMapping]
    withheld_columns: list[str]
    n_over_limit: int


def select_columns(data: Dataset, requested: Collection[str]) -> ColumnSelection:
    """Encode the `requested` columns, then annotations, then features."""
    feature_columns = set(data.feature_columns)
    mappings: dict[str, ColorMapping] = {}
    withheld_columns: list[str] = []
    total_bytes = n_over_limit = 0
    for name in sorted(
        data.shown_columns,
        key=lambda name: (name not in requested, name in feature_columns),
    ):
        is_requested = name in requested
        if not is_requested and (
            total_bytes > MAX_TOTAL_BYTES or len(mappings) >= MAX_COLUMNS
        ):
            n_over_limit += 1
        elif mapping := _encode_column(data, name, is_requested, name in feature_columns):
            mappings[name] = mapping
            total_bytes += len(str(mapping))
        else:
            withheld_columns.append(name)
    return ColumnSelection(mappings, withheld_columns, n_over_limit)


def build_feature_redactor(
    data: Dataset, selection: ColumnSelection, requested: Collection[str]
) -> Callable[[str], str]:
    """Return a function that reduces "COLUMN: VALUE" to "COLUMN" if VALUE is withheld."""
    columns = set(data.feature_columns).difference(requested)

    def redact_feature(name: str) -> str:
        for separator in re.finditer(": ", name):
            column, value = name[: separator.start()], name[separator.end() :]
            mapping = selection.mappings.get(column)
            categories = mapping.get("categories", []) if mapping else []
            if column in columns and value.casefold() not in map(str.casefold, categories):
                return column
        return name

    return redact_feature


def _encode_column(
    data: Dataset, name: str, is_requested: bool, is_feature: bool
) -> ColorMapping | None:
    """Return the color mapping of a column, or None if the column is withheld."""
    title = f"column {name}" if name.isdecimal() else name
    try:
        numbers = data.numbers(name)
    except InputError:  # a mix of numbers and text is displayed as text
        numbers = None
    if numbers is not None and (is_feature or not _is_integer_coded(numbers)):
        counts = np.unique_counts(numbers[~np.isnan(numbers)]).counts
        if is_requested or _is_mostly_frequent(counts, counts >= MIN_VALUE_COUNT):
            return encode_continuous(title, numbers)
        return None
    dictionary_array = data.table.get_text(name).dictionary_encode()
    values: list[str] = dictionary_array.dictionary.to_pylist()
    value_indices = np.asarray(dictionary_array.indices)
    categories = [value for value in values if value]
    if not is_requested:
        counts = np.bincount(value_indices, minlength=len(values))
        categories = _select_frequent_categories(
            categories, counts[[bool(value) for value in values]]
        )
        if not categories:
            return None
    categories.sort(
        key=get_natural_sort_key if len(categories) <= MAX_NATURALLY_SORTED else None
    )
    codes_by_value = {"": -1} | {value: code for code, value in enumerate(categories)}
    codes = np.array([codes_by_value.get(value, len(categories)) for value in values])
    categories = abbreviate_names(categories, MAX_CATEGORY_CHARACTERS)
    return encode_categorical(title, categories, codes[value_indices])


def _select_frequent_categories(values: list[str], counts: NDArray[np.intp]) -> list[str]:
    """Return the `values` that a legend may name; none for free text or identifiers."""
    frequent_mask = counts >= MIN_VALUE_COUNT
    frequent_mask[np.argsort(-counts, kind="stable")[MAX_COLORED_CATEGORIES:]] = False
    if not _is_mostly_frequent(counts, frequent_mask):
        return []
    if np.mean([len(value.split()) for value in values]) > MAX_CATEGORY_WORDS:
        return []
    return [values[index] for index in np.flatnonzero(frequent_mask)]


def _is_mostly_frequent(counts: NDArray[np.intp], frequent_mask: NDArray[np.bool_]) -> bool:
    """Return whether the frequent values cover most rows, not counting the mode.

    The mode is excluded because it is often a placeholder, such as 0 or "unknown", in a
    column of otherwise unique values.
    """
    mode_count = counts.max(initial=0)
    return bool(2 * (counts[frequent_mask].sum() - mode_count) > counts.sum() - mode_count)


def _is_integer_coded(numbers: FloatArray) -> bool:
    """Return whether `numbers` are a few distinct integers, such as cluster indices."""
    distinct = np.unique(numbers[np.isfinite(numbers)])
    return len(distinct) <= MAX_COLORED_CATEGORIES / 2 and bool(np.all(distinct % 1 == 0))
