"""The serialization protocol of model files and checkpoints.

A saved class implements `state_dict` and `from_state_dict`. The keys are literals, so
attribute names are not part of the file format. The kernels check no bounds, so
`from_state_dict` validates every array that can reach one.
"""

import math
import warnings
from collections.abc import Collection, Mapping
from numbers import Integral, Real
from pathlib import Path
from typing import Any, Protocol, Self, runtime_checkable

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from sklearn.base import BaseEstimator

type State = dict[str, Any]
type Shape = tuple[int | None, ...]


@runtime_checkable
class Serializable(Protocol):
    """A class that a model file can hold."""

    def state_dict(self) -> State:
        """Return JSON values, arrays, CSR matrices and other `Serializable` objects."""

    @classmethod
    def from_state_dict(cls, state: State) -> Self:
        """Validate `state` and restore the object."""


class StateReader:
    """Validating access to one state dictionary.

    Use it as a context manager: on exit, a key that was not read raises `ValueError`.

    Parameters
    ----------
    owner : str
        The name of the class, for error messages.
    state : mapping
    """

    def __init__(self, owner: str, state: Mapping[str, object]) -> None:
        self.owner, self._state = owner, state
        self._unread_keys = set(state)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        if error_type is None and self._unread_keys:
            raise ValueError(f"{self.owner} has unknown keys {sorted(self._unread_keys)}")

    def check(self, key: str, condition: bool | np.bool_, requirement: str) -> None:
        """Raise "OWNER.KEY must REQUIREMENT" unless `condition` holds."""
        if not condition:
            raise ValueError(f"{self.owner}.{key} must {requirement}")

    def read_any(self, key: str) -> Any:
        """Return a value of any type. For values that no computation depends on."""
        self.check(key, key in self._state, "be present")
        self._unread_keys.discard(key)
        return self._state[key]

    def is_none(self, key: str) -> bool:
        """Return whether an optional value is None."""
        return self.read_any(key) is None

    def read[T](self, key: str, expected_type: type[T]) -> T:
        """Return an instance of `expected_type`."""
        value = self.read_any(key)
        if not isinstance(value, expected_type):
            raise ValueError(
                f"{self.owner}.{key} must have type {expected_type.__name__}, got "
                f"{type(value).__name__}"
            )
        return value

    def read_optional[T](self, key: str, expected_type: type[T]) -> T | None:
        """Return an instance of `expected_type`, or None."""
        return None if self.is_none(key) else self.read(key, expected_type)

    def read_list[T](self, key: str, item_type: type[T]) -> list[T]:
        """Return a list of instances of `item_type`."""
        items = self.read(key, list)
        is_valid = all(isinstance(item, item_type) for item in items)
        self.check(key, is_valid, f"hold items of type {item_type.__name__}")
        return items

    def read_flag(self, key: str) -> bool:
        """Return a boolean."""
        value = self.read_any(key)
        self.check(key, isinstance(value, bool | np.bool_), f"be a boolean, got {value!r}")
        return bool(value)

    def read_choice(self, key: str, choices: Collection[str]) -> Any:
        """Return one of `choices`."""
        value = self.read(key, str)
        self.check(key, value in choices, f"be one of {sorted(choices)}, got {value!r}")
        return value

    def read_number(
        self, key: str, low: float = -math.inf, high: float = math.inf
    ) -> float:
        """Return a finite number in [low, high]."""
        value = self.read_any(key)
        self.check(
            key,
            isinstance(value, Real)
            and math.isfinite(value)
            and low <= float(value) <= high,
            f"be a finite number in [{low}, {high}], got {value!r}",
        )
        number: float = value  # a NumPy scalar keeps its precision
        return number

    def read_integer(self, key: str, low: int = 0, high: float = math.inf) -> int:
        """Return an integer in [low, high]."""
        value = self.read_any(key)
        self.check(
            key,
            isinstance(value, Integral) and low <= int(value) <= high,
            f"be an integer in [{low}, {high}], got {value!r}",
        )
        return int(value)

    def read_array(self, key: str, shape: Shape, kinds: str | None = "f") -> NDArray[Any]:
        """Return an array. Floating-point values must be finite.

        Parameters
        ----------
        shape : tuple
            The expected shape, with None for an axis of any length.
        kinds : str or None
            The accepted `dtype.kind` characters. None accepts every dtype.
        """
        array: NDArray[Any] = self.read(key, np.ndarray)
        self._check_shape(key, array.shape, shape)
        if kinds is not None:
            self.check(key, array.dtype.kind in kinds, f"have dtype kind {kinds!r}")
            self.check(
                key, array.dtype.kind != "f" or np.isfinite(array).all(), "be finite"
            )
        return array

    def read_indices(self, key: str, length: int | None, limit: int) -> NDArray[Any]:
        """Return a vector of integers in [0, limit)."""
        indices = self.read_array(key, (length,), "i")
        self.check(key, np.all((indices >= 0) & (indices < limit)), f"be in [0, {limit})")
        return indices

    def read_csr(self, key: str, shape: Shape, kinds: str = "f") -> sparse.csr_array[Any]:
        """Return a CSR matrix with finite values. The decoder has checked its indices."""
        matrix: sparse.csr_array[Any] = self.read(key, sparse.csr_array)
        self._check_shape(key, matrix.shape, shape)
        self.check(key, matrix.dtype.kind in kinds, f"have dtype kind {kinds!r}")
        self.check(key, np.isfinite(matrix.data).all(), "be finite")
        return matrix

    def read_matrix(self, key: str, shape: Shape, kinds: str = "f") -> Any:
        """Return a dense or a CSR matrix."""
        read = self.read_csr if sparse.issparse(self.read_any(key)) else self.read_array
        return read(key, shape, kinds)

    def _check_shape(self, key: str, actual: tuple[int, ...], expected: Shape) -> None:
        self.check(
            key,
            len(actual) == len(expected)
            and all(e in (None, a) for a, e in zip(actual, expected, strict=True)),
            f"have shape {expected}, got {actual}",
        )


