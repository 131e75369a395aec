"""The roles of an edge table's columns. DataFrames and files share this rule."""

import re
from collections.abc import Callable, Collection, Sequence
from itertools import product
from numbers import Integral
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._utils.errors import InputError
from .._utils.validation import format_preview

# A pair of endpoint names differs in one of these tokens: src_id and dst_id.
SOURCE_TOKENS = ("source", "src", "from", "origin")
TARGET_TOKENS = ("target", "tgt", "dst", "dest", "destination", "to")
ENDPOINT_TOKENS = (
    *product(SOURCE_TOKENS, TARGET_TOKENS),
    ("head", "tail"),
    ("subject", "object"),
    ("sender", "receiver"),
    ("sender", "recipient"),
    ("citing", "cited"),
    ("parent", "child"),
)
# These also pair other columns (x1 and x2), so they need a node token or must come first.
AMBIGUOUS_TOKENS = (("start", "end"), ("1", "2"), ("a", "b"), ("u", "v"), ("i", "j"))
ID_TOKENS = frozenset({"id", "node", "vertex"})
NODE_TOKENS = ID_TOKENS | {"gene", "protein", "user"}
# In order of precedence.
WEIGHT_NAMES = (
    *("weight", "weights", "edge weight", "w", "value", "strength", "count"),
    *("similarity", "combined score"),
)
RELATION_NAMES = (
    *("relation", "relation type", "relationship", "rel", "edge type", "etype"),
    *("interaction", "predicate", "type"),
)
METADATA_NAMES = re.compile(r"(edge|graph) id|key|label|(.* )?(timestamp|time|date|year)")
ROW_COUNTER_NAMES = re.compile(r"|index|level 0|unnamed \d+")
# Neo4j appends a type or an id space to a name: "weight:float", ":START_ID(Person)".
NEO4J_SUFFIX = re.compile(r"(?<=\w):(int|long|float|double|string)$|(?<=[_:]ID)\(.*\)$")
# The years 1990 to 2100, in seconds since 1970.
UNIX_TIME_RANGE = (6.3e8, 4.1e9)


class EdgeSchema(NamedTuple):
    """Column indices by role. `is_directed` is None unless a column declares it."""

    source: int
    target: int
    weight: int | None = None
    relation: int | None = None
    is_directed: bool | None = None


def tokenize_name(name: object) -> list[str]:
    """Split a column name into lowercase words and numbers: FromNodeId, protein1."""
    text = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", NEO4J_SUFFIX.sub("", str(name)))
    return re.findall(r"\d+|[^\W\d_]+", text.casefold())


def find_named_endpoints(names: Sequence[object]) -> list[tuple[int, int]]:
    """Return the (source, target) index pairs with the most specific endpoint names."""
    tokens = [tuple(tokenize_name(name)) for name in names]
    index_by_tokens = {name: index for index, name in enumerate(tokens)}
    is_counter = [bool(ROW_COUNTER_NAMES.fullmatch(" ".join(name))) for name in tokens]
    first_index = int(is_counter[0]) if names else 0
    pairs_by_rank: dict[int, list[tuple[int, int]]] = {}
    for source, name in enumerate(tokens):
        for pair in (*ENDPOINT_TOKENS, *AMBIGUOUS_TOKENS):
            if pair[0] not in name or is_counter[source]:
                continue
            target = index_by_tokens.get(
                tuple(pair[1] if t == pair[0] else t for t in name)
            )
            if target is None or METADATA_NAMES.fullmatch(" ".join(name)):
                continue
            qualifiers = set(name) - {pair[0]}
            is_first = {source, target} == {first_index, first_index + 1}
            if pair in ENDPOINT_TOKENS and qualifiers <= ID_TOKENS:
                rank = 0 if (*name, pair[1]) == ("source", "target") else 1
            elif qualifiers and qualifiers <= NODE_TOKENS:
                rank = 2
            elif is_first or (pair in ENDPOINT_TOKENS and qualifiers & NODE_TOKENS):
                rank = 3
            else:
                continue
            pairs_by_rank.setdefault(rank, []).append((source, target))
    return pairs_by_rank[min(pairs_by_rank)] if pairs_by_rank else []


