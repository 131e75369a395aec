"""Validation of parameters and feature matrices."""

import math
import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from numbers import Integral, Real
from typing import Any, cast

import numpy as np
from scipy import sparse
from sklearn.utils.validation import check_array, validate_data

from .._core import FloatArray
from .errors import InputError, InputTypeError

type FeatureMatrix = FloatArray | sparse.csr_array[Any]

FLOAT_DTYPES = [np.float64, np.float32]
# The column names that `read_csv` and `reset_index` give to a default index.
UNNAMED_COUNTER, NAMED_COUNTER = r"Unnamed: 0(\.\d+)?", r"index|level_0"


def check_number(
    name: str,
    value: Any,
    low: float,
    high: float = math.inf,
    *,
    exclusive_low: bool = False,
) -> None:
    """Require a finite number in [low, high], or in (low, high] with `exclusive_low`."""
    expected = f"{'above' if exclusive_low else 'at least'} {low}"
    if high < math.inf:
        expected += f" and at most {high}"
    if isinstance(value, bool) or not isinstance(value, Real):
        raise InputTypeError(f"{name} must be a number, {expected}; got {value!r}.")
    if not (math.isfinite(value) and low <= float(value) <= high) or (
        exclusive_low and value == low
    ):
        raise InputError(f"{name} must be {expected}; got {value!r}.")


def check_integer(name: str, value: Any, low: int, high: float = math.inf) -> None:
    if not isinstance(value, Integral):
        raise InputTypeError(f"{name} must be an integer; got {value!r}.")
    check_number(name, value, low, high)


def check_choice(name: str, value: Any, choices: Collection[str]) -> None:
    if not (isinstance(value, str) and value in choices):
        raise InputError(f"{name} must be one of {sorted(choices)}; got {value!r}.")


def check_flag(name: str, value: Any) -> None:
    if not isinstance(value, bool | np.bool_):
        raise InputTypeError(f"{name} must be True or False; got {value!r}.")


def is_auto(value: Any) -> bool:
    return isinstance(value, str) and value == "auto"


def format_preview(values: Any) -> str:
    """Format the first five values, and the count of the others."""
    preview = ", ".join(map(repr, np.asarray(values[:5], dtype=object).tolist()))
    return preview + (f" and {len(values) - 5} more" if len(values) > 5 else "")


def validate_csr(matrix: Any, name: str) -> sparse.csr_array[Any]:
    """Return `matrix` as canonical CSR. The arrays of a canonical input are shared."""
    if matrix.ndim != 2:
        raise InputError(f"{name} must have two dimensions; its shape is {matrix.shape}.")
    try:
        # Copying validates a COO matrix. Compressed formats need `check_format`.
        if matrix.format == "csr":
            matrix = sparse.csr_array(
                (matrix.data, matrix.indices, matrix.indptr), matrix.shape
            )
        else:
            matrix = matrix.copy()
        if hasattr(matrix, "check_format"):
            matrix.check_format(full_check=True)
    except ValueError as error:
        raise InputError(f"{name} is an invalid sparse matrix: {error}") from error
    canonical: sparse.csr_array[Any] = sparse.csr_array(matrix)
    if not canonical.has_canonical_format:
        canonical = canonical.copy()
        canonical.sum_duplicates()
    return canonical


def is_dask_array(X: Any) -> bool:
    """Return whether X is a Dask array, without importing Dask."""
    return hasattr(X, "map_blocks") and hasattr(X, "numblocks")


@contextmanager
def convert_input_errors() -> Iterator[None]:
    """Re-raise the errors of a library's input validation as disen's, with their text."""
    try:
        yield
    except ValueError as error:
        raise InputError(str(error)) from error
    except TypeError as error:
        raise InputTypeError(str(error)) from error


def validate_rows(rows: Any) -> FeatureMatrix:
    """Validate a computed chunk of a Dask array."""
    rows = validate_csr(rows, "X") if sparse.issparse(rows) else rows
    with convert_input_errors():
        matrix: FeatureMatrix = check_array(
            rows, accept_sparse="csr", dtype=FLOAT_DTYPES, input_name="X"
        )
    return matrix


def load_rows(X: Any, rows: Any) -> FeatureMatrix:
    """Return `X[rows]` of a validated matrix. Dask chunks are computed and validated."""
    return (
        validate_rows(X[rows].compute())
        if is_dask_array(X)
        else cast(FeatureMatrix, X[rows])
    )


def check_finite(values: Any, name: str) -> None:
    """Raise an error that locates the first NaN or infinity in a dense or sparse matrix."""
    is_sparse = sparse.issparse(values)
    data = values.data if is_sparse else values
    if data.size == 0 or (np.isfinite(data.min()) and np.isfinite(data.max())):
        return
    if is_sparse:
        entry = np.argmin(np.isfinite(data))
        row, column = (axis[entry] for axis in values.tocoo().coords)
    else:
        row, column = np.argwhere(~np.isfinite(values))[0]
    raise InputError(
        f"{name} contains NaN or infinity, first at row {row}, column {column}."
    )


def find_row_counter_columns(X: Any) -> list[str]:
    """Return the columns of a DataFrame that hold a former default index."""
    counters = []
    for name in getattr(X, "columns", ()):
        if isinstance(name, str) and re.fullmatch(
            f"{UNNAMED_COUNTER}|{NAMED_COUNTER}", name
        ):
            values = np.asarray(X[name])
            is_unnamed = re.fullmatch(UNNAMED_COUNTER, name)
            if values.dtype.kind in "iu" and (
                is_unnamed or len(np.unique(values)) == len(values)
            ):
                counters.append(name)
    return counters


def validate_features(
    estimator: Any, X: Any, *, reset: bool, min_rows: int = 1, allow_chunked: bool = False
) -> FeatureMatrix | None:
    """Return X as a finite float array or CSR matrix, or None if X is None.

    Parameters
    ----------
    reset : bool
        Record the column count and names on `estimator`, instead of comparing them.
    allow_chunked : bool
        Return a Dask array or a memory-mapped integer array unconverted. The caller must
        read it through `load_rows`.
    """
    if X is None:
        if reset:
            vars(estimator).pop("n_features_in_", None)
            vars(estimator).pop("feature_names_in_", None)
        return None
    if reset and (counters := find_row_counter_columns(X)):
        raise InputError(
            f"Column {counters[0]!r} of X is a pandas row counter, not a feature. "
            "Drop it, make it the index if it holds node ids, or rename it to keep it."
        )
    if allow_chunked and (
        is_dask_array(X) or (isinstance(X, np.memmap) and X.dtype.kind in "iu")
    ):
        validate_features(
            estimator, load_rows(X, slice(min_rows)), reset=reset, min_rows=min_rows
        )
        return cast(FeatureMatrix, X)
    if sparse.issparse(X):
        X = validate_csr(X, "X")
    with convert_input_errors():
        matrix: FeatureMatrix = validate_data(
            estimator,
            X,
            reset=reset,
            accept_sparse="csr",
            dtype=FLOAT_DTYPES,
            ensure_all_finite=False,
            ensure_min_samples=min_rows,
        )
    check_finite(matrix, "X")
    return matrix


@contextmanager
def rollback_on_error(estimator: Any) -> Iterator[None]:
    """Restore the attributes of `estimator` if the block raises or is interrupted."""
    attributes = dict(vars(estimator))
    try:
        yield
    except BaseException:
        vars(estimator).clear()
        vars(estimator).update(attributes)
        raise
