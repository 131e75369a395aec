"""Readers that convert each supported graph type to edge lists.

NetworkX, igraph, PyTorch Geometric, pandas and polars objects are recognized by their
attributes, so none of these libraries is imported.
"""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence, Set
from dataclasses import dataclass, replace
from os import PathLike
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from .._utils.errors import InputError, InputTypeError
from .._utils.validation import validate_csr
from .edge_columns import (
    EdgeSchema,
    find_named_endpoints,
    is_unix_time,
    resolve_edge_columns,
    tokenize_name,
)

type Column = NDArray[Any]
type IdTest = Callable[[Column], bool]

MISSING_STRINGS = ("", "None", "nan", "<NA>", "NaT")
SPLITTER_HINT = (
    "To cross-validate, wrap the estimator in disen.OnGraph: scikit-learn's splitters "
    "select rows, and cannot select a subgraph."
)
SUPPORTED_FORMATS = (
    "a SciPy sparse matrix, an array or DataFrame of edges, a NetworkX, igraph or PyTorch "
    "Geometric graph, or a dict of relation name to graph"
)


@dataclass(frozen=True)
class EdgeList:
    """The edges of a user's graph, before they are matched to rows. Also valid as `graph`.

    Attributes
    ----------
    sources, targets : arrays of shape (n_edges,)
        Indices into the graph's own nodes if it has `n_nodes`, and otherwise node ids.
    weights : array of shape (n_edges,) or None
    relations : array of shape (n_edges,) or (1,), or None
        A single entry applies to every edge.
    n_nodes : int or None
        The node count of a format that lists its nodes.
    node_ids : array of shape (n_nodes,) or None
        Their ids, if they have any.
    is_directed : bool, array of shape (n_edges,), or None
        None if the format does not declare a direction.
    """

    sources: Column
    targets: Column
    weights: Column | None = None
    relations: Column | None = None
    n_nodes: int | None = None
    node_ids: Column | None = None
    is_directed: bool | NDArray[np.bool_] | None = None


def to_object_array(values: Iterable[object]) -> Column:
    """Return a vector of `values`, even if they are tuples."""
    return np.fromiter(values, dtype=object)


def is_range(ids: Any) -> bool:
    """Return whether `ids` are 0, 1, 2 and so on."""
    return bool(np.array_equal(np.asarray(ids), np.arange(len(ids))))


def is_square(graph: Any) -> bool:
    shape: tuple[int, ...] = getattr(graph, "shape", ())
    return len(shape) == 2 and shape[0] == shape[1]


def read_graph(
    graph: Any, n_nodes: int | None, are_node_ids: IdTest | None = None
) -> list[EdgeList]:
    """Return one edge list, or one per entry of a dict of relations.

    `n_nodes` distinguishes a small matrix from a list of edges. `are_node_ids` identifies
    the endpoint columns of a table whose column names do not.
    """
    if isinstance(graph, Set) or not isinstance(graph, Mapping):  # `nx.Graph.edges` is both
        return [_read_edges(graph, n_nodes, are_node_ids)]
    if not graph:
        raise InputError("graph is an empty dict. Pass at least one relation's edges.")
    # A rare relation's edge_index has the shape of two edges, so its siblings decide.
    if any(_has_two_rows(part) and part.shape[1] > 3 for part in graph.values()):
        graph = {name: p.T if _has_two_rows(p) else p for name, p in graph.items()}
    return [
        replace(_read_edges(part, n_nodes, are_node_ids), relations=to_object_array([name]))
        for name, part in graph.items()
    ]


def _has_two_rows(graph: Any) -> bool:
    """Return whether `graph` is a dense array or a tensor of shape (2, n)."""
    is_array = hasattr(graph, "__array__") and not hasattr(graph, "columns")
    return is_array and tuple(graph.shape[:-1]) == (2,)


def _read_edges(graph: Any, n_nodes: int | None, are_node_ids: IdTest | None) -> EdgeList:
    if isinstance(graph, EdgeList):
        return graph
    if isinstance(graph, str | PathLike):
        raise InputError(
            f"graph must be {SUPPORTED_FORMATS}; got {graph!r}. Read a file with "
            "disen.io.read_edges."
        )
    if hasattr(type(graph), "collect"):  # a pandas column is an instance attribute
        raise InputError("graph is a lazy DataFrame. Pass graph.collect().")
    if hasattr(graph, "columns"):
        return _read_frame(graph, n_nodes, are_node_ids)
    if sparse.issparse(graph) or _is_dense_matrix(graph, n_nodes):
        return _read_matrix(graph)
    if hasattr(graph, "is_multigraph"):
        return _read_networkx(graph)
    if hasattr(graph, "get_edgelist"):
        return _read_igraph(graph)
    if hasattr(graph, "edge_index"):
        return _read_geometric_data(graph)
    return _read_array(graph)


