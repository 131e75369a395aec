"""Location of a table in raw fields: below a title and a header, above a totals row."""

from collections import Counter
from collections.abc import Collection
from dataclasses import replace
from typing import Literal, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from .._utils.errors import InputError
from .._utils.formatting import truncate_repr
from ..graph.edge_columns import find_named_endpoints
from .delimited import RawTable
from .ids import is_id_name
from .table import ColumnTable, Dialect, normalize_name
from .values import MISSING, is_number, match_pattern
from .writing import unescape_formulas

SAMPLE_ROWS = 30
TOTALS_LABELS = {"total", "totals", "sum", "grand total"}


class HeaderHints(NamedTuple):
    """The file's role, names that its header may hold, and the ids of the known nodes."""

    role: Literal["nodes", "edges", "features"] = "nodes"
    names: Collection[str] = ()
    ids: pa.Array | None = None


def build_table(
    source: str, raw: RawTable, dialect: Dialect, hints: HeaderHints
) -> ColumnTable:
    """Name the columns of `raw`, and remove the rows that hold no data."""
    columns = [unescape_formulas(pc.utf8_trim_whitespace(c)) for c in raw.columns]
    is_filled = np.array([np.asarray(pc.binary_length(column)) > 0 for column in columns])
    if not is_filled.any():
        raise InputError("it is empty")
    if not (has_data := is_filled.any(axis=0)).all():
        columns = [column.filter(has_data) for column in columns]
    indices = np.flatnonzero(is_filled.any(axis=1)).tolist()
    detector = _HeaderDetector([columns[index] for index in indices], hints)
    start = 0 if dialect.header is False else detector.count_title_rows()
    preamble, names = raw.preamble + detector.head[:start].tolist(), None
    if detector.is_header(start) if dialect.header is None else dialect.header:
        names = [column[start].as_py() for column in columns]
        is_rule = not "".join(detector.head[start + 1 : start + 2].flat).strip("-")
        start = min(start + 1 + is_rule, len(columns[0]))
    elif dialect.header is None:
        names = _get_preamble_names(preamble, raw.last_comment, columns, hints)
        if names is None and len(indices) > 2 and not any(detector.head[0, 1:]):
            raise InputError(
                f"the first row has only {truncate_repr(detector.head[0, 0])}. If that is "
                "a title, remove it; if it is a node, pass `header=False`"
            )
    items = [(str(index + 1), columns[index][start:]) for index in range(indices[-1] + 1)]
    if names is not None:
        used = sorted({*indices, *(i for i, name in enumerate(names) if name.strip())})
        items = [(names[i].strip() or f"unnamed {i + 1}", columns[i][start:]) for i in used]
    name, count = Counter(name for name, _ in items).most_common(1)[0]
    if count > 1:
        raise InputError(
            f"{count} columns are called {truncate_repr(name)}. Rename them or, if the "
            "first row is not a header, pass `header=False`"
        )
    n_rows, has_header = len(columns[0]) - start, names is not None
    table = ColumnTable(
        source, dict(items), n_rows, has_header, raw.separator, dialect.decimal
    )
    if preamble:
        title = truncate_repr(" ".join(preamble[0]).strip())
        table.notes.append(f"Left out the lines above the header of {source}: {title}")
    return _drop_totals_row(table)


def _get_preamble_names(
    preamble: list[list[str]],
    comment: list[str],
    columns: list[pa.Array],
    hints: HeaderHints,
) -> list[str] | None:
    """Return a header written as a comment, or pop one that omits R's row names."""
    if len(comment) == len(columns) and not is_number(pa.array(comment)).any():
        # In an edge list, prose taken for names would hide the weights.
        return comment if hints.role != "edges" or find_named_endpoints(comment) else None
    if not preamble:
        return None
    names, row_names = preamble.pop(), columns[0].to_pylist()
    is_valid = len(names) == len(columns) - 1 and len(set(row_names)) == len(row_names)
    if hints.role != "nodes":  # R numbers the rows of a list, and names those of a matrix
        is_valid &= "".join(row_names).isdecimal() or set(names) == set(row_names)
    if not is_valid or is_number(pa.array(names)).any():
        raise InputError(
            f"the line {truncate_repr(' '.join(names).strip())} does not fit the "
            f"{len(columns)} columns below it. Complete it or remove it"
        )
    return ["", *names]