def resolve_edge_columns(
    names: Sequence[object],
    get_distinct_values: Callable[[int], Collection[object]],
    *,
    source: int | None = None,
    target: int | None = None,
    weight: int | None = None,
    relation: int | None = None,
    is_id_column: Callable[[int], bool] | None = None,
    table_name: str = "graph",
    hint: str = "Name them source and target.",
) -> EdgeSchema:
    """Assign roles to the columns of an edge table.

    Parameters
    ----------
    names : sequence
        The column labels. Integer labels mean that the table has no names: the endpoints
        then come first, and the last of three columns is the weight.
    get_distinct_values : callable
        Returns the distinct values of the column with a given index. It is called only
        for a column named "type", which holds either relations or Gephi's directions.
    source, target, weight, relation : int, optional
        Column indices that the user gave.
    is_id_column : callable, optional
        Returns whether the column with a given index holds known node ids. It is called
        only if the names leave the endpoints open.
    table_name, hint : str
        The subject and the last sentence of the `InputError` for ambiguous endpoints.
    """
    keys = [" ".join(tokenize_name(name)) for name in names]
    has_names = not all(isinstance(name, Integral) for name in names)
    endpoints = [source, target]
    pairs = find_named_endpoints(names) if has_names else []
    pairs = [p for p in pairs if source in (None, p[0]) and target in (None, p[1])]
    if len(pairs) == 1 and {weight, relation}.isdisjoint(pairs[0]):
        endpoints = list(pairs[0])
    free = [
        index for index in range(len(keys)) if index not in (*endpoints, weight, relation)
    ]
    if n_missing := endpoints.count(None):
        if has_names:
            candidates = _get_candidates(keys, free, n_missing, is_id_column)
        else:
            candidates = free[:n_missing]
        if len(candidates) != n_missing:
            raise InputError(
                f"Cannot tell which columns of {table_name} hold the two endpoints of an "
                f"edge. Its columns are {format_preview(list(names))}. {hint}"
            )
        free = [index for index in free if index not in candidates]
        endpoints = [candidates.pop(0) if index is None else index for index in endpoints]
    source, target = endpoints
    assert source is not None and target is not None
    if source == target:
        raise InputError(f"Both endpoints are column {names[source]!r} of {table_name}.")
    if not has_names:
        return EdgeSchema(
            source, target, free[0] if len(keys) == 3 and free else weight, relation
        )
    index_by_key = {keys[index]: index for index in reversed(free)}
    is_directed = None
    if "type" in index_by_key:
        values = {str(v).casefold() for v in get_distinct_values(index_by_key["type"])}
        if values and values <= {"directed", "undirected"}:
            is_directed = "directed" in values
            del index_by_key["type"]
    named_weight, named_relation = (
        next((index_by_key[key] for key in role_names if key in index_by_key), None)
        for role_names in (WEIGHT_NAMES, RELATION_NAMES)
    )
    weight = named_weight if weight is None else weight
    relation = named_relation if relation is None else relation
    return EdgeSchema(source, target, weight, relation, is_directed)


def _get_candidates(
    keys: list[str],
    free: list[int],
    n_missing: int,
    is_id_column: Callable[[int], bool] | None,
) -> list[int]:
    """Exclude columns with another role until `n_missing` remain, source first."""
    filters: list[Callable[[int], object]] = [
        lambda i: not ROW_COUNTER_NAMES.fullmatch(keys[i]),
        lambda i: keys[i] not in WEIGHT_NAMES,
        lambda i: keys[i] not in RELATION_NAMES and not METADATA_NAMES.fullmatch(keys[i]),
        is_id_column or (lambda i: True),
    ]
    for is_candidate in filters:
        if len(free) > n_missing:
            free = list(filter(is_candidate, free))
    return sorted(
        free, key=lambda i: (keys[i] in TARGET_TOKENS) - (keys[i] in SOURCE_TOKENS)
    )


def is_unix_time(values: NDArray[np.floating]) -> bool:
    """Return whether an unnamed third column holds timestamps, which are not weights.

    Seconds and milliseconds are recognized.
    """
    low, high = UNIX_TIME_RANGE
    return len(values) > 0 and any(
        low * unit <= values.min() and values.max() <= high * unit for unit in (1, 1000)
    )
