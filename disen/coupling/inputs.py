"""The first two stages of a fit: input validation and the neighbor search."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from sklearn.base import BaseEstimator

from .._core import FloatArray
from .._utils.errors import InputError
from .._utils.validation import FeatureMatrix, validate_features
from ..graph import PLAIN_SCHEMA, CSRArray, align_node_arguments, check_graph
from ..graph.csr import get_coo_rows
from ..neighbors import KNNResult, NeighborIndex, build_neighbor_index
from ..neighbors.duplicates import find_unique_rows, hash_rows
from ..neighbors.metric_transform import Metric, MetricTransform
from ..neighbors.precomputed import check_distances
from .batch_offsets import remove_batch_offsets
from .edge_priors import balance_neighbors
from .validation import encode_batches, encode_labels

# Batches are aligned in this many principal components, unless `n_pca` is given.
N_BATCH_COMPONENTS = 50
# The batches are balanced among at least this many nearest neighbors.
MIN_BATCH_CANDIDATES = 45


@dataclass(frozen=True)
class EmbeddingInputs:
    """Validated input. A "point" is a unique row, and is embedded once.

    Rows with different labels or batches are different points.

    Attributes
    ----------
    features : matrix of shape (n_points, n_features) or None
        For precomputed distances, of shape (n_points, n_points).
    adjacency : CSR matrix of shape (n_points, n_points) or None
    node_ids : array of shape (n_rows,) or None
    row_hashes : array of shape (n_rows,) or None
        None without features, and for sparse precomputed distances.
    unique_rows : array of shape (n_points,)
        The first row of each point.
    inverse_indices : array of shape (n_rows,)
        The point of each row.
    labels, batches : arrays of shape (n_points,) or None
        Integer codes. A label can be `UNLABELED`. `batches` is None for a single batch.
    """

    features: FeatureMatrix | None
    adjacency: CSRArray | None
    node_ids: NDArray[np.generic] | None
    row_hashes: NDArray[np.bytes_] | None
    unique_rows: NDArray[np.intp]
    inverse_indices: NDArray[np.intp]
    labels: NDArray[np.intp] | None
    batches: NDArray[np.intp] | None

    @property
    def n_rows(self) -> int:
        return len(self.inverse_indices)

    @property
    def n_points(self) -> int:
        return len(self.unique_rows)

    @property
    def n_candidates(self) -> int:
        """The most neighbors of a point. Sparse precomputed distances limit it."""
        if isinstance(self.features, sparse.csr_array) and self.row_hashes is None:
            rows = get_coo_rows(self.features)
            return int(np.bincount(rows[rows != self.features.indices], minlength=1).max())
        return self.n_points - 1


def validate_inputs(
    estimator: BaseEstimator,
    X: Any,
    y: Any,
    graph: Any,
    batch: Any,
    *,
    is_precomputed: bool,
    n_threads: int,
) -> EmbeddingInputs:
    """Validate and deduplicate the arguments of `fit`.

    Sets `n_features_in_` and `feature_names_in_` on `estimator`.
    """
    if X is None and graph is None:
        raise InputError("X and graph are both None: pass at least one of them.")
    if X is None and batch is not None:
        raise InputError("`batch=` requires features or distances, but X is None.")
    adjacency = None
    node_ids, (X, y, batch) = align_node_arguments(graph, X=X, y=y, batch=batch)
    features = validate_features(estimator, X, reset=True, min_rows=2)
    if features is not None and is_precomputed:
        check_distances(features, square=True)
    n_rows = 0 if features is None else features.shape[0]
    if graph is not None:
        checked_graph = check_graph(graph, n_rows or None, node_ids, schema=PLAIN_SCHEMA)
        adjacency, node_ids = checked_graph.adjacency, checked_graph.node_ids
        n_rows = adjacency.shape[0]
    if n_rows < 2:
        raise InputError(f"An embedding requires at least 2 nodes, but graph has {n_rows}.")
    labels = None if y is None else encode_labels(y, n_rows)
    batches = None if batch is None else encode_batches(batch, n_rows)

    row_hashes = None
    unique_rows = inverse_indices = np.arange(n_rows)
    if features is not None and not (is_precomputed and sparse.issparse(features)):
        row_hashes = hash_rows(features)
        # With a graph, identical rows can have different edges, so they stay separate.
        if adjacency is None:
            unique_rows, inverse_indices = _find_points(row_hashes, labels, batches)
        if len(unique_rows) < n_rows:
            features = features[unique_rows]
            if is_precomputed:
                features = features[:, unique_rows]
    return EmbeddingInputs(
        features,
        adjacency,
        None if node_ids is None else np.asarray(node_ids),
        row_hashes,
        unique_rows,
        inverse_indices,
        None if labels is None else labels[unique_rows],
        None if batches is None or not batches.any() else batches[unique_rows],
    )


def _find_points(
    row_hashes: NDArray[np.bytes_], *code_arrays: NDArray[np.intp] | None
) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """Deduplicate the rows that are equal in their hash and in each of `code_arrays`."""
    unique_rows, inverse_indices = find_unique_rows(row_hashes)
    for codes in code_arrays:
        if codes is not None and len(unique_rows) < len(row_hashes):
            keys = inverse_indices * (np.ptp(codes) + 1) + codes
            unique_rows, inverse_indices = find_unique_rows(keys)
    return unique_rows, inverse_indices


@dataclass(frozen=True)
class NeighborSearch:
    """The options of the neighbor search, as `build_neighbor_index` takes them."""

    metric: Metric
    metric_params: dict[str, Any] | None
    n_pca: int | None
    exact: bool
    n_threads: int

    def build_index(
        self, features: FeatureMatrix, k: int, rng: np.random.RandomState
    ) -> NeighborIndex:
        return build_neighbor_index(
            features,
            k,
            rng,
            self.n_threads,
            metric=self.metric,
            metric_params=self.metric_params,
            n_pca=self.n_pca,
            exact=self.exact,
        )

    def search_points(
        self, inputs: EmbeddingInputs, k: int, rng: np.random.RandomState
    ) -> Neighborhoods:
        """Find at least the `k` nearest neighbors of each point, if there are so many."""
        features, batches = inputs.features, inputs.batches
        if features is None:
            return Neighborhoods(None, None, None, None)
        if batches is not None:
            k = max(k, MIN_BATCH_CANDIDATES)
        index = query_index = self.build_index(features, k, rng)
        if inputs.n_points == 1:
            return Neighborhoods(features, index, None, index)
        if batches is not None and index.metric_transform.is_euclidean:
            features = remove_batch_offsets(
                self._project_rows(index, rng), batches, rng, self.n_threads
            )
            euclidean = replace(self, metric="euclidean", metric_params=None, n_pca=None)
            index = euclidean.build_index(features, k, rng)
        neighbors = index.kneighbors(features, self.n_threads)
        if index is not query_index:
            distances = query_index.metric_transform.to_metric_distances(
                neighbors.distances**2
            )
            neighbors = KNNResult(neighbors.indices, distances)
        if batches is not None:
            neighbors = balance_neighbors(neighbors, batches)
        return Neighborhoods(features, index, neighbors, query_index)

    def _project_rows(self, index: NeighborIndex, rng: np.random.RandomState) -> FloatArray:
        """Return dense coordinates of the fitted rows, for the alignment of batches."""
        rows = index.get_fitted_rows(self.n_threads)
        assert rows is not None
        n_dims = self.n_pca or N_BATCH_COMPONENTS
        transform = MetricTransform.fit(rows, "euclidean", {}, n_dims, rng.randint(2**31))
        projected = transform.transform(rows, self.n_threads)
        return projected if isinstance(projected, np.ndarray) else projected.toarray()


class Neighborhoods(NamedTuple):
    """The result of the neighbor search. Every field is None without features.

    Attributes
    ----------
    features : matrix or None
        The points that were searched. With batches, their offsets are removed.
    search_index : NeighborIndex or None
        The index of `features`.
    neighbors : KNNResult or None
        None also for a single point.
    query_index : NeighborIndex or None
        The index of the input rows, which `transform` searches.
    """

    features: FeatureMatrix | None
    search_index: NeighborIndex | None
    neighbors: KNNResult | None
    query_index: NeighborIndex | None