def get_estimator_state(estimator: BaseEstimator, fitted_state: State | None) -> State:
    """Return an estimator's state: its parameters, its input columns and `fitted_state`.

    `checkpoint` is a path on one machine and `callback` is a function, so neither is saved.
    """
    params = estimator.get_params(deep=False)
    params.pop("checkpoint", None)
    if params.pop("callback", None) is not None:
        warnings.warn(
            "A function cannot be saved, so the saved model has callback=None. Its "
            "results are the same.",
            skip_file_prefixes=(str(Path(__file__).parents[1]),),
        )
    return {
        "params": params,
        "n_features": getattr(estimator, "n_features_in_", None),
        "feature_names": getattr(estimator, "feature_names_in_", None),
        "output_config": getattr(estimator, "_sklearn_output_config", None),
        "fitted": fitted_state,
    }


def restore_estimator[T: BaseEstimator](
    cls: type[T], state: State
) -> tuple[T, State | None]:
    """Invert `get_estimator_state`. A parameter newer than the file takes its default."""
    with StateReader(cls.__name__, state) as reader:
        estimator = cls(**reader.read("params", dict))
        n_features = (
            None if reader.is_none("n_features") else reader.read_integer("n_features", 1)
        )
        if n_features is not None:
            estimator.n_features_in_ = n_features
        if not reader.is_none("feature_names"):
            estimator.feature_names_in_ = reader.read_array(
                "feature_names", (n_features,), "O"
            )
        if (output_config := reader.read_optional("output_config", dict)) is not None:
            # `set_output` stores its argument under this name.
            vars(estimator)["_sklearn_output_config"] = output_config
        return estimator, reader.read_optional("fitted", dict)
