"""The encoding of the edges' relations as indices into a schema's relations."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from .._utils.errors import InputError
from .._utils.validation import convert_input_errors, format_preview
from .formats import EdgeList, is_missing
from .schema import MAX_RELATIONS, GraphSchema, Relation


def _normalize_name(value: object) -> Relation | None:
    """Return None for a missing value. A missing value turns integers into floats."""
    if is_missing(value):
        return None
    if isinstance(value, int | float | np.integer | np.floating) and value % 1 == 0:
        return int(value)
    return str(value)


def factorize_relations(
    parts: Sequence[EdgeList],
) -> tuple[list[Relation | None], NDArray[np.intp]]:
    """Return the distinct relations, with None for a missing one, and each edge's index."""
    indices: dict[Relation | None, int] = {}
    codes = []
    for edges in parts:
        values = np.array([None]) if edges.relations is None else edges.relations
        if values.dtype.kind in "OT":
            seen: dict[object, int] = {}
            with convert_input_errors():  # an unhashable relation
                inverse = np.fromiter(
                    (seen.setdefault(v, len(seen)) for v in values), np.intp
                )
            distinct = list(seen)
        else:
            unique, inverse = np.unique(values, return_inverse=True)
            distinct = unique.tolist()
        lookup = [indices.setdefault(_normalize_name(v), len(indices)) for v in distinct]
        codes.append(
            np.broadcast_to(np.array(lookup, np.intp)[inverse], len(edges.sources))
        )
    return list(indices), np.concatenate(codes)


def add_relations(
    schema: GraphSchema, names: Sequence[Relation | None], codes: NDArray[np.intp]
) -> GraphSchema:
    """Return `schema` with the relations of a training graph."""
    # 1 and "1" are one relation, since a file does not distinguish them.
    known = list({str(name): name for name in names if name is not None}.values())
    if len(known) > MAX_RELATIONS:
        raise InputError(
            f"graph has {len(known)} relations ({format_preview(known)}), more than the "
            f"limit of {MAX_RELATIONS}. Merge the rare ones, or remove the relation column "
            '(for a file, `relation="none"`).'
        )
    if not known:
        return schema
    known.sort(key=lambda name: (isinstance(name, str), name))
    schema = replace(schema, relations=tuple(known), has_unknown_relation=None in names)
    counts = np.bincount(find_edge_types(schema, names, codes), minlength=len(known))
    frequencies = counts[: len(known)] / max(len(codes), 1)
    return replace(schema, relation_frequencies=tuple(frequencies.tolist()))


def find_edge_types(
    schema: GraphSchema, names: Sequence[Relation | None], codes: NDArray[np.intp]
) -> NDArray[np.int16]:
    """Return each edge's index in `schema.relations`. The unknown relation comes last."""
    assert schema.relations is not None
    indices: dict[str | None, int] = {str(r): i for i, r in enumerate(schema.relations)}
    indices[None] = len(schema.relations)
    keys = [None if name is None else str(name) for name in names]
    lookup = np.array([indices.get(key, -1) for key in keys], np.int16)
    is_used = np.bincount(codes, minlength=len(names)) > 0
    if unseen := [
        names[index] for index in np.flatnonzero((lookup < 0) & is_used).tolist()
    ]:
        raise InputError(
            f"graph has the relations {format_preview(unseen)}, but the model was fitted "
            f"with {format_preview(schema.relations)}. Remove those edges, or refit."
        )
    return lookup[codes]