def _is_dense_matrix(graph: Any, n_nodes: int | None) -> bool:
    if not is_square(graph):
        return False
    # A 2 x 2 or 3 x 3 array is a list of edges, unless it is symmetric with n_nodes rows.
    size = graph.shape[0]
    return size > 3 or (
        n_nodes in (None, size) and np.array_equal(graph, np.asarray(graph).T)
    )


def cast_weights(weights: Column) -> NDArray[np.float64]:
    try:
        if weights.dtype.kind in "cmM":
            raise InputTypeError(f"their dtype is {weights.dtype}")
        return weights.astype(np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"Edge weights must be real numbers: {error}.") from error


def to_sparse_matrix(graph: Any) -> sparse.csr_array[Any]:
    """Return a dense or sparse matrix as canonical CSR."""
    if not sparse.issparse(graph):
        dense = np.asarray(graph)
        if dense.dtype.kind not in "biuf" or dense.dtype == np.float16:
            dense = cast_weights(dense)  # SciPy has no sparse matrices of these dtypes
        graph = sparse.coo_array(dense)
    return validate_csr(graph, "graph")


def _read_matrix(graph: Any) -> EdgeList:
    if not is_square(graph):
        raise InputError(
            f"graph has shape {graph.shape}, but a matrix must be square. {SPLITTER_HINT}"
        )
    entries = to_sparse_matrix(graph).tocoo()
    return EdgeList(entries.row, entries.col, entries.data, n_nodes=entries.shape[0])


def _read_frame(frame: Any, n_nodes: int | None, are_node_ids: IdTest | None) -> EdgeList:
    names = list(getattr(frame, "column_names", frame.columns))
    is_pandas = hasattr(frame, "iloc")
    if is_square(frame):
        index = list(frame.index if is_pandas else range(len(names)))
        if matrix := _read_labeled_matrix(frame, index, names, n_nodes, are_node_ids):
            return matrix

    def get_column(index: int) -> Column:
        return np.asarray(frame.iloc[:, index] if is_pandas else frame[names[index]])

    if is_range(to_object_array(names)) and len(names) > 2:
        if len(names) > 3:
            raise InputError(
                f"graph has {len(names)} unnamed columns. Name them source and target and, "
                "if there are any, weight and relation."
            )
        return _read_unnamed_columns(*map(get_column, range(3)))
    schema = resolve_edge_columns(
        names,
        lambda index: _get_distinct_strings(get_column(index)),
        is_id_column=are_node_ids and (lambda index: are_node_ids(get_column(index))),
    )
    # `disen.io.read_edges` sets this attribute.
    is_directed = frame.attrs.get("directed") if is_pandas else None
    edges = EdgeList(
        get_column(schema.source), get_column(schema.target), is_directed=is_directed
    )
    return _add_attributes(edges, schema, names, get_column)


def _read_labeled_matrix(
    frame: Any,
    index: list[object],
    names: list[object],
    n_nodes: int | None,
    are_node_ids: IdTest | None,
) -> EdgeList | None:
    """Read a square frame as an adjacency matrix. Return None if it is a list of edges."""
    row_ids, column_ids = to_object_array(index), to_object_array(names)
    if is_range(column_ids) and not _is_dense_matrix(frame, n_nodes):
        return None
    # A CSV file's header has string labels, where its first column has integers.
    rows_by_label = {str(label): row for row, label in enumerate(index)}
    column_rows = np.array([rows_by_label.get(str(name), -1) for name in names], np.intp)
    if np.array_equal(np.sort(column_rows), np.arange(len(names))):
        edges = _read_matrix(frame)
        has_ids = not (is_range(row_ids) and is_range(column_ids))
        return replace(
            edges, targets=column_rows[edges.targets], node_ids=row_ids if has_ids else None
        )
    if is_range(column_ids):
        return replace(_read_matrix(frame), node_ids=row_ids)
    if is_range(row_ids) and (
        are_node_ids(column_ids)
        if are_node_ids
        else len(names) > 3 and not find_named_endpoints(names)
    ):
        return replace(_read_matrix(frame), node_ids=column_ids)
    return None


def _get_distinct_strings(values: Column) -> set[str]:
    return {
        value for value in set(map(str, values.tolist())) if value not in MISSING_STRINGS
    }


def is_missing(value: object) -> bool:
    """Return whether `value` is None, NaN, pandas' NA or an empty string."""
    if isinstance(value, str):
        return not value.strip()
    return str(value) in MISSING_STRINGS


def _add_attributes(
    edges: EdgeList,
    schema: EdgeSchema,
    names: Sequence[object],
    get_column: Callable[[int], Column],
) -> EdgeList:
    is_directed = edges.is_directed
    if is_directed is None and schema.is_directed is not None:
        types = get_column(list(map(tokenize_name, names)).index(["type"]))
        is_directed = schema.is_directed and (
            np.strings.lower(types.astype(str)) != "undirected"
        )
    return replace(
        edges,
        weights=None if schema.weight is None else get_column(schema.weight),
        relations=None if schema.relation is None else get_column(schema.relation),
        is_directed=is_directed,
    )


