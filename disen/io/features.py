"""A separate feature file: (node, feature, value) rows, or a matrix."""

from functools import partial
from typing import NamedTuple
from unicodedata import normalize

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from scipy import sparse

from .._utils.errors import InputError
from .._utils.files import PathLike
from .._utils.formatting import format_count, format_list
from ..graph import CSRArray
from .formats import read_file
from .header import HeaderHints
from .ids import find_row_counters
from .spellings import merge_spellings
from .table import ColumnTable, Dialect

NODE_NAMES = ("id", "node", "node_id")
FEATURE_NAMES = ("feature", "feature_id", "word", "term", "gene")
VALUE_NAMES = ("value", "count", "weight")
HINTS = HeaderHints("features", NODE_NAMES + FEATURE_NAMES)

# An alias is evaluated lazily, and pandas' class takes no subscript at run time.
type StringIndex = pd.Index[str]


class SparseFeatures(NamedTuple):
    """A row for each of `ids` (or for each node, in order), and a column for each name."""

    values: CSRArray
    names: NDArray[np.object_] | None = None
    ids: pa.Array | None = None


def read_features(
    path: PathLike, *, dialect: Dialect | None = None
) -> tuple[CSRArray, StringIndex, StringIndex]:
    """Read (node, feature, value) rows into a sparse matrix.

    Without a third column each value is 1. A repeated pair keeps its largest value.

    Parameters
    ----------
    path : str or path-like
        The file, in any format that the manual's page on files lists.
    dialect : Dialect, default=None
        Overrides the detected header, separator, decimal mark, encoding or sheet.

    Returns
    -------
    values : csr_array of shape (n_nodes, n_features)
        The features.
    ids : Index of str
        The node of each row.
    names : Index of str
        The feature of each column.

    Examples
    --------
    >>> from pathlib import Path
    >>> from disen.io import read_features
    >>> _ = Path("words.csv").write_text("node,word,count\\nann,cat,2\\nbo,dog,1")
    >>> values, ids, names = read_features("words.csv")
    >>> values.toarray().tolist(), list(names)
    ([[2.0, 0.0], [0.0, 1.0]], ['cat', 'dog'])
    """
    values, names, ids = _convert_triples(
        read_file(path, dialect or Dialect(), HINTS).table
    )
    return (
        values,
        pd.Index(np.asarray(ids), dtype="str"),
        pd.Index(np.asarray(names), dtype="str"),
    )


def load_features(path: PathLike, dialect: Dialect) -> tuple[SparseFeatures, list[str]]:
    """Return the features in `path`, and notes on them."""
    parsed = read_file(path, dialect, HINTS)
    table = parsed.table
    if parsed.matrix is not None:
        features = SparseFeatures(parsed.matrix)
    elif not (table.separator or table.has_header):
        dense = np.column_stack([*map(table.require_numbers, table.columns)])
        features = SparseFeatures(sparse.csr_array(dense))
    else:
        features = _convert_triples(table)
    n_values = format_count(features.values.nnz, "value")
    n_features = format_count(features.values.shape[1], "feature")
    return features, [f"Read {n_values} of {n_features} from {table.source}", *table.notes]


def _convert_triples(table: ColumnTable) -> SparseFeatures:
    named = [
        table.find_column(*names) for names in (NODE_NAMES, FEATURE_NAMES, VALUE_NAMES)
    ]
    excluded = {*named, *find_row_counters(table)}
    free = [name for name in table.columns if name not in excluded]
    node, feature, value = (name or (free.pop(0) if free else None) for name in named)
    if table.n_rows == 0:
        raise InputError(f"{table.source} has no rows.")
    if node is None or feature is None or (free and None in named):
        raise InputError(
            f"{table.source} must have rows of (node, feature, value), but its columns are "
            f"{format_list(list(table.columns))}. A column per feature belongs in the "
            "node table."
        )
    values = np.ones(table.n_rows) if value is None else table.require_numbers(value)
    if free:
        table.notes.append(f"Left out of {table.source}: {format_list(free)}")
    nodes = table.require_text(node, "node").dictionary_encode()
    if named[1] is None and len(nodes.dictionary) == table.n_rows and value is not None:
        raise InputError(
            f"{table.source} has one row per node, so it may hold two features rather than "
            "(node, feature, value). Put them with the nodes, or call a column 'feature'."
        )
    # Letter case is kept, since it distinguishes names such as gene symbols.
    features = merge_spellings(
        table.require_text(feature, "feature"),
        partial(normalize, "NFC"),
        "feature",
        table.notes,
    )
    names = features.unique().sort()
    entries = pa.table([nodes.indices, pc.index_in(features, names), values], list("ijv"))
    merged = (
        entries.filter(~np.isnan(values)).group_by(["i", "j"]).aggregate([("v", "max")])
    )
    if len(merged) < table.n_rows:
        count = format_count(table.n_rows - len(merged), "row")
        table.notes.append(
            f"Left out {count} of {table.source}: repeated, or without a value"
        )
    rows, columns, data = (np.asarray(merged[key]) for key in ("i", "j", "v_max"))
    matrix = sparse.csr_array((data, (rows, columns)), (len(nodes.dictionary), len(names)))
    return SparseFeatures(matrix, np.asarray(names), nodes.dictionary)


def align_features(features: SparseFeatures, ids: pa.Array) -> SparseFeatures:
    """Return a row for each of `ids`, of zeros where `features` has none."""
    rows = np.arange(len(ids))
    if features.ids is not None:
        rows = np.asarray(pc.index_in(ids, features.ids).fill_null(-1))
    empty = sparse.csr_array((1, features.values.shape[1]), dtype=features.values.dtype)
    padded = sparse.vstack([features.values, empty], format="csr")
    return SparseFeatures(padded[np.minimum(rows, padded.shape[0] - 1)], features.names)
