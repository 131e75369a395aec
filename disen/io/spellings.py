"""Merging the spellings of one name within a column."""

from collections.abc import Callable

import numpy as np
import pyarrow as pa

from .._utils.formatting import format_list


def merge_spellings(
    strings: pa.Array, get_key: Callable[[str], str], noun: str, notes: list[str]
) -> pa.Array:
    """Replace the `strings` that share a key by the most frequent one, and add a note.

    A tie goes to the first in sort order, so the result does not depend on the row order.
    """
    encoded = strings.dictionary_encode()
    spellings, counts = encoded.dictionary.to_pylist(), np.bincount(encoded.indices)
    groups: dict[str, list[str]] = {}
    for _, spelling in sorted(zip((-counts).tolist(), spellings, strict=True)):
        groups.setdefault(get_key(spelling), []).append(spelling)
    if not (merged := [" = ".join(group) for group in groups.values() if len(group) > 1]):
        return strings
    notes.append(f"Merged into one {noun}: {format_list(merged)}")
    return pa.array([groups[get_key(each)][0] for each in spellings]).take(encoded.indices)
