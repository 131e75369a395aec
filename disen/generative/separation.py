"""A nearest-neighbor test of whether labeled clusters are separated in an embedding."""

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.sparse.csgraph import connected_components

from .._utils.errors import InputError, InputTypeError
from ..graph.laplacian import Float64Array
from ..neighbors import build_neighbor_index
from .graphs import build_multigraph

# Enough neighbors to span the narrow gaps that an embedding creates even in uniform data.
N_NEIGHBORS = 20
# Clusters are separated below this many cut edges per boundary point. Two adjacent
# clusters without a gap have about 20.
CUT_EDGES_PER_BOUNDARY_POINT = 3.0
MAX_OUTLIER_FRACTION = 0.1
MAX_CLUSTERS = 2000


class SeparationTest:
    """Test each pair of clusters for a small cut in the k-nearest-neighbor graph.

    Parameters
    ----------
    labels : array of shape (n_samples,)
        -1, None, NaN and "" mark samples outside all clusters.
    inverse_indices : array of shape (n_samples,)
        The row of the embedding that represents each sample.

    Attributes
    ----------
    clusters : array of shape (n_clusters,)
        The sorted unique labels.
    """

    def __init__(self, labels: ArrayLike, inverse_indices: NDArray[np.intp]) -> None:
        values = np.asarray(labels, dtype=object)
        if values.shape != inverse_indices.shape:
            raise InputError(
                f"labels must have shape {inverse_indices.shape} to match the embedding, "
                f"got {values.shape}."
            )
        is_labeled = np.fromiter(map(_is_label, values), bool, len(values))
        try:
            clusters, cluster_indices = np.unique(values[is_labeled], return_inverse=True)
        except TypeError as error:
            raise InputTypeError("labels must be all numbers or all strings.") from error
        self.clusters = np.array(clusters.tolist())
        if not 2 <= len(clusters) <= MAX_CLUSTERS:
            raise InputError(
                f"labels must contain 2 to {MAX_CLUSTERS} clusters, got {len(clusters)}."
            )
        # Duplicate rows count once per cluster, so those of two clusters are coincident.
        self._point_indices, self._cluster_indices = np.unique(
            [inverse_indices[is_labeled], cluster_indices], axis=1
        )
        self._sizes = np.bincount(self._cluster_indices)

    def find_separated_pairs(
        self, embedding: Float64Array, rng: np.random.RandomState, n_threads: int
    ) -> NDArray[np.bool_]:
        """Return a mask of shape (n_clusters, n_clusters), False on the diagonal."""
        points = embedding[self._point_indices]
        sizes, cluster_indices = self._sizes, self._cluster_indices
        index = build_neighbor_index(points, N_NEIGHBORS, rng, n_threads)
        neighbors = index.kneighbors(points, n_threads)
        # A point has at most size - 1 neighbors in its cluster, so ignore later ranks.
        is_in_range = (
            np.arange(neighbors.indices.shape[1]) < sizes[cluster_indices, None] - 1
        )
        sources, ranks = np.nonzero(
            (is_in_range | (neighbors.distances == 0)) & (neighbors.indices >= 0)
        )
        targets = neighbors.indices[sources, ranks]
        is_outlier = self._find_outliers(sources, targets)
        is_counted = ~(is_outlier[sources] | is_outlier[targets])
        edge_counts = build_multigraph(
            cluster_indices[sources[is_counted]],
            cluster_indices[targets[is_counted]],
            (len(sizes), len(sizes)),
        ).toarray()
        min_sizes = np.minimum.outer(sizes, sizes)
        boundary_sizes = min_sizes ** (1 - 1 / embedding.shape[1])
        thresholds = np.minimum(CUT_EDGES_PER_BOUNDARY_POINT * boundary_sizes, min_sizes)
        is_separated: NDArray[np.bool_] = edge_counts + edge_counts.T < thresholds
        np.fill_diagonal(is_separated, False)
        return is_separated

    def _find_outliers(
        self, sources: NDArray[np.integer], targets: NDArray[np.integer]
    ) -> NDArray[np.bool_]:
        """Return a mask of the small components of a cluster that adjoin other clusters.

        They count as outliers only if they total at most MAX_OUTLIER_FRACTION of it.
        """
        cluster_indices, n_points = self._cluster_indices, len(self._cluster_indices)
        is_internal = cluster_indices[sources] == cluster_indices[targets]
        graph = build_multigraph(
            sources[is_internal], targets[is_internal], (n_points, n_points)
        )
        components = connected_components(graph.minimum(graph.T), directed=False)[1]
        is_outlier: NDArray[np.bool_] = np.isin(
            components, components[sources[~is_internal]]
        )
        max_outliers = MAX_OUTLIER_FRACTION * self._sizes[cluster_indices]
        is_outlier &= np.bincount(components)[components] <= max_outliers
        n_outliers = np.bincount(cluster_indices, is_outlier)
        is_outlier &= n_outliers[cluster_indices] <= max_outliers
        return is_outlier


def _is_label(value: object) -> bool:
    if isinstance(value, str):
        return value != ""
    try:
        return value is not None and bool(value == value and value != -1)
    except TypeError:  # pandas.NA has no truth value
        return False
