"""Edges from a list, an adjacency matrix or a graph file."""

from collections.abc import Collection
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

from .._utils.errors import InputError
from .._utils.files import PathLike
from .._utils.formatting import format_list
from .._utils.state import State, StateReader
from ..graph import CSRArray, formats
from ..graph.edge_columns import is_unix_time, resolve_edge_columns
from .formats import ParsedFile, read_file
from .header import HeaderHints
from .labels import normalize_label
from .spellings import merge_spellings
from .table import ColumnName, ColumnTable, Dialect
from .values import FloatArray, convert_to_text, match_pattern

HEADER_NAMES = ("source", "target", "from", "to", "src", "dst")
NO_COLUMN = "none"
EDGE_COLUMN_KEYS = ("source", "target", "weight", "relation")
CYTOSCAPE_EDGE_NAME = r"(?P<source>.+?) \([^()]+\) (?P<target>.+)"


class EdgeColumns(NamedTuple):
    """The columns of an edge list that the user named."""

    source: ColumnName | None = None
    target: ColumnName | None = None
    weight: ColumnName | None = None
    relation: ColumnName | None = None

    def state_dict(self) -> State:
        return dict(zip(EDGE_COLUMN_KEYS, self, strict=True))

    @classmethod
    def from_state_dict(cls, state: State) -> Self:
        with StateReader(cls.__name__, state) as reader:
            columns = {key: reader.read_any(key) for key in EDGE_COLUMN_KEYS}
            for key, column in columns.items():
                reader.check(key, isinstance(column, str | int | None), "name a column")
            return cls(**columns)


class EdgeList(NamedTuple):
    """Edges in the orientation of the file."""

    file_name: str
    # source, target and, if present, weight and relation (strings; null is unknown)
    edges: pa.Table
    notes: list[str]
    n_nodes: int | None = None  # if set, the endpoints are row indices instead of ids
    is_directed: bool | None = None  # None unless the file declares it


def read_edges(
    path: PathLike,
    *,
    source: ColumnName | None = None,
    target: ColumnName | None = None,
    weight: ColumnName | None = None,
    relation: ColumnName | None = None,
    ids: Collection[str] | None = None,
    dialect: Dialect | None = None,
) -> pd.DataFrame:
    """Read an edge list, an adjacency matrix or a graph file, for an estimator's `graph`.

    Parameters
    ----------
    path : str or path-like
        The file, in any format that the manual's page on files lists.
    source, target : str or int, default=None
        The endpoint columns of the edges. None detects them.
    weight, relation : str or int, default=None
        The columns of the edges' weights and relations. None detects them by name, and
        "none" omits them.
    ids : collection of str, default=None
        The node ids, which help to detect the header and the endpoint columns.
    dialect : Dialect, default=None
        Overrides the detected header, separator, decimal mark, encoding or sheet.

    Returns
    -------
    DataFrame
        The columns source and target, as text, and weight and relation if present. Its
        ``attrs["directed"]`` is True or False if the file declares a direction, else None.

    Examples
    --------
    >>> from pathlib import Path
    >>> from disen.io import read_edges
    >>> _ = Path("edges.csv").write_text("from;to;weight\\nann;bo;0,5\\nbo;cy;2")
    >>> read_edges("edges.csv").to_numpy().tolist()
    [['ann', 'bo', 0.5], ['bo', 'cy', 2.0]]
    """
    node_ids = None if ids is None else pa.array(map(str, ids), pa.string())
    columns = EdgeColumns(source, target, weight, relation)
    edge_list = load_edges(path, columns, node_ids, dialect or Dialect())
    frame: pd.DataFrame = edge_list.edges.to_pandas().astype(
        {"source": "str", "target": "str"}
    )
    frame.attrs["directed"] = edge_list.is_directed
    return frame


def load_edges(
    path: PathLike, columns: EdgeColumns, ids: pa.Array | None, dialect: Dialect
) -> EdgeList:
    """Read the edge file `path`. `ids` are those of the node table, if there is one."""
    names = [*HEADER_NAMES, *(name for name in columns if isinstance(name, str))]
    return extract_edges(
        read_file(path, dialect, HeaderHints("edges", names, ids)), columns, ids
    )


def extract_edges(
    parsed: ParsedFile, columns: EdgeColumns, ids: pa.Array | None
) -> EdgeList:
    """Return the edges that a file holds beside its nodes, or else as its only content."""
    stored = next(x for x in (parsed.edges, parsed.matrix, parsed.table) if x is not None)
    file_name, node_ids = parsed.table.source, None
    if isinstance(stored, ColumnTable):
        first, *names = stored.columns
        is_square = not stored.has_header and stored.n_rows == len(stored.columns) > 3
        if len(names) == stored.n_rows and set(names) == set(
            stored.get_text(first).to_pylist()
        ):
            node_ids = stored.get_text(first), pa.array(names, pa.string())
        if columns.source is not None or not (is_square or (node_ids and names)):
            return _extract_listed_edges(stored, parsed, columns, ids)
        values = np.column_stack(
            [*map(stored.require_numbers, names if node_ids else stored.columns)]
        )
        stored = sparse.csr_array(np.nan_to_num(values) if node_ids else values)
    matrix: CSRArray = stored
    if matrix.shape[0] != matrix.shape[1]:
        raise InputError(
            f"The graph in {file_name} is not square: its shape is {matrix.shape}."
        )
    entries = matrix.tocoo()
    endpoints = (
        entries.coords
        if node_ids is None
        else map(pc.take, node_ids, entries.coords, strict=True)
    )
    edges = pa.table(list(endpoints), ["source", "target"])
    if columns.weight != NO_COLUMN:
        edges = edges.append_column("weight", [entries.data.astype(np.float64)])
    return EdgeList(
        file_name, edges, parsed.table.notes, None if node_ids else matrix.shape[0]
    )


