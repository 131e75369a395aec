"""The conversion of a user's graph, in any supported format, to a `Graph`."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from sklearn.utils import gen_batches

from .. import _core
from .._utils.errors import InputError
from .._utils.memory import check_memory
from .._utils.validation import is_auto
from .csr import MAX_NODES, CSRArray, view_kernel_csr
from .formats import EdgeList, cast_weights, is_square, read_graph, to_sparse_matrix
from .graph import Graph
from .identity import are_node_ids, check_matrix_order, match_endpoints, resolve_nodes
from .relations import add_relations, factorize_relations, find_edge_types
from .schema import PLAIN_SCHEMA, GraphSchema

type Directed = bool | Literal["auto"]

# A smaller weighted graph is copied, so that all its formats give bitwise equal weights.
MIN_SHARED_EDGES = 1_000_000
# Sums and products of weights that are not normalized must fit in float64.
MAX_RAW_WEIGHT = 1e100
# A weight and an index, for both directions of an edge.
BYTES_PER_EDGE = 24
# In units of a fitted mean weight. Squared sums of weights must fit in float32.
MAX_SCALED_WEIGHT = 1e12


class _Edges(NamedTuple):
    """Edges between rows, with float64 weights."""

    sources: NDArray[np.integer]
    targets: NDArray[np.integer]
    weights: NDArray[np.float64]

    def select(self, selection: NDArray[Any]) -> _Edges:
        return _Edges(*(column[selection] for column in self))


def _concatenate_edges(groups: Sequence[_Edges]) -> _Edges:
    return _Edges(*map(np.concatenate, zip(*groups, strict=True)))


def check_directed(directed: Any) -> None:
    if not (isinstance(directed, bool | np.bool_) or is_auto(directed)):
        raise InputError(f'directed must be True, False or "auto"; got {directed!r}.')


def check_graph(
    graph: Any,
    n_nodes: int | None,
    ids: Any = None,
    *,
    directed: Directed = False,
    schema: GraphSchema | None = None,
    min_nodes: int = 0,
    allow_shared_memory: bool = False,
) -> Graph:
    """Convert a user's graph to CSR matrices without self-loops.

    Duplicate edges are merged by their maximum, and the weights are divided by their mean.

    Parameters
    ----------
    graph : any of `SUPPORTED_FORMATS`
    n_nodes : int or None
        None if the graph defines the nodes. They then start with `ids`, or with
        `min_nodes` row indices.
    ids : array or pandas index, optional
        The id of each row, to which the edges' endpoints are matched.
    directed : bool or "auto"
        "auto" is true if the graph declares a direction. Ignored if `schema` is given.
    schema : GraphSchema, optional
        That of the training graph, which fixes the message types and the mean weight.
        `PLAIN_SCHEMA` ignores directions and relations.
    min_nodes : int
        The minimum node count, if `n_nodes` is None.
    allow_shared_memory : bool
        Do not copy a large matrix that is already canonical. Its weights then have the
        kernels' precision.
    """
    check_directed(directed)
    is_training_graph = schema is None
    if schema is None:
        schema = GraphSchema(is_directed=not is_auto(directed) and bool(directed))
    if (
        allow_shared_memory
        and not (schema.is_directed or schema.relations)
        and sparse.issparse(graph)
        and graph.shape == (n_nodes, n_nodes)
        and (shared := _get_if_canonical(to_sparse_matrix(graph), ids, schema))
    ):
        return shared
    parts, n_nodes, ids = _read_parts(graph, n_nodes, ids, min_nodes)
    if is_training_graph and is_auto(directed):
        schema = GraphSchema(any(np.any(part.is_directed) for part in parts))
    edge_types = None
    if schema.relations or (
        is_training_graph and any(part.relations is not None for part in parts)
    ):
        names, codes = factorize_relations(parts)
        schema = add_relations(schema, names, codes) if is_training_graph else schema
        edge_types = find_edge_types(schema, names, codes) if schema.relations else None
    # An edge without a weight has the fitted mean weight.
    edges = _concatenate_parts(parts, n_nodes, ids, schema.weight_scale or 1.0)
    upper = _merge_by_max(edges, n_nodes, is_directed=False)
    scale = schema.weight_scale or _compute_mean(upper.data)
    schema = replace(schema, weight_scale=scale)
    split = (
        tuple(_split_by_type(edges, parts, edge_types, n_nodes, schema))
        if schema.n_message_types > 1
        else ()
    )
    return Graph(_symmetrize(_scale_weights(upper, scale)), ids, schema, split)


def check_raw_adjacency(graph: Any, n_nodes: int | None, ids: Any = None) -> Graph:
    """Convert a matrix or a graph object A to (A + A') / 2, without rescaling.

    Parallel edges are summed. A list of edges is read as by `check_graph`.
    """
    if is_square(graph) and not hasattr(graph, "columns"):
        graph = to_sparse_matrix(graph)
    parts, n_rows, row_ids = _read_parts(graph, n_nodes, ids, 0)
    if any(part.n_nodes is None for part in parts):
        return check_graph(graph, n_nodes, ids, schema=PLAIN_SCHEMA)
    edges = _concatenate_parts(parts, n_rows, row_ids, 1.0)
    if (max_weight := edges.weights.max(initial=0)) > MAX_RAW_WEIGHT:
        raise InputError(
            f"Edge weights must be at most {MAX_RAW_WEIGHT:g}; got {max_weight:g}."
        )
    weights = edges.weights * np.where(_get_undirected_mask(parts), 1, 0.5)
    weights[edges.sources == edges.targets] = 0
    return Graph(
        _symmetrize(sparse.csr_array((weights, edges[:2]), shape=(n_rows, n_rows))), row_ids
    )


def _read_parts(
    graph: Any, n_nodes: int | None, ids: Any, min_nodes: int
) -> tuple[list[EdgeList], int, Any]:
    id_test = None if n_nodes is None else partial(are_node_ids, n_nodes=n_nodes, ids=ids)
    parts = read_graph(graph, n_nodes, id_test)
    n_nodes, ids = resolve_nodes(parts, n_nodes, ids, min_nodes)
    if n_nodes > MAX_NODES:
        raise InputError(f"graph has {n_nodes} nodes, more than the limit of {MAX_NODES}.")
    return parts, n_nodes, ids


def _concatenate_parts(
    parts: Sequence[EdgeList], n_nodes: int, ids: Any, default_weight: float
) -> _Edges:
    matched = [
        _Edges(
            *match_endpoints(part, n_nodes, ids),
            np.full(len(part.sources), default_weight)
            if part.weights is None
            else cast_weights(part.weights),
        )
        for part in parts
    ]
    edges = matched[0] if len(matched) == 1 else _concatenate_edges(matched)
    invalid = np.flatnonzero(~(np.isfinite(edges.weights) & (edges.weights >= 0)))
    if len(invalid):
        source, target, weight = (column[invalid[0]] for column in edges)
        raise InputError(
            f"Edge weights must be finite and not negative, but the edge from row "
            f"{source} to row {target} has {weight}."
        )
    return edges


def _get_undirected_mask(parts: Sequence[EdgeList]) -> NDArray[np.bool_]:
    """Return whether the input declares each edge as undirected."""
    return ~np.concatenate(
        [
            np.broadcast_to(part.is_directed is None or part.is_directed, len(part.sources))
            for part in parts
        ]
    )


def _split_by_type(
    edges: _Edges,
    parts: Sequence[EdgeList],
    edge_types: NDArray[np.int16] | None,
    n_nodes: int,
    schema: GraphSchema,
) -> Iterator[CSRArray]:
    """Yield the matrices of `Graph.typed_adjacencies`."""
    assert schema.weight_scale is not None
    if edge_types is None:
        edge_types = np.zeros(len(edges.sources), np.int16)
    is_undirected = _get_undirected_mask(parts)
    counts = np.bincount(edge_types, minlength=schema.n_edge_types + 1)
    # The last group has the edges without a relation, if the fit had none of those.
    *groups, untyped = np.split(np.argsort(edge_types, kind="stable"), counts.cumsum()[:-1])
    check_memory(
        BYTES_PER_EDGE * len(untyped) * len(groups),
        f"Dividing {len(untyped):,} edges among {len(groups)} relations",
        "Give each edge its relation.",
    )
    for edge_type, group in enumerate(groups):
        indices = np.concatenate([group, untyped])
        selected = edges.select(indices)
        if len(untyped):
            selected.weights[len(group) :] *= schema.relation_frequencies[edge_type]
        if schema.is_directed:
            targets, sources, weights = selected.select(is_undirected[indices])
            selected = _concatenate_edges([selected, _Edges(sources, targets, weights)])
        merged = _merge_by_max(selected, n_nodes, schema.is_directed)
        matrix = _scale_weights(merged, schema.weight_scale)
        yield from (
            (matrix.T.tocsr(), matrix) if schema.is_directed else (_symmetrize(matrix),)
        )


def _merge_by_max(edges: _Edges, n_nodes: int, is_directed: bool) -> CSRArray:
    """Merge duplicate edges. An undirected graph is returned as its upper triangle."""
    rows, columns, weights = edges.select(
        (edges.sources != edges.targets) & (edges.weights > 0)
    )
    if len(rows) == 0:
        return sparse.csr_array((n_nodes, n_nodes))
    if not is_directed:
        rows, columns = np.minimum(rows, columns), np.maximum(rows, columns)
    edge_keys = rows.astype(np.int64) * n_nodes + columns.astype(np.int64, copy=False)
    order = np.argsort(edge_keys)
    group_starts = np.flatnonzero(np.diff(edge_keys[order], prepend=-1))
    first_edges = order[group_starts]
    coordinates = rows[first_edges].astype(np.int32), columns[first_edges].astype(np.int32)
    weights = np.maximum.reduceat(weights[order], group_starts)
    return sparse.csr_array((weights, coordinates), shape=(n_nodes, n_nodes))


def _compute_mean(weights: NDArray[np.float64]) -> float:
    if len(weights) == 0:
        return 1.0
    max_weight = weights.max()  # dividing by it prevents an overflow in the sum
    return float(max_weight * (weights / max_weight).mean())


def _scale_weights(matrix: CSRArray, scale: float) -> CSRArray:
    """Divide the weights by `scale`, in place."""
    with np.errstate(over="ignore"):
        matrix.data = np.minimum(matrix.data / scale, MAX_SCALED_WEIGHT)
    return matrix


def _symmetrize(matrix: CSRArray) -> CSRArray:
    return sparse.csr_array(matrix + matrix.T)


def _get_if_canonical(matrix: CSRArray, ids: Any, schema: GraphSchema) -> Graph | None:
    """Return a graph that shares the index arrays of `matrix`, or None.

    It must be symmetric, with positive weights and no self-loops.
    """
    weights, n_nodes = matrix.data, matrix.shape[0]
    check_matrix_order(n_nodes, n_nodes, ids)
    if matrix.nnz == 0 or n_nodes > MAX_NODES or weights.dtype.kind not in "biuf":
        return None
    min_weight, max_weight = float(weights.min()), float(weights.max())
    if not 1e-30 < min_weight <= max_weight < 1e30:
        return None
    if min_weight < max_weight and matrix.nnz < MIN_SHARED_EDGES:
        return None
    scale = schema.weight_scale or (
        max_weight if min_weight == max_weight else float(weights.mean(dtype=np.float64))
    )
    if max_weight > MAX_SCALED_WEIGHT * scale:
        return None
    if not min_weight == max_weight == scale == 1:
        weights = np.divide(weights, scale, out=_core.zeros(matrix.nnz), dtype=np.float64)
    canonical = sparse.csr_array(
        (weights, matrix.indices, matrix.indptr), shape=matrix.shape
    )
    arrays = view_kernel_csr(canonical)
    canonical.data = arrays.values
    checksum = sum(
        _core.subgraphs.compute_asymmetry_checksum(*arrays, batch.start, batch.stop)
        for batch in gen_batches(n_nodes, 2**18)
    )
    if checksum % 2**64:
        return None
    return Graph(canonical, ids, replace(schema, weight_scale=scale))
