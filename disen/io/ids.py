"""Inference and validation of the column that holds the node ids."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from .._utils import validation
from .._utils.errors import InputError
from .._utils.validation import format_preview
from ..graph.edge_columns import find_named_endpoints, tokenize_name
from .table import ColumnTable
from .values import convert_to_text, is_number, match_pattern

ID_TOKENS = {"id", "node", "index", "key", "no", "nr", "name", "code"}
# The names under which pandas, R and Cytoscape write a row counter.
UNNAMED_COUNTER = f"unnamed 1|{validation.UNNAMED_COUNTER}"
NAMED_COUNTER = f"SUID|{validation.NAMED_COUNTER}"
# A field with more words is a text to learn from rather than a name.
MAX_NAME_WORDS = 4


def is_id_name(name: str) -> bool:
    """Return whether a column's name suggests ids: paper_id, txId, :ID."""
    tokens = tokenize_name(name) or [name]
    return tokens[-1] in ID_TOKENS or tokens[0] in ("unnamed", "#")


def find_row_counters(table: ColumnTable) -> list[str]:
    """Return the columns that only number the rows."""
    return [
        name
        for name in table.columns
        if re.fullmatch(f"{UNNAMED_COUNTER}|{NAMED_COUNTER}", name)
        and match_pattern(table.get_text(name), r"\d+").all()
        and (re.fullmatch(UNNAMED_COUNTER, name) or _is_unique(table.get_text(name)))
    ]


def infer_id_column(
    table: ColumnTable, free: list[str], counters: list[str], referenced: pa.Array | None
) -> str | None:
    """Return the id column, or None for row numbers.

    `free` are the columns without another role, and `referenced` the ids that the edges
    or the features use. One of the row `counters` serves only for want of another column.
    """
    default = next(
        (c for c in counters if c in free and _is_unique(table.get_text(c))), None
    )
    names = [name for name in table.columns if name not in counters]
    first = names[0] if names and names[0] in free else None
    if referenced is not None and len(referenced):

        def compute_coverage(name: str | None) -> float:
            return float(np.mean(pc.is_in(referenced, get_id_candidates(table, name))))

        candidates = [c for c in names if c == first or (is_id_name(c) and c in free)]
        coverages = {name: compute_coverage(name) for name in (default, *candidates)}
        best, baseline = max(coverages.values()), coverages[default]
        # Above the baseline, repeats are an error in the ids and no sign of a feature.
        matches = [
            name
            for name in candidates
            if coverages[name] == best > 0.5
            and (best > baseline or _is_unique(table.get_text(name)))
        ]
        if matches:
            is_preferred = matches[0] == first and (default is None or is_id_name(first))
            for other in matches[1:] if best > baseline or is_preferred else [default]:
                if not get_id_candidates(table, other).equals(table.get_text(matches[0])):
                    raise InputError(
                        f"The node ids of {table.source} could be column {matches[0]!r} or "
                        f"{f'column {other!r}' if other else 'the row numbers'}. Pass the "
                        "right column to `id=`, or the other to `ignore=`."
                    )
            return matches[0]
        if default and baseline > 0.5:
            return default
    if first is None or not _is_unique(table.get_text(first)):
        return default
    return (
        first
        if is_id_name(first) or (not default and _holds_names(table, first))
        else default
    )


def get_id_candidates(table: ColumnTable, name: str | None) -> pa.Array:
    """Return column `name` as strings or, for None, the row numbers from 0."""
    return (
        table.get_text(name) if name else convert_to_text(pa.array(np.arange(table.n_rows)))
    )


def _is_unique(strings: pa.Array) -> bool:
    return len(strings.unique()) == len(strings) and pc.index(strings, "").as_py() < 0


def _holds_names(table: ColumnTable, name: str) -> bool:
    """Return whether a first column of distinct values is not a measurement."""
    strings = table.get_text(name)
    if not table.has_header and not pa.types.is_string(table.columns[name].type):
        return False
    if is_number(strings).mean() <= 0.5:
        return bool(np.median(pc.count_substring(strings, " ")) < MAX_NAME_WORDS)
    if not match_pattern(strings, r"\d+").all():
        return False
    is_range = np.ptp(np.asarray(strings.cast(pa.float64()))) == len(strings) - 1
    if is_range or match_pattern(strings, r"0\d+|\d{12,}").any():
        return True
    # Other integers are a measurement if they have a name, or a similar next column.
    return not table.has_header and not any(
        len(other.unique()) > 0.9 * len(other) and match_pattern(other, r"-?\d+").all()
        for other in map(table.get_text, list(table.columns)[1:2])
    )


def read_ids(table: ColumnTable, name: str | None) -> pa.Array:
    """Return the ids in column `name`, which must be distinct, or the row numbers."""
    ids = table.require_text(name, "id") if name else get_id_candidates(table, None)
    distinct, counts = ids.value_counts().flatten()
    if repeated := distinct.filter(pc.greater(counts, 1)).to_pylist():
        raise InputError(
            f"Ids are repeated in column {name!r} of {table.source}: "
            f"{format_preview(repeated)}. Make them distinct, or pass another `id=`."
        )
    return ids


def check_not_edge_list(table: ColumnTable) -> None:
    """Raise if a table without ids, labels or edges is itself a list of edges."""
    names = list(table.columns)
    pairs = find_named_endpoints(names) if table.has_header and len(names) <= 4 else []
    for pair in [(0, 1)] if not table.has_header and len(names) == 2 else pairs:
        sources, targets = (table.get_text(names[index]).unique() for index in pair)
        is_measured = match_pattern(sources, r"-\d.*|\d*[.,]\d+(?i:e.*)?").any()
        if not is_measured and np.mean(pc.is_in(targets, sources)) > 0.5:
            raise InputError(
                f"{table.source} looks like an edge list. Pass it to `edges=`, beside a "
                "table of the nodes. If each row is a node, add a column called id."
            )