def _extract_listed_edges(
    table: ColumnTable, parsed: ParsedFile, columns: EdgeColumns, ids: pa.Array | None
) -> EdgeList:
    table = _expand_endpoints(table)
    names = list(table.columns)
    indices = {
        parameter: names.index(table.resolve_column(column, parameter))
        for parameter, column in zip(columns._fields, columns, strict=True)
        if column not in (None, NO_COLUMN)
    }
    schema = resolve_edge_columns(
        names if table.has_header else range(len(names)),
        lambda index: table.get_text(names[index]).unique().to_pylist(),
        is_id_column=lambda i: (
            ids is None or pc.all(pc.is_in(table.get_text(names[i]), ids)).as_py()
        ),
        table_name=table.source,
        hint="Pass `source=` and `target=`.",
        **indices,
    )
    source, target, weight, relation = (None if i is None else names[i] for i in schema[:4])
    assert source is not None and target is not None
    if weight and not table.has_header and "weight" not in indices:
        numbers = table.get_numbers(weight)
        weight = None if numbers is None or is_unix_time(numbers) else weight
    weight = None if columns.weight == NO_COLUMN else weight
    relation = None if columns.relation == NO_COLUMN else relation
    arrays = {
        "source": _read_endpoints(table, source),
        "target": _read_endpoints(table, target),
    }
    note = f"Edge columns: {source} to {target}, "
    note += f"weighted by {weight}" if weight else "unweighted"
    if weight:
        arrays["weight"] = _read_weights(
            table, weight, is_optional=parsed.edges is not None
        )
    if relation:
        strings = merge_spellings(
            table.get_text(relation), normalize_label, "relation", table.notes
        )
        arrays["relation"] = pc.if_else(pc.equal(strings, ""), None, strings)
        note += f", with relations in {relation}"
    if unused := [name for name in names if name not in (source, target, weight, relation)]:
        note += f"; left out {format_list(unused)}"
    edges, mask = pa.table(arrays), parsed.is_directed
    if schema.is_directed is not None:
        mask = match_pattern(
            table.get_text(table.find_column("type") or ""), "(?i:directed)"
        )
    is_directed = None if mask is None else bool(mask.any())
    if mask is not None and is_directed:  # in a mixed graph, add the reverse edges
        reverse = edges.filter(~mask).rename_columns(
            {"source": "target", "target": "source"}
        )
        edges = pa.concat_tables([edges, reverse.select(edges.column_names)])
    return EdgeList(table.source, edges, [*table.notes, note], None, is_directed)


def _expand_endpoints(table: ColumnTable) -> ColumnTable:
    """Transpose PyTorch Geometric's edge_index, or split Cytoscape's "A (pp) B" names."""
    if not table.has_header and table.n_rows == 2 and len(table.columns) > 3:
        return ColumnTable.from_matrix(
            table.source, np.array([*map(np.asarray, table.columns.values())])
        )
    name = table.find_column("shared name", "name")
    if name and "interaction" in table.columns and not table.find_column("source"):
        matches = pc.extract_regex(table.get_text(name), CYTOSCAPE_EDGE_NAME)
        if matches.null_count == 0:
            table.columns["source"], table.columns["target"] = matches.flatten()
    return table


def _read_endpoints(table: ColumnTable, name: str) -> pa.Array:
    endpoints = table.require_text(name, "node")
    # numpy.savetxt writes node 5 as 5.000000000000000000e+00.
    if match_pattern(endpoints[:1], r"\d\.\d{18}e\+\d\d").any():
        return convert_to_text(pa.array(table.require_numbers(name)))
    return endpoints


def _read_weights(table: ColumnTable, name: str, *, is_optional: bool) -> FloatArray:
    """Return the weights. With `is_optional`, an edge that has none gets 1."""
    weights = table.require_numbers(name)
    if is_optional:
        weights = np.where(table.columns[name].is_null(), 1.0, weights)
    if len(invalid := np.flatnonzero(~(weights >= 0))):
        weight = weights[invalid[0]]
        content = "no weight" if np.isnan(weight) else f"the weight {weight:g}"
        raise InputError(
            f"Row {invalid[0] + 1} of {table.source} has {content} in column {name!r}, but "
            f'each must be 0 or more. Fix it, or pass `weight="{NO_COLUMN}"`.'
        )
    return weights


def index_edges(edge_list: EdgeList, ids: pa.Array) -> formats.EdgeList:
    """Return the edges between known nodes, with row indices for endpoints."""
    edges = edge_list.edges
    if edge_list.n_nodes is None:
        for index, name in enumerate(("source", "target")):
            edges = edges.set_column(index, name, pc.index_in(edges[name], ids))
    edges = edges.filter(pc.field("source").is_valid() & pc.field("target").is_valid())
    columns = {name: np.asarray(edges[name]) for name in edges.column_names}
    return formats.EdgeList(
        columns["source"],
        columns["target"],
        columns.get("weight"),
        columns.get("relation"),
        len(ids),
        is_directed=edge_list.is_directed,
    )
