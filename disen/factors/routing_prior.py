"""Prior routing weights from a fitted block model, for the training graph or a new one."""

from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from scipy.special import softmax

from .. import _core
from .._core import FloatArray
from .._utils.state import State, StateReader
from .._utils.validation import FeatureMatrix
from ..graph import CSRArray
from ..neighbors.duplicates import find_hashes, hash_rows
from .belief_propagation import BeliefPropagation, EdgeIndex
from .block_model import BlockModel

N_INFERENCE_SWEEPS = 20


class FeatureSummary(NamedTuple):
    """What relates the features of a query node to the training nodes."""

    row_hashes: NDArray[np.bytes_]  # (n_nodes,)
    mean: FloatArray  # (n_features,)
    centroids: FloatArray  # (n_features, n_communities), relative to `mean`


class RoutingPrior:
    """Training nodes keep their beliefs, and belief propagation infers those of new nodes.

    Parameters
    ----------
    block_model : BlockModel
    features : array or CSR matrix of shape (n_nodes, n_features), or None
        The scaled training features. A training node is identified by the hash of its
        row, and a new node is initialized from its similarity to the community centroids.
        With None, the training nodes must be the first nodes of every graph.
    """

    def __init__(self, block_model: BlockModel, features: FeatureMatrix | None) -> None:
        self.block_model = block_model
        self._summary: FeatureSummary | None = None
        if features is not None:
            mean, beliefs = features.mean(axis=0), block_model.beliefs
            centroids = features.T @ beliefs / beliefs.sum(axis=0).clip(1) - mean[:, None]
            self._summary = FeatureSummary(hash_rows(features), mean, centroids)

    @property
    def uses_features(self) -> bool:
        """Whether `compute_routing_weights` requires features."""
        return self._summary is not None

    def state_dict(self) -> State:
        row_hashes, mean, centroids = self._summary or (None, None, None)
        return {
            "block_model": self.block_model,
            "row_hashes": row_hashes,
            "feature_mean": mean,
            "centroids": centroids,
        }

    @classmethod
    def from_state_dict(cls, state: State) -> Self:
        with StateReader(cls.__name__, state) as reader:
            prior = cls(reader.read("block_model", BlockModel), None)
            n_nodes, n_communities = prior.block_model.beliefs.shape
            if reader.is_none("row_hashes"):
                for key in ("feature_mean", "centroids"):
                    reader.check(key, reader.is_none(key), "be None without row_hashes")
            else:
                mean = reader.read_array("feature_mean", (None,))
                prior._summary = FeatureSummary(
                    reader.read_array("row_hashes", (n_nodes,), "S"),
                    mean,
                    reader.read_array("centroids", (len(mean), n_communities)),
                )
            return prior

    def compute_routing_weights(
        self, adjacency: CSRArray, features: FeatureMatrix | None
    ) -> FloatArray:
        """Return the prior routing weights of the stored edges, shape (nnz, n_channels).

        `features` is required if `uses_features`, and is ignored otherwise.
        """
        training_indices = self._find_training_indices(adjacency.shape[0], features)
        model = self.block_model.select_nodes(training_indices)
        new_nodes = np.flatnonzero(training_indices < 0)
        if len(new_nodes) and adjacency.nnz:
            model.beliefs[new_nodes] = self._initialize_beliefs(new_nodes, features)
            propagation = BeliefPropagation(EdgeIndex(adjacency), model)
            for _ in range(N_INFERENCE_SWEEPS):
                propagation.run_sweep(new_nodes.astype(np.int32))
            model = propagation.get_model()
        return model.compute_routing_weights(adjacency)

    def _find_training_indices(
        self, n_nodes: int, features: FeatureMatrix | None
    ) -> NDArray[np.intp]:
        """Return each node's index in the training graph, or -1 for a new node."""
        indices = np.arange(n_nodes)
        indices[len(self.block_model.beliefs) :] = -1
        if self._summary is None:
            return indices
        assert features is not None
        hashes, training_hashes = hash_rows(features), self._summary.row_hashes
        # Among duplicate rows, prefer the training node with the same index.
        is_unmoved = (indices >= 0) & (hashes == training_hashes[indices])
        return np.where(is_unmoved, indices, find_hashes(hashes, training_hashes))

    def _initialize_beliefs(
        self, new_nodes: NDArray[np.intp], features: FeatureMatrix | None
    ) -> FloatArray:
        """Return initial beliefs of shape (len(new_nodes), n_communities)."""
        channel_indices = self.block_model.channel_indices
        frequencies = self.block_model.beliefs.mean(axis=0)
        beliefs = np.tile(frequencies, (len(new_nodes), 1))
        if self._summary is not None:
            assert features is not None
            similarity = features[new_nodes] @ self._summary.centroids
            similarity -= self._summary.mean @ self._summary.centroids
            for channel in np.unique(channel_indices):
                in_channel = channel_indices == channel
                scale = similarity[:, in_channel].std(axis=1, keepdims=True) + 1e-12
                beliefs[:, in_channel] = frequencies[in_channel].sum() * softmax(
                    similarity[:, in_channel] / scale, axis=1
                )
        return beliefs.astype(_core.real)
