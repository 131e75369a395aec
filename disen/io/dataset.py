"""Nodes with their ids, labels, columns and edges, joined from up to three files."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from itertools import starmap
from typing import Any, Literal, NamedTuple, Self

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from .._utils.errors import InputError
from .._utils.files import PathLike
from .._utils.formatting import format_count, format_list
from .._utils.state import State, StateReader
from .._utils.validation import check_choice, format_preview
from ..graph import PLAIN_SCHEMA, CSRArray, check_graph, formats
from .edges import EdgeColumns, EdgeList, extract_edges, index_edges, load_edges
from .features import SparseFeatures, align_features, load_features
from .formats import ParsedFile, read_file
from .header import HeaderHints
from .ids import find_row_counters, get_id_candidates, infer_id_column, read_ids
from .labels import Labels, read_labels, read_targets
from .table import ColumnName, ColumnTable, Dialect
from .values import FloatArray

UNKNOWN_NODES = ("refuse", "drop", "add")


class ColumnRoles(NamedTuple):
    """The roles of a node table's columns, named like the parameters of `read_dataset`."""

    id: ColumnName | Literal[False] | None = None
    label: ColumnName | None = None
    unlabelled: Collection[str] = ()
    ignore: Collection[ColumnName] = ()
    categorical: Collection[ColumnName] = ()
    color: Collection[ColumnName] = ()

    def get_header_hints(self) -> HeaderHints:
        """Return the column names that identify a header."""
        names = ("id", self.id, self.label, *self.ignore, *self.categorical, *self.color)
        return HeaderHints("nodes", [name for name in names if isinstance(name, str)])

    def state_dict(self) -> State:
        keys = ("id", "label", "unlabeled", "ignore", "categorical", "color")
        return dict(zip(keys, self, strict=True))

    @classmethod
    def from_state_dict(cls, state: State) -> Self:
        with StateReader(cls.__name__, state) as reader:
            id, label = (reader.read_optional(key, str) for key in ("id", "label"))
            keys = ("unlabeled", "ignore", "categorical", "color")
            return cls(id, label, *(reader.read_list(key, str) for key in keys))


class AuxiliaryFiles(NamedTuple):
    """The files that accompany a node table, and the options for joining them to it."""

    features: PathLike | None
    edges: PathLike | None
    edge_columns: EdgeColumns
    unknown_nodes: str
    requires_all_rows: bool = False  # for a model that reads each neighbor's columns


@dataclass
class Dataset:
    """The result of `read_dataset`. Everything has a row per node, in the table's order.

    Attributes
    ----------
    ids : array of str
    labels : Labels or None
        `.classes`, each node's `.codes` (-1 for no label), and `.names()`.
    targets : array or None
        With `numeric_label`, the label column's values, with NaN for none.
    graph : sparse matrix or None
        Symmetric, with directions and relations merged, and a mean weight of 1.
    edges : object or None
        For an estimator's `graph=`: it keeps the file's weights, directions and relations.
    cells : AnnData or None
        The content of an .h5ad file.
    notes : list of str
        What was read, the role of each column, and what was left out.
    """

    ids: NDArray[np.object_]
    roles: ColumnRoles  # with the names that the columns have in the table
    labels: Labels | None
    targets: FloatArray | None
    graph: CSRArray | None
    edges: formats.EdgeList | None
    table: ColumnTable
    feature_columns: list[str]
    shown_columns: list[str]
    sparse_features: SparseFeatures | None
    cells: Any  # anndata is optional
    notes: list[str]
    n_added_nodes: int

    def numbers(self, name: str) -> FloatArray | None:
        """Return the values of a numeric column.

        Parameters
        ----------
        name : str
            The column's name in the table.

        Returns
        -------
        ndarray of shape (n_nodes,) or None
            NaN marks a missing value. None if the column holds text or categories.
        """
        return None if name in self.roles.categorical else self.table.get_numbers(name)


def convert_to_list(values: Iterable[ColumnName] | ColumnName) -> list[ColumnName]:
    """Return a collection as a list. A single string or integer is one item."""
    return [values] if isinstance(values, str | int) else list(values)