def _add_named_attributes(
    edges: EdgeList, attribute_names: Iterable[object], get_values: Callable[[Any], Column]
) -> EdgeList:
    """Apply the rule for edge columns to attributes. An absent weight is 1."""
    names = ["source", "target", *attribute_names]
    schema = resolve_edge_columns(
        names,
        lambda index: _get_distinct_strings(get_values(names[index])),
        source=0,
        target=1,
    )
    edges = _add_attributes(edges, schema, names, lambda index: get_values(names[index]))
    if edges.weights is None:
        return edges
    weights = to_object_array(1 if weight is None else weight for weight in edges.weights)
    return replace(edges, weights=weights)


def _read_networkx(graph: Any) -> EdgeList:
    indices = {node: index for index, node in enumerate(graph)}
    triples = list(graph.edges(data=True))
    sources, targets = (
        np.fromiter((indices[edge[k]] for edge in triples), np.intp) for k in range(2)
    )
    edges = EdgeList(
        sources,
        targets,
        n_nodes=len(indices),
        node_ids=to_object_array(indices),
        is_directed=graph.is_directed(),
    )
    return _add_named_attributes(
        edges,
        dict.fromkeys(name for edge in triples for name in edge[2]),
        lambda name: to_object_array(edge[2].get(name) for edge in triples),
    )


def _read_igraph(graph: Any) -> EdgeList:
    sources, targets = np.array(graph.get_edgelist(), np.intp).reshape(-1, 2).T
    # `Graph.from_networkx` and the GraphML and GML readers do not use "name".
    id_names = [n for n in ("name", "_nx_name", "id") if n in graph.vs.attributes()]
    edges = EdgeList(
        sources,
        targets,
        n_nodes=graph.vcount(),
        node_ids=to_object_array(graph.vs[id_names[0]]) if id_names else None,
        is_directed=graph.is_directed(),
    )
    return _add_named_attributes(
        edges, graph.es.attributes(), lambda name: to_object_array(graph.es[name])
    )


def _read_geometric_data(data: Any) -> EdgeList:
    def get_array(name: str) -> Column | None:
        tensor = getattr(data, name, None)
        if tensor is None:
            return None
        return np.asarray(tensor.detach().cpu() if hasattr(tensor, "detach") else tensor)

    endpoints = get_array("edge_index")
    if (
        endpoints is None
        or endpoints.shape[:-1] != (2,)
        or endpoints.dtype.kind not in "iu"
    ):
        raise InputError("graph.edge_index must be integers of shape (2, n_edges).")
    n_nodes = getattr(data, "num_nodes", None)
    if n_nodes is not None and np.any((endpoints < 0) | (endpoints >= n_nodes)):
        raise InputError(f"graph.edge_index must be in [0, num_nodes), with {n_nodes=}.")
    weights, relations = get_array("edge_weight"), get_array("edge_type")
    for values in (weights, relations):
        if values is not None and values.shape != endpoints.shape[1:]:
            raise InputError(
                f"graph.edge_weight and graph.edge_type must have shape "
                f"{endpoints.shape[1:]}; got {values.shape}."
            )
    return EdgeList(endpoints[0], endpoints[1], weights, relations, n_nodes)


def _read_array(graph: Any) -> EdgeList:
    # The object dtype prevents a float weight from promoting integer ids to floats.
    is_list = isinstance(graph, Collection) and not (
        isinstance(graph, dict) or hasattr(graph, "__array__")
    )
    rows = np.array(list(graph), dtype=object) if is_list else np.asarray(graph)
    if rows.size == 0:
        rows = np.empty((0, 2), dtype=np.int64)
    if rows.ndim == 2 and len(rows) == 2 and rows.shape[1] not in (2, 3):
        rows = rows.T  # PyTorch Geometric's edge_index
    if rows.ndim != 2 or rows.shape[1] not in (2, 3):
        raise InputError(
            f"graph must be {SUPPORTED_FORMATS}, and edges need 2 or 3 columns; got a "
            f"{type(graph).__name__} of shape {rows.shape}."
        )
    if rows.shape[1] == 2:
        return EdgeList(rows[:, 0], rows[:, 1])
    return _read_unnamed_columns(*rows.T)


def _read_unnamed_columns(sources: Column, targets: Column, third: Column) -> EdgeList:
    weights = cast_weights(third)
    if is_unix_time(weights) or _are_multigraph_keys(sources, targets, weights):
        return EdgeList(sources, targets)
    return EdgeList(sources, targets, weights)


def _are_multigraph_keys(sources: Column, targets: Column, values: Column) -> bool:
    """Return whether `values` number parallel edges from 0, as `MultiGraph.edges` does."""
    if not np.any(values == 0) or np.any(values != np.floor(values)):
        return False
    triples = set(zip(sources.tolist(), targets.tolist(), values.tolist(), strict=True))
    return len(triples) == len(values) and all(
        key == 0 or (source, target, key - 1) in triples for source, target, key in triples
    )
