"""The node identity rule: which row of each argument describes which node.

Arguments that have ids are matched by id. An argument without ids is matched by position,
but only if the input suggests no other order. Otherwise the error says what to pass.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._utils.errors import InputError, InputTypeError
from .._utils.validation import find_row_counter_columns, format_preview
from .edge_columns import ID_TOKENS, tokenize_name
from .formats import (
    SPLITTER_HINT,
    Column,
    EdgeList,
    is_missing,
    is_range,
    read_graph,
    to_object_array,
)

MIN_ORDER_Z_SCORE = 4
MIN_LABELED_EDGES = 10
RESTORE_IDS_HINT = (
    "Pass {name} as a DataFrame or Series indexed by node id; in a Pipeline, "
    'set_output(transform="pandas") keeps the index.'
)


class AlignedArguments(NamedTuple):
    """`node_ids`, for `check_graph`, and the `values` of the arguments in that order."""

    node_ids: Any
    values: list[Any]


def get_node_ids(table: Any) -> Any:
    """Return the index of a pandas DataFrame or Series, or None for another type."""
    return table.index if hasattr(table, "iloc") else None


def _is_row_counter(ids: Any) -> bool:
    """Return whether `ids` may be pandas' default index, which replaces lost ids."""
    return getattr(ids, "name", None) is None and is_range(ids)


def _is_row_permutation(ids: Any) -> bool:
    """Return whether `ids` are the row indices in another order."""
    values = cast_integer_ids(np.asarray(ids))
    return values.dtype.kind in "iu" and not is_range(values) and is_range(np.sort(values))


def _are_equal(ids: Any, other_ids: Any) -> bool:
    if hasattr(ids, "equals") and hasattr(other_ids, "equals"):
        return bool(ids.equals(other_ids))
    return bool(ids.tolist() == other_ids.tolist())


def align_node_arguments(graph: Any, /, **arguments: Any) -> AlignedArguments:
    """Reorder per-node arguments to the rows of the first one that is not None.

    Parameters
    ----------
    graph : graph in any supported format, or None
        It is read only if the first argument lacks ids that another one has.
    **arguments
        Each has one row per node, or is None. Error messages use their names.

    Examples
    --------
    `node_ids, (X, y, y_val) = align_node_arguments(graph, X=X, y=y, y_val=y_val)`
    """
    indexes = {name: get_node_ids(v) for name, v in arguments.items() if v is not None}
    ids = {k: v for k, v in indexes.items() if v is not None and not _is_row_counter(v)}
    first_name = next(iter(indexes), "")
    node_ids = indexes.get(first_name)
    _check_id_columns(graph, arguments.get(first_name), first_name)
    if node_ids is None and indexes and first_name != next(iter(arguments)):
        node_ids = _get_graph_order(graph, arguments[first_name])
    if not ids:
        return AlignedArguments(node_ids, list(arguments.values()))
    reference_name, reference = next(iter(ids.items()))
    reordered = [name for name in ids if not _are_equal(ids[name], reference)]
    aligned = arguments | {
        name: select_rows(arguments[name], reference, name) for name in reordered
    }
    for name in (name for name in indexes if name not in ids):
        if reordered:
            raise InputError(
                f"{reference_name} and {reordered[0]} list the nodes in different orders, "
                f"and {name} has no ids to match. {RESTORE_IDS_HINT.format(name=name)}"
            )
        if indexes[name] is not None:
            _check_row_counter(name, reference, reference_name)
    if first_name == reference_name:
        return AlignedArguments(reference, list(aligned.values()))
    if graph is not None:
        _check_graph_needs_no_ids(graph, first_name, reference, f"{reference_name}'s index")
        if node_ids is None and hasattr(graph, "is_multigraph"):
            node_ids = reference if _are_equal(to_object_array(graph), reference) else None
    return AlignedArguments(node_ids, list(aligned.values()))


def _get_graph_order(graph: Any, labels: Any) -> Column | None:
    """Return the order of labels without ids, if X is None: that of a NetworkX graph."""
    if not hasattr(graph, "is_multigraph") or np.shape(labels)[:1] != (len(graph),):
        return None
    node_ids = to_object_array(graph)
    if _is_row_permutation(node_ids):
        values = labels.toarray() if hasattr(labels, "toarray") else np.asarray(labels)
        return _infer_label_order(graph, node_ids, values)
    return None if is_range(node_ids) else node_ids


