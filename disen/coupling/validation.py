"""Validation of CouplingSNE's parameters and limits, before any kernel runs."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .._utils.errors import InputError, InputTypeError
from .._utils.memory import check_memory
from .._utils.validation import (
    check_choice,
    check_finite,
    check_integer,
    check_number,
    is_auto,
)
from ..graph.csr import MAX_NODES
from ..training.labels import get_known_labels, to_label_array
from .edge_priors import UNLABELED
from .model import Coupling, resolve_coupling

MAX_TREE_DIMS = 3
MAX_DIMS = 64
BYTES_PER_NEIGHBOR = 34
MAX_EXACT_ROWS = 10_000
MAX_BATCHES = 2_000
# Squared distances must fit in float32.
MAX_INITIAL_COORDINATE = 1e12


def check_parameters(estimator: Any) -> None:
    """Validate the constructor arguments of a CouplingSNE, which may have any type."""
    resolve_coupling(estimator.coupling)
    check_choice("method", estimator.method, ("barnes_hut", "exact"))
    check_integer("n_components", estimator.n_components, 1, MAX_DIMS)
    if estimator.method == "barnes_hut" and estimator.n_components > MAX_TREE_DIMS:
        raise InputError(
            f"Barnes-Hut supports at most {MAX_TREE_DIMS} dimensions, got "
            f'`n_components={estimator.n_components}`. Use `method="exact"`.'
        )
    if not is_auto(perplexity := estimator.perplexity):
        is_sequence = np.ndim(perplexity) == 1 and len(perplexity) > 0
        for value in perplexity if is_sequence else [perplexity]:
            check_number("perplexity", value, 0, exclusive_low=True)
    check_integer("n_neighbors", estimator.n_neighbors, 2)
    check_number("graph_share", estimator.graph_share, 0, 1)
    check_number("target_weight", estimator.target_weight, 0, 1)
    check_number("density_weight", estimator.density_weight, 0, 100)
    check_number("early_exaggeration", estimator.early_exaggeration, 1, 1e6)
    if not is_auto(estimator.learning_rate):
        check_number("learning_rate", estimator.learning_rate, 0, 1e12, exclusive_low=True)
    check_integer("max_iter", estimator.max_iter, 1)
    check_integer("n_iter_without_progress", estimator.n_iter_without_progress, -1)
    check_number("min_grad_norm", estimator.min_grad_norm, 0)
    check_number("angle", estimator.angle, 0, 1)
    if estimator.n_pca is not None:
        check_integer("n_pca", estimator.n_pca, 1)
    if isinstance(estimator.init, str):
        check_choice("init", estimator.init, ("auto", "pca", "ccpca", "spectral", "random"))
    if not (isinstance(metric := estimator.metric, str) or callable(metric)):
        raise InputTypeError(f"metric must be a string or a callable; got {metric!r}.")
    if not isinstance(metric_params := estimator.metric_params, dict | None):
        raise InputTypeError(f"metric_params must be a dict; got {metric_params!r}.")
    if not ((callback := estimator.callback) is None or callable(callback)):
        raise InputTypeError(f"callback must be a callable; got {callback!r}.")


def check_problem_size(n_points: int, n_neighbors: int, *, exact: bool) -> None:
    """Raise if a fit would exceed a size limit or the memory.

    `n_neighbors` is 0 for a graph without features.
    """
    if exact and n_points > MAX_EXACT_ROWS:
        raise InputError(
            f'`method="exact"` supports at most {MAX_EXACT_ROWS} distinct rows; got '
            f'{n_points}. Use `method="barnes_hut"`.'
        )
    if n_points > MAX_NODES:
        raise InputError(f"An embedding can have at most {MAX_NODES} rows; got {n_points}.")
    description = f"An embedding of {n_points:,} rows"
    if exact and n_neighbors:
        check_memory(
            BYTES_PER_NEIGHBOR * n_points**2, description, 'Use `method="barnes_hut"`.'
        )
    check_memory(
        BYTES_PER_NEIGHBOR * n_points * min(n_neighbors, n_points),
        description,
        "Lower the perplexity, or fit a sample and transform the other rows.",
    )


def validate_degrees(coupling: Coupling, n_rows: int) -> NDArray[np.float64] | None:
    """Return `coupling.degrees` as an array of shape (n_rows,), or None."""
    if coupling.degrees is None:
        return None
    degrees = np.asarray(coupling.degrees, dtype=np.float64)
    if degrees.shape != (n_rows,) or not np.all((degrees >= 1e-6) & (degrees <= 1e6)):
        raise InputError(f"degrees must have {n_rows} values in [1e-6, 1e6], one per row.")
    return degrees


def _to_row_values(values: Any, name: str, n_rows: int) -> NDArray[Any]:
    array = to_label_array(values, name) if np.ndim(values) else np.asarray(values)
    if array.shape != (n_rows,):
        raise InputError(
            f"{name} must have one value for each of the {n_rows} rows, but has shape "
            f"{array.shape}."
        )
    return array


def encode_labels(y: Any, n_rows: int) -> NDArray[np.intp]:
    """Return each row's class index, or `UNLABELED`."""
    rows, labels = get_known_labels(_to_row_values(y, "y", n_rows), "y")
    codes = np.full(n_rows, UNLABELED)
    codes[rows] = np.unique(labels, return_inverse=True)[1]
    return codes


def encode_batches(batch: Any, n_rows: int) -> NDArray[np.intp]:
    """Return each row's batch index. The batches are numbered by first occurrence."""
    indices: dict[object, int] = {}
    values = _to_row_values(batch, "batch", n_rows).tolist()
    codes = np.fromiter((indices.setdefault(v, len(indices)) for v in values), np.intp)
    for value, index in indices.items():
        if value is None or value != value or value == "":
            raise InputError(f"batch is missing at row {np.argmax(codes == index)}.")
    if len(indices) > min(MAX_BATCHES, max(n_rows // 2, 2)):
        raise InputError(
            f"batch has {len(indices)} distinct values in {n_rows} rows. It must name at "
            f"most {MAX_BATCHES} groups, of at least 2 rows on average."
        )
    return codes


def validate_initial_embedding(
    values: ArrayLike, shape: tuple[int, int], *, is_warm_start: bool
) -> NDArray[np.float64]:
    """Return an explicit `init`, or the previous `embedding_`, as an array of `shape`."""
    name = "warm_start's embedding_" if is_warm_start else "init"
    embedding = np.asarray(values, dtype=np.float64)
    if embedding.shape != shape:
        raise InputError(f"{name} has shape {embedding.shape}, expected {shape}.")
    check_finite(embedding, name)
    if np.abs(embedding).max() > MAX_INITIAL_COORDINATE:
        raise InputError(
            f"{name} has absolute values above {MAX_INITIAL_COORDINATE:g}. Rescale it."
        )
    if not is_warm_start and not np.ptp(embedding, axis=0).any():
        raise InputError("All rows of init are identical, so the gradient is zero.")
    return embedding