def read_dataset(
    path: PathLike,
    *,
    id: ColumnName | Literal[False] | None = None,
    label: ColumnName | None = None,
    unlabelled: Collection[str] = (),
    numeric_label: bool = False,
    ignore: Collection[ColumnName] = (),
    categorical: Collection[ColumnName] = (),
    color: Collection[ColumnName] = (),
    features: PathLike | None = None,
    edges: PathLike | None = None,
    source: ColumnName | None = None,
    target: ColumnName | None = None,
    weight: ColumnName | None = None,
    relation: ColumnName | None = None,
    unknown_nodes: str = "refuse",
    dialect: Dialect | None = None,
) -> Dataset:
    """Read a node table and, matched to it by id, the nodes' edges and features.

    A column is given by its name, or by its position from 1, or from -1 at the end.

    Parameters
    ----------
    path : str or path-like
        The file, in any format that the manual's page on files lists.
    id : str, int or False, default=None
        The id column. None infers it, and False numbers the rows from 0.
    label : str or int, default=None
        The label column. An empty field marks an unlabeled node.
    unlabelled : collection of str, default=()
        Other values that mark an unlabeled node. They replace "unknown" and "unlabelled".
    numeric_label : bool, default=False
        Read `label` as numbers, into `targets`, for a regressor.
    ignore : collection of str or int, default=()
        Columns to exclude from the features and from the report.
    categorical : collection of str or int, default=()
        Numeric columns to treat as categories.
    color : collection of str or int, default=()
        Columns to exclude from the features, but to keep for the report.
    features : str or path-like, default=None
        A file of (node, feature, value) rows, or a matrix with a row for each node.
    edges : str or path-like, default=None
        An edge list, an adjacency matrix or a graph file.
    source, target : str or int, default=None
        The endpoint columns of the edges. None detects them.
    weight, relation : str or int, default=None
        The columns of the edges' weights and relations. None detects them by name, and
        "none" omits them.
    unknown_nodes : {"refuse", "drop", "add"}, default="refuse"
        For edges and features that name a node which the table lacks: raise an error, omit
        them, or add the node without a label.
    dialect : Dialect, default=None
        Overrides the detected header, separator, decimal mark, encoding or sheet.

    Returns
    -------
    Dataset
        The nodes, in the table's order.

    Examples
    --------
    >>> from pathlib import Path
    >>> from disen.io import read_dataset
    >>> _ = Path("nodes.csv").write_text("id,age,town\\na,31,Oslo\\nb,45,Oslo\\nc,28,Rome")
    >>> _ = Path("edges.csv").write_text("source,target\\na,b\\nb,c")
    >>> data = read_dataset("nodes.csv", edges="edges.csv", label="town")
    >>> data.ids.tolist(), data.labels.codes.tolist(), data.graph.nnz
    (['a', 'b', 'c'], [0, 0, 1], 4)
    """
    dialect, unlabelled = dialect or Dialect(), list(map(str, convert_to_list(unlabelled)))
    roles = ColumnRoles(
        id, label, unlabelled, *map(convert_to_list, (ignore, categorical, color))
    )
    auxiliary = AuxiliaryFiles(
        features, edges, EdgeColumns(source, target, weight, relation), unknown_nodes
    )
    parsed = read_file(path, dialect, roles.get_header_hints())
    return build_dataset(path, parsed, roles, auxiliary, dialect, numeric_label)