def _infer_label_order(graph: Any, node_ids: Column, labels: Column) -> Column:
    """Return `node_ids` or the sorted node numbers, by the agreement of neighbors' labels.

    Integer nodes normally are row indices, so the graph's order needs stronger evidence.
    """
    labels = labels.reshape(len(labels), -1)
    codes = np.unique(labels.astype(str), axis=0, return_inverse=True)[1]
    is_labeled = np.array([not is_missing(x) and x not in (-1, "-1") for x in labels[:, 0]])
    numbers = np.array(list(graph.edges()), np.intp).reshape(-1, 2)
    agreements = []
    for pairs in (numbers, np.argsort(node_ids)[numbers]):
        pair_codes = codes[pairs[is_labeled[pairs].all(axis=1)]]
        agreements.append(pair_codes[:, 0] == pair_codes[:, 1])
    if min(map(len, agreements)) >= MIN_LABELED_EDGES:
        by_number, by_position = (values.mean() for values in agreements)
        # The variance of a proportion is at most 1/4 per sample.
        standard_error = np.sqrt(sum(0.25 / len(values) for values in agreements))
        if by_position - by_number > MIN_ORDER_Z_SCORE * standard_error:
            return node_ids
        if by_number > by_position:
            return np.arange(len(node_ids))
    raise InputError(
        "graph lists the nodes 0, 1, 2, ... in another order "
        f"({format_preview(node_ids)}), and y has no ids, so it may be in either order. "
        "Pass pandas.Series(y) if entry i is node i, or "
        "pandas.Series(y, index=list(graph)) if y follows the graph."
    )


def _check_row_counter(name: str, ids: Any, ids_name: str) -> None:
    if _is_row_permutation(ids):
        raise InputError(
            f"{name} has the default index 0, 1, 2, ..., and {ids_name} has those numbers "
            f"in another order ({format_preview(ids)}), so matching by id and by position "
            f"differ. If they are node ids, name the index: {name}.rename_axis('id'). If "
            f"the rows correspond by position, pass {name}.set_axis({ids_name}.index)."
        )


def _check_id_columns(graph: Any, table: Any, name: str) -> None:
    """Reject a DataFrame that has the graph's ids in a column instead of its index."""
    index = get_node_ids(table)
    if graph is None or not (index is None or _is_row_counter(index)):
        return
    counters = find_row_counter_columns(table)
    for column in getattr(table, "columns", ()):
        if isinstance(column, str) and (
            column in counters or set() < set(tokenize_name(column)) <= ID_TOKENS
        ):
            ids = np.asarray(table[column])
            is_unique = len(set(map(str, ids.tolist()))) == len(ids)
            if is_unique and not is_range(ids) and _may_refer_to_ids(graph, ids):
                raise InputError(
                    f"graph seems to name nodes by column {column!r} of {name}, but ids "
                    f"belong in a pandas index. Pass {name}.set_index({column!r}), after "
                    "to_pandas() for polars, or drop the column to match by position."
                )


def _check_graph_needs_no_ids(graph: Any, name: str, ids: Any, ids_name: str) -> None:
    """Reject a graph that may refer to `ids`, which the argument `name` does not have."""
    if _may_refer_to_ids(graph, ids):
        raise InputError(
            f"{name} has no node ids, so its rows cannot be matched to graph and to "
            f"{ids_name} ({format_preview(ids)}). {RESTORE_IDS_HINT.format(name=name)} "
            "Or pass every argument without ids, and the graph by row index."
        )


def _may_refer_to_ids(graph: Any, ids: Any) -> bool:
    """Return whether matching `graph` to `ids` may differ from matching it by position."""
    are_known = partial(are_node_ids, n_nodes=len(ids), ids=ids)

    def is_ambiguous(edges: EdgeList) -> bool:
        if edges.n_nodes is None:
            endpoints = edges.sources, edges.targets
            return len(edges.sources) > 0 and all(map(are_known, endpoints))
        if edges.node_ids is None or is_range(edges.node_ids):
            return _is_row_permutation(ids)
        return not _are_equal(edges.node_ids, ids)

    return any(map(is_ambiguous, read_graph(graph, len(ids), are_known)))


