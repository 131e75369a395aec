"""The initial embedding."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from scipy.sparse.linalg import LinearOperator, eigsh

from .._core import FloatArray
from .._utils.batches import map_batches, subsample_rows
from .._utils.errors import InputError
from .._utils.validation import FeatureMatrix
from ..graph import CSRArray
from ..neighbors.metric_transform import compute_principal_axes, estimate_scale
from .affinity import draw_targets, symmetrize_matrix
from .group_distances import PointGroups, compute_point_groups
from .inputs import Neighborhoods

INITIAL_STD = 1e-2
# The scale of the initial embedding is estimated on this many rows.
SCALE_SAMPLE_SIZE = 4096
CCPCA_N_GRAPHS = 100
CCPCA_GRAPHS_PER_BATCH = 10
CCPCA_N_COMPONENTS = 20
N_PIVOTS = 100
MAX_DENSE_EIGENSOLVER_POINTS = 200
# The weight of a node's teleportation edges, relative to the mean degree.
TELEPORT_WEIGHT = 0.2


@dataclass(frozen=True)
class Initializer:
    """Computes the initial embedding from the affinities of any bandwidth.

    Attributes
    ----------
    init : str or array of shape (n_points, n_dims)
        The name of a method other than "auto", or coordinates to use unchanged.
    n_dims : int
    is_directed : bool
        Whether the joint affinities are asymmetric.
    scores : array of shape (n_points, n_components) or None
        The principal component scores, for "pca" and "ccpca".
    groups : PointGroups or None
        For the same methods, the distances that the first iterations preserve.
    """

    init: str | FloatArray
    n_dims: int
    is_directed: bool
    scores: FloatArray | None = None
    groups: PointGroups | None = None

    @classmethod
    def from_points(
        cls,
        init: str | FloatArray,
        n_dims: int,
        is_directed: bool,
        points: Neighborhoods,
        rng: np.random.RandomState,
        n_threads: int,
    ) -> Self:
        """Compute what does not depend on the affinities, before they take up memory."""
        if not isinstance(init, str) or init in ("random", "spectral"):
            return cls(init, n_dims, is_directed)
        X = _get_coordinates(points, n_threads)
        if X is None and init != "auto":
            raise InputError(
                f'`init="{init}"` requires features or dense distances. '
                'Use `init="spectral"`.'
            )
        if X is None or X.shape[0] == 1:
            return cls("spectral", n_dims, is_directed)
        n_scores = max(CCPCA_N_COMPONENTS, n_dims) if init == "ccpca" else n_dims
        scores = compute_pca_scores(X, n_scores, rng, n_threads)
        groups = compute_point_groups(X, rng, n_threads)
        return cls("pca" if init == "auto" else init, n_dims, is_directed, scores, groups)

    def initialize_embedding(
        self, conditional: CSRArray, joint: CSRArray, rng: np.random.RandomState
    ) -> FloatArray:
        """Return an array of shape (n_points, n_dims)."""
        if not isinstance(self.init, str):
            return self.init
        n_points, n_dims = joint.shape[0], self.n_dims
        if n_points == 1:
            return np.zeros((1, n_dims))
        if self.init == "random" or joint.nnz == 0:
            embedding: FloatArray = rng.normal(size=(n_points, n_dims))
        elif self.scores is None:
            symmetric = symmetrize_matrix(joint, "mean") if self.is_directed else joint
            embedding = initialize_spectral(symmetric, n_dims, rng)
        elif self.init == "pca":
            embedding = self.scores
        else:
            embedding = initialize_ccpca(self.scores, conditional, n_dims, rng)
        return rescale_and_jitter(embedding, n_dims, rng)


def _get_coordinates(points: Neighborhoods, n_threads: int) -> FeatureMatrix | None:
    """Return the input of PCA, or None for a graph or sparse distances."""
    if (index := points.search_index) is None:
        return None
    if index.metric == "precomputed" and isinstance(points.features, np.ndarray):
        return compute_pivot_coordinates(points.features)
    return index.get_fitted_rows(n_threads)


def compute_pca_scores(
    X: FeatureMatrix, n_dims: int, rng: np.random.RandomState, n_threads: int = 1
) -> FloatArray:
    """Return at most `n_dims` principal component scores of each row, up to scale."""
    mean, axes = compute_principal_axes(X, n_dims, rng.randint(2**31))
    scores: FloatArray = np.vstack(
        map_batches(lambda batch: X[batch] @ axes - mean @ axes, X.shape, n_threads)
    )
    return scores / estimate_scale(scores[:SCALE_SAMPLE_SIZE])


def compute_pivot_coordinates(distances: FloatArray) -> FloatArray:
    """Return coordinates whose PCA approximates classical MDS of `distances`."""
    to_pivots = distances[:, :: len(distances) // N_PIVOTS + 1].astype(np.float64)
    squared = (to_pivots / estimate_scale(to_pivots)) ** 2
    centered: FloatArray = squared - squared.mean(axis=1, keepdims=True)
    return centered


def initialize_ccpca(
    scores: FloatArray, conditional: CSRArray, n_dims: int, rng: np.random.RandomState
) -> FloatArray:
    """Return the PCA of the rows' connected-component means, over sampled latent graphs."""
    n_points = len(scores)
    ones, indptr = np.ones(n_points), np.arange(n_points + 1)
    sources = np.tile(indptr[:-1], (CCPCA_GRAPHS_PER_BATCH, 1))
    total = np.zeros_like(scores)
    for _ in range(CCPCA_N_GRAPHS // CCPCA_GRAPHS_PER_BATCH):
        for targets in draw_targets(conditional, sources, rng):
            graph = sparse.csr_array((ones, targets, indptr), shape=(n_points, n_points))
            n_labels, labels = connected_components(graph, connection="weak")
            one_hot = sparse.csc_array((ones, labels, indptr), shape=(n_labels, n_points))
            total += (one_hot @ scores / one_hot.sum(axis=1)[:, None])[labels]
    return compute_pca_scores(total, n_dims, rng)


def initialize_spectral(
    affinities: CSRArray, n_dims: int, rng: np.random.RandomState
) -> FloatArray:
    """Return the leading nontrivial eigenvectors of a random walk with teleportation.

    Without teleportation, each small connected component would take up one eigenvector.
    `affinities` must be symmetric.
    """
    n_points = affinities.shape[0]
    teleport = TELEPORT_WEIGHT * affinities.sum() / n_points
    scale = (affinities.sum(axis=1, dtype=np.float64) + teleport)[:, None] ** -0.5

    def apply_operator(vectors: NDArray[np.float64]) -> NDArray[np.float64]:
        scaled = scale * vectors.reshape(n_points, -1)
        return np.asarray(scale * (affinities @ scaled + teleport * scaled.mean(axis=0)))

    if n_points <= MAX_DENSE_EIGENSOLVER_POINTS + n_dims:
        eigenvectors = np.linalg.eigh(apply_operator(np.eye(n_points)))[1]
    else:
        eigenvectors = eigsh(
            LinearOperator((n_points, n_points), apply_operator, dtype=np.float64),
            n_dims + 1,
            which="LA",
            tol=1e-3,
            ncv=2 * n_dims + 30,
            rng=rng.randint(2**31),
        )[1]
    embedding: FloatArray = scale * eigenvectors[:, -2 : -2 - n_dims : -1]
    return embedding


def rescale_and_jitter(
    embedding: FloatArray, n_dims: int, rng: np.random.RandomState
) -> FloatArray:
    """Scale `embedding` to `INITIAL_STD`, and add Gaussian noise.

    The noise separates coincident points, and fills the columns up to `n_dims`.
    """
    sample = np.asarray(subsample_rows(embedding, SCALE_SAMPLE_SIZE))
    center = np.median(sample, axis=0)
    # One outlier would dominate the standard deviation, and scale the rest below the noise.
    clip_bound = 10 * np.quantile(np.abs(sample - center), 0.75, axis=0).max() or np.inf
    # NumPy is many times faster along the rows of the transpose.
    centered = (np.array(embedding.T, order="C") - center[:, None]).clip(
        -clip_bound, clip_bound
    )
    jittered = rng.normal(scale=1e-3, size=(len(embedding), n_dims)).T.copy()
    jittered[: len(centered)] += centered / (centered.std(axis=1).max() or 1)
    scaled: FloatArray = jittered.T * (INITIAL_STD / jittered.std(axis=1).max())
    return scaled
