"""Input validation for the generative model."""

from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils import check_array
from sklearn.utils.validation import check_is_fitted

from .._utils.errors import InputError, InputTypeError
from .._utils.validation import (
    FeatureMatrix,
    check_finite,
    convert_input_errors,
    validate_csr,
)
from ..coupling import CouplingSNE
from ..graph import CSRArray
from ..graph.csr import get_coo_rows
from ..graph.validation import MAX_RAW_WEIGHT

type RandomStateLike = int | np.random.RandomState | None


def validate_matrix(X: Any, name: str = "X") -> FeatureMatrix:
    """Return a finite floating-point array or CSR matrix with at least two rows."""
    if X is None:
        raise InputError(f"{name} must be a matrix, got None.")
    with convert_input_errors():
        matrix: FeatureMatrix = check_array(
            validate_csr(X, name) if sparse.issparse(X) else X,
            accept_sparse="csr",
            dtype=[np.float64, np.float32],
            ensure_all_finite=False,
            ensure_min_samples=2,
            input_name=name,
        )
    check_finite(matrix, name)
    return matrix


def validate_weights(matrix: Any, name: str) -> CSRArray:
    """Return a float64 copy of a non-negative square matrix, without its diagonal."""
    weights: CSRArray = sparse.csr_array(validate_matrix(matrix, name).astype(np.float64))
    if weights.shape[0] != weights.shape[1]:
        raise InputError(f"{name} must be a square matrix, got shape {weights.shape}.")
    if not 0 <= weights.min() <= weights.max() <= MAX_RAW_WEIGHT:
        raise InputError(
            f"{name} must be non-negative and at most {MAX_RAW_WEIGHT:g}, got values in "
            f"[{weights.min():g}, {weights.max():g}]."
        )
    weights.data[get_coo_rows(weights) == weights.indices] = 0
    weights.eliminate_zeros()
    return weights


def check_embedding_model(model: object) -> None:
    """Raise unless `model` is a fitted `CouplingSNE`."""
    if not isinstance(model, CouplingSNE):
        raise InputTypeError(
            f"model must be a fitted CouplingSNE, got {type(model).__name__}."
        )
    check_is_fitted(model)