def get_query_ids(X: Any, graph: Any, fitted_ids: Any) -> Any:
    """Return the ids of X at prediction. Reject an X that has lost the fitted ids."""
    ids = get_node_ids(X)
    _check_id_columns(graph, X, "X")
    if X is None or graph is None or fitted_ids is None or is_range(fitted_ids):
        return ids
    if (ids is not None and not _is_row_counter(ids)) or len(fitted_ids) != np.shape(X)[0]:
        return ids
    if ids is None and hasattr(graph, "is_multigraph"):
        if _are_equal(to_object_array(graph), fitted_ids):
            return fitted_ids
        if set(graph).isdisjoint(fitted_ids.tolist()):
            return None
    _check_graph_needs_no_ids(graph, "X", fitted_ids, "the fitted ids")
    return ids


def select_rows(table: Any, node_ids: Any, name: str) -> Any:
    """Reorder `table` to `node_ids`, if both have ids. They must be the same nodes."""
    index = get_node_ids(table)
    if index is None or node_ids is None or _are_equal(index, node_ids):
        return table
    if _is_row_counter(index):
        _check_row_counter(name, node_ids, "the nodes")
        return table
    rows = _find_rows(np.asarray(node_ids), len(index), index)
    if np.any(rows < 0):
        raise InputError(
            f"{name}'s index lacks the nodes {format_preview(node_ids[rows < 0])}. Give it "
            f"one row per node, for example with {name}.reindex(...)."
        )
    counts = np.bincount(rows, minlength=len(index))
    if counts.max(initial=0) > 1:
        raise InputError(f"Duplicate node ids: {format_preview(index[counts > 1])}.")
    if not counts.all():
        raise InputError(
            f"{name}'s index has unknown nodes: {format_preview(index[counts == 0])}."
        )
    return table.iloc[rows]


def cast_integer_ids(ids: Column) -> Column:
    """Cast integer-valued ids to an integer dtype. Return other ids unchanged."""
    if ids.dtype == object and all(isinstance(x, int | float | np.number) for x in ids):
        ids = np.array(ids.tolist())
    if ids.dtype.kind == "f" and np.all(ids == np.floor(ids)):
        if np.any(np.abs(ids) >= 2.0 ** (np.finfo(ids.dtype).nmant + 1)):
            raise InputError(
                "Node ids this large are not exact as floats. Pass integers or strings."
            )
        return ids.astype(np.int64)
    return ids


def _find_rows(values: Column, n_nodes: int, ids: Any) -> NDArray[np.intp]:
    """Return the row of each id in `values`, or -1. Without `ids`, they are row indices."""
    if ids is None:
        if values.dtype.kind not in "iu":
            return np.full(len(values), -1)
        return np.where(values < n_nodes, values.astype(np.intp, copy=False), -1)
    if hasattr(ids, "get_indexer"):
        if not ids.is_unique:
            duplicates = ids[ids.duplicated()].unique()
            raise InputError(f"Duplicate node ids: {format_preview(duplicates)}.")
        return np.asarray(ids.get_indexer(values))
    rows = {node_id: row for row, node_id in enumerate(ids.tolist())}
    return np.fromiter((rows.get(key, -1) for key in values.tolist()), np.intp)


def are_node_ids(values: Column, n_nodes: int, ids: Any) -> bool:
    """Return whether every value names a node."""
    try:
        return bool(np.all(_find_rows(cast_integer_ids(values), n_nodes, ids) >= 0))
    except InputError, TypeError:
        return False


def find_node_indices(
    values: Column, n_nodes: int, ids: Any, subject: str = "The edges"
) -> NDArray[np.intp]:
    """Return the row of each id in `values`. `subject` starts the error message."""
    values = cast_integer_ids(values)
    if ids is None and values.dtype.kind not in "iu":
        raise InputError(
            f"{subject} name nodes such as {format_preview(values[:3])}, which are not row "
            "indices. Give X (or y, if X is None) a pandas index of these ids."
        )
    indices = _find_rows(values, n_nodes, ids)
    if np.any(indices < 0):
        unknown = list(dict.fromkeys(values[indices < 0].tolist()))
        valid_ids = f"rows 0 to {n_nodes - 1}" if ids is None else format_preview(ids)
        is_one_based = unknown == [n_nodes] and (ids is None or is_range(ids))
        raise InputError(
            f"{subject} name unknown nodes: {format_preview(unknown)}. The nodes are "
            f"{valid_ids}.{' If the ids count from 1, subtract 1.' * is_one_based}"
        )
    return indices


