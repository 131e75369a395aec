"""A fitted layout: its state, the `transform` of new rows, and its model file."""

from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import gen_batches
from sklearn.utils.validation import check_is_fitted

from .. import _core
from .._core import FloatArray
from .._utils.errors import InputError
from .._utils.state import State, StateReader, get_estimator_state, restore_estimator
from .._utils.threads import get_thread_count, limit_blas_threads
from .._utils.validation import FeatureMatrix, validate_features
from ..graph import CSRArray
from ..neighbors import NeighborIndex
from ..neighbors.duplicates import find_hashes, hash_rows
from ..neighbors.errors import map_error_rows
from ..neighbors.precomputed import check_distances
from .transform import OutOfSampleEmbedder

TRANSFORM_BATCH_SIZE = 50_000


class LayoutTransformer(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    """The base class of `CouplingSNE`, which documents and sets the fitted attributes."""

    n_jobs: int | None
    embedding_: FloatArray
    affinities_: CSRArray
    perplexity_: float | list[float]
    perplexities_: NDArray[np.float64] | None
    perplexity_scores_: NDArray[np.float64] | None
    distinct_index_: NDArray[np.intp]
    node_ids_: NDArray[np.generic] | None
    neighbor_recall_: float
    kl_divergence_: float
    learning_rate_: float
    n_iter_: int
    _unique_rows: NDArray[np.intp]
    _row_hashes: NDArray[np.bytes_] | None
    _neighbor_index: NeighborIndex | None
    _out_of_sample: OutOfSampleEmbedder

    @property
    def _n_features_out(self) -> int:
        return int(self.embedding_.shape[1])

    def transform(self, X: Any) -> FloatArray:
        """Embed new rows, with the fitted rows fixed.

        A row's position does not depend on the other rows of X. A row identical to a
        fitted row gets that row's position.

        Parameters
        ----------
        X : array or sparse matrix of shape (n_new, n_features)
            The rows, or their distances to the fitted rows if `metric` is "precomputed".

        Returns
        -------
        array of shape (n_new, n_components)
            Their positions in `embedding_`.
        """
        check_is_fitted(self)
        index = self._neighbor_index
        if index is None:
            raise InputError(
                "This model was fitted on a graph without features, so it cannot transform "
                "new rows. Fit the extended graph instead."
            )
        features = validate_features(self, X, reset=False)
        if features is None:
            raise InputError("transform requires rows to embed, but X is None.")
        if index.metric == "precomputed":
            check_distances(features, square=False)
        n_threads = get_thread_count(self.n_jobs)
        embedding = np.empty((features.shape[0], self._n_features_out), _core.real)
        with limit_blas_threads():
            for batch in gen_batches(len(embedding), TRANSFORM_BATCH_SIZE):
                with map_error_rows(range(batch.start, batch.stop)):
                    embedding[batch] = self._transform_batch(
                        features[batch], index, n_threads
                    )
        return embedding

    def _transform_batch(
        self, rows: FeatureMatrix, index: NeighborIndex, n_threads: int
    ) -> FloatArray:
        rows = index.metric_transform.match_fitted_format(rows)
        matches = np.full(rows.shape[0], -1)
        if self._row_hashes is not None:
            matches = find_hashes(hash_rows(rows), self._row_hashes)
        embedding: FloatArray = self.embedding_[matches].astype(_core.real)
        is_new = matches < 0
        if is_new.any():
            rows = rows[is_new]
            if index.metric == "precomputed":
                rows = rows[:, self._unique_rows]
            embedder = self._out_of_sample
            with map_error_rows(np.flatnonzero(is_new), self._unique_rows):
                neighbors = index.query(rows, embedder.transform_bandwidth.k, n_threads)
            embedding[is_new] = embedder.embed_new_points(neighbors, n_threads)
        return embedding

    def state_dict(self) -> State:
        """Return the parameters and the fitted state, for a model file."""
        if not hasattr(self, "embedding_"):
            return get_estimator_state(self, None)
        fitted_state = {
            "embedding": self.embedding_,
            "affinities": self.affinities_,
            "inverse_indices": self.distinct_index_,
            "unique_rows": self._unique_rows,
            "row_hashes": self._row_hashes,
            "node_ids": self.node_ids_,
            "neighbor_index": self._neighbor_index,
            "neighbor_recall": self.neighbor_recall_,
            "out_of_sample": self._out_of_sample,
            "perplexity": self.perplexity_,
            "candidate_perplexities": self.perplexities_,
            "perplexity_scores": self.perplexity_scores_,
            "kl_divergence": self.kl_divergence_,
            "learning_rate": self.learning_rate_,
            "n_iter": self.n_iter_,
        }
        return get_estimator_state(self, fitted_state)

    @classmethod
    def from_state_dict(cls, state: State) -> Self:
        """Validate `state` and restore the estimator."""
        estimator, fitted_state = restore_estimator(cls, state)
        if fitted_state is not None:
            with StateReader("CouplingSNE", fitted_state) as reader:
                cls._restore_fitted_state(estimator, reader)
        return estimator

    def _restore_fitted_state(self, reader: StateReader) -> None:
        self._out_of_sample = reader.read("out_of_sample", OutOfSampleEmbedder)
        n_points, n_dims = self._out_of_sample.reference_embedding.shape
        self.embedding_ = reader.read_array("embedding", (None, n_dims))
        n_rows = len(self.embedding_)
        self.affinities_ = reader.read_csr("affinities", (n_points, n_points))
        self.distinct_index_ = reader.read_indices("inverse_indices", n_rows, n_points)
        self._unique_rows = reader.read_indices("unique_rows", n_points, n_rows)
        self._row_hashes = None
        if not reader.is_none("row_hashes"):
            self._row_hashes = reader.read_array("row_hashes", (n_rows,), "S")
        self._neighbor_index = index = reader.read_optional("neighbor_index", NeighborIndex)
        if index is not None:
            n_features = getattr(self, "n_features_in_", 0)
            reader.check(
                "neighbor_index", index.n_rows == n_points, f"have {n_points} rows"
            )
            reader.check(
                "neighbor_index",
                n_features == n_rows
                if index.metric == "precomputed"
                else index.accepts_n_features(n_features),
                f"accept rows of {n_features} features",
            )
        self.node_ids_ = reader.read_optional("node_ids", np.ndarray)
        self.neighbor_recall_ = reader.read_number("neighbor_recall", 0, 1)
        self.perplexity_ = reader.read_any("perplexity")
        perplexities = np.asarray(self.perplexity_, dtype=float)
        reader.check(
            "perplexity",
            perplexities.size > 0 and np.all((perplexities > 0) & (perplexities < np.inf)),
            "be positive and finite",
        )
        self.perplexities_ = reader.read_optional("candidate_perplexities", np.ndarray)
        self.perplexity_scores_ = reader.read_optional("perplexity_scores", np.ndarray)
        self.kl_divergence_ = reader.read("kl_divergence", float)
        self.learning_rate_ = reader.read_number("learning_rate", 0)
        self.n_iter_ = reader.read_integer("n_iter")
