"""Per-node values that color the scatter plot, in the JSON form that the scripts read."""

from base64 import b64encode
from collections.abc import Sequence
from typing import NotRequired, TypedDict

import numpy as np
from numpy.typing import NDArray

from .._core import FloatArray
from ..plot.text import abbreviate_names

# More colors than this are indistinguishable, so the least frequent categories share one.
MAX_COLORED_CATEGORIES = 40


class ColorMapping(TypedDict):
    """One entry of the "Color by" menu. Arrays are little-endian and base64-encoded.

    A continuous mapping has float32 `numbers`; if it is sparse, these are the nonzero
    values at the int32 `indices`. A categorical mapping has int32 `codes`, which index
    `categories` or are -1 for a missing value. The first `coloredCount` categories have
    a color each, and an entry in `abbreviations`. The code `len(categories)` is a value
    whose name is withheld.
    """

    name: str
    numbers: NotRequired[str]
    indices: NotRequired[str]
    categories: NotRequired[list[str]]
    abbreviations: NotRequired[list[str]]
    codes: NotRequired[str]
    coloredCount: NotRequired[int]


def encode_base64(values: NDArray[np.generic], dtype: str) -> str:
    return b64encode(values.astype(dtype).tobytes()).decode()


def encode_continuous(name: str, values: FloatArray) -> ColorMapping:
    """Encode `values` of shape (n_nodes,). Those that overflow float32 become NaN."""
    values = np.where(np.abs(values) < np.finfo(np.float32).max, values, np.nan)
    nonzero_indices = np.flatnonzero(values)
    if 2 * len(nonzero_indices) < len(values):
        return ColorMapping(
            name=name,
            indices=encode_base64(nonzero_indices, "<i4"),
            numbers=encode_base64(values[nonzero_indices], "<f4"),
        )
    return ColorMapping(name=name, numbers=encode_base64(values, "<f4"))


def encode_categorical(
    name: str, categories: Sequence[str], codes: NDArray[np.integer]
) -> ColorMapping:
    """Encode `codes` of shape (n_nodes,), as `ColorMapping` describes them."""
    order = np.arange(len(categories))
    if len(categories) > MAX_COLORED_CATEGORIES:
        counts = np.bincount(codes + 1, minlength=len(order) + 1)[1 : len(order) + 1]
        order = np.argsort(-counts, kind="stable")
        order[:MAX_COLORED_CATEGORIES].sort()
    new_codes = np.append(np.argsort(order), [len(order), -1])
    names = [categories[index] for index in order.tolist()]
    return ColorMapping(
        name=name,
        categories=names,
        abbreviations=abbreviate_names(names[:MAX_COLORED_CATEGORIES]),
        codes=encode_base64(new_codes[codes], "<i4"),
        coloredCount=MAX_COLORED_CATEGORIES,
    )
