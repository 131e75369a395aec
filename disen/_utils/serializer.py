"""Conversion between a state tree and a JSON document with a list of arrays.

A JSON scalar or a list encodes as itself. Every other value encodes as `{tag: payload}`.
Decoding imports and calls nothing that the document names: an object decodes to a `Record`.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from types import ModuleType
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from .. import _core
from .._core.memory import aligned_zeros
from .errors import InputTypeError
from .optional import import_optional
from .state import Serializable, State
from .validation import validate_csr

type Json = bool | int | float | str | list[Json] | dict[str, Json] | None
type Array = NDArray[np.generic]
# Returns the kind under which a `Serializable` is saved, or None for any other value.
type KindGetter = Callable[[object], str | None]

MT19937_STATE_LENGTH = 624


@dataclass(frozen=True)
class Record:
    """A decoded object: the `kind` that identifies its class, and its `state`."""

    kind: str
    state: State


def map_records(function: Callable[[Record], object], value: object) -> object:
    """Replace every record in `value` with `function(record)`, innermost first."""
    match value:
        case Record(kind, state):
            mapped = {key: map_records(function, item) for key, item in state.items()}
            return function(Record(kind, mapped))
        case dict():
            return {key: map_records(function, item) for key, item in value.items()}
        case list():
            return [map_records(function, item) for item in value]
        case tuple() if type(value) is tuple:
            return tuple(map_records(function, item) for item in value)
    return value


class Serializer:
    """Encoder of state trees.

    Parameters
    ----------
    get_kind : callable
        Identifies the objects to encode through their `state_dict`.

    Attributes
    ----------
    arrays : list of ndarray
        The arrays of all encoded values. The JSON document refers to them by index.
    """

    def __init__(self, get_kind: KindGetter) -> None:
        self._get_kind = get_kind
        self.arrays: list[Array] = []

    def encode(self, value: object, path: str) -> Json:
        """Return the JSON form of `value`. `path` locates it in error messages."""
        if (kind := self._get_kind(value)) is not None:
            value = Record(kind, cast(Serializable, value).state_dict())
        match value:
            case Record(kind, state):
                return {"object": [kind, self._encode_state(state, path)]}
            case np.ndarray() if value.dtype.kind in "OT":
                items = value.ravel().tolist()
                return {"objects": self.encode([list(value.shape), items], path)}
            case np.ndarray() | np.generic() if value.dtype.kind != "V":
                self.arrays.append(np.asarray(value))
                tag = "array" if isinstance(value, np.ndarray) else "scalar"
                return {tag: len(self.arrays) - 1}
            case float() if not math.isfinite(value):
                return {"float": repr(value)}
            case None | bool() | int() | float() | str():
                return value
            case list():
                return [self.encode(item, path) for item in value]
            case Mapping():
                return {
                    "dict": [
                        [self.encode(key, path), self.encode(item, _join_path(path, key))]
                        for key, item in value.items()
                    ]
                }
        tag, payload = _encode_container(value, path)
        return {tag: self.encode(payload, path)}

    def _encode_state(self, state: State, path: str) -> Json:
        return {
            key: self.encode(item, _join_path(path, key)) for key, item in state.items()
        }


def _join_path(path: str, key: object) -> str:
    # An estimator's "params" are its attributes, so the path omits that level.
    return path if key == "params" else f"{path}.{key}"


def _encode_container(value: object, path: str) -> tuple[str, list[object]]:
    """Return the tag of `value` and the constituents that `_decode_container` takes."""
    if type(value) is tuple:
        return "tuple", list(value)
    if isinstance(value, range):
        return "range", [value.start, value.stop, value.step]
    if isinstance(value, np.dtype):
        return "dtype", [value.str]
    if isinstance(value, np.random.RandomState):
        return "random_state", list(value.get_state())
    if sparse.issparse(value):
        csr = sparse.csr_array(cast(sparse.csr_array[np.float64], value))
        return "csr", [csr.data, csr.indices, csr.indptr, tuple(map(int, csr.shape))]
    # pandas is optional, so it is imported only for a value that it has created.
    if type(value).__module__.partition(".")[0] == "pandas":
        import pandas as pd

        match value:
            case pd.DataFrame():
                columns = [column.to_numpy() for _, column in value.items()]
                return "frame", [value.index, value.columns, columns]
            case pd.Series():
                return "series", [value.to_numpy(), value.index]
            case pd.RangeIndex():
                return "index", [range(value.start, value.stop, value.step)]
            case pd.Index():
                return "index", [value.to_numpy()]
    description = "a function" if callable(value) else f"a {type(value).__name__}"
    raise InputTypeError(
        f"{path} is {description}, which cannot be saved. The file format supports disen's "
        "models, arrays, numbers and strings. Use pickle if the file's reader trusts you."
    )


def decode(document: Json, arrays: Sequence[Array]) -> object:
    """Invert `Serializer.encode`, with a `Record` for each object."""
    if isinstance(document, list):
        return [decode(item, arrays) for item in document]
    if not isinstance(document, dict):
        return document
    match list(document.items()):
        case [("object", [str(kind), dict(state)])]:
            return Record(kind, {key: decode(item, arrays) for key, item in state.items()})
        case [("array", int(index))] if 0 <= index < len(arrays):
            return _pad_for_kernels(arrays[index])
        case [("scalar", int(index))] if 0 <= index < len(arrays):
            return arrays[index][()]
        case [(tag, payload)]:
            return _decode_container(tag, decode(payload, arrays))
    raise ValueError(f"expected one tag for a value, got {sorted(document)}")


def _decode_container(tag: str, payload: Any) -> object:
    """Build a value from a file's raw `payload`, which the constructors validate."""
    match tag, payload:
        case "float", str(text):
            return float(text)
        case "tuple", list(items):
            return tuple(items)
        case "range", [start, stop, step]:
            return range(start, stop, step)
        case "dict", list(items):
            return dict(items)
        case "dtype", [str(name)]:
            return np.dtype(name)
        case "objects", [shape, items]:
            return np.fromiter(items, dtype=object).reshape(shape)
        # NumPy reads the key at `position` without a bounds check.
        case "random_state", ["MT19937", key, int(position), has_gauss, gauss] if (
            0 <= position <= MT19937_STATE_LENGTH
        ):
            random_state = np.random.RandomState()
            random_state.set_state(("MT19937", key, position, has_gauss, gauss))
            return random_state
        case "csr", [data, indices, indptr, shape]:
            matrix = sparse.csr_array((data, indices, indptr), shape=shape)
            # The canonical copy is discarded: sorting would change the summation order.
            validate_csr(matrix, "a saved matrix")
            return matrix
        case "index", [values]:
            return _import_pandas().Index(values, tupleize_cols=False)
        case "series", [values, index]:
            return _import_pandas().Series(values, index)
        case "frame", [index, names, columns]:
            frame = _import_pandas().DataFrame(dict(enumerate(columns)), index)
            return frame.set_axis(names, axis=1)
    raise ValueError(f"unknown or malformed tag {tag!r}")


def _import_pandas() -> ModuleType:
    return import_optional("pandas", "io")


def _pad_for_kernels(array: Array) -> Array:
    """Copy `array` to padded memory, since kernels load one SIMD vector past the end.

    A Fortran-ordered array is returned as it is: the order affects the rounding in BLAS.
    """
    if array.dtype not in (_core.real, np.int32) or not array.flags.c_contiguous:
        return array
    padded = aligned_zeros(array.shape, array.dtype)
    padded[...] = array
    return padded