class _HeaderDetector:
    """Classify the first rows of non-empty `columns`."""

    def __init__(self, columns: list[pa.Array], hints: HeaderHints) -> None:
        self.columns, self.hints = columns, hints
        self.head = np.array([c[:SAMPLE_ROWS].to_pylist() for c in columns], object).T
        fields, shape = pa.array(self.head.ravel(), pa.string()), self.head.shape
        self.is_number = is_number(fields).reshape(shape)
        self.is_word = ~self.is_number & ~match_pattern(fields, MISSING).reshape(shape)

    def count_title_rows(self) -> int:
        """Count the rows that a spreadsheet padded with empty fields, above a header."""
        counts = (self.head != "").sum(axis=1)
        row = int((self.head[:, 1:] != "").all(axis=1).argmax())
        if row and np.all(counts[:row] < counts[row]) and self.is_header(row):
            is_sparse = np.all(2 * counts[:row] <= self.head.shape[1])
            return row if is_sparse or self._has_names(row) else 0
        return 0

    def is_header(self, row: int) -> bool:
        fields, ids = self.head[row].tolist(), self.hints.ids
        is_id = [ids is not None and pc.index(ids, x).as_py() >= 0 for x in fields[:2]]
        if all(is_id) or self._has_names(row):
            return not all(is_id)
        if self.hints.role == "nodes":
            if self._find_numeric_columns(row).any():
                return is_id_name(fields[0]) or self._is_progression(row)
            return not any(_contains(c[row + 1 :], c[row].as_py()) for c in self.columns)
        if fields[0] == "" or any(is_id) or self.is_number[row].any():
            return bool(fields[0] == "")
        endpoints = pa.concat_arrays([column[row + 1 :] for column in self.columns[:2]])
        has_digits = match_pattern(pa.array(fields[:2]), r".*\d.*").all()
        return not any(_contains(endpoints, field) for field in fields[:2]) and (
            not has_digits or ids is not None or bool(find_named_endpoints(fields))
        )

    def _find_numeric_columns(self, row: int) -> NDArray[np.bool_]:
        return np.asarray(self.is_number[row + 1 :].sum(0) > self.is_word[row + 1 :].sum(0))

    def _has_names(self, row: int) -> bool:
        """Return whether `row` has an expected name, or mostly words above numbers."""
        words = set(map(normalize_name, self.head[row, self.is_word[row]]))
        mask = self._find_numeric_columns(row)
        n_words, n_numbers = self.is_word[row, mask].sum(), self.is_number[row, mask].sum()
        is_expected = not words.isdisjoint(map(normalize_name, self.hints.names))
        return is_expected or bool(n_words >= n_numbers and n_words)

    def _is_progression(self, row: int) -> bool:
        """Return whether only `row` counts in even steps, as years or pandas' names do."""
        rows = self.head[row:, self.is_number[row]]
        is_integer = [all(map(str.isdecimal, fields)) for fields in rows]
        if not is_integer[0] or rows.shape[1] < (4 if all(is_integer) else 2):
            return False
        steps = np.diff(rows[is_integer].astype(float))
        is_even = (np.ptp(steps, axis=1) == 0) & (steps[:, 0] > 0)
        is_even &= (steps[:, 0] == 1) | (rows.shape[1] > 3)
        return bool(is_even[0] and not is_even[1:].any())


def _contains(strings: pa.Array, value: str) -> bool:
    return bool(value and pc.index(strings, value).as_py() >= 0)


def _drop_totals_row(table: ColumnTable) -> ColumnTable:
    """Remove the last row if it is labeled as a total and holds the sum of a column."""
    last = {name: c[-1].as_py() for name, c in table.columns.items() if table.n_rows > 2}
    labels = [x for x in last.values() if normalize_name(x).rstrip(":") in TOTALS_LABELS]
    for name in last if labels else ():
        numbers = (
            table.get_numbers(name) if is_number(table.columns[name][-1:])[0] else None
        )
        if numbers is None or numbers[-1] == 0:
            continue
        if np.isclose(np.nansum(numbers[:-1]), numbers[-1], rtol=1e-3):
            table.notes.append(f"Left out the last row of {table.source}, {labels[0]!r}")
            columns = {name: column[:-1] for name, column in table.columns.items()}
            return replace(table, columns=columns, n_rows=table.n_rows - 1)
    return table