def resolve_nodes(
    parts: Sequence[EdgeList], n_nodes: int | None, ids: Any, min_nodes: int
) -> tuple[int, Any]:
    """Return the node count and the ids, for the arguments of `check_graph`."""
    listed = next((edges.node_ids for edges in parts if edges.node_ids is not None), None)
    if n_nodes is not None:
        if ids is not None or listed is None:
            return n_nodes, ids
        if len(listed) != n_nodes:
            raise InputError(
                f"graph has {len(listed)} nodes, but there are {n_nodes} rows."
            )
        if not all(e.node_ids is None or _are_equal(e.node_ids, listed) for e in parts):
            raise InputError(
                "The relations of graph list the nodes in different orders. "
                + RESTORE_IDS_HINT.format(name="X (or y, if X is None)")
            )
        if _is_row_permutation(listed):
            raise InputError(
                "graph lists the nodes 0, 1, 2, ... in another order "
                f"({format_preview(listed)}), and X has no ids, so its rows may be in "
                "either order. Pass pandas.DataFrame(X) if row i is node i, or "
                "pandas.DataFrame(X, index=list(graph)) if the rows follow the graph."
            )
        return n_nodes, None if is_range(listed) else listed
    sizes = [e.n_nodes for e in parts if e.n_nodes is not None and e.node_ids is None]
    if sizes:
        n_nodes = max(*sizes, min_nodes)
        return n_nodes, ids if ids is not None and len(ids) == n_nodes else None
    graph_ids = _collect_node_ids(parts)
    if ids is None and listed is None:
        if len(graph_ids) == 0:
            return min_nodes, None
        # Small integers are row indices. An index that does not occur is an isolated node.
        if (
            graph_ids.dtype.kind in "iu"
            and graph_ids.min() >= 0
            and graph_ids.max() < min_nodes + 2 * len(graph_ids)
        ):
            return max(int(graph_ids.max()) + 1, min_nodes), None
    if ids is None and min_nodes and graph_ids.dtype.kind not in "iu":
        return min_nodes, None
    known_ids = range(min_nodes) if ids is None else ids.tolist()
    merged = to_object_array(dict.fromkeys([*known_ids, *graph_ids.tolist()]))
    return len(merged), None if ids is None and is_range(merged) else cast_integer_ids(
        merged
    )


def _collect_node_ids(parts: Sequence[EdgeList]) -> Column:
    """Return the listed nodes in their own order, and then the sorted endpoint ids."""
    columns = [edges.node_ids for edges in parts if edges.node_ids is not None]
    endpoints = [c for e in parts if e.n_nodes is None for c in (e.sources, e.targets)]
    try:
        columns += [np.unique(np.concatenate(endpoints))] if endpoints else []
    except TypeError as error:
        raise InputTypeError(
            f"The edges' node ids are missing or of mixed types: {error}"
        ) from error
    return cast_integer_ids(np.concatenate(columns))


def match_endpoints(
    edges: EdgeList, n_nodes: int, ids: Any
) -> tuple[NDArray[np.integer], NDArray[np.integer]]:
    """Return the rows of the edges' sources and targets."""
    if edges.n_nodes is None:
        return (
            find_node_indices(edges.sources, n_nodes, ids),
            find_node_indices(edges.targets, n_nodes, ids),
        )
    if edges.node_ids is None:
        check_matrix_order(edges.n_nodes, n_nodes, ids)
        return edges.sources, edges.targets
    rows = find_node_indices(edges.node_ids, n_nodes, ids, "The graph's ids")
    if np.any(is_repeated := np.bincount(rows, minlength=1)[rows] > 1):
        duplicates = list(dict.fromkeys(edges.node_ids[is_repeated]))
        raise InputError(f"Duplicate node ids in graph: {format_preview(duplicates)}.")
    return rows[edges.sources], rows[edges.targets]


def check_matrix_order(size: int, n_nodes: int, ids: Any) -> None:
    """Require that a graph of `size` nodes without ids can be matched by position."""
    if size != n_nodes:
        raise InputError(
            f"graph has shape {(size, size)}, but {n_nodes} nodes need {(n_nodes,) * 2}. "
            + SPLITTER_HINT
        )
    if ids is not None and _is_row_permutation(ids):
        raise InputError(
            "graph has no node ids, and the rows' ids are its indices in another order "
            f"({format_preview(ids)}), so matching by id and by position differ. To match "
            "by id, call sort_index() on the DataFrames and Series. To match by position, "
            "call reset_index(drop=True)."
        )