def build_dataset(
    path: PathLike,
    parsed: ParsedFile,
    roles: ColumnRoles,
    auxiliary: AuxiliaryFiles,
    dialect: Dialect,
    numeric_label: bool = False,
) -> Dataset:
    """Join the node file `path`, already `parsed`, with its auxiliary files."""
    check_choice("unknown_nodes", auxiliary.unknown_nodes, UNKNOWN_NODES)
    table = parsed.table
    if table.n_rows == 0:
        raise InputError(f"{table.source} has no rows.")
    label = None if roles.label is None else table.resolve_column(roles.label, "label")
    ignored, categorical, colors = (
        [table.resolve_column(name, parameter) for name in getattr(roles, parameter)]
        for parameter in ("ignore", "categorical", "color")
    )
    reserved, counters = {label, *ignored, *colors}, find_row_counters(table)
    id_column = parsed.id_column or table.find_column("id")
    id_column = None if id_column in reserved else id_column
    if roles.id is not None:
        id_column = None if roles.id is False else table.resolve_column(roles.id, "id")
    free = [
        name
        for name in table.columns
        if not (name in reserved or name in parsed.annotations)
    ]
    is_inferred = id_column is None and roles.id is None
    if is_inferred:  # provisionally, to find the header and the endpoints of the edges
        id_column = infer_id_column(table, free, counters, None)

    notes = table.notes = [_describe_file(parsed), *table.notes]
    features, feature_notes = _get_features(parsed, auxiliary, dialect)
    edge_list = _get_edges(
        parsed, auxiliary, id_column and table.get_text(id_column), dialect
    )
    referenced = _get_referenced_ids(edge_list, features)
    if is_inferred and referenced is not None:
        id_column = infer_id_column(table, free, counters, referenced)
    ids = read_ids(table, id_column)
    notes.append(f"Id: column {id_column}" if id_column else "Id: the row number, from 0")
    unknown = (
        ids[:0]
        if referenced is None
        else referenced.filter(pc.invert(pc.is_in(referenced, ids)))
    )
    is_node = table.has_header and id_column in unknown.to_pylist()
    if is_node and is_inferred and dialect.header is None:
        dialect = replace(dialect, header=False)  # the first row is a node
        parsed = read_file(path, dialect, roles.get_header_hints())
        return build_dataset(path, parsed, roles, auxiliary, dialect, numeric_label)
    added = _resolve_unknown_nodes(table, ids, unknown, referenced, auxiliary)
    ids = pa.concat_arrays([ids, added])
    labels = targets = None
    if label is not None and numeric_label:
        targets = read_targets(table, label, roles.unlabelled)
    elif label is not None:
        labels = read_labels(table, label, roles.unlabelled)
    graph = edges = None
    if edge_list is not None:
        edges = index_edges(edge_list, ids)
        graph = _build_graph(edge_list, edges, notes)
    notes += feature_notes
    if counters := [
        name for name in counters if name not in (id_column, *reserved, *categorical)
    ]:
        notes.append(f"Left out, as a row counter: {format_list(counters)}")
    if ignored:
        notes.append(f"Ignored: {format_list(ignored)}")
    hidden = {id_column, label, *ignored, *counters}
    return Dataset(
        np.asarray(ids),
        ColumnRoles(id_column, label, [*roles.unlabelled], ignored, categorical, colors),
        labels,
        targets,
        graph,
        edges,
        table,
        [name for name in free if name not in hidden],
        list(
            dict.fromkeys(colors + [name for name in table.columns if name not in hidden])
        ),
        None if features is None else align_features(features, ids),
        parsed.adata,
        notes,
        len(added),
    )


def _describe_file(parsed: ParsedFile) -> str:
    table, matrix = parsed.table, parsed.matrix
    n_columns = len(table.columns) + (0 if matrix is None else matrix.shape[1])
    sizes = (table.n_rows, "row"), (n_columns, "column")
    if parsed.adata is not None:
        sizes = (table.n_rows, "cell"), (parsed.adata.n_vars, "gene")
    suffix = ", which has no header" if table.separator and not table.has_header else ""
    return f"Read {' and '.join(starmap(format_count, sizes))} from {table.source}{suffix}"


def _get_features(
    parsed: ParsedFile, auxiliary: AuxiliaryFiles, dialect: Dialect
) -> tuple[SparseFeatures | None, list[str]]:
    table = parsed.table
    if auxiliary.features is None:
        return None if parsed.matrix is None else SparseFeatures(parsed.matrix), []
    if parsed.matrix is not None or parsed.adata is not None:
        raise InputError(
            f"{table.source} has its own features, so it takes no `features=`."
        )
    features, notes = load_features(auxiliary.features, dialect)
    if features.ids is None and features.values.shape[0] != table.n_rows:
        raise InputError(
            f"{auxiliary.features} has {format_count(features.values.shape[0], 'row')}, "
            f"but {table.source} has {table.n_rows:,}."
        )
    return features, notes


def _get_edges(
    parsed: ParsedFile, auxiliary: AuxiliaryFiles, ids: pa.Array | None, dialect: Dialect
) -> EdgeList | None:
    table, columns = parsed.table, auxiliary.edge_columns
    if auxiliary.edges is not None:
        edge_list = load_edges(auxiliary.edges, columns, ids, dialect)
    elif parsed.edges is not None:
        edge_list = extract_edges(parsed, columns, ids)
    elif columns != EdgeColumns():
        raise InputError(
            "`source=`, `target=`, `weight=` and `relation=` name columns of the `edges=` "
            "file."
        )
    else:
        return None
    if edge_list.n_nodes not in (None, table.n_rows):
        raise InputError(
            f"The graph in {edge_list.file_name} has {edge_list.n_nodes:,} nodes, but "
            f"{table.source} has {format_count(table.n_rows, 'row')}."
        )
    return edge_list


def _get_referenced_ids(
    edge_list: EdgeList | None, features: SparseFeatures | None
) -> pa.Array | None:
    """Return the ids that the auxiliary files use, or None if they match by position."""
    chunks = []
    if edge_list is not None and edge_list.n_nodes is None:
        chunks += [edge_list.edges[name].unique() for name in ("source", "target")]
    if features is not None and features.ids is not None:
        chunks.append(features.ids)
    return pa.chunked_array(chunks).unique() if chunks else None


def _resolve_unknown_nodes(
    table: ColumnTable,
    ids: pa.Array,
    unknown: pa.Array,
    referenced: pa.Array,
    auxiliary: AuxiliaryFiles,
) -> pa.Array:
    """Apply `unknown_nodes`, and return the ids for which `table` got an empty row."""
    if len(unknown) == 0:
        return unknown
    policy, names = auxiliary.unknown_nodes, unknown.to_pylist()
    count, hint = format_count(len(names), "node"), None
    subject = f"{count} that {table.source} lacks: {format_preview(names)}"
    is_shifted = names == [str(len(ids))] and pc.index(referenced, "0").as_py() < 0
    if is_shifted and ids.equals(get_id_candidates(table, None)):
        hint = "They seem to count from 1: give the table an id column that counts from 1."
    elif auxiliary.requires_all_rows and policy != "drop":
        hint = (
            "A prediction needs the columns of each neighbor: list every node in the table."
        )
    elif len(unknown) == len(referenced) and policy != "add":
        hint = "Pass another `id=`."
    elif policy == "refuse":
        hint = 'Pass another `id=`, `unknown_nodes="drop"` or `unknown_nodes="add"`.'
    if hint:
        known = format_preview(ids.to_pylist())
        raise InputError(
            f"The edges or features name {subject}. Its ids are {known}. {hint}"
        )
    if policy == "drop":
        table.notes.append(f"Left out the edges and features of {subject}")
        return unknown[:0]
    table.notes.append(f"Added {subject}")
    table.append_empty_rows(len(unknown))
    return unknown


def _build_graph(
    edge_list: EdgeList, edges: formats.EdgeList, notes: list[str]
) -> CSRArray:
    try:
        graph = check_graph(edges, edges.n_nodes, schema=PLAIN_SCHEMA).adjacency
    except InputError as error:
        raise InputError(f"{edge_list.file_name}: {error}") from error
    note = f"Read {format_count(graph.nnz // 2, 'edge')} from {edge_list.file_name}"
    if edge_list.n_nodes is None and len(edge_list.edges) != graph.nnz // 2:
        count = format_count(len(edge_list.edges), "row")
        merged = "duplicates" + ", parallel relations" * (edges.relations is not None)
        note += f" ({count}, less {merged} and self-loops)"
    if n_isolated := int(np.sum(np.diff(graph.indptr) == 0)):
        note += f"; {format_count(n_isolated, 'isolated node')}"
    notes += [note, *edge_list.notes]
    return graph


def read_table(
    path: PathLike,
    *,
    id: ColumnName | Literal[False] | None = None,
    categorical: Collection[ColumnName] = (),
    dialect: Dialect | None = None,
) -> pd.DataFrame:
    """Read a table into a DataFrame.

    Parameters
    ----------
    path : str or path-like
        The file, in any format that the manual's page on files lists.
    id : str, int or False, default=None
        The id column. None infers it, and False numbers the rows from 0.
    categorical : collection of str or int, default=()
        Numeric columns to treat as categories.
    dialect : Dialect, default=None
        Overrides the detected header, separator, decimal mark, encoding or sheet.

    Returns
    -------
    DataFrame
        Indexed by the ids, as text. Each column holds floats, or else text.

    Examples
    --------
    >>> from pathlib import Path
    >>> from disen.io import read_table
    >>> _ = Path("nodes.csv").write_text("id,age,town\\na,31,Oslo\\nb,45,Oslo\\nc,28,Rome")
    >>> read_table("nodes.csv")["age"].to_dict()
    {'a': 31.0, 'b': 45.0, 'c': 28.0}
    """
    data = read_dataset(path, id=id, categorical=categorical, dialect=dialect)
    if data.sparse_features is not None:
        raise InputError(f"{path} holds a sparse matrix, which read_dataset reads.")
    columns = {}
    for name in data.shown_columns:
        numbers = data.numbers(name)
        columns[name] = (
            data.table.get_text(name).to_pandas().array if numbers is None else numbers
        )
    return pd.DataFrame(columns, pd.Index(data.ids, dtype="str", name="id"))
